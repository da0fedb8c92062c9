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

}  // namespace kohort::detail
