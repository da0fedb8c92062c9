#pragma once

// Packs of floats to and from the narrow types, with the bits of those types' own conversions.

#include <array>
#include <kohort/core/float8.hpp>
#include <kohort/core/half.hpp>
#include <kohort/platform/vector/pack.hpp>
#include <limits>
#include <utility>

namespace kohort::detail {

/// Four packs narrow to one register of bytes, so loops take four at a time.
inline constexpr std::size_t packs_in_step = 4;

/// HiFloat8 has no arithmetic form. Its code depends only on a float's top 13 bits.
template <class Format>
struct CodeTables {
  static constexpr auto widened = [] {
    std::array<std::int32_t, 256> table{};
    for (std::uint32_t code = 0; code < table.size(); ++code)
      table[code] = static_cast<std::int32_t>(Format::widen_bits(code));
    return table;
  }();
  static constexpr auto narrowed = [] {
    std::array<std::byte, 1U << 13> table{};
    for (std::uint32_t top = 0; top < table.size(); ++top) table[top] = std::byte{Format::narrow_bits(top << 19)};
    return table;
  }();
};

/// The lanes' bits, as signed integers.
template <std::floating_point T, VectorSet Isa>
KOHORT_INLINE auto signed_bits(const Pack<T, Isa>& x) {
  return x.settled().template as<decltype(signed_bits(T{}))>();
}

/// For each lane of `bits`, `yes` if it is a NaN of type T, and otherwise `no`.
template <std::floating_point T, class Bits, VectorSet Isa>
KOHORT_INLINE Pack<Bits, Isa> if_nan(const Pack<Bits, Isa>& bits, const Pack<Bits, Isa>& yes,
                                     const Pack<Bits, Isa>& no) {
  return Pack<Bits, Isa>(signed_bits(infinite<T>())).if_less(bits & std::numeric_limits<Bits>::max(), yes, no);
}

/// All NaNs become one.
template <std::floating_point T, VectorSet Isa>
KOHORT_INLINE Pack<T, Isa> canonical_pack(const Pack<T, Isa>& x) {
  if constexpr (KOHORT_FAST_MATH) {
    const auto bits = signed_bits(x);
    return if_nan<T>(bits, decltype(bits)(signed_bits(quiet_nan<T>())), bits).template as<T>().settled();
  } else {
    return x.if_equal(x, x, quiet_nan<T>());
  }
}

/// The same, and cheaper where NaN is rare.
template <std::floating_point T, VectorSet Isa>
KOHORT_INLINE void make_canonical(Pack<T, Isa> (&x)[packs_in_step]) {
  if (__builtin_expect(Isa::any_nan(x[0].native, x[1].native, x[2].native, x[3].native), 0)) {
    KOHORT_UNROLL
    for (std::size_t k = 0; k < packs_in_step; ++k) x[k] = canonical_pack(x[k]);
  }
}

template <InstructionSet Isa>
KOHORT_INLINE IntPack<Isa> magnitude_bits(const FloatPack<Isa>& x) {
  return x.template as<std::int32_t>() & 0x7FFFFFFF;
}

template <class W, VectorSet Isa, std::size_t... Lane>
KOHORT_INLINE FloatPack<Isa> look_up(const std::byte* codes, std::index_sequence<Lane...>) {
  const std::int32_t* const table = CodeTables<typename W::Format>::widened.data();
  return IntPack<Isa>::of(typename Isa::Ints{table[static_cast<std::size_t>(codes[Lane])]...}).template as<float>();
}

/// A pack's worth of W. With `Finite`, none of them is NaN.
template <class W, VectorSet Isa, bool Finite = false>
KOHORT_INLINE FloatPack<Isa> load_widened(const std::byte* codes) {
  if constexpr (std::same_as<W, float>) {
    return FloatPack<Isa>::load(codes);
  } else if constexpr (std::same_as<W, std::int8_t>) {
    IntPack<Isa> values;
    Isa::load_int8(values.native, codes);
    return values.template to<float>();
  } else if constexpr (std::same_as<W, BFloat16>) {
    IntPack<Isa> values;
    Isa::load_uint16(values.native, codes);
    return (values.template as<std::uint32_t>() << 16).template as<float>();
  } else if constexpr (std::same_as<W, HiFloat8>) {
    return look_up<W, Isa>(codes, std::make_index_sequence<FloatPack<Isa>::lanes>{});
  } else {
    using Bits = Vector<std::uint16_t, FloatPack<Isa>::lanes>;
    using Shorts = typename Isa::Shorts;
    Shorts halves;
    if constexpr (std::same_as<W, Half>) halves = reinterpret_cast<const Unaligned<Shorts>*>(codes)->value;
    else Isa::load_int8(halves, codes);
    if constexpr (std::same_as<W, Float8E5M2>) halves = Shorts(Bits(halves) << 8);
    if constexpr (std::same_as<W, Float8E4M3>) {
      // As a Half, the code is 256 times too small. The shift leaves a second copy of the sign to clear.
      halves = Shorts(Bits(halves) << 7 & 0xBF80);
      // Only NaN's seven ones carry into that bit, which makes the Half a NaN too.
      if constexpr (!Finite) halves |= (halves + 0x80) & 0x4000;
    }
    FloatPack<Isa> values;
    Isa::widen_halves(values.native, halves);
    if constexpr (std::same_as<W, Float8E4M3>) return values * 256;
    else return values;
  }
}

/// The top half of each lane is the nearest BFloat16, unless the lane is a NaN other than the canonical one.
template <VectorSet Isa>
KOHORT_INLINE Pack<std::uint32_t, Isa> round_to_bfloats(const FloatPack<Isa>& values) {
  const auto bits = values.template as<std::uint32_t>();
  return bits + 0x7FFF + (bits >> 16 & 1);
}

/// The codes of an IEEE-like 8-bit float, with their signs extended. With `InRange`, no value overflows or is NaN.
template <class W, bool InRange, VectorSet Isa>
KOHORT_INLINE IntPack<Isa> round_to_float8(const FloatPack<Isa>& values) {
  using F = typename W::Format;
  constexpr auto smallest = static_cast<std::int32_t>(F::smallest_normal);
  IntPack<Isa> size = magnitude_bits(values);
  if constexpr (!InRange) size = size.at_most(static_cast<std::int32_t>((F::overflow << F::shift) + F::rebias));
  // Floats near `rounder` are as far apart as the value's neighbouring codes, so adding it does the rounding.
  const IntPack<Isa> above = (size & 0x7F800000).at_least(smallest) - smallest;
  const IntPack<Isa> rounder = above + static_cast<std::int32_t>(F::rounder);
  const IntPack<Isa> steps = (size.template as<float>() + rounder.template as<float>()).template as<std::int32_t>();
  IntPack<Isa> code = steps - rounder + (above >> F::shift);
  if constexpr (!InRange && F::nan != F::overflow)
    code = magnitude_bits(values).if_less(0x7F800001, code, static_cast<std::int32_t>(F::nan));
  return code | (values.template as<std::int32_t>() >> 24 & ~0x7F);
}

/// With `InRange`, no value is beyond the range of W, which int8 needs. NaNs are canonical, unless W is `Half`.
template <class W, bool InRange = false, VectorSet Isa>
KOHORT_INLINE void store_narrowed(std::byte* codes, const FloatPack<Isa> (&values)[packs_in_step]) {
  constexpr std::size_t each = FloatPack<Isa>::lanes;
  [[maybe_unused]] IntPack<Isa> rounded[packs_in_step];
  KOHORT_UNROLL
  for (std::size_t k = 0; k < packs_in_step; ++k) {
    if constexpr (std::same_as<W, float>) {
      values[k].store(codes + k * Isa::bytes);
    } else if constexpr (std::same_as<W, Half>) {
      typename Isa::Shorts halves;
      Isa::narrow_to_halves(halves, values[k].native);
      reinterpret_cast<Unaligned<typename Isa::Shorts>*>(codes)[k].value = halves;
    } else if constexpr (std::same_as<W, HiFloat8>) {
      std::uint32_t tops[each];
      (values[k].template as<std::uint32_t>() >> 19).store(tops);
      keep_in_memory(tops);  // reading lanes back costs less than extracting them
      KOHORT_UNROLL
      for (std::size_t lane = 0; lane < each; ++lane)
        codes[k * each + lane] = CodeTables<typename W::Format>::narrowed[tops[lane]];
    } else if constexpr (std::same_as<W, BFloat16>) {
      rounded[k] = round_to_bfloats(values[k]).template as<std::int32_t>() >> 16;
      if (k % 2 == 1) Isa::store_int16(codes + k / 2 * Isa::bytes, rounded[k - 1].native, rounded[k].native);
    } else {
      if constexpr (std::same_as<W, std::int8_t>) Isa::round(rounded[k].native, values[k].native);
      else rounded[k] = round_to_float8<W, InRange>(values[k]);
      if (k == 3) Isa::store_int8(codes, rounded[0].native, rounded[1].native, rounded[2].native, rounded[3].native);
    }
  }
}

}  // namespace kohort::detail
