#pragma once

// The inline path, for short calls on flat buffers that resolve to OneShot. It takes a call only if nothing
// is wrong with it, and leaves all else, refusals included, to the general path.

#include <kohort/engine/shared/inline_steps.hpp>
#include <kohort/runtime/prepare.hpp>

namespace kohort::detail {

enum class Attempt : std::uint8_t { declined, done, failed };

template <class A>
inline constexpr int one_shot_index = -1;
template <class... As>
  requires OneOf<algorithm::OneShot, As...>
inline constexpr int one_shot_index<Candidates<As...>> = Candidates<As...>::template index<algorithm::OneShot>;

template <class A>
concept MayBeOneShot = std::same_as<A, algorithm::OneShot> || (Selector<A> && one_shot_index<typename A::Candidates> >= 0);

template <class A>
concept MayBeShort = MayBeOneShot<typename A::Algorithm> && DefaultEngine<typename A::Engine> && !A::form.uneven &&
                     !A::Reducer::finishes && !std::same_as<typename A::Tag, ExclusiveScan>;

/// `count` is in elements a block, and the signature has all but the count and the root.
template <class Tag, class R>
KOHORT_INLINE Attempt run_short(Channel& channel, Signature signature, const R& reducer, const void* in, void* out,
                                std::size_t count, std::size_t element_bytes, int root) {
  if (channel.board->failed()) [[unlikely]] return Attempt::declined;
  constexpr Form form = form_of(Tag::id);
  signature.set(Signature::count(), count).set(Signature::root(), root).set(Signature::algorithm(), name_hash<algorithm::OneShot>);
  const Stamp stamp{channel.history->begin(signature), signature};
  const std::size_t length = form.reduces ? count : count * element_bytes;
  InlineSteps<R> steps(channel, stamp, reducer, in, out, length);
  algorithm::OneShot{}.schedule(Tag{}, even_call(Tag::id, Group{channel.rank, channel.size}, length, root), steps);
  if (steps.failed()) [[unlikely]] return Attempt::failed;
  channel.history->finish(stamp.call);
  count_up(channel.bytes, count * element_bytes * (form.in_blocks || form.out_blocks ? channel.size : 1));
  return Attempt::done;
}

KOHORT_ANY_CALLEE
template <class Tag, class P>
KOHORT_INLINE bool picks_one_shot(const Station& station, const P& policy, [[maybe_unused]] std::size_t bytes, [[maybe_unused]] bool ordered) {
  using A = typename P::Algorithm;
  const int ranks = station.channel.size;
  if constexpr (std::same_as<P, Policy<>>) {
    // The common case, for which nothing has to be worked out.
    if (station.obvious_below > bytes) [[likely]] return true;
  }
  const Tiers tiers = policy.topology.arrange(*station.tiers);
  if (tiers.ranks != ranks) return false;
  if constexpr (Selector<A>) {
    const Group group{0, ranks, {.tiers = &tiers}};
    return policy.algorithm.select(query_of(Tag::id, bytes, group, conditions_of(station, Tag::id, ordered))) == one_shot_index<typename A::Candidates>;
  }
  return true;
}

template <MayBeShort A>
KOHORT_INLINE Attempt try_short(Station& station, const A& a, const typename A::Reducer& reducer) {
  using Element = typename A::Element;
  constexpr Form form = A::form;
  Channel& channel = station.channel;
  const auto ranks = static_cast<std::size_t>(channel.size);
  if ((axes_of<typename A::In> > 1 && axes_of<typename A::Out> > 1 && !A::in_place) || !is_flat(a.in) || !is_flat(a.out)) return Attempt::declined;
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
  if (count * sizeof(Element) >= channel.inline_below || sizeof(Element) >= channel.inline_below) return Attempt::declined;

  const std::size_t own = form.in_blocks != form.out_blocks ? count * channel.rank : 0;
  if constexpr (A::in_place) {
    if (form.in_blocks) out += own;
    else in += own;
  } else if (!(form.in_at_root || form.out_at_root) || a.root == channel.rank) {
    if (in_size != count * (form.in_blocks ? ranks : 1) || out_size != count * (form.out_blocks ? ranks : 1)) return Attempt::declined;
    const auto bytes_at = [](const Element* data, std::size_t n) { return Footprint::of(reinterpret_cast<const std::byte*>(data), n * sizeof(Element)); };
    if (bytes_at(in, in_size).meets(bytes_at(out, out_size)) && (form.in_blocks ? in + own != out : out + own != in)) return Attempt::declined;
  }
  if (!picks_one_shot<typename A::Tag>(station, a.policy, count * sizeof(Element), A::ordered)) return Attempt::declined;
  return run_short<typename A::Tag>(channel, A::signature(), reducer, in, out, count, sizeof(Element), a.root);
}

}  // namespace kohort::detail
