#pragma once

// Runs of floats to and from narrow codes with a scale. With `Wide`, a function may be called only from one marked
// KOHORT_WIDE. Codes need no alignment.

#include <cmath>
#include <kohort/core/element.hpp>
#include <kohort/core/scaled_lanes.hpp>

namespace kohort::detail {

/// The elements that calls convert to and from `float`.
template <class T>
concept Convertible = OneOf<T, float, double, Half, BFloat16>;

template <class T>
KOHORT_INLINE T read_unaligned(const std::byte* from) {
  T value;
  __builtin_memcpy(static_cast<void*>(&value), from, sizeof value);
  return value;
}

template <class T>
KOHORT_INLINE void write_unaligned(std::byte* to, T value) {
  __builtin_memcpy(to, &value, sizeof value);
}

KOHORT_INLINE float canonical_float(float x) { return x == x ? x : bit_cast<float>(+float_nan); }

/// The nearest code of a value within the format's range.
template <class W>
KOHORT_INLINE W nearest_code(float value) {
  if constexpr (std::same_as<W, std::int8_t>) return static_cast<W>(::rintf(value));
  else return value;
}

/// How much of a run the vector loops take.
template <bool Wide>
KOHORT_INLINE constexpr std::size_t wide_part(std::size_t n) {
  return Wide && KOHORT_X86 ? n - n % wide_run : 0;
}

/// As bits, in which NaN is above infinity.
template <bool Wide>
KOHORT_INLINE std::uint32_t largest_magnitude(const float* values, std::size_t n) {
  std::uint32_t largest = 0;
#if KOHORT_X86
  if constexpr (Wide) largest = largest_magnitude_wide(values, wide_part<Wide>(n));
#endif
  for (std::size_t i = wide_part<Wide>(n); i < n; ++i) largest = greater(largest, magnitude_bits(values[i]));
  return largest;
}

/// Each `value * factor` must be within the format's range.
template <bool Wide, class W>
KOHORT_INLINE void narrow_scaled(std::byte* codes, const float* values, float factor, std::size_t n) {
#if KOHORT_X86
  if constexpr (Wide) narrow_scaled_wide<W>(codes, values, factor, wide_part<Wide>(n));
#endif
  for (std::size_t i = wide_part<Wide>(n); i < n; ++i)
    write_unaligned(codes + i * sizeof(W), nearest_code<W>(rounded_product(values[i], factor)));
}

/// Adds one or two terms, in order, to `sum` if `Add`. `sum` may be `to`. Each product is rounded, and all NaNs become
/// one. With `Finite`, the terms are known to be finite.
template <bool Wide, class W, bool Add, bool Finite = false, int Terms, OneOf<float, Half, BFloat16> T>
KOHORT_INLINE void sum_scaled(T* to, [[maybe_unused]] const float* sum, const Scaled (&terms)[Terms], std::size_t n) {
#if KOHORT_X86
  if constexpr (Wide) sum_scaled_wide<W, Finite, Terms, Add>(to, sum, terms, wide_part<Wide>(n));
#endif
  for (std::size_t i = wide_part<Wide>(n); i < n; ++i) {
    float total = 0;
    if constexpr (Add) total = sum[i];
    for (int k = 0; k < Terms; ++k) {
      const auto code = static_cast<float>(read_unaligned<W>(terms[k].codes + i * sizeof(W)));
      total = Add || k > 0 ? total + rounded_product(code, terms[k].scale) : rounded_product(code, terms[k].scale);
    }
    to[i] = canonical_float(total);
  }
}

/// With `Saturate`, a finite value stays finite.
template <bool Wide, bool Saturate>
KOHORT_INLINE void narrow_to_bfloats(std::byte* codes, const float* values, std::size_t n) {
#if KOHORT_X86
  if constexpr (Wide) narrow_to_bfloats_wide<Saturate>(codes, values, wide_part<Wide>(n));
#endif
  for (std::size_t i = wide_part<Wide>(n); i < n; ++i)
    write_unaligned(codes + 2 * i, Saturate && magnitude_bits(values[i]) < float_infinity
                                       ? BFloat16::saturating(values[i])
                                       : BFloat16(values[i]));
}

template <bool Wide, Convertible T>
KOHORT_INLINE void to_floats(float* to, const T* from, std::size_t n) {
  if constexpr (Wide && is_stored_float<T>)
    sum_scaled<Wide, T, false>(to, nullptr, {{reinterpret_cast<const std::byte*>(from), 1}}, n);
  else if constexpr (is_stored_float<T>)
    for (std::size_t i = 0; i < n; ++i) to[i] = canonical_float(from[i]);
  else
    for (std::size_t i = 0; i < n; ++i) to[i] = static_cast<float>(from[i]);
}

template <bool Wide, Convertible T>
KOHORT_INLINE void from_floats(T* to, const float* from, std::size_t n) {
  if constexpr (std::same_as<T, Half>) narrow_scaled<Wide, Half>(reinterpret_cast<std::byte*>(to), from, 1, n);
  else if constexpr (std::same_as<T, BFloat16>)
    narrow_to_bfloats<Wide, false>(reinterpret_cast<std::byte*>(to), from, n);
  else
    for (std::size_t i = 0; i < n; ++i) to[i] = from[i];
}

template <class Body>
KOHORT_WIDE __attribute__((flatten)) void run_wide(const Body& body) {
  body(std::true_type{});
}

/// Calls `body` with whether it may use the vector loops, as a type.
KOHORT_ANY_CALLEE
template <class Body>
KOHORT_INLINE void with_best_vectors(const Body& body) {
#if KOHORT_X86
  if (has_wide_vectors()) return run_wide(body);
#endif
  body(std::false_type{});
}

}  // namespace kohort::detail
