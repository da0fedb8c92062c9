#pragma once

#include <cstddef>
#include <kohort/platform/compiler.hpp>

namespace kohort::detail {

/// Asks a fold of one message to overwrite that, as it goes, with as many bytes from elsewhere. It need not.
struct Refill {
  const std::byte* from;
  bool done = false;
};

/// The arrays to fold, in order: messages from peers, with this rank's own data among them.
struct Operands {
  const std::byte* const* messages = nullptr;
  int message_count = 0;
  std::size_t message_offset = 0;
  const std::byte* own = nullptr;
  int own_position = 0;
  int finish_for_ranks = 0;  ///< Not 0 if the result is a complete total.
  bool streaming = false;    ///< The result is too large to stay in the cache.
  Refill* refill = nullptr;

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
  KOHORT_INLINE explicit LoopOperands(const Operands& operands)
      : count(operands.size()),
        first(operands.at<std::byte>(0)),
        second(operands.at<std::byte>(count > 1 ? 1 : 0)),
        all_(operands) {}

  KOHORT_INLINE const std::byte* operator[](int k) const { return all_.at<std::byte>(k); }

  const int count;
  const std::byte* const first;
  const std::byte* const second;  ///< The first, if that is alone.

 private:
  Operands all_;
};

}  // namespace kohort::detail
