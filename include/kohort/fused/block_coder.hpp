#pragma once

#include <kohort/core/codec.hpp>
#include <kohort/core/floats.hpp>
#include <kohort/engine/coding.hpp>

namespace kohort::detail {

/// Encoding may round the largest Half up to 2^16, which would be infinite.
struct KeepWithinHalf {
  template <InstructionSet Isa>
  KOHORT_INLINE FloatPack<Isa> operator()(const FloatPack<Isa>& x) const {
    const IntPack<Isa> excess = magnitude_bits(x) - static_cast<std::int32_t>(magnitude_bits(Half::largest));
    const auto removed = excess.template as<std::uint32_t>();
    return (x.template as<std::uint32_t>() - removed.if_less((1U << 13) + 1, removed, 0)).template as<float>();
  }
};

/// What encoding has lost of a value. One infinity must not spoil every later call, so that counts as nothing.
struct EncodingLoss {
  template <InstructionSet Isa>
  KOHORT_INLINE FloatPack<Isa> operator()(const FloatPack<Isa>& value, const FloatPack<Isa>& decoded) const {
    const FloatPack<Isa> lost = value - decoded;
    return magnitude_bits(lost).if_less(+float_infinity, lost.template as<std::int32_t>(), 0).template as<float>();
  }
};

/// Applies a codec to buffers of T. Sums are in `float`.
template <class Format, Convertible T>
struct BlockCoder {
  Format format;

  KOHORT_OUTLINE void encode(const Coding& coding, const BlockedBuffer& from, Extent units, std::size_t origin,
                             std::byte* wire) const {
    const StandardFloats standard;
    with_best_vectors<Format::bound>([&](auto vectors) KOHORT_INLINED {
      using Isa = decltype(vectors);
      for (std::size_t unit = units.begin; unit < units.begin + units.length; ++unit) {
        const Extent elements = from.elements(unit);
        std::byte* encoded = wire + (unit - origin) * bytes;
        float spare[block];
        if (elements.length == block && coding.side.size == 0) [[likely]]
          format.template encode<Isa>(read_floats<Isa, T>(*from.memory, elements.begin, block, spare), encoded);
        else encode_with_care<Isa>(*from.memory, coding.side, elements, encoded);
      }
    });
  }

  KOHORT_OUTLINE void decode(const Coding& coding, const BlockedBuffer& to, Extent units, std::size_t origin,
                             const Operands& operands) const {
    const StandardFloats standard;
    with_best_vectors<Format::bound>([&](auto vectors) KOHORT_INLINED {
      using Isa = decltype(vectors);
      const LoopOperands from(operands);
      const BlockedBuffer buffer = to;
      const bool in_place = std::same_as<T, float> && to.memory->contiguous() && coding.divisor == 1;
      auto* const floats = reinterpret_cast<float*>(to.memory->data);
      for (std::size_t unit = units.begin, end = unit + units.length, index = unit - origin; unit < end; ++unit) {
        const Extent elements = buffer.elements(unit);
        float sum[block];
        const bool direct = in_place && elements.length == block;
        add_up<Isa>(from, index++, sum, direct ? floats + elements.begin : sum);
        if (direct) continue;
        if (const auto divisor = static_cast<float>(coding.divisor); coding.divisor != 1)
          transform_floats<Isa, block>(sum, [=](const auto& x) KOHORT_INLINED { return x / divisor; }, sum);
        if constexpr (std::same_as<T, Half>) transform_floats<Isa, block>(sum, KeepWithinHalf{}, sum);
        write_floats<Isa, T>(*to.memory, elements.begin, elements.length, sum);
      }
    });
  }

  KOHORT_OUTLINE void fold(Extent units, std::byte* to, const Operands& operands) const {
    const StandardFloats standard;
    with_best_vectors<Format::bound>([&](auto vectors) KOHORT_INLINED {
      using Isa = decltype(vectors);
      const LoopOperands from(operands);
      for (std::size_t unit = units.begin, end = unit + units.length; unit < end; ++unit) {
        float sum[block];
        add_up<Isa>(from, unit, sum, sum);
        format.template encode<Isa>(sum, to + unit * bytes);
      }
    });
  }

 private:
  static constexpr std::size_t block = Format::block;
  static constexpr std::size_t bytes = Format::bytes;

  template <InstructionSet Isa>
  KOHORT_INLINE void add_up(const LoopOperands& from, std::size_t unit, float* partial, float* total) const {
    const std::byte* const first = unit_of(from.first, unit, bytes);
    if (from.count == 1) return format.template decode<Isa, false>({first}, nullptr, total);
    format.template decode<Isa, false>({first, unit_of(from.second, unit, bytes)}, nullptr,
                                       from.count == 2 ? total : partial);
    for (int k = 2; k < from.count; ++k)
      format.template decode<Isa, true>({unit_of(from[k], unit, bytes)}, partial,
                                        k + 1 == from.count ? total : partial);
  }

  /// A short block, or one with a residual to add and renew.
  template <InstructionSet Isa>
  KOHORT_INLINE void encode_with_care(const Memory& from, const Memory& residual, Extent elements,
                                      std::byte* encoded) const {
    float values[block] = {};
    float spare[block];
    const float* read = read_floats<Isa, T>(from, elements.begin, elements.length, spare);
    __builtin_memcpy(values, read, elements.length * sizeof(float));
    if (residual.size != 0) {
      float owed[block] = {};
      residual.transfer_elsewhere<true>(elements.begin * sizeof(float), elements.length * sizeof(float),
                                        reinterpret_cast<std::byte*>(owed));
      transform_floats<Isa, block>(values, Plus{}, values, owed);
    }
    format.template encode<Isa>(values, encoded);
    if (residual.size == 0) return;
    format.template decode<Isa, false, 1>({encoded}, nullptr, spare);
    transform_floats<Isa, block>(values, EncodingLoss{}, values, spare);
    residual.transfer_elsewhere<false>(elements.begin * sizeof(float), elements.length * sizeof(float),
                                       reinterpret_cast<std::byte*>(values));
  }
};

}  // namespace kohort::detail
