#pragma once

#include <kohort/call/operation.hpp>

namespace kohort::detail {

/// Which of several teams this is, when they share a call.
struct Part {
  int index = 0;
  int count = 1;
};

/// What the teams of a launched call do before and after it.
struct LaunchTicket {
  Station* const* stations = nullptr;
  int teams = 0;
  /// The host calls since the last launch. Teams count them, so that a rank that refused one is out of step.
  std::uint64_t skipped = 0;
  std::uint64_t ticket = 0;

  KOKKOS_FUNCTION Station& rank_status(int team, ThreadGroup& threads) const {
    Station& station = *stations[team];
    threads.attach(station.mailbox);
    if (threads.leads() && skipped > 0)
      station.channel.history->pass(skipped, Signature().set(Signature::refused(), 1));
    return station;
  }

  KOKKOS_FUNCTION void alight(const Station& station, const ThreadGroup& threads) const {
    threads.sync();
    if (threads.leads()) station.channel.history->land(ticket);
  }
};

}  // namespace kohort::detail
