#pragma once

// The checking option's test that a whole team of the host makes a call, and on one output. A team's own barrier would
// wait for ever for a thread that is elsewhere, so the threads meet first in a way that has a time limit.

#include <kohort/call/access.hpp>
#include <kohort/core/buffer.hpp>
#include <kohort/execute/kernel_errors.hpp>

namespace kohort::detail {

/// The state of that meeting is one word, so that its threads cannot disagree on how it ended.
struct TeamMeeting {
  std::uint32_t key;  ///< What the first to come has.
  std::uint16_t present;
  std::uint8_t round;
  bool broken;  ///< For good.
};

KOHORT_INLINE bool is_team_broken([[maybe_unused]] const Channel& channel) {
  return !KOHORT_DEVICE_PASS && bit_cast<TeamMeeting>(load_acquire(channel.team.meeting)).broken;
}

/// False, with the communicator failed, unless all `threads` come in time with the same key.
KOHORT_COLD bool meet_team(Channel& channel, Signature signature, int threads, std::uint32_t key) {
  std::uint64_t& word = channel.team.meeting;
  const Endpoint& endpoint = channel.endpoint;
  const auto change = [&](TeamMeeting seen, TeamMeeting next) {
    return compare_and_set(word, bit_cast<std::uint64_t>(seen), bit_cast<std::uint64_t>(next));
  };
  const Nanoseconds began = now(), timeout = endpoint.locals->timeout;
  for (int round = -1;;) {
    const auto seen = bit_cast<TeamMeeting>(load_acquire(word));
    const bool joined = round >= 0;
    if (joined && seen.round != round) return true;
    if (seen.broken) return false;
    const bool differs = !joined && seen.present > 0 && seen.key != key;
    if (differs || (joined && timeout != 0 && now() - began >= timeout)) {
      if (!change(seen, {seen.key, seen.present, seen.round, true})) continue;
      Incident fault =
          endpoint.fault(differs ? Cause::team_buffers : Cause::partial_team, {0, signature}, endpoint.rank);
      fault.expected = threads;
      fault.found = seen.present;
      endpoint.fail(fault);
      channel.team.last = failure_of(channel);
      return false;
    }
    if (joined) {
      stand_aside(now() - began);
    } else if (seen.present + 1 == threads) {
      if (change(seen, {0, 0, static_cast<std::uint8_t>(seen.round + 1), false})) return true;
    } else if (change(seen, {key, static_cast<std::uint16_t>(seen.present + 1), seen.round, false})) {
      round = seen.round;
    }
  }
}

/// Whether a port's call may go on to its team's barrier. `outputs` are the buffers that it writes.
template <class Port, class... Buffers>
KOHORT_INLINE bool is_whole_team([[maybe_unused]] const Port& port, [[maybe_unused]] const Signature& signature,
                                 [[maybe_unused]] const Buffers&... outputs) {
#if !KOHORT_DEVICE_PASS
  Channel& channel = Access::channel(port);
  if (const int threads = Access::team(port).team_size(); threads > 1 && channel.settings.check) [[unlikely]] {
    std::uint32_t key = 0;
    [[maybe_unused]] const auto add = [&]<class B>(const B& buffer) {
      // A value is each thread's own.
      if constexpr (!is_one<B>)
        if (size_of(buffer) > 0) key = mix(key, reinterpret_cast<std::uintptr_t>(data_of(buffer)));
    };
    (add(outputs), ...);
    return meet_team(channel, signature, threads, key);
  }
#endif
  return true;
}

}  // namespace kohort::detail
