#pragma once

#include <kohort/call/channel.hpp>

namespace kohort::detail {

/// Which of several teams this is, when they share a call.
struct Part {
  int index = 0;
  int count = 1;
};

/// What the teams of a launched call do before and after it.
struct LaunchTicket {
  Channel* const* channels = nullptr;
  int teams = 0;
  /// The host calls since the last launch. Teams count them, so that a rank that refused one is out of step.
  std::uint64_t skipped = 0;
  std::uint64_t ticket = 0;

  KOKKOS_FUNCTION Channel& rank_status(int team, ThreadGroup& threads) const {
    Channel& channel = *channels[team];
    threads.attach(channel.team.mailbox);
    if (threads.leads() && skipped > 0)
      channel.endpoint.history->pass(skipped, Signature().set(Signature::refused(), 1));
    return channel;
  }

  KOKKOS_FUNCTION void alight(const Channel& channel, const ThreadGroup& threads) const {
    threads.sync();
    if (threads.leads()) channel.endpoint.history->land(ticket);
  }
};

}  // namespace kohort::detail
