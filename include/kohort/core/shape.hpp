#pragma once

#include <cstddef>
#include <cstdint>
#include <kohort/core/buffer.hpp>
#include <kohort/core/fault.hpp>

namespace kohort::detail {

/// Which argument a shape belongs to.
enum class Role : std::uint8_t {
  input,
  output,
  scales,
  offsets,
  weight,
  bias,
  residual,
  gamma,
  gathered,
  sum,
  experts,
  token_weights,
  row_scales,
  normed,
  beta,
  codes,
  starts,
};

/// The extents of a View of up to four axes. It packs into one word, so that a kernel can report it.
struct Shape {
  static constexpr int max_axes = 4;

  int axes = 0;
  std::size_t extent[max_axes] = {};

  template <View V>
    requires(axes_of<V> <= max_axes)
  KOKKOS_FUNCTION static Shape of(const V& view) {
    admit_without_blocks<V>();
    Shape shape{axes_of<V>};
    for (int axis = 0; axis < shape.axes; ++axis) shape.extent[axis] = view.extent(axis);
    return shape;
  }

  template <class T>
  KOKKOS_FUNCTION static Shape of(const MatrixRef<T>& matrix) {
    return {2, {matrix.rows, matrix.columns}};
  }

  KOKKOS_FUNCTION constexpr bool operator==(const Shape& other) const {
    for (int axis = 0; axis < axes; ++axis)
      if (extent[axis] != other.extent[axis]) return false;
    return axes == other.axes;
  }

  /// A packed extent stops here.
  KOKKOS_FUNCTION static constexpr std::uint64_t largest_packed(int axes) { return (1ULL << bits_each(axes)) - 1; }

  [[nodiscard]] KOKKOS_FUNCTION constexpr std::uint64_t pack(Role role) const {
    std::uint64_t word = 0;
    for (int axis = axes - 1; axis >= 0; --axis)
      word = word << bits_each(axes) | lesser<std::uint64_t>(extent[axis], largest_packed(axes));
    return word << 8 | static_cast<std::uint64_t>(role) << 3 | static_cast<std::uint64_t>(axes);
  }

  static constexpr Role role_in(std::uint64_t word) { return static_cast<Role>(word >> 3 & 31); }

  static constexpr Shape unpack(std::uint64_t word) {
    Shape shape{static_cast<int>(word & 7)};
    for (int axis = 0; axis < shape.axes; ++axis)
      shape.extent[axis] = word >> (8 + axis * bits_each(shape.axes)) & largest_packed(shape.axes);
    return shape;
  }

 private:
  KOKKOS_FUNCTION static constexpr int bits_each(int axes) { return 56 / greater(axes, 1); }
};

KOKKOS_INLINE_FUNCTION constexpr ArgumentError expect_shape(Role role, const Shape& found, const Shape& expected) {
  return found == expected ? ArgumentError{} : ArgumentError{Cause::wrong_shape, expected.pack(role), found.pack(role)};
}

/// A refusal that gives both shapes, unless `view` has these extents.
template <Buffer V, std::integral... Extents>
KOKKOS_FUNCTION ArgumentError expect_shape(Role role, const V& view, Extents... extents) {
  return expect_shape(role, Shape::of(view), Shape{sizeof...(Extents), {static_cast<std::size_t>(extents)...}});
}

}  // namespace kohort::detail
