#pragma once

// RMS norm and layer norm of one row.

#include <cmath>
#include <kohort/fused/layer_options.hpp>
#include <kohort/fused/row_runs.hpp>

namespace kohort::detail {

template <NormKind Kind, class G, class N, class B>
struct RowNorm {
  static constexpr bool given = Kind != NormKind::none;
  static constexpr bool centres = Kind == NormKind::layer;

  RowsRef<const G> gamma;
  RowsRef<N> out;
  RowsRef<const B> beta;
  float epsilon;

  [[nodiscard]] KOKKOS_FUNCTION ArgumentError check(std::size_t rows, std::size_t columns) const {
    if (!given) return {};
    if (gamma.columns != columns) return expect_shape(Role::gamma, Shape{1, {gamma.columns}}, Shape{1, {columns}});
    if (centres && beta.columns != columns)
      return expect_shape(Role::beta, Shape{1, {beta.columns}}, Shape{1, {columns}});
    return expect_rows(Role::normed, out, rows, columns);
  }

  /// Fills row `i` of `out`.
  template <class Y>
  KOHORT_OUTLINE void operator()(const MatrixRef<Y> y, std::size_t i) const {
    const auto count = static_cast<double>(y.columns);
    const MatrixRef<N> normed = out.row(i);
    const MatrixRef<const G> weights = gamma.row(0);
    [[maybe_unused]] const MatrixRef<const B> shifts = beta.row(0);
    with_best_vectors([&](auto vectors) KOHORT_INLINED {
      using Isa = decltype(vectors);
      const auto mean = centres ? static_cast<float>(total<Isa, false>(y, 0) / count) : 0.0F;
      const double spread = total<Isa, true>(y, mean) / count + epsilon;
      if (!(spread > 1e-30 && spread < 3e38)) [[unlikely]]
        return in_double(y, normed);
      const auto factor = static_cast<float>(1 / ::sqrt(spread));
      for (std::size_t j = 0; j < y.columns; j += row_run) {
        const std::size_t n = y.columns - j;
        float spare[centres ? 3 : 2][row_run];
        const float* const values = load_run<Isa>(spare[0], y, j, n);
        const float* const times = load_run<Isa>(spare[1], weights, j, n);
        if constexpr (centres)
          store_run<Isa>(
              normed, j, n,
              [=](const auto& x, const auto& weight, const auto& shift)
                  KOHORT_INLINED { return (x - mean) * factor * weight + shift; },
              values, times, load_run<Isa>(spare[2], shifts, j, n));
        else
          store_run<Isa>(
              normed, j, n, [=](const auto& x, const auto& weight) KOHORT_INLINED { return x * factor * weight; },
              values, times);
      }
    });
  }

 private:
  /// Of the values, or of their squared distances from `mean`. It is the same on every instruction set.
  template <InstructionSet Isa, bool Squares, class Y>
  KOHORT_INLINE static double total(const MatrixRef<Y>& y, float mean) {
    constexpr std::size_t each = FloatPack<Isa>::lanes;
    float spare[row_run];
    FloatPack<Isa> sums[row_run / each];
    KOHORT_UNROLL
    for (std::size_t k = 0; k < row_run / each; ++k) sums[k] = 0;
    for (std::size_t j = 0; j < y.columns; j += row_run) {
      const float* const values = load_run<Isa>(spare, y, j, y.columns - j);
      if constexpr (Squares && centres)
        for (std::size_t k = y.columns - j; k < row_run; ++k) spare[k] = mean;
      KOHORT_UNROLL
      for (std::size_t k = 0; k < row_run / each; ++k) {
        auto x = FloatPack<Isa>::load(values + k * each);
        if constexpr (Squares && centres) x = x - mean;
        sums[k] = sums[k] + (Squares ? x * x : x);
      }
    }
    KOHORT_UNROLL
    for (std::size_t k = 0; k < row_run / each; ++k) sums[k].store(spare + k * each);
    double all = 0;
    for (const float part : spare) all += part;
    return all;
  }

  /// For rows whose squares are too large or too small for a `float`.
  template <class Y>
  KOHORT_COLD void in_double(const MatrixRef<Y>& y, const MatrixRef<N>& normed) const {
    const auto count = static_cast<double>(y.columns);
    const auto at = [&](std::size_t j) -> double { return static_cast<float>(y(0, j)); };
    double mean = 0, squares = 0;
    for (std::size_t j = 0; centres && j < y.columns; ++j) mean += at(j);
    mean /= count;
    for (std::size_t j = 0; j < y.columns; ++j) squares += (at(j) - mean) * (at(j) - mean);
    const double factor = 1 / ::sqrt(squares / count + epsilon);
    for (std::size_t j = 0; j < y.columns; ++j) {
      const double value = (at(j) - mean) * factor * static_cast<float>(gamma.row(0)(0, j));
      normed(0, j) = static_cast<float>(centres ? value + static_cast<float>(beta.row(0)(0, j)) : value);
    }
  }
};

template <NormKind Kind, class Gamma, class Out, class Beta>
KOKKOS_FUNCTION RowNorm<Kind, ElementOf<Gamma>, ElementOf<Out>, ElementOf<Beta>> row_norm_of(
    const Norm<Kind, Gamma, Out, Beta>& norm) {
  return {rows_in(norm.gamma).as_const(), rows_in(norm.out), rows_in(norm.beta).as_const(), norm.epsilon};
}

}  // namespace kohort::detail
