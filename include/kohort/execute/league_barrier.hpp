#pragma once

// The barrier over a rank's teams. It has two halves, so that team 0 can act for the rank between them: each team
// announces its arrival in a line of its own, and team 0 collects those; then team 0 publishes the release. No word has
// two writers, and a long wait knows which team it is for. tests/model/league.pml checks this.

#include <kohort/core/status.hpp>
#include <kohort/execute/blocking_verbs.hpp>
#include <kohort/execute/kernel_errors.hpp>

namespace kohort::detail {

/// The most bytes of the values in one call of a league.
inline constexpr std::size_t league_value_bytes = 4096;

/// A flag, and a value that is written before it. A short value shares the flag's line.
struct alignas(2 * cache_line) FlaggedValue {
  static constexpr int round_shift = 8;

  std::uint64_t flag;  ///< The number of the barrier, and below it an OpCode or an ErrorCode.
  alignas(16) std::byte value[league_value_bytes];

  template <class T>
  [[nodiscard]] KOHORT_INLINE T& as() {
    static_assert(sizeof(T) <= league_value_bytes && alignof(T) <= 16,
                  "kohort: a league's values take at most 4096 bytes, aligned to at most 16; use a View");
    return *reinterpret_cast<T*>(value);
  }
};

/// What one team writes. All zeros is a team that has made no call.
struct LeagueTeam {
  FlaggedValue arrival;
  ErrorCode last;
  int depth;              ///< How many calls' work it is inside.
  std::uint32_t in_call;  ///< It is at its part of a call, whose waits have bounds of their own.
  Signal mailbox[2];
  alignas(cache_line) std::byte room[league_value_bytes];  ///< On the host, for a fold over its threads.
};

/// A league's memory. Its teams follow it.
struct LeagueMemory {
  FlaggedValue release;
  /// By depth, the value of a call that has work to do meanwhile. A call at the third is refused.
  FlaggedValue travelling[3];

  [[nodiscard]] KOHORT_INLINE LeagueTeam& team(int index) { return reinterpret_cast<LeagueTeam*>(this + 1)[index]; }
  static std::size_t bytes_for(int teams) { return sizeof(LeagueMemory) + teams * sizeof(LeagueTeam); }
};

/// The rest of a wait for `flag` to reach a round. Only time that `team` spends in the user's code counts towards the
/// timeout: a call has waits of its own, which know the peer to blame. False if the communicator failed.
KOHORT_COLD bool await_team(LeagueMemory& league, Channel& channel, const std::uint64_t& flag, std::uint64_t mine,
                            int team) {
  const Endpoint& endpoint = channel.endpoint;
  const std::uint64_t due = mine >> FlaggedValue::round_shift << FlaggedValue::round_shift;
  for (unsigned spins = 0; spins < endpoint.spins && poll_teams_flag(flag) < due; ++spins) relax();
  KOHORT_ROLLED_ON_DEVICE
  for (Nanoseconds began = now(), last_in_call = began; poll_teams_flag(flag) < due;) {
    const Nanoseconds time = now();
    if (has_failed(channel) || (time - began > millisecond && endpoint.rank_status->failed())) return false;
    const LeagueTeam& awaited = league.team(team);
    if (poll_teams_flag(awaited.arrival.flag) >= due || load_relaxed(awaited.in_call) != 0) last_in_call = time;
    const Nanoseconds timeout = endpoint.locals->timeout;
    if (timeout != 0 && time - last_in_call > timeout) {
      Incident fault = endpoint.fault(Cause::team_missing, {0, signature_of(static_cast<OpCode>(mine))}, endpoint.rank);
      fault.team = -1;
      fault.expected = timeout;
      fault.found = team;
      endpoint.fail(fault);
    }
    stand_aside(time - began);
  }
  return true;
}

KOHORT_COLD void reject_team(const Endpoint& endpoint, std::uint64_t mine, std::uint64_t theirs, int team) {
  Incident fault = endpoint.fault(Cause::teams_disagree, {0, signature_of(static_cast<OpCode>(mine))}, endpoint.rank);
  fault.team = -1;
  fault.theirs = signature_of(static_cast<OpCode>(theirs));
  fault.found = team;
  endpoint.fail(fault);
}

/// Every thread of a league has a copy, and calls `collect` and `release` in turn.
struct LeagueBarrier {
  LeagueMemory& memory;
  Channel& channel;  ///< Team 0's, which says whether the communicator has failed.
  int team;
  int teams;

  /// Team 0 waits for all the others, and sees what they wrote. For it alone, false if the communicator failed.
  [[nodiscard]] KOHORT_INLINE bool collect(TeamThreads threads, OpCode op_code) const {
    threads.sync();
    if (teams == 1) return true;
    std::uint64_t& own = memory.team(team).arrival.flag;
    if (threads.leads()) raise_teams_flag(own, flag_of(round_of(own) + 1, op_code));
    if (team != 0) return true;
    const int pollers = KOHORT_DEVICE_PASS ? threads.size() : 1;
    if (KOHORT_DEVICE_PASS) threads.sync();
    bool present = true;
    KOHORT_ROLLED_ON_DEVICE
    for (int other = 1 + threads.rank(); threads.rank() < pollers && present && other < teams; other += pollers) {
      const std::uint64_t mine = own;
      const std::uint64_t& flag = memory.team(other).arrival.flag;
      const std::uint64_t theirs = await(flag, mine, other);
      if (theirs != mine && theirs != 0) reject_team(channel.endpoint, mine, theirs, other);
      present = theirs == mine;
    }
    if (!present) store_relaxed(channel.failed, 1U);
    return threads.vote(present);
  }

  /// All threads get team 0's `code`, or the communicator's failure, and see what team 0 saw and wrote.
  [[nodiscard]] KOHORT_INLINE Status release(const TeamThreads& threads, ErrorCode code) const {
    LeagueTeam& own = memory.team(team);
    if (team == 0) threads.sync();
    if (threads.leads()) {
      if (team == 0) {
        if (has_failed(channel)) [[unlikely]]
          code = failure_of(channel);
        if (teams > 1) raise_teams_flag(memory.release.flag, flag_of(round_of(own.arrival.flag), code));
      } else {
        const std::uint64_t flag = await(memory.release.flag, own.arrival.flag, 0);
        code = flag != 0 ? static_cast<ErrorCode>(flag & 0xFF) : failure_of(channel);
      }
      own.last = code;
    }
    threads.sync();
    return Status(own.last);
  }

 private:
  KOHORT_INLINE static std::uint64_t round_of(std::uint64_t flag) { return flag >> FlaggedValue::round_shift; }
  template <OneOf<OpCode, ErrorCode> Code>
  KOHORT_INLINE static std::uint64_t flag_of(std::uint64_t round, Code code) {
    return round << FlaggedValue::round_shift | static_cast<std::uint64_t>(code);
  }

  /// The flag, once it has reached the round of `mine`; 0 if the communicator failed.
  [[nodiscard]] KOHORT_INLINE std::uint64_t await(const std::uint64_t& flag, std::uint64_t mine, int other) const {
    const unsigned eager = KOHORT_DEVICE_PASS || channel.endpoint.spins != 0 ? eager_polls : 0;
    std::uint64_t found = 0;
    KOHORT_ROLLED_ON_DEVICE
    for (unsigned polls = 0; round_of(found = poll_teams_flag(flag)) < round_of(mine);)
      if (++polls > eager && !await_team(memory, channel, flag, mine, other)) return 0;
    acquire_from_teams();
    return found;
  }
};

#if KOHORT_DEVICE_PASS
/// One for all the types that a kernel folds.
__device__ inline std::byte* block_room() {
  __shared__ Quad room[league_value_bytes / sizeof(Quad)];
  return reinterpret_cast<std::byte*>(room);
}
#endif

/// Leaves in thread 0 the fold of the first `count` threads' values. The order depends on `count` and the type alone.
template <class T, std::invocable<T&, const T&> Join>
KOHORT_INLINE void fold_over_threads(const TeamThreads& threads, [[maybe_unused]] LeagueTeam& team, int count, T& value,
                                     const Join& join) {
#if KOHORT_DEVICE_PASS
  auto* const room = reinterpret_cast<T*>(block_room());
#else
  auto* const room = reinterpret_cast<T*>(team.room);
#endif
  KOHORT_ROLLED_ON_DEVICE
  while (count > 1) {
    const int moved = lesser<int>(count / 2, league_value_bytes / sizeof(T));
    count -= moved;
    if (threads.rank() >= count && threads.rank() < count + moved) copy_value(room[threads.rank() - count], value);
    threads.sync();
    if (threads.rank() < moved) join(value, room[threads.rank()]);
    threads.sync();
  }
}

}  // namespace kohort::detail
