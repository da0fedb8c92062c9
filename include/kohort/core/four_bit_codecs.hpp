#pragma once

// The wire formats of four bits a value. A block is a header and then 64 bytes. Byte i holds the code of value i in its
// low half and that of value i + 64 in its high half, so that vectors of any width pair codes without moving lanes.

#include <kohort/core/scaled.hpp>

namespace kohort {

/// A wire format for `compressed`: integers from -7 to 7, with a scale for each 128.
struct Int4 {};

/// A wire format for `compressed`: the Open Compute Project's MXFP4, E2M1 values with an E8M0 scale for each 32.
struct MxFloat4 {};

namespace detail {

struct FourBitBlock {
  static constexpr std::size_t block = 128;
  static constexpr BoundBy bound = BoundBy::conversions;

 protected:
  static constexpr std::size_t pairs = block / 2;

  /// Stores the pack `pair(i)`, of values that fit a signed byte, for each place in a block's codes.
  KOHORT_ANY_CALLEE
  template <VectorSet Isa, class Pair>
  KOHORT_INLINE static void store_pairs(std::byte* codes, const Pair& pair) {
    constexpr std::size_t each = FloatPack<Isa>::lanes;
    KOHORT_UNROLL
    for (std::size_t i = 0; i < pairs; i += floats_in_step<Isa>)
      Isa::store_int8(codes + i, pair(i).native, pair(i + each).native, pair(i + 2 * each).native,
                      pair(i + 3 * each).native);
  }

  KOHORT_INLINE static std::byte pair_of(int low, int high) {
    return static_cast<std::byte>((low & 15) | (high & 15) << 4);
  }
  KOHORT_INLINE static int code_at(const std::byte* codes, std::size_t i) {
    return static_cast<int>(codes[i % pairs]) >> (i / pairs * 4) & 15;
  }
};

/// The header is the top 16 bits of the block's largest magnitude, and code 7 stands for that. Cutting the magnitude
/// short clips less than half a step, and can never overflow. Codes are in two's complement.
///
/// The header's top bit marks a block whose scale would leave a float's range, or that holds infinity or NaN. The rest
/// is then the largest finite magnitude with nine bits of exponent and six of mantissa, and code 6 stands for that.
/// 7 is infinity, -8 is NaN, and the arithmetic is in `double`.
struct Int4Codec : FourBitBlock {
  using Header = std::uint16_t;
  static constexpr std::size_t bytes = sizeof(Header) + pairs;
  static constexpr std::uint32_t id = hash_of("Int4");

  template <InstructionSet Isa>
  KOHORT_INLINE static void encode(const float* values, std::byte* wire) {
    const std::uint32_t largest = largest_magnitude<Isa>(values, block);
    if (largest != 0 && (largest < (127U - 80) << 23 || largest > (127U + 100) << 23)) [[unlikely]]
      return encode_extreme(values, wire);
    const auto header = static_cast<Header>(largest >> 16);
    write_unaligned(wire, header);
    const float factor = largest == 0 ? 0 : quotient(7.0F, top_of(header));
    if constexpr (VectorSet<Isa>) {
      const FloatPack<Isa> factors = factor;
      store_pairs<Isa>(wire + sizeof(Header), [&](std::size_t i) KOHORT_INLINED {
        IntPack<Isa> low;
        IntPack<Isa> high;
        Isa::round(low.native, (FloatPack<Isa>::load(values + i) * factors).native);
        Isa::round(high.native, (FloatPack<Isa>::load(values + pairs + i) * factors).native);
        return (low & 15) | (high.template as<std::uint32_t>() << 4).template as<std::int32_t>();
      });
    } else {
      for (std::size_t i = 0; i < pairs; ++i)
        wire[sizeof(Header) + i] = pair_of(nearest_code<std::int8_t>(rounded_product(values[i], factor)),
                                           nearest_code<std::int8_t>(rounded_product(values[pairs + i], factor)));
    }
  }

  /// Adds one or two blocks, in order, to `sum` if `Add`.
  template <InstructionSet Isa, bool Add, int Terms>
  KOHORT_INLINE static void decode(const std::byte* const (&wires)[Terms], const float* sum, float* values) {
    if constexpr (VectorSet<Isa>) {
      if ((read_unaligned<Header>(wires[0]) | read_unaligned<Header>(wires[Terms - 1])) < extreme) [[likely]] {
        const Term<Isa> first(wires[0]);
        const Term<Isa> last(wires[Terms - 1]);
        KOHORT_UNROLL
        for (std::size_t i = 0; i < pairs; i += FloatPack<Isa>::lanes) {
          FloatPack<Isa> low;
          FloatPack<Isa> high;
          first.read(i, low, high);
          if constexpr (Add) {
            low = FloatPack<Isa>::load(sum + i) + low;
            high = FloatPack<Isa>::load(sum + pairs + i) + high;
          }
          if constexpr (Terms == 2) {
            FloatPack<Isa> next_low;
            FloatPack<Isa> next_high;
            last.read(i, next_low, next_high);
            low = low + next_low;
            high = high + next_high;
          }
          low.store(values + i);
          high.store(values + pairs + i);
        }
        return;
      }
    }
    decode_any(wires[0], Add ? sum : nullptr, values);
    if (Terms == 2) decode_any(wires[Terms - 1], values, values);
  }

 private:
  static constexpr int extreme = 0x8000;
  /// An extreme header counts from 2^-150, which is below every float. These are that double's top 18 bits.
  static constexpr std::uint64_t extreme_origin = (1023 - 150) << 6;

  KOHORT_INLINE static float top_of(Header header) { return bit_cast<float>(std::uint32_t{header} << 16); }
  KOHORT_INLINE static double extreme_top_of(Header header) {
    return bit_cast<double>((extreme_origin + header - extreme) << 46);
  }

  /// Each code is converted with zeros below it, which saves a shift. The scales make up for that exactly.
  template <VectorSet Isa>
  struct Term {
    const std::byte* codes;
    FloatPack<Isa> high_scale;
    FloatPack<Isa> low_scale;

    KOHORT_INLINE explicit Term(const std::byte* wire)
        : codes(wire + sizeof(Header)),
          high_scale(quotient(top_of(read_unaligned<Header>(wire)), 7 * 16)),
          low_scale(high_scale * 0x1p-24F) {}

    KOHORT_INLINE void read(std::size_t i, FloatPack<Isa>& low, FloatPack<Isa>& high) const {
      IntPack<Isa> both;
      Isa::load_int8(both.native, codes + i);
      low = (both.template as<std::uint32_t>() << 28).template as<std::int32_t>().template to<float>() * low_scale;
      high = (both & ~15).template to<float>() * high_scale;
    }
  };

  KOHORT_OUTLINE static void encode_extreme(const float* values, std::byte* wire) {
    std::uint32_t largest = 0;
    for (std::size_t i = 0; i < block; ++i)
      if (magnitude_bits(values[i]) < float_infinity) largest = greater(largest, magnitude_bits(values[i]));
    const auto wide = bit_cast<std::uint64_t>(greater<double>(bit_cast<float>(largest), 0x1p-150));
    const auto header = static_cast<Header>((wide >> 46) - extreme_origin + extreme);
    write_unaligned(wire, header);
    const double top = extreme_top_of(header);
    const auto code = [&](float value) {
      if (magnitude_bits(value) > float_infinity) return -8;
      if (magnitude_bits(value) == float_infinity) return signed_bits(value) < 0 ? -7 : 7;
      return static_cast<int>(::rint(quotient(6.0 * value, top)));
    };
    for (std::size_t i = 0; i < pairs; ++i)
      wire[sizeof(Header) + i] = pair_of(code(values[i]), code(values[pairs + i]));
  }

  KOHORT_OUTLINE static void decode_any(const std::byte* wire, const float* sum, float* values) {
    const auto header = read_unaligned<Header>(wire);
    const float scale = quotient(top_of(header), 7);
    for (std::size_t i = 0; i < block; ++i) {
      const int code = (code_at(wire + sizeof(Header), i) ^ 8) - 8;
      float value = 0;
      if (header < extreme) value = rounded_product(static_cast<float>(code), scale);
      else if (code == -8) value = bit_cast<float>(+float_nan);
      else if (code == 7 || code == -7) value = bit_cast<float>(code < 0 ? float_infinity | 1U << 31 : +float_infinity);
      else value = static_cast<float>(quotient(code * extreme_top_of(header), 6));
      values[i] = canonical_float(sum != nullptr ? sum[i] + value : value);
    }
  }
};

/// The header is the E8M0 scales of four groups of 32. A code is a sign bit above the index of 0, 0.5, 1, 1.5, 2, 3, 4
/// or 6. None is infinity or NaN, so a group that holds one gets a scale of NaN. As in the integer formats,
/// every zero is decoded as +0.
struct MxFloat4Codec : FourBitBlock {
  static constexpr std::size_t group = 32;
  static constexpr std::size_t groups = block / group;
  static constexpr std::size_t bytes = groups + pairs;
  static constexpr std::uint32_t id = hash_of("MxFloat4");

  template <InstructionSet Isa>
  KOHORT_INLINE static void encode(const float* values, std::byte* wire) {
    if constexpr (VectorSet<Isa>) {
      constexpr std::size_t each = FloatPack<Isa>::lanes;
      float factors[groups];
      std::int32_t highest = 0;
      KOHORT_UNROLL
      for (std::size_t g = 0; g < groups; ++g) {
        IntPack<Isa> most = magnitude_bits(FloatPack<Isa>::load(values + g * group));
        KOHORT_UNROLL
        for (std::size_t i = each; i < group; i += each)
          most = most.at_least(magnitude_bits(FloatPack<Isa>::load(values + g * group + i)));
        const std::int32_t scale = fitting_scale(static_cast<std::uint32_t>(Isa::largest(most.native)));
        wire[g] = static_cast<std::byte>(scale);
        factors[g] = inverse_of(scale);
        highest = greater(highest, scale);
      }
      if (highest <= largest_scale) [[likely]]
        return store_pairs<Isa>(wire + groups, [&](std::size_t i) KOHORT_INLINED {
          const auto low = FloatPack<Isa>::load(values + i);
          const auto high = FloatPack<Isa>::load(values + pairs + i);
          const auto indices =
              nearest_indices(low, factors[i / group]) | nearest_indices(high, factors[i / group + groups / 2]) << 4;
          return (indices.template as<std::int32_t>() & 0x77) | (low.template as<std::int32_t>() >> 28 & 8) |
                 (high.template as<std::int32_t>() >> 24 & ~0x7F);
        });
    }
    encode_any(values, wire);
  }

  /// Adds one or two blocks, in order, to `sum` if `Add`.
  template <InstructionSet Isa, bool Add, int Terms>
  KOHORT_INLINE static void decode(const std::byte* const (&wires)[Terms], const float* sum, float* values) {
    if constexpr (VectorSet<Isa>) {
      const std::byte* const first = wires[0];
      const std::byte* const last = wires[Terms - 1];
      if ((nan_scales(first) | nan_scales(last)) == 0) [[likely]] {
        alignas(Isa::bytes) std::byte doubled[Terms][block];
        double_values<Isa>(doubled[0], first);
        if constexpr (Terms == 2) double_values<Isa>(doubled[1], last);
        KOHORT_KEEP_ROLLED
        for (std::size_t g = 0; g < groups; ++g) {
          const FloatPack<Isa> first_scale = half_of(first[g]);
          const FloatPack<Isa> last_scale = half_of(last[g]);
          KOHORT_UNROLL
          for (std::size_t k = 0; k < group; k += FloatPack<Isa>::lanes) {
            const std::size_t i = g * group + k;
            FloatPack<Isa> total = load_widened<std::int8_t, Isa>(doubled[0] + i) * first_scale;
            if (Add) total = FloatPack<Isa>::load(sum + i) + total;
            if (Terms == 2) total = total + load_widened<std::int8_t, Isa>(doubled[Terms - 1] + i) * last_scale;
            total.store(values + i);
          }
        }
        return;
      }
    }
    decode_any(wires[0], Add ? sum : nullptr, values);
    if (Terms == 2) decode_any(wires[Terms - 1], values, values);
  }

 private:
  /// Only vector code reads it: a device cannot reach a host's table.
  static constexpr std::int8_t doubled_values[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  /// 2^-125. With less, decoding would multiply by subnormal numbers, which some processors do slowly.
  static constexpr std::int32_t smallest_scale = 127 - 125;
  /// 2^125. With the next, a code of 4 would overflow a float.
  static constexpr std::int32_t largest_scale = 127 + 125;
  static constexpr std::int32_t nan_scale = 0xFF;
  /// Floats from here to twice as much are whole numbers, so adding it rounds, and leaves the result in the low bits.
  static constexpr float rounder = 0x1p23F;

  /// The code of the smallest scale at which a magnitude is 6 or less. Mantissas above 1.5 carry into the exponent.
  KOHORT_INLINE static std::int32_t fitting_scale(std::uint32_t magnitude) {
    return greater(static_cast<std::int32_t>((magnitude + 0x3FFFFF) >> 23) - 2, +smallest_scale);
  }
  KOHORT_INLINE static float inverse_of(std::int32_t scale) {
    return bit_cast<float>(static_cast<std::uint32_t>(254 - scale) << 23);
  }

  /// In the low bits. As a function of the size, the index is the least of three lines, whose slopes are 2, 1 and 1/2.
  /// Their products are exact, so it does not matter whether they are fused.
  template <VectorSet Isa>
  KOHORT_INLINE static Pack<std::uint32_t, Isa> nearest_indices(const FloatPack<Isa>& values, float factor) {
    const FloatPack<Isa> size = magnitude_bits(values).template as<float>() * factor;
    FloatPack<Isa> steep = rounder;
    FloatPack<Isa> shallow = rounder + 4;
    steep.add_product(size, 2);
    shallow.add_product(size, 0.5F);
    return steep.at_most(size + (rounder + 2)).at_most(shallow).template as<std::uint32_t>();
  }

  KOHORT_INLINE static int nearest_code_of(float value, std::int32_t scale) {
    if (scale == nan_scale) return 0;
    const float size = rounded_product(bit_cast<float>(magnitude_bits(value)), inverse_of(scale));
    const float rounded = lesser(lesser(settled(2 * size + rounder), settled(size + (rounder + 2))),
                                 settled(0.5F * size + (rounder + 4)));
    return lesser(bit_cast<std::int32_t>(rounded) & 15, 7) | (bit_cast<std::int32_t>(value) >> 28 & 8);
  }

  /// Not 0 if any scale is NaN, which is the only code whose low seven bits carry into a top bit that is set.
  KOHORT_INLINE static std::uint32_t nan_scales(const std::byte* wire) {
    const auto scales = read_unaligned<std::uint32_t>(wire);
    return ((scales & 0x7F7F7F7F) + 0x01010101) & scales & 0x80808080;
  }
  KOHORT_INLINE static float half_of(std::byte scale) {
    return bit_cast<float>((static_cast<std::uint32_t>(scale) - 1) << 23);
  }

  /// Twice a code's value is an integer, so from these bytes on a block is decoded as int8 is.
  template <VectorSet Isa>
  KOHORT_INLINE static void double_values(std::byte (&doubled)[block], const std::byte* wire) {
    KOHORT_KEEP_ROLLED
    for (std::size_t i = 0; i < pairs; i += Isa::bytes) {
      const auto both = IntPack<Isa>::load(wire + groups + i);
      Isa::store_looked_up(doubled + i, doubled_values, (both & 0x0F0F0F0F).native);
      Isa::store_looked_up(doubled + pairs + i, doubled_values, (both >> 4 & 0x0F0F0F0F).native);
    }
  }

  KOHORT_OUTLINE static void encode_any(const float* values, std::byte* wire) {
    for (std::size_t g = 0; g < groups; ++g) {
      const std::uint32_t largest = largest_magnitude<isa::Scalar>(values + g * group, group);
      wire[g] = static_cast<std::byte>(largest < float_infinity ? lesser(fitting_scale(largest), +largest_scale)
                                                                : +nan_scale);
    }
    for (std::size_t i = 0; i < pairs; ++i)
      wire[groups + i] = pair_of(nearest_code_of(values[i], static_cast<int>(wire[i / group])),
                                 nearest_code_of(values[pairs + i], static_cast<int>(wire[(pairs + i) / group])));
  }

  KOHORT_OUTLINE static void decode_any(const std::byte* wire, const float* sum, float* values) {
    for (std::size_t g = 0; g < groups; ++g) {
      const float scale = static_cast<int>(wire[g]) == nan_scale ? bit_cast<float>(+float_nan) : half_of(wire[g]);
      for (std::size_t i = g * group; i < (g + 1) * group; ++i) {
        const int code = code_at(wire + groups, i);
        // Each hexadecimal digit is twice the size of one index.
        const auto twice = static_cast<int>(0xC8643210U >> (code & 7) * 4 & 15);
        const float value = rounded_product(static_cast<float>(code < 8 ? twice : -twice), scale);
        values[i] = canonical_float(sum != nullptr ? sum[i] + value : value);
      }
    }
  }
};

}  // namespace detail
}  // namespace kohort
