#pragma once

// Questions about a step that do not depend on its progress.

#include <concepts>
#include <kohort/schedule/step.hpp>

namespace kohort::detail {

/// A step's peers without this rank, in ascending order.
struct Others {
  int first;
  int stride;
  int below;  ///< How many have a lower number than this rank.
  int gap;    ///< 1 if this rank is among the step's peers.
  int count;

  KOHORT_PATH_INLINE explicit Others(const Peers& all) : first(all.first), stride(all.stride) {
    const int distance = all.group.rank - first;
    below = lesser(stride == 1 ? greater(distance, 0) : distance > 0 ? divide_up(distance, stride) : 0, +all.count);
    gap = below < all.count && below * stride == distance ? 1 : 0;
    count = all.count - gap;
  }

  KOHORT_PATH_INLINE int operator[](int i) const { return first + (i < below ? i : i + gap) * stride; }

  /// Ranks start at different peers, so that they do not all send to the same one first.
  [[nodiscard]] KOHORT_PATH_INLINE int in_turn(int turn) const {
    return (*this)[below + turn < count ? below + turn : below + turn - count];
  }
  /// The order in which those messages arrive.
  [[nodiscard]] KOHORT_PATH_INLINE int against_turn(int turn) const { return in_turn(count - 1 - turn); }
};

/// The slots that an executor has given its mover for one piece, and where this rank's own data lies among them.
struct Sources {
  int first = 0;
  int count = 0;
  int own_position = 0;
  int finish_for_ranks = 0;  ///< Not 0 if the result is a complete total.
  std::size_t length = 0;    ///< Of the whole message, if it is folded.
};

template <class B>
concept SizedBuffers = requires(const B& buffers, Store store) {
  { buffers.size(store) } -> std::same_as<std::size_t>;
};

/// Whether a step stays within its group and its buffers, and how long its messages are if so.
struct StepShape {
  bool valid = true;
  std::size_t longest_sent = 0;
  std::size_t longest_received = 0;

  StepShape() = default;

  template <SizedBuffers B>
  KOHORT_PATH_INLINE StepShape(const Step& step, const B& buffers) : valid(is_valid(step.to) && is_valid(step.from)) {
    if (!valid) return;
    if (Others(step.to).count > 0) longest_sent = longest(step.send, step.to, buffers);
    longest_received = longest(step.into, step.from, buffers);
    if (step.with) {
      const std::size_t own = measure(Payload(step.with, 0), buffers);
      const bool placed = step.into.per_peer ? step.from.count > 0 : true;
      const std::size_t room =
          step.into.per_peer ? measure(Payload(step.into, step.from.group.rank), buffers) : longest_received;
      valid = valid && placed && own == room && !step.with.per_peer;
      longest_received = greater(longest_received, own);
    }
    valid = valid && step.into.store != Store::in;
  }

 private:
  KOHORT_PATH_INLINE static bool is_valid(const Peers& peers) {
    return peers.count == 0 ||
           (peers.count > 0 && peers.stride > 0 && peers.first >= 0 && peers[peers.count - 1] < peers.group.size);
  }

  template <class B>
  KOHORT_PATH_INLINE std::size_t longest(const Chunks& chunks, const Peers& peers, const B& buffers) {
    if (!chunks.per_peer) return measure(Payload(chunks, 0), buffers);
    std::size_t length = 0;
    KOHORT_ROLLED_ON_DEVICE
    for (int i = 0; i < peers.count; ++i)
      if (peers[i] != peers.group.rank) length = greater(length, measure(Payload(chunks, peers[i]), buffers));
    return length;
  }

  template <class B>
  KOHORT_INLINE_ON_DEVICE std::size_t measure(const Payload& message, const B& buffers) {
    if (message.count() == 0) return 0;
    const std::size_t size = buffers.size(message.store());
    std::size_t length = 0;
    KOHORT_ROLLED_ON_DEVICE
    for (int i = 0; i < message.count(); ++i) {
      const Extent extent = message[i];
      valid = valid && (extent.length == 0 || (extent.begin < size && extent.length <= size - extent.begin));
      length += extent.length;
    }
    return length;
  }
};

}  // namespace kohort::detail
