#pragma once

// What happens to a tile of sums, in this order: bias, the user's function, residual, rounding, norm and quantization.

#include <kohort/fused/group_quantizer.hpp>
#include <kohort/fused/row_norm.hpp>
#include <kohort/host/workers.hpp>

namespace kohort::detail {

/// The output of `quantize_into`. `C` is `float` if there is none.
template <class C, class S>
struct RowCodes {
  static constexpr bool given = Code<C>;

  RowsRef<C> codes;
  RowsRef<S> scales;

  [[nodiscard]] KOKKOS_FUNCTION ArgumentError check(std::size_t rows, std::size_t columns) const {
    if (!given) return {};
    if (const ArgumentError wrong = expect_rows(Role::codes, codes, rows, columns)) return wrong;
    return check_scales(codes.shape(), scales.shape(), std::same_as<S, Float8E8M0>);
  }

  template <class T>
  KOKKOS_FUNCTION void operator()(const MatrixRef<T>& values, std::size_t i) const {
    GroupQuantizer<C, S, T> groups;
    describe(groups.floats, values);
    describe(groups.codes, codes.row(i));
    describe(groups.scales, scales.row(i));
    groups.quantize(0, scales.columns);
  }
};

/// Its matrices hold the rows of the result that this rank gets. Those that were not given are empty.
template <class Y, class B, class R, class F, class Normalizer, class Quantizer>
struct Epilogue {
  /// How many sums make one element of `y`.
  static constexpr std::size_t fan_in = Gate<F> && !ValueFunction<F> ? 2 : 1;
  static constexpr bool ends_rows = Normalizer::given || Quantizer::given;

  RowsRef<Y> y;
  RowsRef<const B> bias;
  RowsRef<const R> residual;
  F function;
  Normalizer norm;
  Quantizer quantizer;
  int bias_axes;  ///< 0 if there is none.
  bool has_residual;

  /// `input` must stay as it is while the results are written.
  template <class T>
  [[nodiscard]] KOKKOS_FUNCTION bool spoils(const RowsRef<T>& input) const {
    return share_memory(input, y) || share_memory(input, norm.out) || quantizes_over(input);
  }
  template <class T>
  [[nodiscard]] KOKKOS_FUNCTION bool spoils(const MatrixRef<T>& input) const {
    return spoils(rows_in(input));
  }

  /// The same, but that it may be one of the results exactly.
  template <class T>
  [[nodiscard]] KOKKOS_FUNCTION bool straddles(const RowsRef<T>& input) const {
    return (!same_memory(input, y) && share_memory(input, y)) ||
           (!same_memory(input, norm.out) && share_memory(input, norm.out)) || quantizes_over(input);
  }

  /// The sums are `rows` by `columns`. A bias of two axes has a row for each of the `groups`.
  [[nodiscard]] KOHORT_OUTLINE ArgumentError check(std::size_t rows, std::size_t columns,
                                                   std::size_t groups = 1) const {
    if (columns % fan_in != 0) return {Cause::odd_width, columns};
    const std::size_t width = columns / fan_in;
    if (const ArgumentError wrong = expect_rows(Role::output, y, rows, width)) return wrong;
    if (bias_axes == 1 && bias.columns != columns)
      return expect_shape(Role::bias, Shape{1, {bias.columns}}, Shape{1, {columns}});
    if (bias_axes == 2)
      if (const ArgumentError wrong = expect_rows(Role::bias, bias, groups, columns)) return wrong;
    if (has_residual)
      if (const ArgumentError wrong = expect_rows(Role::residual, residual, rows, width)) return wrong;
    if (const ArgumentError wrong = norm.check(rows, width)) return wrong;
    if (const ArgumentError wrong = quantizer.check(rows, width)) return wrong;
    const bool spoiled = spoils(bias) || spoils(norm.gamma) || spoils(norm.beta) || straddles(residual) ||
                         share_memory(y, norm.out) || quantizes_over(y) || quantizes_over(norm.out) ||
                         share_memory(quantizer.codes, quantizer.scales);
    return spoiled ? ArgumentError{Cause::overlap} : ArgumentError{};
  }

  template <class Visit>
  void for_each_rows(const Visit& visit) {
    visit(y), visit(residual), visit(norm.out), visit(quantizer.codes), visit(quantizer.scales);
  }

  /// Whether a product may be written straight to `y`, and be finished in place.
  [[nodiscard]] KOKKOS_FUNCTION bool takes_products() const {
    return std::same_as<Y, float> && fan_in == 1 && y.is_matrix() && y.column_stride == 1 && !has_residual;
  }

  /// `sums` are the block at (row, column) of all the sums. With `may_end`, a row's last block must come after its
  /// others, and is followed by `end_row`. It ends with a team barrier.
  KOHORT_OUTLINE void operator()(const Workers& workers, const MatrixRef<const float>& sums, std::size_t row,
                                 std::size_t column, bool may_end = true) const {
    const bool stored = is_stored(sums, row, column);
    const bool ends = ends_rows && may_end && column + sums.columns == y.columns * fan_in;
    if (stored && !ends) return;
    // A row is ended by the thread that has it in its cache.
    const std::size_t length = ends ? greater<std::size_t>(sums.columns, 1) : (KOHORT_DEVICE_PASS ? 2 : 64) * row_run;
    const std::size_t pieces = divide_up(sums.columns, length);
    workers.run(16 * sums.rows * sums.columns, [&](const ThreadGroup& threads) {
      for (const std::size_t piece : threads.spread(sums.rows * pieces)) {
        const std::size_t i = piece / pieces, first = piece % pieces * length;
        if (!stored) store(&sums(i, first), row + i, {column + first, lesser(length, sums.columns - first)});
        if (ends) end_row(row + i);
      }
      threads.sync();
    });
  }

  /// Whether these sums are `y` itself, and need nothing more.
  [[nodiscard]] KOKKOS_FUNCTION bool is_stored(const MatrixRef<const float>& sums, std::size_t row,
                                               std::size_t column) const {
    return std::same_as<F, NoFunction> && bias_axes == 0 && takes_products() &&
           same_memory(sums, y.matrix().block(row, column, sums.rows, sums.columns));
  }

  /// Stores some of row `i`, from its sums in `columns`.
  KOHORT_OUTLINE void store(const float* sums, std::size_t i, Share columns) const {
    const MatrixRef<Y> to = y.row(i);
    const MatrixRef<const R> skipped = residual.row(i);
    const auto normed = norm.out.row(i);
    const MatrixRef<const B> shifts = bias.row(0);
    const MatrixRef<const float> given{sums, 1, columns.count, 0, 1};
    with_best_vectors([&](auto vectors) KOHORT_INLINED {
      using Isa = decltype(vectors);
      for (std::size_t done = 0; done < columns.count; done += fan_in * row_run) {
        const std::size_t j = (columns.first + done) / fan_in, n = (columns.count - done) / fan_in;
        // Memory is quickest with several streams under way, and the norm would have only this one.
        if (Normalizer::given && normed.column_stride == 1)
          claim_lines(reinterpret_cast<const std::byte*>(normed.data + j), row_run * sizeof *normed.data);
        float spare[fan_in][row_run], other[row_run];
        const float* values[fan_in] = {};
        for (std::size_t side = 0, at = done; side < fan_in && at < columns.count; ++side, at += row_run) {
          values[side] = load_run<Isa>(spare[side], given, at, columns.count - at);
          if (shifts.data == nullptr) continue;
          transform_floats<Isa, row_run>(spare[side], Plus{}, values[side],
                                         load_run<Isa>(other, shifts, columns.first + at, columns.count - at));
          values[side] = spare[side];
        }
        if constexpr (!std::same_as<F, NoFunction>) {
          apply(spare[0], values, i, j, lesser(n, +row_run));
          values[0] = spare[0];
        }
        if (skipped.data != nullptr) store_run<Isa>(to, j, n, Plus{}, values[0], load_run<Isa>(other, skipped, j, n));
        else store_run<Isa>(to, j, n, [](const auto& x) KOHORT_INLINED { return x; }, values[0]);
      }
    });
  }

  /// From `y` as it was stored, so that the results agree.
  KOKKOS_FUNCTION void end_row([[maybe_unused]] std::size_t i) const {
    if constexpr (Normalizer::given) norm(y.row(i), i);
    if constexpr (Quantizer::given && Normalizer::given) quantizer(norm.out.row(i), i);
    else if constexpr (Quantizer::given) quantizer(y.row(i), i);
  }

 private:
  template <class T>
  [[nodiscard]] KOKKOS_FUNCTION bool quantizes_over(const RowsRef<T>& other) const {
    return Quantizer::given && (share_memory(other, quantizer.codes) || share_memory(other, quantizer.scales));
  }

  /// `to` may be the first run of `from`.
  KOHORT_ANY_CALLEE
  KOHORT_INLINE void apply(float* to, const float* const (&from)[fan_in], [[maybe_unused]] std::size_t i,
                           [[maybe_unused]] std::size_t j, std::size_t n) const {
    for (std::size_t k = 0; k < n; ++k) {
      if constexpr (ValueFunction<F>) {
        to[k] = function(from[0][k]);
      } else if constexpr (fan_in == 1) {
        to[k] = function(from[0][k], i, j + k);
      } else {
        const float* const pair = from[2 * k / row_run] + 2 * k % row_run;
        to[k] = function(pair[0], pair[1]);
      }
    }
  }
};

KOHORT_ANY_CALLEE
template <class Y, class... Options>
KOKKOS_FUNCTION auto epilogue_of(const Y& y, const Options&... options) {
  const auto bias = pick(Extra<Role::bias>{}, options...);
  const auto residual = pick(Extra<Role::residual>{}, options...);
  const auto activation = pick(Activation<>{}, options...);
  const auto codes = pick(Extra<Role::codes>{}, options...);
  auto norm = row_norm_of(pick(Norm<NormKind::none>{}, options...));
  RowCodes<ElementOf<decltype(codes.first)>, ElementOf<decltype(codes.second)>> quantizer{rows_in(codes.first),
                                                                                          rows_in(codes.second)};
  if constexpr (axes_of<decltype(codes.second)> == 1) quantizer.scales = rows_in(matrix_of(codes.second).transposed());
  return Epilogue<ElementOf<Y>, ElementOf<decltype(bias.first)>, ElementOf<decltype(residual.first)>,
                  decltype(activation.function), decltype(norm), decltype(quantizer)>{
      rows_in(y),
      rows_in(bias.first).as_const(),
      rows_in(residual.first).as_const(),
      activation.function,
      norm,
      quantizer,
      decltype(bias)::given ? axes_of<decltype(bias.first)> : 0,
      decltype(residual)::given};
}

}  // namespace kohort::detail
