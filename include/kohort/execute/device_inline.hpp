#pragma once

// The inline executor in a GPU's kernel. Every thread checks the call and follows its schedule in its own registers.

#include <kohort/call/prepare.hpp>
#include <kohort/engine/device/piece_mover.hpp>
#include <kohort/execute/inline_executor.hpp>
#include <kohort/execute/kernel_errors.hpp>
#include <kohort/execute/one_piece.hpp>
#include <kohort/execute/tiles.hpp>

namespace kohort::detail {

// Several teams of a league may make one call, each on a channel of its own. The first alone records a refusal.

template <class A>
KOHORT_INLINE bool is_first_sharer([[maybe_unused]] const A& a) {
  if constexpr (requires { a.sharer; }) return a.sharer.index == 0;
  else return true;
}

/// False if this team has no part in the call.
template <class A>
KOHORT_INLINE bool take_part([[maybe_unused]] const A& a, [[maybe_unused]] const Call& call,
                             [[maybe_unused]] CallTiling& tiling) {
  if constexpr (requires { a.sharer; }) return a.take_part(call, tiling);
  else return true;
}

template <class Tag, class A>
struct InlineSchedule {
  const A& algorithm;

  template <StepConsumer S>
  KOHORT_INLINE void operator()(const Call& call, S& steps) const {
    algorithm.schedule(Tag{}, call, steps);
  }
};

/// Under the checking option. It is out of line, so that a kernel holds one copy for all its calls.
template <class Threads, Link L>
KOHORT_OUTLINE bool roll_call(Channel& channel, L link, CallId call_id) {
  using Bytes = Reducer<std::byte, NoReduction>;
  const Bytes none{};
  OnePieceExecutor<Threads, L, DeviceMoves<Threads, Bytes>> executor({channel, link, call_id}, {channel.endpoint, none},
                                                                     nullptr, nullptr);
  Threads::sync();
  executor(roll_call_of(Group{channel.endpoint.rank, channel.endpoint.size}));
  return !executor.failed();
}

/// Runs a call that has been checked and cut into tiles. A team barrier must come before and after it. False if the
/// communicator failed.
template <class Tag, class Threads, Link L, class R, class A>
KOHORT_INLINE bool execute_typed(Channel& channel, Threads& threads, const L& link, const KernelBuffer& in,
                                 const KernelBuffer& out, const Call& call, const CallTiling& tiling,
                                 const Signature& signature, const R& reducer, const A& algorithm) {
  Endpoint& endpoint = channel.endpoint;
  const std::uint64_t number = endpoint.history->present_call();
  if (threads.keeps_records()) {
    endpoint.history->begin(number, signature);
    count_up(endpoint.bytes, greater(in.bytes, out.bytes));
  }
  const InlineSchedule<Tag, A> schedule{algorithm};
  bool done = false;
  if constexpr (std::same_as<A, algorithm::OneShot> && std::same_as<L, NativeLink> && !R::finishes) {
    // A short call has its link's verbs inline, and no rounds.
    done = tiling.first_column == 0 && tiling.end_column == call.width() &&
           call.bytes() < channel.settings.short_below && !link.relays() && in.strided == nullptr &&
           out.strided == nullptr;
    if (done) [[likely]] {
      const DeviceMoves<Threads, R> moves{endpoint, reducer};
      OnePieceExecutor<Threads, PacketLink, DeviceMoves<Threads, R>> executor(
          {channel, {endpoint, 0}, {number, signature}}, moves, in.data, out.data);
      schedule(call, executor);
      if (tiling.fills_identity) moves.fold(out.data, call.width(), nullptr, 0, 0);
      if (executor.failed()) return false;
    }
  }
  if (!done) {
    if (channel.settings.check && !roll_call<Threads>(channel, link, {number, signature})) return false;
    const PieceMover<Threads, R> mover({in, out, {channel.memory.scratch, channel.memory.scratch_bytes}}, reducer,
                                       endpoint);
    InlineExecutor<Threads, L, PieceMover<Threads, R>> executor(
        channel, threads, link, mover,
        {.number = number,
         .sent = signature,
         .received = signature,
         .finish_for_ranks = R::finishes && tiling.finish_in_fold ? call.group.size : 0,
         .checks = !is_trusted<A>});
    emit_tiles(call, tiling, false, schedule, executor);
    if (executor.failed() || (channel.settings.check && !roll_call<Threads>(channel, link, {number, signature})))
      return false;
  }
  threads.sync();  // all have read the call's number
  if (threads.keeps_records()) endpoint.history->finish(number);
  return true;
}

/// The leader leaves the description of a strided buffer in `room`, for all to read after a barrier.
template <class M, class Threads>
KOHORT_INLINE KernelBuffer kernel_buffer(const M& memory, Memory& room, const Threads& threads) {
  if (memory.contiguous()) return {memory.data, memory.bytes()};
  if (threads.leads()) room.assign(memory);
  return {memory.data, memory.bytes(), &room};
}

/// Visits the algorithm of a call that is made in a kernel.
template <class A, class Threads, Link L>
struct RunTyped {
  Channel& channel;
  Threads& threads;
  const L& link;
  const A& a;
  Prepared<typename A::Memory>& op;
  const Tiers& tiers;
  const typename A::Reducer& reducer;
  ArgumentError& refusal;
  bool& succeeded;

  template <class Algorithm>
  KOHORT_INLINE void operator()(const Algorithm& algorithm) const {
    using R = typename A::Reducer;
    refusal = adopt(op, tiers, channel, chosen_of<typename A::Tag>(algorithm, op.query), R::finishes, R::has_identity);
    if (refusal || (succeeded = !take_part(a, op.call, op))) return;
    Operation& room = channel.team.operation;
    succeeded = execute_typed<typename A::Tag>(channel, threads, link, kernel_buffer(op.in, room.in, threads),
                                               kernel_buffer(op.out, room.out, threads), op.call, op, op.signature,
                                               reducer, algorithm);
  }
};

/// All threads get the same result.
template <class Threads, class A, class P>
KOHORT_INLINE ErrorCode call_typed(Channel& channel, Threads& threads, const A& a, const P& policy) {
  using Tag = typename A::Tag;
  const typename A::Reducer reducer = a.reducer();
  // With no braces, nvcc may take the bases' constructors for the host's, and drop the call.
  Prepared<typename A::Memory> op{};
  op.collective = Tag::id;
  op.signature = A::signature();
  describe(op.in, a.in);
  describe(op.out, a.out);
  // The host may mark the channel as failed at any time, so the threads vote. That also orders the input's stores.
  const bool open = threads.vote(is_open<typename A::Engine>(channel));
  ArgumentError refusal;
  bool succeeded = false;
  if (open) [[likely]] {
    refusal = lay_out(op, channel.endpoint, a, channel.memory.tables, threads);
    const Tiers tiers = policy.topology.arrange(*channel.settings.tiers);
    if (!refusal) refusal = check_placement<typename P::Topology>(channel, tiers);
    if (!refusal) refusal = pose_query(op, tiers, channel, A::ordered);
    const auto link = link_for(channel.endpoint, policy);
    if (!refusal) refusal = check_link(op, link);
    if (!refusal && !resolve<Tag>(policy.algorithm, op.query,
                                  RunTyped<A, Threads, decltype(link)>{channel, threads, link, a, op, tiers, reducer,
                                                                       refusal, succeeded}))
      refusal = {Cause::unsupported_collective};
  }
  if (succeeded || (!is_first_sharer(a) && (refusal || !suits<typename A::Engine>(channel)))) [[likely]] {
    if (threads.keeps_records()) channel.team.last = ErrorCode::none;
    threads.sync();
    return ErrorCode::none;
  }
  threads.sync();
  if (threads.leads()) channel.team.last = turn_away<typename A::Engine>(channel, op.signature, refusal);
  threads.sync();
  return channel.team.last;
}

}  // namespace kohort::detail
