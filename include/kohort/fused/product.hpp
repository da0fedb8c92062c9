#pragma once

// The product of one tile, and the policy that says who computes it.

#include <kohort/core/progress.hpp>
#include <kohort/fused/host_product.hpp>
#include <kohort/fused/onednn_product.hpp>
#include <kohort/fused/reference_product.hpp>
#include <kohort/host/workers.hpp>

namespace kohort {
namespace gemm {

/// Kohort's own kernel. Derive from it, and add `bool multiply(x, w, out, add) const` for the `MatrixRef`s that you
/// want to take in host calls. It computes `out = x w`, or adds that, or returns false to leave it to this kernel.
struct Portable {};

/// The default: the libraries of the CMake target kohort::blas, if the program links it, where they are faster.
struct Automatic : Portable {
  /// A library copies the weight, which only many rows repay, or a K too short for our dot products.
  static bool multiply(MatrixRef<const float> x, MatrixRef<const float> w, MatrixRef<float> out, bool add) {
    const bool short_dots = w.column_stride != 1 && w.rows < 256;
    return out.rows >= (short_dots ? 16 : 192) && detail::blas_multiply(x, w, out, add);
  }

  static bool multiply(MatrixRef<const std::int8_t> x, MatrixRef<const std::int8_t> w, MatrixRef<std::int32_t> out,
                       bool add) {
    return out.rows >= 32 && detail::dnnl_multiply(x, w, out, add);
  }
};

}  // namespace gemm

template <class P>
concept TileProduct = std::derived_from<P, gemm::Portable>;

namespace detail {

/// One of `parts` blocks of a result, which have whole panels of columns where there are enough.
struct BlockOfResult {
  Share rows;
  Share columns;

  KOHORT_INLINE BlockOfResult(std::size_t height, std::size_t width, int index, int parts) {
    const std::size_t panels = greater<std::size_t>(divide_up(width, +panel_width), 1);
    const int across = static_cast<int>(lesser<std::size_t>(panels, parts)), down = parts / across;
    const Share mine = share_of(panels, index % across, across);
    columns = {mine.first * panel_width, lesser(mine.count * panel_width, width - mine.first * panel_width)};
    rows = index / across < down ? share_of(height, index / across, down) : Share{0, 0};
  }
};

/// Multiplies tiles of an input by tiles of a weight. It ends with a team barrier.
template <class In, class W, TileProduct Product>
struct Multiplier {
  Workers workers;
  const Product& product;
  bool ordered;            ///< A library's sums depend on the shape, so none is used.
  bool polls;              ///< It pauses about every millisecond, to keep a network busy.
  std::int32_t* integers;  ///< For an int8 input on the host: room for a result.

  /// `out` has dense rows.
  KOHORT_OUTLINE void operator()(const In& x, const W& w, const MatrixRef<float>& out,
                                 [[maybe_unused]] Progress progress) const {
    if (out.rows == 0 || out.columns == 0) return;
#if KOHORT_DEVICE_PASS
    for (const std::size_t e : workers.threads.spread(out.rows * out.columns))
      out(e / out.columns, e % out.columns) = reference_product(x, w, e / out.columns, e % out.columns);
    workers.threads.sync();
#else
    if constexpr (In::coded) {
      constexpr std::size_t fits_int32 = std::size_t{1} << 16;
      const MatrixRef<std::int32_t> sums{integers, out.rows, out.columns, out.columns, 1};
      const std::size_t length = w.group_length();
      std::size_t k = 0;
      do {
        const Share depth{k, std::min({fits_int32, length - k % length, x.values.columns - k})};
        accumulate(x, w, sums, depth, progress);
        workers.run(16 * out.rows * out.columns,
                    [&](const ThreadGroup& threads) { rescale(threads, x, w, depth, sums, out); });
        k += depth.count;
      } while (k < x.values.columns);
    } else {
      accumulate(x, w, out, {0, x.values.columns}, progress);
    }
#endif
  }

 private:
  using Sum = std::conditional_t<In::coded, std::int32_t, float>;
  using Kernel = HostProduct<typename In::Element, W, Sum>;
  static constexpr std::size_t between_polls = std::size_t{1} << 25;

  [[nodiscard]] bool may_use_libraries(const In& x) const {
    return workers.on_host && x.values.is_matrix() && !(ordered && std::same_as<Product, gemm::Automatic>);
  }

  void accumulate(const In& x, const W& w, const MatrixRef<Sum>& out, Share depth, Progress progress) const {
    const bool pauses = polls && progress;
    if constexpr (W::packed && std::derived_from<Product, gemm::Automatic>)
      if (may_use_libraries(x) && depth.count == w.depth() && onednn_wants(x.values.matrix(), w.values)) {
        const std::size_t step =
            pauses ? round_up(between_polls / (out.rows * depth.count) + 1, panel_width) : out.columns;
        for (std::size_t j = 0; j < out.columns; j += step) {
          const W part = w.part({j, lesser(step, out.columns - j)});
          const MatrixRef<Sum> results = out.block(0, j, out.rows, part.values.columns);
          if (!onednn_multiply(x.values.matrix(), part.values, results)) by_own_kernel(x, part, results, depth, false);
          if (pauses) progress();
        }
        return;
      }
    if (!pauses) return multiply_block(x, w, out, depth, false);
    // Pauses fall where the kernel's pieces end anyway, so they change no bits and cost little.
    const std::size_t piece = Kernel::piece_depth(w), height = lesser(out.rows, ProductScratch::panel_rows);
    const std::size_t width = lesser(out.columns, round_up(between_polls / (height * piece), panel_width));
    const std::size_t step = greater(between_polls / (height * width) / piece, std::size_t{1}) * piece;
    for (std::size_t i = 0; i < out.rows; i += height)
      for (std::size_t j = 0; j < out.columns; j += width) {
        const auto block = out.block(i, j, lesser(height, out.rows - i), lesser(width, out.columns - j));
        for (std::size_t done = 0; done < depth.count || done == 0; done += step, progress())
          multiply_block(x.part({i, block.rows}), w.part({j, block.columns}), block,
                         {depth.first + done, lesser(step, depth.count - done)}, done > 0);
      }
  }

  void multiply_block(const In& x, const W& w, const MatrixRef<Sum>& out, Share ks, bool adds) const {
    if (!by_library(x, w, out, ks, adds)) by_own_kernel(x, w, out, ks, adds);
  }

  void by_own_kernel(const In& x, const W& w, const MatrixRef<Sum>& out, Share ks, bool adds) const {
    // A few rows take as long as their weight takes to read.
    workers.run(greater<std::size_t>(out.rows, 4) * out.columns * ks.count, [&](const ThreadGroup& threads) {
      const auto [rows, columns] = BlockOfResult(out.rows, out.columns, threads.rank(), threads.size());
      if (rows.count > 0) {
        const ThreadScratch<ProductScratch> scratch;
        const W part = w.part(columns);
        Kernel(part, *scratch)(x.values.part(rows), out.block(rows.first, columns.first, rows.count, columns.count), ks,
                               adds);
      }
      threads.sync();
    });
  }

  [[nodiscard]] bool by_library([[maybe_unused]] const In& x, [[maybe_unused]] const W& w,
                                [[maybe_unused]] const MatrixRef<Sum>& out, [[maybe_unused]] Share ks,
                                [[maybe_unused]] bool add) const {
    if constexpr (In::coded == W::coded && requires { product.multiply(x.values.matrix(), w.values, out, add); } &&
                  !W::packed)
      return may_use_libraries(x) && ks.count > 0 &&
             product.multiply(x.values.matrix().block(0, ks.first, out.rows, ks.count),
                              w.values.block(ks.first, 0, ks.count, out.columns), out, add);
    else return false;
  }

  /// `depth` is all of a group, or a stretch of a long one.
  static void rescale(const ThreadGroup& threads, const In& x, const W& w, Share depth,
                      const MatrixRef<std::int32_t>& sums, const MatrixRef<float>& out) {
    constexpr std::size_t run = 1024;
    const std::size_t group = depth.first / w.group_length();
    const bool offsets = w.has_offset() && (w.zero_point || depth.first % w.group_length() == 0);
    const auto [rows, columns] = BlockOfResult(out.rows, out.columns, threads.rank(), threads.size());
    for (std::size_t left = columns.first; left < columns.first + columns.count; left += run) {
      const std::size_t n = lesser(run, columns.first + columns.count - left);
      float scales[run];
      widen_factors(scales, w.scale, group, {left, n});
      for (std::size_t i = rows.first; i < rows.first + rows.count; ++i) {
        const float row_scale = x.scale.at(0, i);
        const std::int32_t* const from = &sums(i, left);
        float* const to = &out(i, left);
        const bool adds = depth.first > 0;
        std::int64_t total = 0;
        for (std::size_t k = 0; offsets && w.zero_point && k < depth.count; ++k)
          total += x.values.row(i)(0, depth.first + k);
        std::size_t done = 0;
        if (!offsets)
          with_best_vectors([&, from, to, adds](auto set) KOHORT_INLINED {
            using V = FloatPack<decltype(set)>;
            const V factor = row_scale;
            for (std::size_t j = 0, whole = done = n - n % V::lanes; j < whole; j += V::lanes) {
              const V value =
                  IntPack<decltype(set)>::load(from + j).template to<float>() * V::load(scales + j) * factor;
              (adds ? V::load(to + j) + value : value).store(to + j);
            }
          });
        for (; done < n; ++done) {
          const float scaled = offsets ? scaled_sum(w, group, left + done, from[done], total)
                                       : static_cast<float>(from[done]) * scales[done];
          const float value = rounded_product(scaled, row_scale);
          to[done] = adds ? to[done] + value : value;
        }
      }
    }
    threads.sync();
  }
};

}  // namespace detail
}  // namespace kohort
