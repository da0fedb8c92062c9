#pragma once

#include <kohort/engine/hooks.hpp>
#include <kohort/engine/native_link.hpp>
#include <kohort/engine/step_shape.hpp>

namespace kohort::detail {

/// Whether a step stores into a range of memory, which therefore cannot be lent while it runs.
template <Hooks H>
KOHORT_OUTLINE bool overwrites(const Step& step, const Footprint& range, const H& hooks) {
  const int rank = step.from.group.rank;
  for (int i = 0; i < (step.into.per_peer ? step.from.count + 1 : 1); ++i) {
    // The last turn is the copy of `with`, which does nothing if that is already in place.
    const bool own = step.into.per_peer && i == step.from.count;
    if (own ? !step.with : step.into.per_peer && step.from[i] == rank) continue;
    const Payload into(step.into, own ? rank : step.from[i]);
    if (own && step.with.count == 1) {
      const std::byte* source = hooks.address(step.with.store, step.with.extent(0).begin);
      if (source != nullptr && source == hooks.address(into.store(), into[0].begin)) continue;
    }
    for (int k = 0; k < into.count(); ++k)
      if (into[k].length != 0 && hooks.footprint(into.store(), into[k]).meets(range)) return true;
  }
  return false;
}

/// Before a message's first slot is acquired, offers the link to let the peer read it in place.
template <class L, Hooks H>
KOHORT_PATH_INLINE void try_to_lend([[maybe_unused]] const L& link, [[maybe_unused]] int peer,
                                    [[maybe_unused]] const Piece& piece, [[maybe_unused]] const Step& step,
                                    [[maybe_unused]] const Payload& message, [[maybe_unused]] const H& hooks) {
  if constexpr (std::same_as<L, RoutedLink<SharedLink>>) {
    if (link.is_far(peer) || !link.near.could_lend(peer, piece)) return;
    const Extent whole = message.stretch_at(0);
    if (whole.length * hooks.unit_bytes != piece.message_bytes ||
        hooks.address(message.store(), whole.begin) == nullptr)
      return;
    const Footprint range = hooks.footprint(message.store(), whole);
    const bool mutual = step.from.count == step.to.count && step.from.first == step.to.first;
    link.near.lend(peer, piece, range, hooks.size(message.store()) * hooks.unit_bytes, mutual,
                   [&] { return !overwrites(step, range, hooks); });
  }
}

}  // namespace kohort::detail
