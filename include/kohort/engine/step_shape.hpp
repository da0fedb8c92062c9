#pragma once

// Questions about a step that do not depend on its progress.

#include <kohort/engine/hooks.hpp>
#include <kohort/schedule/step.hpp>

namespace kohort::detail {

/// Whether a step stays within its group and its buffers, and what it holds if so. A user's algorithm that
/// does not is stopped before it touches anything.
struct StepShape {
  bool valid = true;
  std::size_t longest_sent = 0;
  std::size_t longest_received = 0;
  int receivers = 0;
  int senders = 0;
  int own_position = 0;  ///< Among the operands.

  StepShape() = default;

  template <Hooks H>
  KOHORT_OUTLINE StepShape(const Step& step, const H& hooks) {
    receivers = others(step.to);
    senders = others(step.from);
    if (!valid) return;
    if (receivers > 0) longest_sent = longest(step.send, step.to, hooks);
    longest_received = longest(step.into, step.from, hooks);
    for (int i = 0; i < step.from.count; ++i) own_position += step.from[i] < step.from.group.rank ? 1 : 0;
    if (step.with) {
      const std::size_t own = measure(Payload(step.with, 0), hooks);
      const bool placed = step.into.per_peer ? step.from.count > 0 : true;
      const std::size_t room =
          step.into.per_peer ? measure(Payload(step.into, step.from.group.rank), hooks) : longest_received;
      valid = valid && placed && own == room && !step.with.per_peer;
      longest_received = greater(longest_received, own);
    }
    valid = valid && step.into.store != Store::in;
  }

 private:
  KOKKOS_FUNCTION int others(const Peers& peers) {
    if (peers.count == 0) return 0;
    valid =
        valid && peers.count > 0 && peers.stride > 0 && peers.first >= 0 && peers[peers.count - 1] < peers.group.size;
    const int distance = peers.group.rank - peers.first;
    const bool includes_self = valid && distance >= 0 && peers.group.rank <= peers[peers.count - 1] &&
                               (peers.stride == 1 || distance % peers.stride == 0);
    return peers.count - (includes_self ? 1 : 0);
  }

  template <class H>
  KOKKOS_FUNCTION std::size_t longest(const Chunks& chunks, const Peers& peers, const H& hooks) {
    if (!chunks.per_peer) return measure(Payload(chunks, 0), hooks);
    std::size_t length = 0;
    for (int i = 0; i < peers.count; ++i)
      if (peers[i] != peers.group.rank) length = greater(length, measure(Payload(chunks, peers[i]), hooks));
    return length;
  }

  template <class H>
  KOHORT_OUTLINE std::size_t measure(const Payload& message, const H& hooks) {
    if (message.count() == 0) return 0;
    const std::size_t size = hooks.size(message.store());
    std::size_t length = 0;
    for (int i = 0; i < message.count(); ++i) {
      const Extent extent = message[i];
      valid = valid && (extent.length == 0 || (extent.begin < size && extent.length <= size - extent.begin));
      length += extent.length;
    }
    return length;
  }
};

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

}  // namespace kohort::detail
