#pragma once

#include <cstddef>
#include <kohort/platform/compiler.hpp>

namespace kohort::detail {

/// The arrays to fold, in order: messages from peers, with this rank's own data among them.
struct Operands {
  const std::byte* const* messages = nullptr;
  int message_count = 0;
  std::size_t message_offset = 0;
  const std::byte* own = nullptr;
  int own_position = 0;
  int finish_for_ranks = 0;  ///< Not 0 if the result is a complete total.
  bool streaming = false;    ///< The result is too large to stay in the cache.

  [[nodiscard]] KOHORT_INLINE int size() const { return message_count + (own != nullptr ? 1 : 0); }

  template <class T>
  [[nodiscard]] KOHORT_INLINE const T* at(int i) const {
    if (own != nullptr && i == own_position) return reinterpret_cast<const T*>(own);
    return reinterpret_cast<const T*>(messages[own != nullptr && i > own_position ? i - 1 : i] + message_offset);
  }
};

/// One or more operands, for a loop that visits them all at each step. It is a copy, which the loop's stores cannot
/// alias, and has the first two at hand.
class LoopOperands {
 public:
  /// Each operand is taken from byte `offset` on.
  KOHORT_INLINE explicit LoopOperands(const Operands& operands, std::size_t offset = 0)
      : count(operands.size()),
        first(operands.at<std::byte>(0) + offset),
        second(operands.at<std::byte>(count > 1 ? 1 : 0) + offset),
        messages_(operands.messages),
        message_offset_(operands.message_offset + offset),
        own_(operands.own != nullptr ? operands.own + offset : nullptr),
        own_position_(operands.own != nullptr ? operands.own_position : count) {}

  KOHORT_INLINE const std::byte* operator[](int k) const {
    return k == own_position_ ? own_ : messages_[k - (k > own_position_ ? 1 : 0)] + message_offset_;
  }

  const int count;
  const std::byte* const first;
  const std::byte* const second;  ///< The first, if that is alone.

 private:
  const std::byte* const* messages_;
  std::size_t message_offset_;
  const std::byte* own_;
  int own_position_;
};

}  // namespace kohort::detail
