#pragma once

// A row of any float type and stride, as runs of `float`.

#include <kohort/core/matrix_ref.hpp>
#include <kohort/core/scaled.hpp>

namespace kohort::detail {

inline constexpr std::size_t row_run = 64;

template <class T>
KOHORT_OUTLINE void load_short_run(float* to, const T* from, std::size_t stride, std::size_t n) {
  for (std::size_t k = 0; k < row_run; ++k) to[k] = k < n ? static_cast<float>(from[k * stride]) : 0;
}

template <class T>
KOHORT_OUTLINE void store_short_run(T* to, const float* from, std::size_t stride, std::size_t n) {
  for (std::size_t k = 0; k < n; ++k) to[k * stride] = from[k];
}

/// The run from column `j`, with zeros after the first `n`. It is in `spare`, unless the row has it as it is.
template <InstructionSet Isa, class T>
KOHORT_INLINE const float* load_run(float (&spare)[row_run], const MatrixRef<T>& row, std::size_t j, std::size_t n) {
  if (n < row_run || row.column_stride != 1) [[unlikely]]
    load_short_run(spare, &row(0, j), row.column_stride, n);
  else if constexpr (std::same_as<const T, const float>) return row.data + j;
  else to_floats<Isa, std::remove_const_t<T>>(spare, row.data + j, row_run);
  return spare;
}

/// Stores `f(from[k]...)` for the first `n` of the run from column `j`.
template <InstructionSet Isa, class T, class F, std::same_as<float>... Floats>
KOHORT_INLINE void store_run(const MatrixRef<T>& row, std::size_t j, std::size_t n, const F& f, const Floats*... from) {
  const bool whole = n >= row_run && row.column_stride == 1;
  float spare[row_run];
  float* to = spare;
  if constexpr (std::same_as<T, float>)
    if (whole) to = row.data + j;
  transform_floats<Isa, row_run>(to, f, from...);
  if (!whole) [[unlikely]]
    store_short_run(&row(0, j), spare, row.column_stride, lesser(n, +row_run));
  else if constexpr (!std::same_as<T, float>) from_floats<Isa>(row.data + j, spare, row_run);
}

}  // namespace kohort::detail
