#pragma once

// The wire formats of compressed calls.

#include <kohort/core/four_bit_codecs.hpp>
#include <kohort/core/scaled.hpp>

namespace kohort {

/// Turns `block` floats into `bytes` bytes and back. The bytes have no alignment. Both functions must depend on
/// their arguments alone, and be KOKKOS_FUNCTION for use in kernels. A short last block is padded with zeros.
template <class C>
concept Codec = std::copyable<C> && requires(const C& codec, const float* in, float* out, std::byte* wire) {
  requires C::block > 0 && C::block <= 1024 && C::bytes > 0;
  codec.encode(in, wire);
  codec.decode(static_cast<const std::byte*>(wire), out);
};

namespace detail {

template <class W>
concept BuiltInWire = OneOf<W, std::int8_t, Float8E4M3, Float8E5M2, HiFloat8, Half, BFloat16, Int4, MxFloat4>;

/// A `float` header, then 128 codes. A header of zero or more is the scale. A negative one marks a block whose
/// scale would leave a float's range, or that holds infinity or NaN. It is then minus the largest finite magnitude,
/// the largest code stands for infinity, and the arithmetic is in `double`.
template <class W>
struct ScaledCodec {
  static constexpr std::size_t block = 128;
  static constexpr std::size_t bytes = sizeof(float) + block * sizeof(W);
  /// HiFloat8 is looked up a lane at a time, so wider vectors do nothing for it.
  static constexpr BoundBy bound =
      sizeof(W) == 1 && !std::same_as<W, HiFloat8> ? BoundBy::conversions : BoundBy::memory;

  template <InstructionSet Isa>
  KOHORT_INLINE static void encode(const float* values, std::byte* wire) {
    const std::uint32_t largest = largest_magnitude<Isa>(values, block);
    if (largest != 0 && (largest < (127U - 80) << 23 || largest > (127U + 100) << 23)) [[unlikely]]
      return encode_extreme(values, wire);
    float scale = 0;
    float factor = 0;
    if (largest != 0 && integer) {
      scale = quotient(bit_cast<float>(largest), 127);
      factor = quotient(127.0F, bit_cast<float>(largest));
    } else if (largest != 0) {
      scale = bit_cast<float>(((largest >> 23) - top_exponent) << 23);
      factor = bit_cast<float>((254 + top_exponent - (largest >> 23)) << 23);
    }
    write_unaligned(wire, scale);
    narrow_scaled<Isa, W>(wire + sizeof(float), values, factor, block);
  }

  /// Adds one or two blocks, in order, to `sum` if `Add`.
  template <InstructionSet Isa, bool Add, int Terms>
  KOHORT_INLINE static void decode(const std::byte* const (&wires)[Terms], const float* sum, float* values) {
    Scaled terms[Terms];
    std::int32_t signs = 0;
    for (int k = 0; k < Terms; ++k) {
      terms[k] = {wires[k] + sizeof(float), read_unaligned<float>(wires[k])};
      signs |= read_unaligned<std::int32_t>(wires[k]);
    }

    if (signs >= 0) [[likely]]
      return sum_scaled<Isa, W, Add, true>(values, sum, terms, block);
    decode_any(wires[0], Add ? sum : nullptr, values);
    if (Terms == 2) decode_any(wires[Terms - 1], values, values);
  }

 private:
  static constexpr bool integer = std::same_as<W, std::int8_t>;
  /// A block's largest value is scaled to this power of two or just above: the top of the format's most precise range.
  static constexpr std::uint32_t top_exponent = std::same_as<W, Float8E4M3> ? 7 : std::same_as<W, HiFloat8> ? 3 : 14;

  KOHORT_INLINE static float infinite_code() {
    if constexpr (integer) return 127;
    else return W::largest;
  }

  KOKKOS_FUNCTION static double extreme_scale(float largest) {
    if (largest == 0) return 1;
    if (integer) return quotient<double>(largest, 126);
    return bit_cast<double>(((bit_cast<std::uint64_t>(static_cast<double>(largest)) >> 52) - top_exponent) << 52);
  }

  KOHORT_OUTLINE static void encode_extreme(const float* values, std::byte* wire) {
    std::uint32_t largest = 0;
    for (std::size_t i = 0; i < block; ++i)
      if (magnitude_bits(values[i]) < float_infinity) largest = greater(largest, magnitude_bits(values[i]));
    write_unaligned(wire, largest | 1U << 31);
    const double scale = extreme_scale(bit_cast<float>(largest));
    for (std::size_t i = 0; i < block; ++i) {
      auto code = static_cast<float>(quotient<double>(values[i], scale));
      if (magnitude_bits(code) == float_infinity) code = signed_bits(code) < 0 ? -infinite_code() : infinite_code();
      if (is_nan(code)) code = integer ? -128 : canonical_float(code);
      write_unaligned(wire + sizeof(float) + i * sizeof(W), nearest_code<W>(code));
    }
  }

  KOHORT_OUTLINE static void decode_any(const std::byte* wire, const float* sum, float* values) {
    if (read_unaligned<std::int32_t>(wire) >= 0) {
      const Scaled term[] = {{wire + sizeof(float), read_unaligned<float>(wire)}};
      return sum != nullptr ? sum_scaled<isa::Scalar, W, true>(values, sum, term, block)
                            : sum_scaled<isa::Scalar, W, false>(values, sum, term, block);
    }
    const float largest = -read_unaligned<float>(wire);
    const double scale = extreme_scale(largest);
    for (std::size_t i = 0; i < block; ++i) {
      const auto code = static_cast<float>(read_unaligned<W>(wire + sizeof(float) + i * sizeof(W)));
      const float size = bit_cast<float>(magnitude_bits(code));
      auto value = static_cast<float>(lesser<double>(size * scale, largest));  // rounding up could overflow
      if (magnitude_bits(code) == magnitude_bits(infinite_code())) value = infinite<float>();
      if (magnitude_bits(code) > magnitude_bits(infinite_code())) value = quiet_nan<float>();
      value = bit_cast<float>(signed_bits(value) | (signed_bits(code) & INT32_MIN));
      values[i] = canonical_float(sum != nullptr ? sum[i] + value : value);
    }
  }
};

/// BFloat16 has a float's range, so it needs no scale.
struct BFloatCodec {
  static constexpr std::size_t block = 128;
  static constexpr std::size_t bytes = block * sizeof(BFloat16);
  static constexpr BoundBy bound = BoundBy::memory;

  template <InstructionSet Isa>
  KOHORT_INLINE static void encode(const float* values, std::byte* wire) {
    narrow_to_bfloats<Isa, true>(wire, values, block);
  }

  template <InstructionSet Isa, bool Add, int Terms>
  KOHORT_INLINE static void decode(const std::byte* const (&wires)[Terms], const float* sum, float* values) {
    Scaled terms[Terms];
    for (int k = 0; k < Terms; ++k) terms[k] = {wires[k], 1};
    sum_scaled<Isa, BFloat16, Add>(values, sum, terms, block);
  }
};

template <Codec C>
struct UserCodec {
  static constexpr std::size_t block = C::block;
  static constexpr std::size_t bytes = C::bytes;
  static constexpr BoundBy bound = BoundBy::memory;
  C codec;

  KOHORT_ANY_CALLEE
  template <InstructionSet Isa>
  KOHORT_INLINE void encode(const float* values, std::byte* wire) const {
    codec.encode(values, wire);
  }

  KOHORT_ANY_CALLEE
  template <InstructionSet Isa, bool Add, int Terms>
  KOHORT_INLINE void decode(const std::byte* const (&wires)[Terms], const float* sum, float* values) const {
    for (int k = 0; k < Terms; ++k, sum = values) {
      float decoded[block];
      codec.decode(wires[k], decoded);
      const Scaled term[] = {{reinterpret_cast<const std::byte*>(decoded), 1}};
      if (Add || k > 0) sum_scaled<Isa, float, true>(values, sum, term, block);
      else sum_scaled<Isa, float, false>(values, nullptr, term, block);
    }
  }
};

template <BuiltInWire W>
using BuiltInCodec =
    std::conditional_t<OneOf<W, Int4, MxFloat4>, std::conditional_t<std::same_as<W, Int4>, Int4Codec, MxFloat4Codec>,
                       std::conditional_t<std::same_as<W, BFloat16>, BFloatCodec, ScaledCodec<W>>>;

/// Tells apart formats whose blocks have the same size. The four-bit formats are no elements, so they have no kind.
template <class W>
KOHORT_INLINE constexpr std::uint32_t wire_id() {
  if constexpr (OneOf<W, Int4, MxFloat4>) return BuiltInCodec<W>::id;
  else return static_cast<std::uint32_t>(kind_of<W>());
}

}  // namespace detail
}  // namespace kohort
