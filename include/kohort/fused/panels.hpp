#pragma once

// The layout of a prepacked weight on the host. It is also one that oneDNN's kernels read, so one copy serves both.

#include <kohort/core/element.hpp>
#include <kohort/core/half.hpp>
#include <kohort/core/int4_pair.hpp>

namespace kohort::detail {

inline constexpr std::size_t panel_width = 64;

/// How many of a column's elements lie together. Instructions for dot products take four bytes of each column.
template <class W>
inline constexpr std::size_t interleaved = OneOf<W, BFloat16, std::int8_t, Int4Pair> ? 4 / sizeof(W) : 1;

/// A K by N matrix in panels of 64 columns. A panel is a run of steps, each with `interleaved` rows of every column.
/// Zeros fill the last panel, and each panel up to a multiple of 16 steps.
template <class W>
struct Panels {
  static constexpr std::size_t step_elements = panel_width * interleaved<W>;

  const W* data = nullptr;
  const std::int32_t* column_sums = nullptr;  ///< Only for int8.
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t first_column = 0;

  [[nodiscard]] KOHORT_INLINE std::size_t panel_elements() const {
    return round_up(rows, 16 * interleaved<W>) * panel_width;
  }
  /// One step follows the last panel, since a product that starts within a panel reads whole vectors.
  [[nodiscard]] KOHORT_INLINE std::size_t elements() const {
    return divide_up(columns, +panel_width) * panel_elements() + step_elements;
  }

  [[nodiscard]] KOHORT_INLINE std::size_t place(std::size_t k, std::size_t j) const {
    const std::size_t column = first_column + j;
    return column / panel_width * panel_elements() + k / interleaved<W> * step_elements +
           column % panel_width * interleaved<W> + k % interleaved<W>;
  }
  KOHORT_INLINE const W& operator()(std::size_t k, std::size_t j) const { return data[place(k, j)]; }
};

}  // namespace kohort::detail
