#pragma once

// One group of a quantized tensor, to and from floats.

#include <kohort/fused/quantized_tensor.hpp>

namespace kohort::detail {

/// Chooses a group's scale from its largest magnitude, and converts its values, which came from T.
template <Code X, class S, class T>
class GroupScale {
 public:
  /// A group with infinity or NaN gets a scale of NaN.
  KOHORT_INLINE explicit GroupScale(std::uint32_t largest_bits)
      : usual_(largest_bits >= (127U - 80) << 23 && largest_bits <= usual_limit) {
    const auto largest = bit_cast<float>(largest_bits);
    if (largest_bits >= float_infinity) {
      scale_ = quiet_nan<float>();
    } else if constexpr (std::same_as<S, Float8E8M0>) {
      // The smallest power of two that clips nothing.
      const int exponent = static_cast<int>(largest_bits + 0x7FFFFFU - magnitude_bits(top()) + (127U << 23)) >> 23;
      scale_ = S::from_bits(static_cast<std::uint8_t>(greater(exponent, 0)));
    } else {
      scale_ = quotient(largest, top());
      // A subnormal scale is coarse, and must not be rounded down.
      if (!usual_ && largest < 1 && static_cast<double>(scale_) * top() < largest)
        scale_ = bit_cast<float>(magnitude_bits(scale_) + 1);
      if (!usual_ && magnitude_bits(rounded_product(scale_, top())) == float_infinity)
        scale_ = bit_cast<float>(magnitude_bits(scale_) - 1);
    }
  }

  [[nodiscard]] KOHORT_INLINE S scale() const { return scale_; }

  template <InstructionSet Isa>
  KOHORT_INLINE void narrow(std::byte* codes, const float* values, std::size_t n) const {
    if (usual_) return narrow_scaled<Isa, X>(codes, values, quotient(1.0F, scale_), n);
    narrow_extreme(codes, values, n);
  }

 private:
  /// An MX code can round a value up by an eighth, which takes a Half above 57344 to 2^16, and so to infinity.
  static constexpr bool near_overflow = std::same_as<S, Float8E8M0> && std::same_as<T, Half>;
  static constexpr std::uint32_t usual_limit = near_overflow ? 0x47600000 : (127U + 100) << 23;
  static constexpr std::uint32_t overflow = near_overflow ? (127U + 16) << 23 : float_infinity;

  /// The code for a group's largest value. HiFloat8 is coarse above 15.
  KOHORT_INLINE static float top() {
    if constexpr (std::same_as<X, std::int8_t>) return 127;
    else return std::same_as<X, HiFloat8> ? 15 : X::largest;
  }

  KOHORT_OUTLINE void narrow_extreme(std::byte* codes, const float* values, std::size_t n) const {
    const float scale = scale_;
    const bool usable = !is_nan(scale) && magnitude_bits(scale) != 0;
    for (std::size_t i = 0; i < n; ++i) {
      X code = nearest_code<X>(usable ? static_cast<float>(quotient<double>(values[i], scale)) : 0);
      if constexpr (std::same_as<S, Float8E8M0>)
        if (usable && magnitude_bits(rounded_product(code, scale)) >= overflow) code = X::from_bits(code.bits() - 1);
      write_unaligned(codes + i, code);
    }
  }

  S scale_;
  bool usual_;
};

/// Groups of `floats`, `codes` and `scales`, which may have any layouts.
template <Code X, class S, Convertible T>
struct GroupQuantizer {
  Memory floats;
  Memory codes;
  Memory scales;

  KOHORT_OUTLINE void quantize(std::size_t begin, std::size_t end) const {
    const StandardFloats standard;
    with_best_vectors([&](auto vectors) KOHORT_INLINED {
      using Isa = decltype(vectors);
      for (std::size_t group = begin; group < end; ++group) {
        float spare[longest_run];
        std::uint32_t largest = 0;
        for_each_run(group, [&](std::size_t first, std::size_t n) KOHORT_INLINED {
          largest = greater(largest, largest_magnitude<Isa>(read_floats<Isa, T>(floats, first, n, spare), n));
        });
        const GroupScale<X, S, T> scale(largest);
        scale_at<S>(scales, group) = scale.scale();
        for_each_run(group, [&](std::size_t first, std::size_t n) KOHORT_INLINED {
          std::byte packed[longest_run];
          scale.template narrow<Isa>(codes.contiguous() ? codes.data + first : packed,
                                     read_floats<Isa, T>(floats, first, n, spare), n);
          if (!codes.contiguous()) codes.transfer_elsewhere<false>(first, n, packed);
        });
      }
    });
  }

  KOHORT_OUTLINE void dequantize(std::size_t begin, std::size_t end) const {
    const StandardFloats standard;
    with_best_vectors([&](auto vectors) KOHORT_INLINED {
      using Isa = decltype(vectors);
      for (std::size_t group = begin; group < end; ++group)
        for_each_run(group, [&](std::size_t first, std::size_t n) KOHORT_INLINED {
          std::byte packed[longest_run];
          T values[longest_run];
          if (!codes.contiguous()) codes.transfer_elsewhere<true>(first, n, packed);
          sum_scaled<Isa, X, false>(floats.contiguous() ? reinterpret_cast<T*>(floats.data) + first : values, nullptr,
                                    {{codes.contiguous() ? codes.data + first : packed, scale_at<S>(scales, group)}},
                                    n);
          if (!floats.contiguous())
            floats.transfer_elsewhere<false>(first * sizeof(T), n * sizeof(T), reinterpret_cast<std::byte*>(values));
        });
    });
  }

 private:
  template <class Visit>
  KOHORT_INLINE void for_each_run(std::size_t group, const Visit& visit) const {
    const std::size_t length = codes.size / scales.size;
    for (std::size_t done = 0; done < length; done += longest_run)
      visit(group * length + done, lesser(length - done, std::size_t{longest_run}));
  }
};

}  // namespace kohort::detail
