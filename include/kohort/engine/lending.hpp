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

/// Whether nothing that a step receives lands on what it sends, so that it may arrive before that has gone.
template <Hooks H>
bool receives_apart(const Step& step, const H& hooks) {
  if (Others(step.to).count == 0 || !step.send) return true;
  const auto whole = [&](Store store) { return hooks.footprint(store, {0, hooks.size(store)}); };
  if (!whole(step.send.store).meets(whole(step.into.store))) return true;
  if (step.send.per_peer) return false;
  const Payload sent(step.send, 0);
  for (int k = 0; k < sent.count(); ++k)
    if (sent[k].length != 0 && overwrites(step, hooks.footprint(sent.store(), sent[k]), hooks)) return false;
  return true;
}

/// Where a message lies, if that is one stretch of memory that holds the wire's type.
template <Hooks H>
std::byte* flat_address(const Payload& message, std::size_t bytes, const H& hooks) {
  const Extent whole = message.stretch_at(0);
  return whole.length * hooks.unit_bytes == bytes ? hooks.address(message.store(), whole.begin) : nullptr;
}

/// Whether a message stays unchanged while its step runs.
template <Hooks H>
bool is_stable(const Step& step, const Footprint& message, const H& hooks) {
  const Store into = step.into.store;
  return !step.into || !hooks.footprint(into, {0, hooks.size(into)}).meets(message) ||
         !overwrites(step, message, hooks);
}

/// Before a message's first slot is acquired, offers the link to take it from where it lies.
template <class L, Hooks H>
KOHORT_PATH_INLINE void try_to_lend([[maybe_unused]] const L& link, [[maybe_unused]] int peer,
                                    [[maybe_unused]] const Piece& piece, [[maybe_unused]] const Step& step,
                                    [[maybe_unused]] const Payload& message, [[maybe_unused]] const H& hooks) {
  if constexpr (std::same_as<L, RoutedLink<SharedLink>>) {
    const bool far = link.is_far(peer);
    if (far ? piece.offset != 0 || !link.far().may_be_lent(piece) : !link.near.could_lend(peer, piece)) return;
    const std::byte* const data = flat_address(message, piece.message_bytes, hooks);
    if (data == nullptr) return;
    const Footprint range = Footprint::of(data, piece.message_bytes);
    if (far) {
      if (!link.far().gains_by_lending() || !is_stable(step, range, hooks)) return;
      const bool folded = hooks.unit_bytes > 1 && (step.from.count == 0 || (step.with && !step.into.per_peer));
      return link.far().lend(peer, piece, data, LongMessages::part_bytes(piece.bytes, Others(step.to).count, folded));
    }
    const bool mutual = step.from.count == step.to.count && step.from.first == step.to.first;
    link.near.lend(peer, piece, range, hooks.size(message.store()) * hooks.unit_bytes, mutual,
                   [&] { return is_stable(step, range, hooks); });
  }
}

}  // namespace kohort::detail
