#pragma once

// Arithmetic that -ffast-math cannot change. That flag lets a compiler regroup sums, divide through a reciprocal, and
// assume that no value is NaN, infinite or -0. Without it, each of these is the plain operation.

#include <concepts>
#include <cstdint>
#include <kohort/platform/compiler.hpp>
#include <type_traits>

namespace kohort::detail {

/// The same value, of which the compiler then knows nothing, so that it cannot merge what came before with what
/// follows.
template <std::floating_point T>
KOHORT_INLINE T settled(T x) {
#if KOHORT_FAST_MATH
  if constexpr (sizeof(T) > sizeof(double)) asm volatile("" : "+m"(x));
  else asm volatile("" : KOHORT_IN_FLOAT_REGISTER(x));
#endif
  return x;
}

/// `a / b`, correctly rounded.
template <std::floating_point T>
KOHORT_INLINE T quotient(T a, std::type_identity_t<T> b) {
  return settled(settled(a) / settled(b));
}

/// The bits of a float or a double. A longer float is rounded to a double, which keeps its sign and whether it is NaN.
template <std::floating_point T>
KOHORT_INLINE auto signed_bits(T x) {
  if constexpr (sizeof(T) == sizeof(float)) return detail::bit_cast<std::int32_t>(x);
  else return detail::bit_cast<std::int64_t>(static_cast<double>(x));
}

template <std::floating_point T>
KOHORT_INLINE bool is_nan(T x) {
  if constexpr (!KOHORT_FAST_MATH) return x != x;
  else if constexpr (sizeof(T) == sizeof(float)) return (signed_bits(x) & INT32_MAX) > 0x7F800000;
  else return (signed_bits(x) & INT64_MAX) > std::int64_t{0x7FF} << 52;
}

KOHORT_INLINE bool is_finite(double x) { return (signed_bits(x) & INT64_MAX) < std::int64_t{0x7FF} << 52; }

template <std::floating_point T>
KOHORT_INLINE T infinite() {
  return detail::bit_cast<float>(0x7F800000U);
}

/// The one NaN that built-in reductions and codecs return.
template <std::floating_point T>
KOHORT_INLINE T quiet_nan() {
  if constexpr (sizeof(T) == sizeof(float)) return detail::bit_cast<float>(0x7FC00000U);
  else return detail::bit_cast<double>(std::uint64_t{0xFFF} << 51);
}

/// `a < b` for numbers that are not NaN, with -0 below +0.
template <std::floating_point T>
KOHORT_INLINE bool is_below(T a, T b) {
  const auto x = signed_bits(a);
  const auto y = signed_bits(b);
  if constexpr (sizeof(T) > sizeof(double))
    if (x == y) return a < b;
  return (x & y) < 0 ? y < x : x < y;  // the bits of negative numbers rise with their magnitude
}

}  // namespace kohort::detail
