#pragma once

#include <cmath>
#include <cstdint>
#include <kohort/platform/kokkos.hpp>

namespace kohort {

/// Adds doubles with no rounding, so value() does not depend on their order or on how threads and ranks share
/// them. It works as the value of a Kokkos reduction, and in collectives under `kohort::sum`.
class ExactSum {
 public:
  ExactSum() = default;
  KOKKOS_FUNCTION explicit ExactSum(double x) { *this += x; }

  KOKKOS_FUNCTION ExactSum& operator+=(double x) {
    const auto bits = detail::bit_cast<std::uint64_t>(x);
    const auto exponent = static_cast<unsigned>(bits >> 52) & 0x7FFU;
    const std::uint64_t fraction = bits & digit_mask;
    const auto sign = static_cast<std::int64_t>(bits) >> 63;
    if (exponent == 0x7FF) [[unlikely]] {
      seen_ |= fraction != 0 ? plus_infinity | minus_infinity : sign != 0 ? minus_infinity : plus_infinity;
      return *this;
    }
    seen_ |= bits == sign_bit ? minus_zero : other_finite;
    const std::uint64_t mantissa = exponent != 0 ? fraction | (digit_mask + 1) : fraction;
    const unsigned position = exponent != 0 ? exponent - 1 : 0;
    const unsigned digit = position / digit_bits;
    const unsigned shift = position % digit_bits;
    digits_[digit] += (static_cast<std::int64_t>((mantissa << shift) & digit_mask) ^ sign) - sign;
    digits_[digit + 1] += (static_cast<std::int64_t>(mantissa >> (digit_bits - shift)) ^ sign) - sign;
    if (++uncarried_ == carry_interval) [[unlikely]]
      carry();
    return *this;
  }

  KOKKOS_FUNCTION ExactSum& operator+=(const ExactSum& other) {
    for (int i = 0; i < digit_count; ++i) digits_[i] += other.digits_[i];
    seen_ |= other.seen_;
    carry();
    return *this;
  }

  /// For Kokkos 3, which joins through volatile references.
  KOKKOS_FUNCTION void operator+=(const volatile ExactSum& other) volatile {
    const_cast<ExactSum&>(*this) += const_cast<const ExactSum&>(other);
  }

  KOKKOS_FUNCTION friend ExactSum operator+(ExactSum a, const ExactSum& b) { return a += b; }

  /// The sum, rounded once to nearest, ties to even. Infinities, NaN and the sign of zero follow IEEE addition.
  [[nodiscard]] KOKKOS_FUNCTION double value() const {
    if ((seen_ & plus_infinity) != 0 && (seen_ & minus_infinity) != 0) return from_bits(infinity | (1ULL << 51));
    if ((seen_ & plus_infinity) != 0) return from_bits(infinity);
    if ((seen_ & minus_infinity) != 0) return from_bits(sign_bit | infinity);
    if (seen_ == minus_zero) return from_bits(sign_bit);

    ExactSum magnitude = *this;
    magnitude.carry();
    const bool negative = magnitude.digits_[digit_count - 1] < 0;
    if (negative) {
      for (std::int64_t& digit : magnitude.digits_) digit = -digit;
      magnitude.carry();
    }
    return from_bits((negative ? sign_bit : 0) | magnitude.rounded_bits());
  }

 private:
  // A fixed-point number in units of 2^-1074. Digits of 52 bits leave room in 64 for two accumulators that
  // each hold `carry_interval` additions, and 42 of them hold 2^64 times the largest double.
  static constexpr int digit_bits = 52;
  static constexpr int digit_count = 42;
  static constexpr std::uint32_t carry_interval = 1000;
  static constexpr std::uint64_t digit_mask = (1ULL << digit_bits) - 1;
  static constexpr std::uint64_t sign_bit = 1ULL << 63;
  static constexpr std::uint64_t infinity = 0x7FFULL << 52;
  static constexpr std::uint32_t plus_infinity = 1, minus_infinity = 2, minus_zero = 4, other_finite = 8;

  KOKKOS_FUNCTION static double from_bits(std::uint64_t bits) { return detail::bit_cast<double>(bits); }

  /// Leaves every digit but the top one, which has the sign, in [0, 2^52). Equal sums then have equal bits.
  KOKKOS_FUNCTION void carry() {
    for (int i = 0; i + 1 < digit_count; ++i) {
      digits_[i + 1] += digits_[i] >> digit_bits;
      digits_[i] &= static_cast<std::int64_t>(digit_mask);
    }
    uncarried_ = 0;
  }

  /// The nearest double to a carried, non-negative number.
  [[nodiscard]] KOKKOS_FUNCTION std::uint64_t rounded_bits() const {
    int top = digit_count - 1;
    while (top > 0 && digits_[top] == 0) --top;
    const auto high = static_cast<std::uint64_t>(digits_[top]);
    if (top == 0) return high;  // subnormal
    int length = 1;
    while ((high >> length) != 0) ++length;

    // The mantissa is all of the top digit and the head of the next, less `length - 1` dropped bits.
    const auto next = static_cast<std::uint64_t>(digits_[top - 1]);
    const int dropped = length - 1;
    const int exponent = (top - 1) * digit_bits + dropped;
    if (exponent >= 0x7FE) return infinity;
    const std::uint64_t mantissa = (high << (digit_bits - dropped)) | (next >> dropped);
    // The guard bit is the highest one dropped, which may lie in the third digit.
    const int guard_digit = dropped > 0 ? top - 1 : top - 2;
    const int guard_bit = dropped > 0 ? dropped - 1 : digit_bits - 1;
    bool round_up = false;
    if (guard_digit >= 0 && ((digits_[guard_digit] >> guard_bit) & 1) != 0) {
      round_up = (mantissa & 1) != 0 || (digits_[guard_digit] & ((std::int64_t{1} << guard_bit) - 1)) != 0;
      for (int i = 0; i < guard_digit; ++i) round_up = round_up || digits_[i] != 0;
    }
    // The hidden bit adds one to the exponent, and rounding may add another, up to infinity.
    return (static_cast<std::uint64_t>(exponent) << 52) + mantissa + (round_up ? 1 : 0);
  }

  std::int64_t digits_[digit_count] = {};
  std::uint32_t uncarried_ = 0;
  std::uint32_t seen_ = 0;
};

}  // namespace kohort

template <>
struct Kokkos::reduction_identity<kohort::ExactSum> {
  KOKKOS_FUNCTION static kohort::ExactSum sum() { return {}; }
};
