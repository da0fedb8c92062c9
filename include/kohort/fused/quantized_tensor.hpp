#pragma once

// Codes with a scale for each group of adjacent elements in a row.

#include <kohort/core/floats.hpp>
#include <kohort/core/shape.hpp>

namespace kohort::detail {

template <class X>
concept Code = OneOf<X, std::int8_t, Float8E4M3, Float8E5M2, HiFloat8>;

/// Per group, or MX.
template <class X, class S>
concept ScaledBy =
    Code<X> && (std::same_as<S, float> || (std::same_as<S, Float8E8M0> && OneOf<X, Float8E4M3, Float8E5M2>));

/// Each misuse is one sentence.
template <class Codes, class Scales, class Floats>
struct QuantizedTypes {
  static constexpr bool coded = Code<ElementOf<Codes>>;
  static_assert(coded, "kohort: quantized elements are int8, Float8E4M3, Float8E5M2 or HiFloat8");
  static constexpr bool scaled = !coded || ScaledBy<ElementOf<Codes>, ElementOf<Scales>>;
  static_assert(scaled, "kohort: scales are float, or Float8E8M0 for Float8E4M3 and Float8E5M2 elements");
  static constexpr bool real = OneOf<ElementOf<Floats>, float, Half, BFloat16>;
  static_assert(real, "kohort: the unquantized View holds float, Half or BFloat16");
  static constexpr bool shaped =
      axes_of<Codes> >= 1 && axes_of<Codes> <= 3 && axes_of<Scales> <= 4 && axes_of<Floats> <= 4;
  static_assert(shaped, "kohort: a quantized View has one, two or three axes");
  static constexpr bool valid = coded && scaled && real && shaped;
};

KOHORT_INLINE constexpr std::size_t usual_group(bool mx) { return mx ? 32 : 128; }

/// Scales have the codes' shape, but for a last extent that divides the codes'. MX scales may come in pairs, on one
/// more axis. If the extents give no group size, the shape that is asked for has the usual one.
KOKKOS_INLINE_FUNCTION ArgumentError check_scales(const Shape& codes, const Shape& scales, bool mx) {
  const int last = codes.axes - 1;
  const std::size_t width = codes.extent[last];
  const bool paired = mx && scales.axes == codes.axes + 1;
  const std::size_t pair = paired ? 2 : 1;
  std::size_t groups = scales.axes > 0 ? scales.extent[scales.axes - (paired ? 2 : 1)] * pair : 0;
  if (groups == 0 ? width != 0 : width % groups != 0 || groups > width) {
    const std::size_t usual = usual_group(mx);
    if (width % (usual * pair) != 0) return {Cause::bad_group, width, groups};
    groups = width / usual;
  }
  Shape expected = codes;
  expected.extent[last] = groups / pair;
  if (paired) expected.extent[expected.axes++] = 2;
  return expect_shape(Role::scales, scales, expected);
}

/// Groups are converted in runs of at most this many elements.
inline constexpr std::size_t longest_run = 128;

template <class S>
KOHORT_INLINE S& scale_at(const Memory& scales, std::size_t group) {
  return *reinterpret_cast<S*>(scales.address(group * sizeof(S)));
}

}  // namespace kohort::detail
