#pragma once

#include <cstdint>
#include <kohort/platform/compiler.hpp>

namespace kohort {

/// Two integers from -8 to 7 in one byte, in two's complement. The first is in the low four bits.
class Int4Pair {
 public:
  Int4Pair() = default;
  /// Only the low four bits of each are kept.
  KOHORT_INLINE constexpr Int4Pair(int first, int second)
      : bits_(static_cast<std::uint8_t>((first & 15) | (second & 15) << 4)) {}

  [[nodiscard]] KOHORT_INLINE constexpr int first() const { return ((bits_ & 15) ^ 8) - 8; }
  [[nodiscard]] KOHORT_INLINE constexpr int second() const { return (bits_ >> 4 ^ 8) - 8; }

 private:
  std::uint8_t bits_;
};

}  // namespace kohort
