#pragma once

// How a header travels between devices. Each 8-byte word holds four of its bytes and the flag, and is stored on its own
// in the receiver's memory. A message that fits the header thus needs no fence, and the receiver polls no peer.

#include <cstddef>
#include <cstdint>
#include <kohort/platform/atomic.hpp>

namespace kohort::detail {

/// Every word is written each time, so a flag never outlives its round of the ring.
struct alignas(128) Packets {
  static constexpr int count = 14;
  std::uint64_t words[count];

  KOHORT_INLINE void send(const std::byte* data, std::uint32_t flag) {
    for (int i = 0; i < count; ++i) {
      std::uint32_t part;
      __builtin_memcpy(&part, data + i * sizeof part, sizeof part);
      store_relaxed(words[i], std::uint64_t{flag} << 32 | part);
    }
  }

  /// False, with `data` undefined, unless all have arrived.
  [[nodiscard]] KOHORT_INLINE bool receive(std::byte* data, std::uint32_t flag) const {
    if (load_relaxed(words[count - 1]) >> 32 != flag) return false;
    bool whole = true;
    for (int i = 0; i < count; ++i) {
      const std::uint64_t word = load_relaxed(words[i]);
      const auto part = static_cast<std::uint32_t>(word);
      __builtin_memcpy(data + i * sizeof part, &part, sizeof part);
      whole = whole && word >> 32 == flag;
    }
    return whole;
  }
};

}  // namespace kohort::detail
