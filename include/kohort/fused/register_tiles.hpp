#pragma once

// The host's innermost loops of a product. They know nothing of the input's type, which has been widened for them.
// Each output is the same chain of operations in every shape of tile, so it does not depend on the rows beside it.

#include <algorithm>
#include <kohort/fused/weight_readers.hpp>
#include <kohort/platform/simd.hpp>
#include <span>

namespace kohort::detail {

/// Where the sums of up to a panel's columns go.
template <class Sum>
struct Results {
  MatrixRef<Sum> out;
  bool adds = false;
  const float* scales = nullptr;   ///< For each column, with room for whole vectors; or null.
  const float* offsets = nullptr;  ///< Likewise. It needs `totals`.
  const float* totals = nullptr;   ///< The sum of each row of the input.

  /// `sums` are for `rows` by `columns` from (i, j) on, and their rows are `stride` apart.
  template <class Lane>
  __attribute__((noinline)) void take(const Lane* sums, std::size_t stride, Share rows, Share columns) const {
    with_best_vectors([&](auto set) KOHORT_INLINED {
      using V = Pack<Lane, decltype(set)>;
      using Total = Pack<Sum, decltype(set)>;
      const Results copy = *this;  // which no store can alias
      for (std::size_t i = 0; i < rows.count; ++i)
        for (std::size_t j = 0; j < columns.count; j += V::lanes) {
          V sum = V::load(sums + i * stride + j);
          if constexpr (std::same_as<Sum, float>) {
            if (copy.offsets != nullptr)
              sum = sum + V::load(copy.offsets + columns.first + j) * copy.totals[rows.first + i];
            if (copy.scales != nullptr) sum = sum * V::load(copy.scales + columns.first + j);
          }
          const Total total = sum.template to<Sum>();
          Sum* const to = &copy.out(rows.first + i, columns.first + j);
          if (j + V::lanes <= columns.count) [[likely]] {
            (copy.adds ? Total::load(to) + total : total).store(to);
          } else {
            Sum values[V::lanes];
            total.store(values);
            KOHORT_KEEP_ROLLED
            for (std::size_t l = 0; l < columns.count - j; ++l) to[l] = copy.adds ? to[l] + values[l] : values[l];
          }
        }
    });
  }
};

#if defined(__aarch64__)
template <VectorSet Isa>
inline constexpr std::size_t vector_registers = 32;
#else
template <VectorSet Isa>
inline constexpr std::size_t vector_registers = Isa::bytes == 64 ? 32 : 16;
#endif

/// The most terms that are summed at once across a weight's columns, and how far apart the input's rows then lie. Rows
/// that are a multiple of 4 KiB apart would meet in the first-level cache.
inline constexpr std::size_t panel_terms = 256, panel_x_stride = panel_terms + 16;

/// Some steps of a weight whose columns are adjacent.
struct WeightSteps {
  const std::byte* data;
  std::size_t step_bytes;
  std::size_t count;
};

/// Multiplies rows by a panel of lanes. It reads whole tiles of the weight, and one row of the input more than there
/// are.
template <class Lane, class Sum>
struct PanelProduct {
  static constexpr std::size_t tallest = 6;

  const Lane* x;
  const Lane* w;
  std::size_t terms;
  Results<Sum> results;
  std::span<const std::byte> ahead;  ///< The weight's next block, which is fetched meanwhile.

  __attribute__((noinline)) void run() const {
    with_best_vectors<BoundBy::products>([&](auto set) KOHORT_INLINED {
      using Isa = decltype(set);
      const std::size_t rows = results.out.rows;
      const std::size_t share = ahead.size() / divide_up(rows, tallest);
      const std::byte* next = ahead.data();
      for (std::size_t i = 0; i < rows; i += tallest, next += share) {
        if (rows - i > 4) strip<Isa, tallest>(i, next, share);
        else if (rows - i > 2) strip<Isa, 4>(i, next, share);
        else strip<Isa, 2>(i, next, share);
      }
    });
  }

 private:
  template <VectorSet Isa, std::size_t Height>
  KOHORT_HOST_INLINE void strip(std::size_t i, const std::byte* fetch, std::size_t fetch_bytes) const {
    using V = Pack<Lane, Isa>;
    constexpr std::size_t packs = Height == 2 || vector_registers<Isa> == 32 ? 4 : 2;
    constexpr std::size_t width = packs * V::lanes;
    const std::size_t rows = lesser(Height, results.out.rows - i);
    const std::size_t fetch_step = fetch_bytes / greater<std::size_t>(terms * (panel_width / width), 1);
    for (std::size_t j = 0; j < results.out.columns; j += width) {
      const std::size_t columns = lesser(width, results.out.columns - j);
      V sums[Height][packs];
      KOHORT_UNROLL
      for (std::size_t r = 0; r < Height; ++r) {
        KOHORT_UNROLL
        for (std::size_t p = 0; p < packs; ++p) sums[r][p] = 0;
        if (r < rows) claim_line(&results.out(i + r, j + columns - 1));
      }
      const Lane* from = w + j;
      const Lane* factors = x + i * panel_x_stride;
      KOHORT_KEEP_ROLLED
      for (const Lane* const end = factors + terms; factors != end;
           ++factors, from += panel_width, fetch += fetch_step) {
        KOHORT_UNROLL
        for (std::size_t line = 0; line < width * sizeof(Lane); line += cache_line)
          __builtin_prefetch(fetch + line, 0, 2);
        V weights[packs];
        KOHORT_UNROLL
        for (std::size_t p = 0; p < packs; ++p) weights[p] = V::load(from + p * V::lanes);
        KOHORT_UNROLL
        for (std::size_t r = 0; r < Height; ++r) {
          const V factor = factors[r * panel_x_stride];
          KOHORT_UNROLL
          for (std::size_t p = 0; p < packs; ++p) sums[r][p].add_product(weights[p], factor);
        }
      }
      if (std::same_as<Lane, Sum> && rows == Height && columns == width && results.scales == nullptr) {
        const bool adds = results.adds;
        const MatrixRef<Sum> out = results.out.block(i, j, rows, columns);
        KOHORT_UNROLL
        for (std::size_t r = 0; r < Height; ++r) {
          KOHORT_UNROLL
          for (std::size_t p = 0; p < packs; ++p) {
            Sum* const to = out.data + r * out.row_stride + p * V::lanes;
            (adds ? V::load(to) + sums[r][p] : sums[r][p]).store(to);
          }
        }
        continue;
      }
      Lane values[Height][width];
      KOHORT_UNROLL
      for (std::size_t r = 0; r < Height; ++r) {
        KOHORT_UNROLL
        for (std::size_t p = 0; p < packs; ++p) sums[r][p].store(&values[r][p * V::lanes]);
      }
      results.take(values[0], width, {i, rows}, {j, columns});
    }
  }
};

/// Stores a panel's width of columns as lanes, for a PanelProduct.
template <WeightReader Reader>
__attribute__((noinline)) void widen_panel(typename Reader::Lane* panel, const WeightSteps& steps) {
  with_best_vectors([&](auto set) KOHORT_INLINED {
    using Isa = decltype(set);
    constexpr std::size_t ahead = 8;
    const WeightSteps w = steps;  // copies, which no store can alias
    auto* to = panel;
    for (std::size_t step = 0; step < w.count; ++step, to += Reader::terms * panel_width) {
      const std::byte* const from = w.data + step * w.step_bytes;
      if (step + ahead < w.count) fetch_lines(from + ahead * w.step_bytes, panel_width * Reader::bytes);
      KOHORT_KEEP_ROLLED
      for (std::size_t j = 0; j < panel_width; j += FloatPack<Isa>::lanes) {
        KOHORT_UNROLL
        for (std::size_t term = 0; term < Reader::terms; ++term)
          Reader::template load<Isa>(from + j * Reader::bytes, term).store(to + term * panel_width + j);
      }
    }
  });
}

/// Multiplies a few rows by a weight where it lies. The input is in registers and the sums are in memory, so that it
/// can read several streams at once: a core gets a third more from memory that way than from one stream.
template <WeightReader Reader, bool Packed>
struct RowSweep {
  using Lane = typename Reader::Lane;
  static constexpr std::size_t most_rows = 12, most_columns = 4096, stride = most_columns + 16;

  const Lane* x;
  std::size_t rows;
  WeightSteps w;
  std::size_t width;  ///< Of each run of adjacent columns, in whole vectors.
  std::size_t runs;
  std::size_t run_bytes;
  Lane* sums;  ///< Rows of `stride`, with the runs side by side.

  __attribute__((noinline)) void run() const {
    for (std::size_t i = 0; i < rows; ++i) std::fill_n(sums + i * stride, runs * width, 0);
    with_best_vectors<BoundBy::products>([&](auto set) KOHORT_INLINED {
      using Isa = decltype(set);
      // Each panel is a stream, and must be read in order. Without panels each step is one.
      constexpr std::size_t steps = Packed ? (Reader::terms <= 2 ? 2 : 1) : 8 / Reader::terms;
      std::size_t step = 0;
      for (; step + steps <= w.count; step += steps)
        for (std::size_t i = 0; i < rows; i += 3) {
          if (rows - i > 2) add<Isa, 3, steps>(i, step);
          else if (rows - i > 1) add<Isa, 2, steps>(i, step);
          else add<Isa, 1, steps>(i, step);
        }
      if constexpr (steps > 1)
        for (; step < w.count; ++step)
          for (std::size_t i = 0; i < rows; ++i) add<Isa, 1, 1>(i, step);
    });
  }

 private:
  template <VectorSet Isa, std::size_t Height, std::size_t Steps>
  KOHORT_HOST_INLINE void add(std::size_t i, std::size_t step) const {
    using V = Pack<Lane, Isa>;
    constexpr std::size_t terms = Steps * Reader::terms;
    // A lone row's sum would wait for each addition, so several columns' are made side by side.
    constexpr std::size_t packs = Height == 1 && Packed && Reader::terms > 1 && Isa::bytes > 16 ? 4 : 1;
    V factors[Height][terms];
    KOHORT_UNROLL
    for (std::size_t r = 0; r < Height; ++r) {
      KOHORT_UNROLL
      for (std::size_t t = 0; t < terms; ++t) factors[r][t] = x[(i + r) * panel_x_stride + step * Reader::terms + t];
    }
    const RowSweep copy = *this;  // which no store can alias
    for (std::size_t run = 0; run < copy.runs; ++run) {
      const std::byte* from = copy.w.data + step * copy.w.step_bytes + run * copy.run_bytes;
      Lane* to = copy.sums + i * stride + run * copy.width;
      KOHORT_KEEP_ROLLED
      for (const Lane* const end = to + copy.width; to != end;
           to += packs * V::lanes, from += packs * V::lanes * Reader::bytes) {
        V totals[Height * packs];
        const auto place = [&](std::size_t e) KOHORT_INLINED { return to + e / packs * stride + e % packs * V::lanes; };
        KOHORT_UNROLL
        for (std::size_t e = 0; e < Height * packs; ++e) totals[e] = V::load(place(e));
        KOHORT_UNROLL
        for (std::size_t t = 0; t < terms; ++t) {
          KOHORT_UNROLL
          for (std::size_t p = 0; p < packs; ++p) {
            const V weights = Reader::template load<Isa>(
                from + t / Reader::terms * copy.w.step_bytes + p * V::lanes * Reader::bytes, t % Reader::terms);
            KOHORT_UNROLL
            for (std::size_t r = 0; r < Height; ++r) totals[r * packs + p].add_product(weights, factors[r][t]);
          }
        }
        KOHORT_UNROLL
        for (std::size_t e = 0; e < Height * packs; ++e) totals[e].store(place(e));
      }
    }
  }
};

/// Multiplies rows by a few columns, each of which is adjacent along K.
template <class Sum>
struct DotProducts {
  static constexpr std::size_t most_terms = 1024;
  static constexpr std::size_t x_stride = most_terms + 16;
  static constexpr std::size_t most_rows = 48;
  static constexpr std::size_t most_columns = 16;
  static constexpr std::size_t step = 16;

  const float* x;
  const std::byte* w;
  std::size_t column_bytes;
  std::size_t terms;  ///< A multiple of `step`.
  Results<Sum> results;
  /// Columns to fetch meanwhile, one for each of these.
  const std::byte* ahead;
  std::size_t ahead_column_bytes;
  std::size_t ahead_bytes;

  template <class W>
  __attribute__((noinline)) void run() const {
    const std::size_t rows = results.out.rows;
    float sums[most_rows][most_columns];
    with_best_vectors<BoundBy::products>([&](auto set) KOHORT_INLINED {
      using Isa = decltype(set);
      constexpr std::size_t tallest = vector_registers<Isa> == 32 ? 4 : 3;
      const std::size_t share = ahead_bytes / divide_up(rows, tallest);
      for (std::size_t j = 0; j < spacing(); ++j)
        for (std::size_t i = 0, fetched = 0; i < rows; i += tallest, fetched += share) {
          if (rows - i > 2) tile<Isa, W, tallest>(sums, i, j, {fetched, share});
          else if (rows - i > 1) tile<Isa, W, 2>(sums, i, j, {fetched, share});
          else tile<Isa, W, 1>(sums, i, j, {fetched, share});
        }
    });
    results.take(sums[0], most_columns, {0, rows}, {0, results.out.columns});
  }

 private:
  static constexpr std::size_t width = 4;

  /// A tile's columns are this far apart, so that each is a long stream of its own.
  [[nodiscard]] std::size_t spacing() const { return divide_up(results.out.columns, width); }

  template <VectorSet Isa, class W, std::size_t Height>
  KOHORT_HOST_INLINE void tile(float (*to)[most_columns], std::size_t i, std::size_t j, Share fetched) const {
    using V = FloatPack<Isa>;
    const std::byte* columns[width];
    V sums[Height][width];
    KOHORT_UNROLL
    for (std::size_t c = 0; c < width; ++c) {
      columns[c] = w + lesser(j + c * spacing(), results.out.columns - 1) * column_bytes;
      KOHORT_UNROLL
      for (std::size_t r = 0; r < Height; ++r) sums[r][c] = 0;
    }
    const std::size_t fetch_stride = spacing() * ahead_column_bytes,
                      fetch_step = fetched.count / greater<std::size_t>(terms / step, 1);
    const std::byte* fetch = ahead + j * ahead_column_bytes + fetched.first;
    const float* const factors = x + i * x_stride;
    KOHORT_KEEP_ROLLED
    for (std::size_t k = 0, end = terms; k < end; k += step, fetch += fetch_step) {
      KOHORT_UNROLL
      for (std::size_t c = 0; c < width; ++c)
        if (Height > 2) __builtin_prefetch(fetch + c * fetch_stride, 0, 2);
      KOHORT_UNROLL
      for (std::size_t lane = 0; lane < step; lane += V::lanes) {
        V rows[Height];
        KOHORT_UNROLL
        for (std::size_t r = 0; r < Height; ++r) rows[r] = V::load(factors + r * x_stride + k + lane);
        KOHORT_UNROLL
        for (std::size_t c = 0; c < width; ++c) {
          const V weights = load_terms<W, Isa>(columns[c], k + lane);
          KOHORT_UNROLL
          for (std::size_t r = 0; r < Height; ++r) sums[r][c].add_product(rows[r], weights);
        }
      }
    }
    KOHORT_UNROLL
    for (std::size_t r = 0; r < Height; ++r) {
      KOHORT_UNROLL
      for (std::size_t c = 0; c < width; ++c) to[i + r][j + c * spacing()] = Isa::total(sums[r][c].native);
    }
  }
};

}  // namespace kohort::detail
