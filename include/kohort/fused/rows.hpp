#pragma once

// A layer's inputs and outputs, which are [rows, H] or [batch, seq, H].

#include <kohort/core/shape.hpp>
#include <kohort/core/share.hpp>

namespace kohort::detail {

/// A matrix whose rows may lie in sequences, each `batch_stride` after the last. Strides are in elements.
template <class T>
struct RowsRef {
  T* data = nullptr;
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t row_stride = 0;
  std::size_t column_stride = 1;
  std::size_t sequence = 0;  ///< The rows in each; 0 if all rows are evenly spaced.
  std::size_t batch_stride = 0;
  std::size_t skipped = 0;  ///< Where row 0 is among the sequences' rows.

  [[nodiscard]] KOHORT_INLINE bool is_matrix() const { return sequence == 0; }
  /// Only if it `is_matrix`.
  [[nodiscard]] KOHORT_INLINE MatrixRef<T> matrix() const { return {data, rows, columns, row_stride, column_stride}; }

  [[nodiscard]] KOHORT_INLINE MatrixRef<T> row(std::size_t i) const {
    const std::size_t offset =
        is_matrix() ? i * row_stride : (skipped + i) / sequence * batch_stride + (skipped + i) % sequence * row_stride;
    return {data == nullptr ? data : data + offset, 1, columns, 0, column_stride};
  }

  [[nodiscard]] KOHORT_INLINE RowsRef part(Share some) const {
    RowsRef result = *this;
    result.rows = some.count;
    if (is_matrix()) result.data = row(some.first).data;
    else result.skipped += some.first;
    return result;
  }

  [[nodiscard]] KOHORT_INLINE RowsRef<const T> as_const() const {
    return {data, rows, columns, row_stride, column_stride, sequence, batch_stride, skipped};
  }

  [[nodiscard]] KOHORT_INLINE Shape shape() const { return {2, {rows, columns}}; }

  /// Not for a `part`.
  [[nodiscard]] KOHORT_OUTLINE Memory memory() const {
    Memory result;
    result.set_flat(data, data == nullptr ? 0 : rows * columns, sizeof(T));
    const std::size_t extents[] = {is_matrix() ? 1 : rows / sequence, is_matrix() ? rows : sequence, columns};
    const std::size_t strides[] = {batch_stride, row_stride, column_stride};
    for (result.axes = 0; result.axes < 3; ++result.axes) {
      result.extent[result.axes] = extents[result.axes];
      result.stride_bytes[result.axes] = strides[result.axes] * sizeof(T);
    }
    result.find_runs();
    return result;
  }
};

template <class T>
KOHORT_INLINE RowsRef<T> rows_in(const MatrixRef<T>& matrix) {
  return {matrix.data, matrix.rows, matrix.columns, matrix.row_stride, matrix.column_stride};
}

/// `batches` of the given matrix.
template <class T>
KOHORT_INLINE RowsRef<T> rows_in(const MatrixRef<T>& first, std::size_t batches, std::size_t batch_stride) {
  RowsRef<T> all = rows_in(first);
  all.rows *= batches;
  if (first.rows == 1) {
    all.row_stride = batch_stride;
  } else if (batches > 1 && first.rows > 0 && batch_stride != first.rows * first.row_stride) {
    all.sequence = first.rows;
    all.batch_stride = batch_stride;
  }
  return all;
}

/// A View of one axis is one row.
template <View V>
  requires(axes_of<V> >= 1 && axes_of<V> <= 3)
KOHORT_INLINE RowsRef<AccessOf<V>> rows_in(const V& view) {
  if constexpr (axes_of<V> == 3) {
    admit_without_blocks<V>();
    return rows_in(MatrixRef<AccessOf<V>>{view.data(), view.extent(1), view.extent(2), view.stride(1), view.stride(2)},
                   view.extent(0), view.stride(0));
  } else {
    return rows_in(matrix_of(view));
  }
}

/// Whether two are the same elements in the same places.
template <class A, class B>
KOKKOS_FUNCTION bool same_memory(const RowsRef<A>& a, const RowsRef<B>& b) {
  return same_memory(a.matrix(), b.matrix()) && a.sequence == b.sequence && a.batch_stride == b.batch_stride;
}

template <class A, class B>
KOKKOS_FUNCTION bool share_memory(const RowsRef<A>& a, const RowsRef<B>& b) {
  return a.data != nullptr && b.data != nullptr && overlap(a.memory(), b.memory());
}

template <class T>
KOKKOS_FUNCTION ArgumentError expect_rows(Role role, const RowsRef<T>& found, std::size_t rows, std::size_t columns) {
  return expect_shape(role, found.shape(), Shape{2, {rows, columns}});
}

}  // namespace kohort::detail
