#pragma once

#include <kohort/call/channel.hpp>

namespace kohort::detail {

/// What the teams of a launched call do before and after it.
struct LaunchTicket {
  Channel* const* channels = nullptr;
  int teams = 0;
  bool awaited = false;  ///< A request polls for its end, which must therefore be stored in the host's memory.
  /// The host calls since the last launch. Teams count them, so that a rank that refused one is out of step.
  std::uint64_t skipped = 0;
  std::uint64_t ticket = 0;

  /// A team barrier must come before the call reads its number.
  template <class Threads>
  KOHORT_INLINE Channel& enter(int team, const Threads& threads) const {
    Channel& channel = *channels[team];
    if (skipped > 0 && threads.leads())
      channel.endpoint.history->pass(skipped, Signature().set(Signature::refused(), 1));
    return channel;
  }

  template <class Threads>
  KOHORT_INLINE void leave(Channel& channel, const Threads& threads) const {
    threads.sync();
    if (!threads.leads()) return;
    // A kernel that is replayed from a graph has an old ticket.
    channel.team.landed = greater(channel.team.landed, ticket);
    if (awaited) channel.endpoint.report->land(channel.team.landed);
  }
};

}  // namespace kohort::detail
