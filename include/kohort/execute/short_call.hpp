#pragma once

// The inline path, for short calls on flat buffers that resolve to OneShot. It takes a call only if nothing
// is wrong with it, and leaves all else, refusals included, to the general path. If the calling thread is `alone`, and
// not one of a team, it also takes the longer calls of pair_call.hpp.

#include <kohort/call/prepare.hpp>
#include <kohort/engine/inline_steps.hpp>
#include <kohort/execute/pair_call.hpp>

namespace kohort::detail {

template <class A>
inline constexpr int one_shot_index = -1;
template <class... As>
  requires OneOf<algorithm::OneShot, As...>
inline constexpr int one_shot_index<Candidates<As...>> = Candidates<As...>::template index<algorithm::OneShot>;

template <class A>
concept MayBeOneShot =
    std::same_as<A, algorithm::OneShot> || (Selector<A> && one_shot_index<typename A::Candidates> >= 0);

template <class A>
concept MayBeShort =
    MayBeOneShot<typename A::Algorithm> && DefaultEngine<typename A::Engine> && !A::Reducer::finishes && !A::coded;

/// Blocks of fewer bytes than this may be taken.
KOHORT_INLINE std::size_t inline_limit(const Endpoint& endpoint, bool alone) {
  const bool pairs = !KOHORT_DEVICE_PASS && alone && endpoint.size == 2 && endpoint.inline_below != 0;
  return greater(endpoint.inline_below, pairs ? endpoint.pair_below : 0);
}

template <class R>
inline __attribute__((always_inline)) PairCall pair_call(Signature signature, const R& reducer, const void* in,
                                                         void* out, std::size_t bytes) {
  FoldFunction fold = nullptr;
  if constexpr (R::kind != ReductionKind::none) fold = &fold_range<R>;
  return {signature.set(Signature::algorithm(), name_hash<algorithm::OneShot>),
          in,
          out,
          sizeof(typename R::Element),
          fold,
          &reducer,
          bytes};
}

/// The signature has all but the algorithm. `bytes` is for the counters.
template <class Tag, bool Even, class R>
KOHORT_INLINE Attempt run_short(Endpoint& endpoint, Signature signature, const R& reducer, const void* in, void* out,
                                const Call& call, std::size_t bytes) {
  if (endpoint.rank_status->failed()) [[unlikely]]
    return Attempt::declined;
  signature.set(Signature::algorithm(), name_hash<algorithm::OneShot>);
  const CallId call_id{endpoint.history->begin(signature), signature};
  count_up(endpoint.bytes, bytes);
  InlineSteps<R, Even, OneOf<Tag, InclusiveScan, ExclusiveScan>> steps(endpoint, call_id, reducer, in, out);
  algorithm::OneShot{}.schedule(Tag{}, call, steps);
  if (steps.failed()) [[unlikely]]
    return Attempt::failed;
  if constexpr (std::same_as<Tag, ExclusiveScan>)
    if (endpoint.rank == 0) fold_alone(reducer, static_cast<std::byte*>(out), {}, call.width());
  endpoint.history->finish(call_id.call);
  return Attempt::done;
}

/// For an operation that has been laid out, and that resolves to OneShot.
template <MayBeShort A>
KOHORT_INLINE Attempt try_short_operation(Endpoint& endpoint, const LaidOut& op, const typename A::Reducer& reducer,
                                          bool alone) {
  const std::size_t block = op.call.width() * sizeof(typename A::Reducer::Element);
  if (block >= inline_limit(endpoint, alone) || op.in.element_bytes >= endpoint.inline_below || !op.in.contiguous() ||
      !op.out.contiguous())
    return Attempt::declined;
  const std::size_t bytes = greater(op.in.bytes(), op.out.bytes());
#if !KOHORT_DEVICE_PASS
  if (block >= endpoint.inline_below)
    return pair_call(op.signature, reducer, op.in.data, op.out.data, bytes)
        .template run<typename A::Tag>(endpoint, op.call);
#endif
  return run_short<typename A::Tag, false>(endpoint, op.signature, reducer, op.in.data, op.out.data, op.call, bytes);
}

KOHORT_ANY_CALLEE
template <class Tag, class P>
KOHORT_INLINE bool picks_one_shot(const Channel& channel, const P& policy, [[maybe_unused]] std::size_t bytes,
                                  [[maybe_unused]] bool ordered) {
  using A = typename P::Algorithm;
  const int ranks = channel.endpoint.size;
  if (std::same_as<typename P::Engine, engine::Shared> && channel.endpoint.proxy_queue != nullptr) return false;
  if constexpr (std::same_as<P, Policy<>>) {
    // The common case, for which nothing has to be worked out.
    if (channel.settings.obvious_below[static_cast<int>(Tag::id)] > bytes) [[likely]]
      return true;
  }
  const Tiers tiers = policy.topology.arrange(*channel.settings.tiers);
  if (tiers.ranks != ranks) return false;
  if constexpr (Selector<A>) {
    const Group group{0, ranks, {.tiers = &tiers}};
    return policy.algorithm.select(
               query_of(Tag::id, bytes, group, conditions_of(channel, tiers, Tag::id, bytes, ordered, false))) ==
           one_shot_index<typename A::Candidates>;
  }
  return true;
}

template <MayBeShort A>
  requires(A::form.uneven)
KOHORT_FLATTENED Attempt try_short(Channel& channel, const A& a, const typename A::Reducer& reducer, bool alone) {
  if (channel.endpoint.inline_below == 0 || !is_flat(a.in) || !is_flat(a.out) ||
      !picks_one_shot<typename A::Tag>(channel, a.policy, 0, A::ordered))
    return Attempt::declined;
  // It stays in registers. Stores would queue up behind the last call's, which wait for a peer's cache.
  LaidOut op;
  op.collective = A::Tag::id;
  op.signature = A::signature();
  op.in.set_flat(data_of(a.in), size_of(a.in), sizeof(typename A::Element));
  op.out.set_flat(data_of(a.out), size_of(a.out), sizeof(typename A::Element));
  return lay_out(op, channel.endpoint, a, channel.memory.tables)
             ? Attempt::declined
             : try_short_operation<A>(channel.endpoint, op, reducer, alone);
}

template <MayBeShort A>
KOHORT_INLINE Attempt try_short(Channel& channel, const A& a, const typename A::Reducer& reducer, bool alone) {
  using Element = typename A::Element;
  constexpr Form form = A::form;
  Endpoint& endpoint = channel.endpoint;
  const auto ranks = static_cast<std::size_t>(endpoint.size);
  if ((axes_of<typename A::In> > 1 && axes_of<typename A::Out> > 1 && !A::in_place) || !is_flat(a.in) ||
      !is_flat(a.out))
    return Attempt::declined;
  if (form.rooted && static_cast<std::size_t>(a.root) >= ranks) return Attempt::declined;

  const Element* in = data_of(a.in);
  Element* out = data_of(a.out);
  const std::size_t in_size = size_of(a.in);
  const std::size_t out_size = size_of(a.out);
  std::size_t count = form.in_blocks ? out_size : in_size;
  if ((form.in_blocks && form.out_blocks) || (A::in_place && (form.in_blocks || form.out_blocks))) {
    if (out_size >> 32 != 0) return Attempt::declined;
    count = static_cast<std::uint32_t>(out_size) / static_cast<std::uint32_t>(ranks);
    if (count * ranks != out_size) return Attempt::declined;
  }
  const std::size_t block = count * sizeof(Element);
  const bool is_long = block >= endpoint.inline_below;
  if ((is_long && block >= inline_limit(endpoint, alone)) || sizeof(Element) >= endpoint.inline_below)
    return Attempt::declined;

  const bool has_both = !(form.in_at_root || form.out_at_root) || a.root == endpoint.rank;
  const std::size_t own = form.in_blocks != form.out_blocks ? count * endpoint.rank : 0;
  if constexpr (A::in_place) {
    if (form.in_blocks) out += own;
    else in += own;
  } else if (has_both) {
    if (in_size != count * (form.in_blocks ? ranks : 1) || out_size != count * (form.out_blocks ? ranks : 1))
      return Attempt::declined;
    const auto bytes_at = [](const Element* data, std::size_t n) {
      return Footprint::of(reinterpret_cast<const std::byte*>(data), n * sizeof(Element));
    };
    if (bytes_at(in, in_size).meets(bytes_at(out, out_size)) && (form.in_blocks ? in + own != out : out + own != in))
      return Attempt::declined;
  }
  if (!picks_one_shot<typename A::Tag>(channel, a.policy, block, A::ordered)) return Attempt::declined;

  const Signature signature = A::signature().set(Signature::count(), count).set(Signature::root(), a.root);
  const std::size_t length = form.reduces ? count : block;
  const std::size_t bytes = block * ((form.in_blocks || form.out_blocks) && (A::in_place || has_both) ? ranks : 1);
#if !KOHORT_DEVICE_PASS
  if (is_long) [[unlikely]] {
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization)
    const typename A::Reducer copy = reducer;  // so that a short call keeps nothing in memory
    return pair_call(signature, copy, in, out, bytes).template run_even<typename A::Tag>(endpoint, length, a.root);
  }
#endif
  const Call call = even_call(A::Tag::id, Group{endpoint.rank, endpoint.size}, length, a.root);
  return run_short<typename A::Tag, true>(endpoint, signature, reducer, in, out, call, bytes);
}

}  // namespace kohort::detail
