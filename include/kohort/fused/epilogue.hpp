#pragma once

// What happens to a tile of sums: bias, residual, rounding and norm.

#include <cmath>
#include <kohort/core/scaled.hpp>
#include <kohort/engine/thread_group.hpp>
#include <kohort/fused/layer_options.hpp>

namespace kohort::detail {

/// Its matrices hold the rows of the result that this rank gets. Those that were not given are empty.
template <class Y, class B, class R, class G, class N>
struct Epilogue {
  MatrixRef<Y> y;
  MatrixRef<const B> bias;
  MatrixRef<const R> residual;
  MatrixRef<const G> gamma;
  MatrixRef<N> normed;
  float epsilon;
  bool norms;
  ArgumentError refusal;

  /// `input` must stay as it is while the results are written.
  template <class T>
  [[nodiscard]] KOKKOS_FUNCTION bool spoils(const MatrixRef<T>& input) const {
    return share_memory(input, y) || share_memory(input, normed);
  }

  /// The same, but that it may be one of the results exactly.
  template <class T>
  [[nodiscard]] KOKKOS_FUNCTION bool straddles(const MatrixRef<T>& input) const {
    return (!same_memory(input, y) && share_memory(input, y)) ||
           (!same_memory(input, normed) && share_memory(input, normed));
  }

  [[nodiscard]] KOKKOS_FUNCTION ArgumentError check(std::size_t rows, std::size_t columns) const {
    if (const ArgumentError wrong = expect_shape(Role::output, y, rows, columns)) return wrong;
    if (refusal) return refusal;
    return spoils(bias) || spoils(gamma) || straddles(residual) || share_memory(y, normed)
               ? ArgumentError{Cause::overlap}
               : ArgumentError{};
  }

  /// Whether a product may be written straight to `y`, and needs no more than `operator()` in place.
  [[nodiscard]] KOKKOS_FUNCTION bool takes_products() const {
    return std::same_as<Y, float> && y.column_stride == 1 && residual.data == nullptr;
  }

  /// `sums` are for the block of `y` at (row, column). A row's last block must come after its others.
  KOHORT_OUTLINE void operator()(const ThreadGroup& threads, const MatrixRef<const float>& sums, std::size_t row,
                                 std::size_t column) const {
    const bool stored = same_memory(sums, y.block(row, column, sums.rows, sums.columns)) && bias.data == nullptr &&
                        residual.data == nullptr;
    const bool ends_rows = norms && column + sums.columns == y.columns;
    // A row is normalised by the thread that has it in its cache.
    const std::size_t length = norms ? greater<std::size_t>(sums.columns, 1) : 16 * run;
    const std::size_t pieces = divide_up(sums.columns, length);
    with_best_vectors([&](auto vectors) KOHORT_INLINED {
      using Isa = decltype(vectors);
      for (const std::size_t piece : threads.spread(sums.rows * pieces)) {
        const std::size_t i = piece / pieces;
        const std::size_t first = piece % pieces * length;
        if (!stored) add<Isa>(&sums(i, first), row + i, {column + first, lesser(length, sums.columns - first)});
        if (ends_rows) normalize<Isa>(row + i);
      }
    });
    threads.sync();
  }

 private:
  static constexpr std::size_t run = 64;

  /// A run of `matrix` as floats, with zeros after the first `n`. They are in `spare`, unless it has them as they are.
  template <InstructionSet Isa, class T>
  KOHORT_INLINE static const float* load(float (&spare)[run], const MatrixRef<T>& matrix, std::size_t i, std::size_t j,
                                         std::size_t n) {
    if (n < run || matrix.column_stride != 1) [[unlikely]]
      load_some(spare, &matrix(i, j), matrix.column_stride, n);
    else if constexpr (std::same_as<const T, const float>) return &matrix(i, j);
    else to_floats<Isa, std::remove_const_t<T>>(spare, &matrix(i, j), run);
    return spare;
  }

  template <class T>
  KOHORT_OUTLINE static void load_some(float* to, const T* from, std::size_t stride, std::size_t n) {
    for (std::size_t k = 0; k < run; ++k) to[k] = k < n ? static_cast<float>(from[k * stride]) : 0;
  }

  /// Stores `f(from[k]...)` for the first `n` of a run.
  template <InstructionSet Isa, class T, class F, std::same_as<float>... Floats>
  KOHORT_INLINE static void store(const MatrixRef<T>& matrix, std::size_t i, std::size_t j, std::size_t n, const F& f,
                                  const Floats*... from) {
    const bool whole = n >= run && matrix.column_stride == 1;
    float spare[run];
    float* to = spare;
    if constexpr (std::same_as<T, float>)
      if (whole) to = &matrix(i, j);
    transform_floats<Isa, run>(to, f, from...);
    if (!whole) [[unlikely]]
      store_some(&matrix(i, j), spare, matrix.column_stride, lesser(n, +run));
    else if constexpr (!std::same_as<T, float>) from_floats<Isa>(&matrix(i, j), spare, run);
  }

  template <class T>
  KOHORT_OUTLINE static void store_some(T* to, const float* from, std::size_t stride, std::size_t n) {
    for (std::size_t k = 0; k < n; ++k) to[k * stride] = from[k];
  }

  template <InstructionSet Isa>
  KOHORT_INLINE void add(const float* sums, std::size_t i, Share columns) const {
    for (std::size_t done = 0; done < columns.count; done += run) {
      const std::size_t j = columns.first + done;
      const std::size_t n = columns.count - done;
      float spare[run];
      float other[run];
      const float* values = load<Isa>(spare, MatrixRef<const float>{sums, 1, columns.count, 0, 1}, 0, done, n);
      if (bias.data != nullptr) {
        transform_floats<Isa, run>(spare, Plus{}, values, load<Isa>(other, bias, 0, j, n));
        values = spare;
      }
      if (residual.data != nullptr) store<Isa>(y, i, j, n, Plus{}, values, load<Isa>(other, residual, i, j, n));
      else store<Isa>(y, i, j, n, [](const auto& x) KOHORT_INLINED { return x; }, values);
    }
  }

  /// From `y` as it was stored, so that the two results agree.
  template <InstructionSet Isa>
  KOHORT_INLINE void normalize(std::size_t i) const {
    float spare[run];
    float other[run];
    constexpr std::size_t each = FloatPack<Isa>::lanes;
    FloatPack<Isa> sums[run / each];
    KOHORT_UNROLL
    for (std::size_t k = 0; k < run / each; ++k) sums[k] = 0;
    for (std::size_t j = 0; j < y.columns; j += run) {
      const float* values = load<Isa>(spare, y, i, j, y.columns - j);
      KOHORT_UNROLL
      for (std::size_t k = 0; k < run / each; ++k) {
        const auto x = FloatPack<Isa>::load(values + k * each);
        sums[k] = sums[k] + x * x;
      }
    }
    KOHORT_UNROLL
    for (std::size_t k = 0; k < run / each; ++k) sums[k].store(spare + k * each);
    double total = 0;
    for (const float square : spare) total += square;
    if (total > 3e38) {  // the squares of large values need a double's range
      total = 0;
      for (std::size_t j = 0; j < y.columns; ++j)
        total += static_cast<double>(static_cast<float>(y(i, j))) * static_cast<float>(y(i, j));
    }
    const auto factor = static_cast<float>(1 / ::sqrt(total / static_cast<double>(y.columns) + epsilon));
    for (std::size_t j = 0; j < y.columns; j += run) {
      const float* values = load<Isa>(spare, y, i, j, y.columns - j);
      const float* weights = load<Isa>(other, gamma, 0, j, y.columns - j);
      store<Isa>(
          normed, i, j, y.columns - j,
          [=](const auto& x, const auto& weight) KOHORT_INLINED { return x * factor * weight; }, values, weights);
    }
  }
};

template <FloatOutput Y, class Bias, class Residual, class Norm>
KOKKOS_FUNCTION auto epilogue_of(const Y& y, const Bias& bias, const Residual& residual, const Norm& norm) {
  ArgumentError refusal;
  if constexpr (Bias::given) refusal = expect_shape(Role::bias, bias.first, y.extent(1));
  if constexpr (Residual::given)
    if (!refusal) refusal = expect_shape(Role::residual, residual.first, y.extent(0), y.extent(1));
  if constexpr (Norm::given) {
    if (!refusal) refusal = expect_shape(Role::gamma, norm.first, y.extent(1));
    if (!refusal) refusal = expect_shape(Role::normed, norm.second, y.extent(0), y.extent(1));
  }
  return Epilogue<ElementOf<Y>, ElementOf<decltype(bias.first)>, ElementOf<decltype(residual.first)>,
                  ElementOf<decltype(norm.first)>, ElementOf<decltype(norm.second)>>{
      matrix_of(y),
      matrix_of(bias.first).as_const(),
      matrix_of(residual.first).as_const(),
      matrix_of(norm.first).as_const(),
      matrix_of(norm.second),
      norm.number,
      Norm::given,
      refusal};
}

}  // namespace kohort::detail
