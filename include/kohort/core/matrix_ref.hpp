#pragma once

#include <cstddef>
#include <kohort/platform/compiler.hpp>

namespace kohort {

/// A matrix in memory that it does not own. Strides are in elements.
template <class T>
struct MatrixRef {
  T* data = nullptr;
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t row_stride = columns;
  std::size_t column_stride = 1;

  KOHORT_INLINE T& operator()(std::size_t i, std::size_t j) const { return data[i * row_stride + j * column_stride]; }

  /// `height` by `width` elements, from (i, j) on.
  [[nodiscard]] KOHORT_INLINE MatrixRef block(std::size_t i, std::size_t j, std::size_t height,
                                              std::size_t width) const {
    return {data == nullptr ? data : data + i * row_stride + j * column_stride, height, width, row_stride,
            column_stride};
  }

  [[nodiscard]] KOHORT_INLINE MatrixRef transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  [[nodiscard]] KOHORT_INLINE MatrixRef<const T> as_const() const {
    return {data, rows, columns, row_stride, column_stride};
  }
};

namespace detail {
template <class T>
inline constexpr bool is_matrix_ref = false;
template <class T>
inline constexpr bool is_matrix_ref<MatrixRef<T>> = true;
}  // namespace detail

}  // namespace kohort
