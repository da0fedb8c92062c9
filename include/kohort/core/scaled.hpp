#pragma once

// Runs of floats to and from narrow codes with a scale. Vectors take whole steps, and a scalar loop with the same bits
// takes the rest. `Isa` comes from `with_best_vectors`. Codes need no alignment.

#include <cmath>
#include <kohort/core/element.hpp>
#include <kohort/core/float_packs.hpp>
#include <kohort/platform/float_mode.hpp>
#include <kohort/platform/vector/dispatch.hpp>

namespace kohort::detail {

/// The elements that calls convert to and from `float`.
template <class T>
concept Convertible = OneOf<T, float, double, Half, BFloat16>;

/// A run of codes, and their scale.
struct Scaled {
  const std::byte* codes;
  float scale;
};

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

KOHORT_INLINE float canonical_float(float x) { return is_nan(x) ? quiet_nan<float>() : x; }

/// The nearest code of a value within the format's range.
template <class W>
KOHORT_INLINE W nearest_code(float value) {
  if constexpr (std::same_as<W, std::int8_t>) return static_cast<W>(::rintf(value));
  else return value;
}

template <InstructionSet Isa>
inline constexpr std::size_t floats_in_step = packs_in_step * FloatPack<Isa>::lanes;

/// How much of a run the vectors take.
template <InstructionSet Isa>
KOHORT_INLINE constexpr std::size_t vector_part(std::size_t n) {
  return VectorSet<Isa> ? n - n % floats_in_step<Isa> : 0;
}

/// Stores the pack `value(i)` as W, for the whole steps of a run. With `Canonical`, all NaNs become one.
KOHORT_ANY_CALLEE
template <VectorSet Isa, class W, bool Canonical, bool InRange = false, std::invocable<std::size_t> Value>
KOHORT_INLINE void store_steps(void* to, std::size_t n, const Value& value) {
  const std::size_t whole = vector_part<Isa>(n);
  KOHORT_KEEP_ROLLED
  for (std::size_t i = 0; i < whole; i += floats_in_step<Isa>) {
    FloatPack<Isa> values[packs_in_step];
    KOHORT_UNROLL
    for (std::size_t k = 0; k < packs_in_step; ++k) values[k] = value(i + k * FloatPack<Isa>::lanes);
    if constexpr (Canonical) make_canonical(values);
    store_narrowed<W, InRange>(static_cast<std::byte*>(to) + i * sizeof(W), values);
  }
}

/// As bits, in which NaN is above infinity.
template <InstructionSet Isa>
KOHORT_INLINE std::uint32_t largest_magnitude(const float* values, std::size_t n) {
  std::uint32_t largest = 0;
  if constexpr (VectorSet<Isa>) {
    IntPack<Isa> most = 0;
    const std::size_t whole = vector_part<Isa>(n);
    KOHORT_KEEP_ROLLED
    for (std::size_t i = 0; i < whole; i += floats_in_step<Isa>) {
      const auto size = [&](std::size_t k) KOHORT_INLINED {
        return magnitude_bits(FloatPack<Isa>::load(values + i + k * FloatPack<Isa>::lanes));
      };
      most = most.at_least(size(0).at_least(size(1)).at_least(size(2).at_least(size(3))));
    }
    largest = static_cast<std::uint32_t>(Isa::largest(most.native));
  }
  for (std::size_t i = vector_part<Isa>(n); i < n; ++i) largest = greater(largest, magnitude_bits(values[i]));
  return largest;
}

/// Each `value * factor` must be within the format's range.
template <InstructionSet Isa, class W>
KOHORT_INLINE void narrow_scaled(std::byte* codes, const float* values, float factor, std::size_t n) {
  if constexpr (VectorSet<Isa>) {
    const FloatPack<Isa> factors = factor;
    store_steps<Isa, W, false, true>(
        codes, n, [&](std::size_t i) KOHORT_INLINED { return FloatPack<Isa>::load(values + i) * factors; });
  }
  for (std::size_t i = vector_part<Isa>(n); i < n; ++i)
    write_unaligned(codes + i * sizeof(W), nearest_code<W>(rounded_product(values[i], factor)));
}

/// Adds one or two terms, in order, to `sum` if `Add`. `sum` may be `to`. Each product is rounded, and all NaNs become
/// one. With `Finite`, the terms are known to be finite.
template <InstructionSet Isa, class W, bool Add, bool Finite = false, int Terms, OneOf<float, Half, BFloat16> T>
  requires(Terms <= 2)
KOHORT_INLINE void sum_scaled(T* to, [[maybe_unused]] const float* sum, const Scaled (&terms)[Terms], std::size_t n) {
  if constexpr (VectorSet<Isa>) {
    // Copies, which no store can alias.
    const std::byte* const first = terms[0].codes;
    const std::byte* const last = terms[Terms - 1].codes;
    const FloatPack<Isa> first_scale = terms[0].scale;
    const FloatPack<Isa> last_scale = terms[Terms - 1].scale;
    store_steps<Isa, T, !Finite>(to, n, [&](std::size_t i) KOHORT_INLINED {
      FloatPack<Isa> total = load_widened<W, Isa, Finite>(first + i * sizeof(W)) * first_scale;
      if (Add) total = FloatPack<Isa>::load(sum + i) + total;
      if (Terms == 2) total = total + load_widened<W, Isa, Finite>(last + i * sizeof(W)) * last_scale;
      return total;
    });
  }
  for (std::size_t i = vector_part<Isa>(n); i < n; ++i) {
    float total = 0;
    if constexpr (Add) total = sum[i];
    for (int k = 0; k < Terms; ++k) {
      const auto code = static_cast<float>(read_unaligned<W>(terms[k].codes + i * sizeof(W)));
      const float term = rounded_product(code, terms[k].scale);
      total = Add || k > 0 ? settled(total + term) : term;
    }
    to[i] = canonical_float(total);
  }
}

/// With `Saturate`, a finite value stays finite. All NaNs become one.
template <InstructionSet Isa, bool Saturate>
KOHORT_INLINE void narrow_to_bfloats(std::byte* codes, const float* values, std::size_t n) {
  if constexpr (VectorSet<Isa>)
    store_steps<Isa, BFloat16, true>(codes, n, [&](std::size_t i) KOHORT_INLINED {
      const auto value = FloatPack<Isa>::load(values + i);
      if constexpr (!Saturate) return value;
      // From here to infinity, a value would round up to it. Taking half a step off rounds it down.
      const IntPack<Isa> halves_of_steps = magnitude_bits(value) >> 15;
      return (value.template as<std::int32_t>() - halves_of_steps.if_equal(0x7F7F8000 >> 15, 0x8000, 0))
          .template as<float>();
    });
  for (std::size_t i = vector_part<Isa>(n); i < n; ++i)
    write_unaligned(codes + 2 * i, Saturate && magnitude_bits(values[i]) < float_infinity
                                       ? BFloat16::saturating(values[i])
                                       : BFloat16(canonical_float(values[i])));
}

/// Between `float` and `double`, or a copy.
template <InstructionSet Isa, std::floating_point To, std::floating_point From>
KOHORT_INLINE void convert_floats(To* to, const From* from, std::size_t n) {
  if constexpr (VectorSet<Isa>) {
    constexpr std::size_t each = Isa::bytes / greater(sizeof(To), sizeof(From));
    using Results = Vector<To, each>;
    const std::size_t whole = vector_part<Isa>(n);
    KOHORT_KEEP_ROLLED
    for (std::size_t i = 0; i < whole; i += floats_in_step<Isa>) {
      KOHORT_UNROLL
      for (std::size_t k = 0; k < floats_in_step<Isa>; k += each)
        reinterpret_cast<Unaligned<Results>*>(to + i + k)->value = __builtin_convertvector(
            (reinterpret_cast<const Unaligned<Vector<From, each>>*>(from + i + k)->value), Results);
    }
  }
  for (std::size_t i = vector_part<Isa>(n); i < n; ++i) to[i] = static_cast<To>(from[i]);
}

template <InstructionSet Isa, Convertible T>
KOHORT_INLINE void to_floats(float* to, const T* from, std::size_t n) {
  if constexpr (is_stored_float<T>) {
    if constexpr (VectorSet<Isa>)
      store_steps<Isa, float, true>(to, n, [&](std::size_t i) KOHORT_INLINED {
        return load_widened<T, Isa>(reinterpret_cast<const std::byte*>(from + i));
      });
    for (std::size_t i = vector_part<Isa>(n); i < n; ++i) to[i] = canonical_float(from[i]);
  } else {
    convert_floats<Isa>(to, from, n);
  }
}

template <InstructionSet Isa, Convertible T>
KOHORT_INLINE void from_floats(T* to, const float* from, std::size_t n) {
  if constexpr (std::same_as<T, Half>) narrow_scaled<Isa, Half>(reinterpret_cast<std::byte*>(to), from, 1, n);
  else if constexpr (std::same_as<T, BFloat16>)
    narrow_to_bfloats<Isa, false>(reinterpret_cast<std::byte*>(to), from, n);
  else convert_floats<Isa>(to, from, n);
}

/// `to[i] = f(from[i]...)` for a run of `N` floats, a pack at a time. `to` may be one of `from`.
KOHORT_ANY_CALLEE
template <InstructionSet Isa, std::size_t N, class F, std::same_as<float>... Floats>
KOHORT_INLINE void transform_floats(float* to, const F& f, const Floats*... from) {
  if constexpr (VectorSet<Isa>)
    store_steps<Isa, float, false>(to, N,
                                   [&](std::size_t i) KOHORT_INLINED { return f(FloatPack<Isa>::load(from + i)...); });
  for (std::size_t i = vector_part<Isa>(N); i < N; ++i) to[i] = f(FloatPack<isa::Scalar>(from[i])...).native;
}

struct Plus {
  template <InstructionSet Isa>
  KOHORT_INLINE FloatPack<Isa> operator()(const FloatPack<Isa>& a, const FloatPack<Isa>& b) const {
    return a + b;
  }
};

}  // namespace kohort::detail
