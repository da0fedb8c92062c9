#pragma once

// A league's calls on values. Each team has its own copy of a variable, so the call must say whose it takes.

#include <kohort/collective/all_gather.hpp>
#include <kohort/collective/all_reduce.hpp>
#include <kohort/collective/broadcast.hpp>
#include <kohort/collective/gather.hpp>
#include <kohort/collective/point_to_point.hpp>
#include <kohort/collective/reduce.hpp>
#include <kohort/collective/scan.hpp>

namespace kohort {
namespace detail {

template <class T>
struct PerTeam {
  T value;
};
template <class T>
struct PerRank {
  T value;
};

template <class T>
KOHORT_INLINE auto as_value(const T& x) {
  if constexpr (std::is_array_v<T>) {
    Kokkos::Array<std::remove_extent_t<T>, std::extent_v<T>> copy;
    for (std::size_t i = 0; i < std::extent_v<T>; ++i) copy[i] = x[i];
    return copy;
  } else {
    return x;
  }
}
template <class T>
using ValueOf = decltype(as_value(std::declval<const T&>()));

/// `a = op(a, b)`. An array that `op` does not take is joined element by element.
KOHORT_ANY_CALLEE
template <class Binary, class T>
KOHORT_INLINE void join_into(const Binary& op, T& a, const T& b) {
  if constexpr (std::is_array_v<T> || ReducesElements<Binary, T>) {
    KOHORT_UNROLL_ON_DEVICE
    for (std::size_t i = 0; i < sizeof a / sizeof a[0]; ++i) join_into(op, a[i], b[i]);
  } else {
    using R = Reducer<T, Binary>;
    R::store(a, R{op}(R::widen(a), R::widen(b)));
  }
}

/// A league, alone or with work to do meanwhile.
template <class C>
concept LeagueCaller = Is<CallerOf<C>, LeaguePort>;

/// Folds the values of the teams' first threads, has team 0 run `over_ranks(caller, value)` on that, and gives all
/// threads the result. `over_ranks` returns a Status. If that fails, all get `T{}`, so that they go on alike. If
/// `in_order`, teams are folded from left to right.
template <LeagueCaller C, class T, class Binary, class OverRanks>
KOHORT_INLINE Status reduce_over_teams(const C& caller, OpCode op_code, T& value, const Binary& op, bool in_order,
                                       const OverRanks& over_ranks) {
  const LeagueCall call(caller_of(caller), op_code);
  if (!call.fits()) return caller_of(caller).status();
  LeagueMemory& memory = call.memory();
  const TeamThreads threads = call.threads();
  const auto join = [&](T& a, const T& b) { join_into(op, a, b); };
  const auto of_team = [&](int team) -> T& { return memory.team(team).arrival.template as<T>(); };
  const auto fold_teams = [&] {
    const int width = KOHORT_DEVICE_PASS && !in_order ? lesser(threads.size(), call.teams()) : 1;
    if (threads.rank() != 0 && threads.rank() < width) copy_value(value, of_team(threads.rank()));
    KOHORT_ROLLED_ON_DEVICE
    for (int team = threads.rank() + width; threads.rank() < width && team < call.teams(); team += width)
      join(value, of_team(team));
    fold_over_threads(threads, memory.team(0), width, value, join);
  };
  if (call.team() != 0 && threads.leads()) copy_value(of_team(call.team()), value);
  // The work's own calls use the teams' lines. Other teams poll the release's, so that is written last.
  T& total = is_meanwhile<C> ? memory.travelling[lesser(call.depth(), 2)].template as<T>() : of_team(0);
  T& result = is_meanwhile<C> ? total : memory.release.template as<T>();
  Status status = call.run(1, [&] {
    fold_teams();
    if (threads.leads()) copy_value(total, value);
    if constexpr (is_meanwhile<C>) {
      return Status();
    } else {
      const Status outcome = over_ranks(call.port(), total);
      if (threads.leads()) copy_value(result, total);
      return outcome;
    }
  });
  if constexpr (is_meanwhile<C>)
    if (status) status = over_ranks(caller, total);
  copy_value(value, status ? result : T{});
  return status;
}

/// A reduction in place, of a value that lies where a whole league can reach it.
template <class Tag, class Op, class P>
struct OverRanks {
  Op op;
  int root;
  P policy;

  template <class C, class T>
  KOHORT_INLINE Status operator()(const C& caller, T& value) const {
    const auto one = buffer_of_value<Op>(value);
    auto shared = flat(one.value, one.size);
    return call_in_place<Tag>(caller, shared, op, root, policy);
  }
};

template <class Tag, class C, class T, class Op, class P>
KOHORT_INLINE T reduce_per_team(const C& caller, T value, Op op, int root, P policy) {
  static_assert(!std::same_as<BinaryOf<Op>, Average>,
                "kohort: ranks may differ in teams, so per_team has no average; sum the values and their count");
  static_cast<void>(reduce_over_teams(caller, op_code_of(Tag::id), value, binary_of(op), is_ordered<Op>,
                                      OverRanks<Tag, Op, P>{op, root, policy}));
  return value;
}

/// Teams are in the order of their ranks, and then of their indices.
template <bool Inclusive, class Member, class T, class Op, class P>
KOHORT_INLINE T scan_per_team(const LeaguePort<Member>& all, T value, Op op, P policy) {
  const LeagueCall call(all, op_code_of(Inclusive ? Collective::inclusive_scan : Collective::exclusive_scan));
  if (!call.fits()) return value;
  const auto of_team = [&](int team) -> T& { return call.memory().team(team).arrival.template as<T>(); };
  call.threads().sync();  // all have read the last scan's result
  if (call.threads().leads()) copy_value(of_team(call.team()), value);
  const Status status = call.run(1, [&] {
    const auto binary = binary_of(op);
    const TeamPort<Member> port = call.port();
    T total = value;
    for (int team = 1; call.threads().leads() && team < call.teams(); ++team) join_into(binary, total, of_team(team));
    T before = exclusive_scan(port, total, op, policy);
    for (int team = 0; call.threads().leads() && team < call.teams(); ++team) {
      T through = before;
      if (team == 0 && all.rank() == 0) copy_value(through, value);
      else join_into(binary, through, of_team(team));
      copy_value(of_team(team), Inclusive ? through : before);
      copy_value(before, through);
    }
    return port.status();
  });
  copy_value(value, status ? of_team(call.team()) : T{});
  call.threads().sync();  // the next call may write the line before any barrier
  return value;
}

}  // namespace detail

/// Each team's first thread gives a value. A C array becomes a `Kokkos::Array`.
template <class T>
  requires Value<detail::ValueOf<T>>
[[nodiscard]] KOHORT_INLINE detail::PerTeam<detail::ValueOf<T>> per_team(const T& value) {
  return {detail::as_value(value)};
}

/// The rank gives one value: that of team 0's first thread.
template <class T>
  requires Value<detail::ValueOf<T>>
[[nodiscard]] KOHORT_INLINE detail::PerRank<detail::ValueOf<T>> per_rank(const T& value) {
  return {detail::as_value(value)};
}

template <detail::LeagueCaller C, class T, Reduction Op, AnyPolicy P = Policy<>>
[[nodiscard]] KOHORT_INLINE T all_reduce(C&& all, const detail::PerTeam<T>& each, Op op, P policy = {}) {
  return detail::reduce_per_team<AllReduce>(all, each.value, op, 0, policy);
}

/// Other ranks get the reduction over their own teams.
template <detail::LeagueCaller C, class T, Reduction Op, AnyPolicy P = Policy<>>
[[nodiscard]] KOHORT_INLINE T reduce(C&& all, const detail::PerTeam<T>& each, Op op, int root, P policy = {}) {
  return detail::reduce_per_team<Reduce>(all, each.value, op, root, policy);
}

template <detail::Is<LeaguePort> C, class T, Reduction Op, AnyPolicy P = Policy<>>
[[nodiscard]] KOHORT_INLINE T inclusive_scan(C&& all, const detail::PerTeam<T>& each, Op op, P policy = {}) {
  return detail::scan_per_team<true>(all, each.value, op, policy);
}

template <detail::Is<LeaguePort> C, class T, Reduction Op, AnyPolicy P = Policy<>>
[[nodiscard]] KOHORT_INLINE T exclusive_scan(C&& all, const detail::PerTeam<T>& each, Op op, P policy = {}) {
  return detail::scan_per_team<false>(all, each.value, op, policy);
}

template <detail::Is<LeaguePort> C, class T, Reduction Op, AnyPolicy P = Policy<>>
[[nodiscard]] KOHORT_INLINE T all_reduce(C&& all, const detail::PerRank<T>& one, Op op, P policy = {}) {
  return detail::value_from_first_team<T>(all, detail::op_code_of(Collective::all_reduce),
                                          [&](const auto& port) { return all_reduce(port, one.value, op, policy); });
}

template <detail::Is<LeaguePort> C, class T, Reduction Op, AnyPolicy P = Policy<>>
[[nodiscard]] KOHORT_INLINE T reduce(C&& all, const detail::PerRank<T>& one, Op op, int root, P policy = {}) {
  return detail::value_from_first_team<T>(all, detail::op_code_of(Collective::reduce),
                                          [&](const auto& port) { return reduce(port, one.value, op, root, policy); });
}

template <detail::Is<LeaguePort> C, class T, AnyPolicy P = Policy<>>
[[nodiscard]] KOHORT_INLINE T broadcast(C&& all, const detail::PerRank<T>& one, int root, P policy = {}) {
  return detail::value_from_first_team<T>(all, detail::op_code_of(Collective::broadcast),
                                          [&](const auto& port) { return broadcast(port, one.value, root, policy); });
}

template <detail::Is<LeaguePort> C, class T, Reduction Op, AnyPolicy P = Policy<>>
[[nodiscard]] KOHORT_INLINE T inclusive_scan(C&& all, const detail::PerRank<T>& one, Op op, P policy = {}) {
  return detail::value_from_first_team<T>(all, detail::op_code_of(Collective::inclusive_scan), [&](const auto& port) {
    return inclusive_scan(port, one.value, op, policy);
  });
}

template <detail::Is<LeaguePort> C, class T, Reduction Op, AnyPolicy P = Policy<>>
[[nodiscard]] KOHORT_INLINE T exclusive_scan(C&& all, const detail::PerRank<T>& one, Op op, P policy = {}) {
  return detail::value_from_first_team<T>(all, detail::op_code_of(Collective::exclusive_scan), [&](const auto& port) {
    return exclusive_scan(port, one.value, op, policy);
  });
}

template <detail::Is<LeaguePort> C, class T, AnyPolicy P = Policy<>>
[[nodiscard]] KOHORT_INLINE T send_recv(C&& all, const detail::PerRank<T>& one, int to, int from, P policy = {}) {
  return detail::value_from_first_team<T>(
      all, detail::OpCode::message, [&](const auto& port) { return send_recv(port, one.value, to, from, policy); });
}

template <detail::Is<LeaguePort> C, class T, AnyPolicy P = Policy<>>
KOHORT_INLINE Status send(C&& all, const detail::PerRank<T>& one, int to, P policy = {}) {
  const detail::LeagueCall call(all, detail::OpCode::message);
  return call.run(1, [&] { return send(call.port(), one.value, to, policy); });
}

template <detail::Is<LeaguePort> C, class T, Buffer Out, AnyPolicy P = Policy<>>
KOHORT_INLINE Status all_gather(C&& all, const detail::PerRank<T>& mine, Out&& everyone, P policy = {}) {
  detail::admit_to_kernel<std::remove_cvref_t<Out>>();
  const detail::LeagueCall call(all, detail::op_code_of(Collective::all_gather));
  return call.run(1, [&] { return all_gather(call.port(), mine.value, everyone, policy); });
}

template <detail::Is<LeaguePort> C, class T, Buffer Out, AnyPolicy P = Policy<>>
KOHORT_INLINE Status gather(C&& all, const detail::PerRank<T>& mine, Out&& everyone, int root, P policy = {}) {
  detail::admit_to_kernel<std::remove_cvref_t<Out>>();
  const detail::LeagueCall call(all, detail::op_code_of(Collective::gather));
  return call.run(1, [&] { return gather(call.port(), mine.value, everyone, root, policy); });
}

}  // namespace kohort
