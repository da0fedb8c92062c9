#pragma once

// The inline executor on the host. Calls of one piece get a typed copy where they stand. All others
// share one copy without types, which a schedule reaches through `Steps`.

#include <kohort/call/prepare.hpp>
#include <kohort/engine/host_movers.hpp>
#include <kohort/execute/execution.hpp>
#include <kohort/execute/inline_executor.hpp>
#include <kohort/execute/relayed_one_shot.hpp>

namespace kohort::detail {

enum class Attempt : std::uint8_t { declined, done, failed };

/// The one copy without types.
template <Link L>
class ErasedExecutor {
 public:
  ErasedExecutor(Channel& channel, const Operation& op, ThreadGroup& threads, const L& link, const CallId& call_id)
      : channel_(channel), op_(op), threads_(threads), link_(link), call_id_(call_id) {
    const bool plain = op.is_trusted && !op.finish_in_fold && op.in.contiguous() && op.out.contiguous();
    if (plain && threads.size() == 1 && !skips_empty_blocks(op, channel.settings.check))
      one_piece_units_ = static_cast<std::uint32_t>(channel.endpoint.slot_bytes) / static_cast<std::uint32_t>(unit());
  }

  [[nodiscard]] bool failed() const { return failed_; }

  void run_on_lane(const Step& step, int lane, bool finishing) {
    if (failed_) return;
    if constexpr (std::same_as<L, NativeLink>) {
      if (one_piece_units_ != 0 && !finishing && is_one_piece(step, one_piece_units_)) {
        OnePieceExecutor<Alone, L, ErasedMoves> executor({channel_, {channel_.endpoint, lane}, call_id_},
                                                         {{channel_.endpoint}, unit(), op_.reducer, op_.fold},
                                                         op_.in.data, op_.out.data);
        executor(step);
        failed_ = executor.failed();
        return;
      }
    }
    run_in_rounds(step, lane, finishing);
  }

 private:
  [[nodiscard]] std::size_t unit() const { return op_.call.context.unit_bytes; }

  __attribute__((noinline)) void run_in_rounds(const Step& step, int lane, bool finishing) {
    const ErasedHooks hooks{buffers_of(channel_, op_), op_.reducer, op_.fold};
    const ErasedMover mover(threads_, hooks, channel_.endpoint);
    InlineExecutor<ThreadGroup, L, ErasedMover> executor(
        channel_, threads_, link_, mover,
        {.number = call_id_.call,
         .sent = op_.signature,
         .received = op_.signature,
         .finish_for_ranks = op_.finish_in_fold ? channel_.endpoint.size : 0,
         .checks = !op_.is_trusted,
         .skips_empty = skips_empty_blocks(op_, channel_.settings.check)});
    const StepSink sink = StepSink::of(executor);  // whose code messages share
    sink.run(sink.executor, step, lane, finishing);
    failed_ = executor.failed();
  }

  Channel& channel_;
  const Operation& op_;
  ThreadGroup& threads_;
  const L& link_;
  const CallId& call_id_;
  std::size_t one_piece_units_ = 0;  ///< 0 if no step can be one piece.
  bool failed_ = false;
};

/// Runs a prepared call that is not coded. False if the communicator failed.
template <Link L>
bool execute_inline(Channel& channel, const Operation& op, ThreadGroup& threads, const L& link) {
  const CallRecord record(channel, op, threads);
  ErasedExecutor<L> executor(channel, op, threads, link, record.call_id);
  Steps steps(StepSink::of(executor));
  emit_tiles(op.call, op, channel.settings.check, ErasedSchedule{op}, steps);
  if (threads.leads()) record.conclude(channel, op, !executor.failed());
  return !executor.failed();
}

/// Where a relay carries much data, or a step has many peers, the resumable executor keeps more of that under way.
inline bool suits_inline_relay(const Endpoint& endpoint, std::size_t block_bytes, bool to_all) {
  return block_bytes <= short_message_bytes && (!to_all || endpoint.size - endpoint.near_peers <= 8);
}

/// Runs any prepared call.
KOHORT_LAZY
bool execute_on_host(Channel& channel, const Operation& op, ThreadGroup& threads, ErasedWork work) {
  if (op.inlines && !op.coding && !has_work(work) &&
      (channel.endpoint.proxy_queue == nullptr ||
       suits_inline_relay(channel.endpoint, op.call.bytes(), op.is_one_shot)))
    return execute_inline(channel, op, threads, NativeLink(channel.endpoint, 0));
  return execute(channel, op, threads, erased_hooks(channel, op), ErasedSchedule{op}, work);
}

template <class A>
inline constexpr int one_shot_index = -1;
template <class... As>
  requires OneOf<algorithm::OneShot, As...>
inline constexpr int one_shot_index<Candidates<As...>> = Candidates<As...>::template index<algorithm::OneShot>;

template <class A>
concept MayBeOneShot =
    std::same_as<A, algorithm::OneShot> || (Selector<A> && one_shot_index<typename A::Candidates> >= 0);

/// A pinned algorithm whose messages are each one chunk, and no longer than a block.
template <class A>
concept SendsSingleChunks = OneOf<A, algorithm::TwoShot, algorithm::Ring, algorithm::Pairwise>;

template <class A>
concept MayBeShort = (MayBeOneShot<typename A::Algorithm> || SendsSingleChunks<typename A::Algorithm>) &&
                     DefaultEngine<typename A::Engine> && !A::Reducer::finishes && !A::coded && !A::has_along;

template <class R>
constexpr FoldFunction fold_function() {
  if constexpr (R::kind == ReductionKind::none) return nullptr;
  else return &fold_range<R>;
}

/// Runs a call on flat buffers, if a block has fewer bytes than `limit` and is one piece.
template <MayBeShort A, class M, class Algorithm>
KOHORT_HOST_INLINE Attempt run_short(Channel& channel, const LaidOut<M>& op, const typename A::Reducer& reducer,
                                     const Algorithm& algorithm, std::size_t limit) {
  using R = typename A::Reducer;
  using Tag = typename A::Tag;
  constexpr std::size_t unit = sizeof(typename R::Element);
  Endpoint& endpoint = channel.endpoint;
  const std::size_t block = op.call.width() * unit;
  if (greater(block, unit) >= lesser(limit, channel.settings.short_below) || endpoint.rank_status->failed())
    return Attempt::declined;
  const bool relayed = endpoint.proxy_queue != nullptr;
  constexpr bool may_relay = std::same_as<Algorithm, algorithm::OneShot> && is_relayed_short<Tag> &&
                             !std::same_as<typename A::Engine, engine::Shared>;
  // Only the general path knows whether a call is for MPI's own collective.
  if (relayed && (!may_relay || !suits_inline_relay(endpoint, block, true) || channel.execute_short == nullptr ||
                  endpoint.collectives != nullptr))
    return Attempt::declined;
  if (A::form.uneven && endpoint.size > most_ranks_sending_empty_blocks) return Attempt::declined;
  if (!KeepsOrder<Algorithm> && A::form.reduces && channel.settings.conditions.ordered) return Attempt::declined;
  if (needs_of<Tag>(algorithm, {}).scratch * block > channel.memory.scratch_bytes) return Attempt::declined;
  if constexpr (std::same_as<Algorithm, algorithm::Ring>)
    if (algorithm.direction != 1 && algorithm.direction != -1) return Attempt::declined;
  const Signature signature = Signature(op.signature).set(Signature::algorithm(), name_hash<Algorithm>);
  const std::uint64_t number = endpoint.history->begin(signature);
  count_up(endpoint.bytes, greater(op.in.bytes(), op.out.bytes()));
  if constexpr (may_relay)
    if (relayed) [[unlikely]] {
      const R copy = reducer;  // so that other calls keep nothing in memory
      const ShortCall call{op.call.width(), unit,  op.call.root,      op.in.data + op.call.in.cut.offset * unit,
                           op.out.data,     &copy, fold_function<R>()};
      return channel.execute_short(channel, call, number, signature) ? Attempt::done : Attempt::failed;
    }
  OnePieceExecutor<Alone, NearLink, HostMoves<R>, OneOf<Tag, InclusiveScan, ExclusiveScan>> executor(
      {channel, {endpoint, 0}, {number, signature}}, {endpoint, reducer}, op.in.data, op.out.data);
  if (op.call.group.rank < 0 || op.call.group.rank >= op.call.group.size) __builtin_unreachable();
  algorithm.schedule(Tag{}, op.call, executor);
  if (executor.failed()) [[unlikely]]
    return Attempt::failed;
  if constexpr (std::same_as<Tag, ExclusiveScan>)
    if (endpoint.rank == 0) fold_range<R>(&reducer, op.out.data, {}, 0, op.call.width());
  endpoint.history->finish(number);
  return Attempt::done;
}

/// Whether a policy suits the channel as it is, and if it has a selector, whether that picks OneShot.
template <class Tag, class P>
KOHORT_HOST_INLINE bool may_run_short(const Channel& channel, const P& policy, [[maybe_unused]] std::size_t bytes,
                                      [[maybe_unused]] bool ordered) {
  using A = typename P::Algorithm;
  const int ranks = channel.endpoint.size;
  // For the default policy it has been worked out. What that leaves open is rare, and for `prepare` to decide.
  if constexpr (std::same_as<P, Policy<>>) return channel.settings.obvious_below[static_cast<int>(Tag::id)] > bytes;
  const Tiers tiers = policy.topology.arrange(*channel.settings.tiers);
  if (tiers.ranks != ranks || tiers.ring != nullptr) return false;
  // Only the general path arranges a call by domains.
  if (std::same_as<typename P::Topology, topology::Domains> || std::same_as<A, algorithm::Automatic>)
    if (tiers.domains != nullptr) return false;
  if constexpr (Selector<A> && !std::same_as<P, Policy<>>) {
    const Group group{0, ranks, {.tiers = &tiers}};
    return policy.algorithm.select(
               query_of(Tag::id, bytes, group, conditions_of(channel, tiers, Tag::id, bytes, ordered, false))) ==
           one_shot_index<typename A::Candidates>;
  }
  return true;
}

/// It takes a call only if nothing is wrong with it, and leaves refusals to the general path. The call stays in
/// registers: stores would queue up behind the last call's, which wait for a peer's cache.
template <MayBeShort A>
KOHORT_HOST_INLINE Attempt try_short(Channel& channel, const A& a, const typename A::Reducer& reducer,
                                     std::size_t limit = ~std::size_t{0}) {
  if (!is_flat(a.in) || !is_flat(a.out) || (A::form.uneven && channel.settings.short_below == 0))
    return Attempt::declined;
  LaidOut<typename A::Memory> op;
  op.collective = A::Tag::id;
  op.signature = A::signature();
  describe<true>(op.in, a.in);
  describe<true>(op.out, a.out);
  if (lay_out(op, channel.endpoint, a, channel.memory.tables)) return Attempt::declined;
  const std::size_t bytes = A::form.uneven ? 0 : op.call.width() * sizeof(typename A::Reducer::Element);
  if (!may_run_short<typename A::Tag>(channel, a.policy, bytes, A::ordered)) return Attempt::declined;
  op.call.context.unit_bytes = sizeof(typename A::Reducer::Element);
  op.call.context.granule = granule_of(op.call.context.unit_bytes);
  if constexpr (Selector<typename A::Algorithm>) return run_short<A>(channel, op, reducer, algorithm::OneShot{}, limit);
  else return run_short<A>(channel, op, reducer, a.policy.algorithm, limit);
}

}  // namespace kohort::detail
