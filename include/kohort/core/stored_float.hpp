#pragma once

#include <concepts>
#include <kohort/platform/strict_math.hpp>

namespace kohort::detail {

/// A float for storage. Arithmetic happens in `float`.
template <class FormatType>
class StoredFloat {
 public:
  using Format = FormatType;
  using Bits = decltype(Format::narrow(0.0F));

  /// The largest finite value.
  static constexpr float largest = Format::largest;

  StoredFloat() = default;
  /// A value that rounds past `largest` becomes infinite, or NaN in a format with no infinity.
  KOHORT_INLINE StoredFloat(float value) : bits_(Format::narrow(value)) {}
  KOHORT_INLINE operator float() const { return Format::widen(bits_); }

  /// A value past `largest`, infinity too, becomes `largest` with its sign. NaN stays NaN.
  KOHORT_INLINE static StoredFloat saturating(float value) {
    if (KOHORT_FAST_MATH && (signed_bits(value) & INT32_MAX) >= 0x7F800000)
      return is_nan(value) ? value : signed_bits(value) < 0 ? -largest : largest;
    return value > largest ? largest : value < -largest ? -largest : value;
  }

  KOHORT_INLINE static StoredFloat from_bits(Bits bits) { return bit_cast<StoredFloat>(bits); }
  [[nodiscard]] KOHORT_INLINE Bits bits() const { return bits_; }

 private:
  Bits bits_;
};

template <class T>
inline constexpr bool is_stored_float = false;
template <class Format>
inline constexpr bool is_stored_float<StoredFloat<Format>> = true;

}  // namespace kohort::detail
