#pragma once

// Loops that all the threads of a league share.

#include <kohort/collective/league_values.hpp>
#include <kohort/core/reduce_hooks.hpp>
#include <kohort/core/share.hpp>
#include <kohort/core/tuple.hpp>

namespace kohort {
namespace detail {

/// A host's thread takes one stretch of the indices, and a GPU's neighbouring threads take neighbouring ones. Loops of
/// one length are divided alike.
KOHORT_ANY_CALLEE
template <class Member, std::integral Index, std::invocable<Index> Body>
KOHORT_INLINE void for_own_indices(const LeagueCall<Member>& call, Index count, const Body& body) {
  if (!call.fits() || count <= 0) return;
  const TeamThreads threads = call.threads();
  const int thread = call.team() * threads.size() + threads.rank();
  const int total = call.teams() * threads.size();
#if KOHORT_DEVICE_PASS
  using Wide = std::common_type_t<std::make_unsigned_t<Index>, unsigned>;  // with room for a step past a signed count
  using Cursor = std::conditional_t<std::is_signed_v<Index>, Wide, std::size_t>;
  KOHORT_ROLLED_ON_DEVICE
  for (Cursor i = thread; i < static_cast<Cursor>(count); i += total) body(static_cast<Index>(i));
#else
  const Share mine = total == 1 ? Share{0, static_cast<std::size_t>(count)} : share_of(count, thread, total);
  const auto end = static_cast<Index>(mine.first + mine.count);
  for (auto i = static_cast<Index>(mine.first); i < end; ++i) body(i);
#endif
}

/// A result of `parallel_reduce` is a Kokkos reducer, or a variable that is summed.
template <class R>
struct LoopResult {
  using Value = R;
  KOHORT_INLINE static Sum op(const R& /*result*/) { return {}; }
  KOHORT_INLINE static void start(const R& /*result*/, Value& /*zeroed*/) {}
  KOHORT_INLINE static Value& variable(R& result) { return result; }
};
template <KokkosReducer R>
struct LoopResult<R> {
  using Value = typename R::value_type;
  KOHORT_INLINE static auto op(const R& result) { return binary_of(result); }
  KOHORT_INLINE static void start(const R& result, Value& value) { result.init(value); }
  KOHORT_INLINE static Value& variable(const R& result) { return result.reference(); }
};
template <class R>
using LoopResultOf = LoopResult<std::remove_cvref_t<R>>;

/// Whether Kokkos would call a member that a league's loop does not, for a lone result R.
template <class Body, class R>
inline constexpr bool needs_hooks = ReduceHooks<Body, void, std::remove_extent_t<R>>::has_any ||
                                    ReduceHooks<Body, void, std::remove_extent_t<R>[]>::has_any;
template <class Body, KokkosReducer R>
inline constexpr bool needs_hooks<Body, R> = HasFinal<R, void, typename R::value_type&>;

/// Joins several results at once, so that they travel as one message.
template <class Ops, class Values>
struct JoinMembers {
  Ops ops;

  KOHORT_INLINE Values operator()(Values a, const Values& b) const {
    for_each_member([](const auto& op, auto& x, const auto& y) { join_into(op, x, y); }, ops, a, b);
    return a;
  }
};

#if KOHORT_DEVICE_PASS
/// The results go round the ranks in one shot, as one piece. It has none of a general call's choices, so it takes few
/// registers, and a kernel holds one copy for each type. `value` is memory that all threads can reach. The result is
/// the leader's.
template <class T, class Op>
KOHORT_OUTLINE ErrorCode all_reduce_one_piece(Channel& channel, T* value, Op op) {
  using R = Reducer<T, Op>;
  using A = Arguments<AllReduce, InPlace, One<T>, Op, Policy<>>;
  Endpoint& endpoint = channel.endpoint;
  const CallId call_id{
      endpoint.history->present_call(),
      A::signature().set(Signature::count(), 1).set(Signature::algorithm(), name_hash<algorithm::OneShot>)};
  const bool fits = sizeof(T) <= endpoint.slot_bytes;
  bool succeeded = WholeBlock::vote(fits && is_open<engine::Automatic>(channel));
  if (succeeded) {
    if (WholeBlock::keeps_records()) {
      endpoint.history->begin(call_id.call, call_id.signature);
      count_up(endpoint.bytes, sizeof(T));
    }
    const R reducer{op};
    const NativeLink link(endpoint, 0);
    auto* const data = reinterpret_cast<std::byte*>(value);
    OnePieceExecutor<WholeBlock, NativeLink, DeviceMoves<WholeBlock, R>> executor({channel, link, call_id},
                                                                                  {endpoint, reducer}, data, data);
    algorithm::OneShot{}.schedule(AllReduce{}, even_call(Collective::all_reduce, {endpoint.rank, endpoint.size}, 1, 0),
                                  executor);
    succeeded = !executor.failed();  // each rank has heard from all, so the checking option has nothing to add
    if (succeeded && WholeBlock::keeps_records()) endpoint.history->finish(call_id.call);
  }
  WholeBlock::sync();
  if (succeeded || !WholeBlock::leads()) return ErrorCode::none;
  return turn_away<engine::Automatic>(channel, call_id.signature,
                                      {Cause::element_too_large, endpoint.slot_bytes, sizeof(T)});
}
#endif

template <class Op>
struct LoopOverRanks {
  Op op;

  template <class C, class T>
  KOHORT_INLINE Status operator()(const C& caller, T& value) const {
#if KOHORT_DEVICE_PASS
    if constexpr (!is_meanwhile<C>) {
      return Status(all_reduce_one_piece(Access::channel(caller), &value, op));
    } else
#endif
    {
      return OverRanks<AllReduce, Op, Policy<>>{op, 0, {}}(caller, value);
    }
  }
};

KOHORT_ANY_CALLEE
template <class C, class Index, class Body, std::size_t... Is, class... Results>
KOHORT_INLINE Status reduce_loop(const C& caller, Index count, const Body& body, std::index_sequence<Is...>,
                                 Results&... results) {
  using Values = Tuple<typename LoopResultOf<Results>::Value...>;
  const auto ops = tuple_of(LoopResultOf<Results>::op(results)...);
  const JoinMembers<std::remove_const_t<decltype(ops)>, Values> join{ops};
  const OpCode op_code = op_code_of(Collective::all_reduce);
  const LeagueCall call(caller_of(caller), op_code);
  if (!call.fits()) return caller_of(caller).status();
  // The loop's own copy never has its address taken, so it stays in registers.
  Values own{};
  (LoopResultOf<Results>::start(results, member<Is>(own)), ...);
  for_own_indices(call, count, [&](Index i) { body(i, member<Is>(own)...); });
  Values values = own;
  fold_over_threads(call.threads(), call.memory().team(call.team()), call.threads().size(), values,
                    [&](Values& a, const Values& b) { a = join(a, b); });
  const Status status = reduce_over_teams(caller, op_code, values, join, false, LoopOverRanks<decltype(join)>{join});
  (copy_value(LoopResultOf<Results>::variable(results), member<Is>(values)), ...);
  return status;
}

}  // namespace detail

/// The league's threads share `body(i)` for each i below `count`. It ends with a barrier over the rank's teams.
template <class Member, std::integral Index, std::invocable<Index> Body>
KOHORT_INLINE Status parallel_for(const LeaguePort<Member>& all, Index count, const Body& body) {
  const detail::LeagueCall call(all, detail::OpCode::parallel_for);
  detail::for_own_indices(call, count, body);
  return call.run(0, [] { return Status(); });
}

/// The same with `body(i, partial...)`. Every thread of every rank then gets the results, which travel as one message.
/// Each is a variable or an array, which is summed, or a Kokkos reducer. With `meanwhile`, the work runs while they do.
template <detail::LeagueCaller C, std::integral Index, class Body, class... Results>
  requires(sizeof...(Results) > 0)
KOHORT_INLINE Status parallel_reduce(const C& all, Index count, const Body& body, Results&&... results) {
  static_assert(!(detail::View<Results> || ...),
                "kohort: every thread gets a league's results, so they are variables or reducers, and not Views");
  static_assert(sizeof...(Results) > 1 || !(detail::needs_hooks<Body, std::remove_cvref_t<Results>> || ...),
                "kohort: a league's parallel_reduce calls no init, join or final of the functor; pass a reducer that "
                "has no final");
  return detail::reduce_loop(all, count, body, std::index_sequence_for<Results...>(), results...);
}

}  // namespace kohort
