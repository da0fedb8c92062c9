#pragma once

#include <kohort/core/codec.hpp>
#include <kohort/core/floats.hpp>
#include <kohort/engine/coding.hpp>

namespace kohort::detail {

/// Applies a codec to buffers of T. Sums are in `float`.
template <class Format, Convertible T>
struct BlockCoder {
  Format format;

  KOHORT_OUTLINE void encode(const Coding& coding, const BlockedBuffer& from, Extent units, std::size_t origin,
                             std::byte* wire) const {
    with_best_vectors([&](auto vectors) {
      constexpr bool wide = decltype(vectors)::value;
      for (std::size_t unit = units.begin; unit < units.begin + units.length; ++unit) {
        const Extent elements = from.elements(unit);
        std::byte* encoded = wire + (unit - origin) * bytes;
        float spare[block];
        if (elements.length == block && coding.side.size == 0) [[likely]]
          format.template encode<wide>(read_floats<wide, T>(*from.memory, elements.begin, block, spare), encoded);
        else encode_with_care<wide>(*from.memory, coding.side, elements, encoded);
      }
    });
  }

  KOHORT_OUTLINE void decode(const Coding& coding, const BlockedBuffer& to, Extent units, std::size_t origin,
                             const Operands& operands) const {
    const bool in_place = std::same_as<T, float> && to.memory->contiguous() && coding.divisor == 1;
    with_best_vectors([&](auto vectors) {
      constexpr bool wide = decltype(vectors)::value;
      for (std::size_t unit = units.begin; unit < units.begin + units.length; ++unit) {
        const Extent elements = to.elements(unit);
        float sum[block];
        const bool direct = in_place && elements.length == block;
        add_up<wide>(operands, unit - origin, sum,
                     direct ? reinterpret_cast<float*>(to.memory->data) + elements.begin : sum);
        if (direct) continue;
        if (coding.divisor != 1)
          for (float& value : sum) value /= static_cast<float>(coding.divisor);
        if constexpr (std::same_as<T, Half>) keep_within_half(sum);
        write_floats<wide, T>(*to.memory, elements.begin, elements.length, sum);
      }
    });
  }

  KOHORT_OUTLINE void fold(Extent units, std::byte* to, const Operands& operands) const {
    with_best_vectors([&](auto vectors) {
      constexpr bool wide = decltype(vectors)::value;
      for (std::size_t unit = units.begin; unit < units.begin + units.length; ++unit) {
        float sum[block];
        add_up<wide>(operands, unit, sum, sum);
        format.template encode<wide>(sum, to + unit * bytes);
      }
    });
  }

 private:
  static constexpr std::size_t block = Format::block;
  static constexpr std::size_t bytes = Format::bytes;

  template <bool Wide>
  KOHORT_INLINE void add_up(const Operands& operands, std::size_t unit, float* partial, float* total) const {
    const int count = operands.size();
    if (count == 1)
      return format.template decode<Wide, false>({unit_of(operands, 0, unit * bytes, bytes)}, nullptr, total);
    format.template decode<Wide, false>(
        {unit_of(operands, 0, unit * bytes, bytes), unit_of(operands, 1, unit * bytes, bytes)}, nullptr,
        count == 2 ? total : partial);
    for (int k = 2; k < count; ++k)
      format.template decode<Wide, true>({unit_of(operands, k, unit * bytes, bytes)}, partial,
                                         k + 1 == count ? total : partial);
  }

  /// Encoding may round the largest Half up to 2^16, which would be infinite.
  KOHORT_INLINE static void keep_within_half(float (&values)[block]) {
    for (float& value : values) {
      const std::uint32_t size = magnitude_bits(value);
      const std::uint32_t excess = size - magnitude_bits(Half::largest);
      value = bit_cast<float>(bit_cast<std::uint32_t>(value) - (excess <= 1U << 13 ? excess : 0));
    }
  }

  /// A short block, or one with a residual to add and renew.
  template <bool Wide>
  KOHORT_INLINE void encode_with_care(const Memory& from, const Memory& residual, Extent elements,
                                      std::byte* encoded) const {
    float values[block] = {};
    float spare[block];
    const float* read = read_floats<Wide, T>(from, elements.begin, elements.length, spare);
    __builtin_memcpy(values, read, elements.length * sizeof(float));
    if (residual.size != 0) {
      float owed[block] = {};
      residual.transfer_elsewhere<true>(elements.begin * sizeof(float), elements.length * sizeof(float),
                                        reinterpret_cast<std::byte*>(owed));
      for (std::size_t i = 0; i < block; ++i) values[i] += owed[i];
    }
    format.template encode<Wide>(values, encoded);
    if (residual.size == 0) return;
    format.template decode<Wide, false, 1>({encoded}, nullptr, spare);
    for (std::size_t i = 0; i < block; ++i) {
      const float lost = values[i] - spare[i];
      // One infinity must not spoil every later call.
      values[i] = bit_cast<float>(magnitude_bits(lost) < float_infinity ? bit_cast<std::uint32_t>(lost) : 0U);
    }
    residual.transfer_elsewhere<false>(elements.begin * sizeof(float), elements.length * sizeof(float),
                                       reinterpret_cast<std::byte*>(values));
  }
};

}  // namespace kohort::detail
