#pragma once

// How a league makes a call. Between the halves of a barrier, team 0 makes a short one as it would on a port. A long
// one lies between two barriers, and some teams each take a part of it on a channel of their own.

#include <kohort/execute/league.hpp>
#include <kohort/execute/team_call.hpp>

namespace kohort::detail {

/// One thread's view of a league's call.
template <class Member>
class LeagueCall {
 public:
  KOHORT_INLINE LeagueCall(const LeaguePort<Member>& all, OpCode op_code) : all_(all), op_code_(op_code) {}

  [[nodiscard]] KOHORT_INLINE bool fits() const { return all_.fits; }
  [[nodiscard]] KOHORT_INLINE int team() const { return all_.team.league_rank(); }
  [[nodiscard]] KOHORT_INLINE int teams() const { return all_.league.teams; }
  [[nodiscard]] KOHORT_INLINE TeamThreads threads() const { return all_.threads(); }
  [[nodiscard]] KOHORT_INLINE LeagueMemory& memory() const { return *all_.league.memory; }

  /// How many calls' work this one is inside.
  [[nodiscard]] KOHORT_INLINE int depth() const { return fits() ? all_.own().depth : 0; }

  /// How many teams have a channel for this call.
  [[nodiscard]] KOHORT_INLINE int sharers() const { return is_nested() ? 1 : all_.league.sharers; }
  /// This team's, if it is one of those. Others get one that they may only read.
  [[nodiscard]] KOHORT_INLINE TeamPort<Member> port() const {
    return all_.port(is_nested() ? all_.league.sharers : team() < all_.league.sharers ? team() : 0);
  }

  [[nodiscard]] KOHORT_INLINE const Channel& first_channel() const {
    return *all_.league.channels[is_nested() ? all_.league.sharers : 0];
  }

  /// The first `workers` teams run `body()`, which returns a Status, after all teams have arrived and before any
  /// leaves. The result is that of team 0's first thread.
  template <std::invocable Body>
  [[nodiscard]] KOHORT_INLINE Status run(int workers, const Body& body) const {
    if (!fits()) return all_.status();
    const LeagueBarrier barrier = all_.barrier();
    bool ready = barrier.collect(threads(), op_code_);
    if (workers > 1) {
      ready = barrier.release(threads(), ErrorCode::none).ok();
      show_in_call(true);
    }
    const ErrorCode code = ready && team() < workers ? body().code() : ErrorCode::none;
    if (workers > 1) {
      if (KOHORT_DEVICE_PASS && code != ErrorCode::none && threads().leads() && has_failed(Access::channel(port())))
        store_relaxed(barrier.channel.failed, 1U);
      show_in_call(false);
      static_cast<void>(barrier.collect(threads(), op_code_));
    }
    return barrier.release(threads(), code);
  }

  /// The same with `body(task)`, which may run `task(progress)` while its call is under way. Every team runs `work`
  /// once, even if the call is refused, since the work may wait for all.
  template <class Body, class W>
  [[nodiscard]] KOHORT_INLINE Status run(int workers, const Body& body, [[maybe_unused]] const W& work) const {
    if constexpr (std::same_as<W, NoWork>) {
      return run(workers, [&] { return body(work); });
    } else {
      return run(teams(), [&] {
        bool done = false;
        const auto task = [&](Progress progress) {
          descend(1);
          work(progress);
          descend(-1);
          done = true;
        };
        const Status status = team() < workers ? body(task) : Status();
        if (!done) task(Progress());
        return status;
      });
    }
  }

 private:
  [[nodiscard]] KOHORT_INLINE bool is_nested() const { return depth() != 0; }

  KOHORT_INLINE void show_in_call(bool in_call) const {
    if (threads().leads()) store_relaxed(all_.own().in_call, in_call ? 1U : 0U);
  }

  KOHORT_INLINE void descend(int levels) const {
    threads().sync();
    if (threads().leads()) all_.own().depth += levels;
    if (teams() > 1) show_in_call(levels < 0);
    threads().sync();
  }

  const LeaguePort<Member>& all_;
  OpCode op_code_;
};

/// A call's arguments, for one of the teams that may share its columns.
template <class A>
struct SharedArguments : A {
  Part sharer;

  /// Narrows a prepared call to this team's columns. False if it has none. All ranks work this out alike.
  [[nodiscard]] KOHORT_INLINE bool take_part(const Call& call, CallTiling& tiling) const {
    const std::size_t wanted = lesser<std::size_t>(call.bytes() / least_league_share, sharer.count);
    if (wanted <= 1) return sharer.index == 0;
    const std::size_t each = round_up(divide_up(call.width(), wanted), call.context.granule);
    tiling.first_column = each * sharer.index;
    tiling.end_column = lesser(call.width(), tiling.first_column + each);
    return tiling.first_column < tiling.end_column;
  }
};

template <class Member, class A>
KOHORT_INLINE Status call_as_league(const LeaguePort<Member>& all, const A& a) {
  const LeagueCall call(all, op_code_of(A::Tag::id));
  // Only the two ends of a block know a private count, and a coded call's blocks are not its elements.
  if constexpr (A::form.private_counts || A::coded || is_one<typename A::Out>) {
    return call.run(1, [&] { return call_as_team(call.port(), a); });
  } else {
    const std::size_t bytes = greater(size_of(a.in), size_of(a.out)) * sizeof(typename A::Element);
    const int sharers = bytes < 2 * least_league_share ? 1 : call.sharers();
    return call.run(sharers, [&] { return call_as_team(call.port(), SharedArguments<A>{a, {call.team(), sharers}}); });
  }
}

/// Team 0 computes a value with `compute(port)`, and all threads get it. If the call fails they get `T{}`.
template <class T, class Member, class Compute>
KOHORT_INLINE T value_from_first_team(const LeaguePort<Member>& all, OpCode op_code, const Compute& compute) {
  const LeagueCall call(all, op_code);
  const Status status = call.run(1, [&] {
    const TeamPort<Member> port = call.port();
    const T result = compute(port);
    if (call.threads().leads()) copy_value(call.memory().release.template as<T>(), result);
    return port.status();
  });
  return status ? call.memory().release.template as<T>() : T{};
}

}  // namespace kohort::detail
