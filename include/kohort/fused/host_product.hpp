#pragma once

// A matrix product on one thread of the host: the blocking for the caches, around the register tiles.

#include <algorithm>
#include <kohort/fused/register_tiles.hpp>
#include <kohort/platform/thread_scratch.hpp>
#include <numeric>

namespace kohort::detail {

struct ProductScratch {
  using Widest = RowSweep<Elements<float>, false>;
  /// A block of the input stays in the second-level cache, beside two of the weight.
  static constexpr std::size_t panel_rows = 192;

  alignas(cache_line) std::byte x[(panel_rows + 1) * panel_x_stride * sizeof(float)];
  alignas(cache_line)
      std::byte w[Widest::most_rows * Widest::stride * sizeof(float)];  ///< A widened block, or a sweep's sums.
  float totals[panel_rows];
  float scales[panel_width];
  float offsets[panel_width];
};

/// `out = x w`, or `out += x w`, over a range of K, where `out` has adjacent columns. It fuses multiplies and adds
/// where it can, so its bits depend on the processor.
///
/// K is summed in pieces, which end at multiples of `piece_depth(w)` and where groups do. With an int32 `out`, the
/// weight's codes are taken as they are. Sums in `float` are exact for a piece of those.
template <class X, class W, OneOf<float, std::int32_t> Sum>
class HostProduct {
 public:
  static std::size_t piece_depth(const W& w) { return by_panels(w) ? panel_terms : Dots::most_terms; }

  HostProduct(const W& w, ProductScratch& scratch) : w_(w), scratch_(scratch) {}

  void operator()(const RowsRef<const X>& x, const MatrixRef<Sum>& out, Share depth, bool adds) const {
    const std::size_t most = by_panels(w_) ? ProductScratch::panel_rows : Dots::most_rows;
    const std::size_t height = round_up<std::size_t>(divide_up(out.rows, divide_up(out.rows, most)), 12);
    const std::size_t end = depth.first + depth.count, longest = piece_depth(w_);
    const std::size_t length = scaled ? w_.group_length() : ~std::size_t{0};
    for (std::size_t i = 0; i < out.rows; i += height) {
      const std::size_t rows = lesser(height, out.rows - i);
      std::size_t k = depth.first;
      do {
        const Share piece{k, std::min({end - k, longest - k % longest, length - k % length})};
        const Results<Sum> results{out.block(i, 0, rows, out.columns), adds || k > depth.first};
        if (by_panels(w_)) multiply_panels(x.part({i, rows}), piece, results);
        else if constexpr (!W::packed) multiply_columns(x.part({i, rows}), piece, results);
        k += piece.count;
      } while (k < end);
    }
  }

 private:
  using Element = typename W::Element;
  using Reader = ReaderOf<Element, W::packed, Sum>;
  using Lane = typename Reader::Lane;
  using Panel = PanelProduct<Lane, Sum>;
  using Sweep = RowSweep<Reader, W::packed>;
  using Dots = DotProducts<Sum>;
  static constexpr bool reads_lanes = W::packed && std::same_as<Element, float>;
  static_assert(sizeof(ProductScratch::w) >= Dots::most_columns * Dots::x_stride * sizeof(float) &&
                sizeof(ProductScratch::w) >= panel_terms * panel_width * sizeof(float) &&
                sizeof(ProductScratch::x) >= (Dots::most_rows + 1) * Dots::x_stride * sizeof(float));
  static constexpr bool scaled = W::coded && std::same_as<Sum, float>;

  static bool by_panels([[maybe_unused]] const W& w) {
    if constexpr (W::packed) return true;
    else return w.values.column_stride == 1;
  }

  [[nodiscard]] const std::byte* address(std::size_t k, std::size_t j) const {
    if (w_.values.rows == 0) return scratch_.w;
    return reinterpret_cast<const std::byte*>(&w_.values(k / terms_in<Element>, j));
  }

  /// Widens a piece of each row, between `lead` zeros and more up to `padded`. A row of zeros follows the last.
  void stage(const RowsRef<const X>& x, Share piece, std::size_t lead, std::size_t padded, std::size_t stride) const {
    auto* to = reinterpret_cast<Lane*>(scratch_.x);
    for (std::size_t i = 0; i < x.rows; ++i, to += stride) {
      const MatrixRef<const X> row = x.row(i).block(0, piece.first, 1, piece.count);
      if constexpr (std::same_as<Lane, float>) {
        std::fill_n(to, lead, 0);
        widen_run(to + lead, row.data, row.column_stride, piece.count, padded - lead);
        if (scaled && w_.has_offset()) scratch_.totals[i] = total_of(to + lead, piece.count) * (w_.zero_point ? -1 : 1);
      } else {
        std::int8_t codes[panel_terms] = {};
        if (row.column_stride == 1) std::copy_n(row.data, piece.count, codes + lead);
        else
          for (std::size_t k = 0; k < piece.count; ++k) codes[lead + k] = row(0, k);
        for (std::size_t k = 0; k < padded; k += 4) {
          const std::int16_t pairs[] = {codes[k], codes[k + 2], codes[k + 1], codes[k + 3]};
          std::memcpy(to + k / 2, pairs, sizeof pairs);
        }
      }
    }
    std::fill_n(to, padded, 0);
  }

  static float total_of(const float* values, std::size_t n) {
    float a = 0, b = 0, c = 0, d = 0;
    for (; n >= 4; n -= 4, values += 4) a += values[0], b += values[1], c += values[2], d += values[3];
    return std::accumulate(values, values + n, (a + b) + (c + d));
  }

  /// Narrows them to some columns, whose scales stay in the scratch memory until the next call.
  [[nodiscard]] Results<Sum> results_of(const Results<Sum>& all, [[maybe_unused]] std::size_t group,
                                        Share columns) const {
    Results<Sum> some{all.out.block(0, columns.first, all.out.rows, columns.count), all.adds};
    if constexpr (scaled) {
      some.scales = widen_factors(scratch_.scales, w_.scale, group, columns);
      if (w_.has_offset()) some.offsets = widen_factors(scratch_.offsets, w_.offset, group, columns);
      some.totals = scratch_.totals;
    }
    return some;
  }

  void multiply_panels(const RowsRef<const X>& x, Share piece, const Results<Sum>& results) const {
    // A group may begin or end within a step. Codes are finite, so zeros in the input leave the others out.
    const std::size_t lead = piece.first % Reader::depth, first = piece.first - lead;
    const std::size_t steps = divide_up(lead + piece.count, Reader::depth);
    stage(x, piece, lead, steps * Reader::depth, panel_x_stride);
    const std::size_t columns = results.out.columns, group = scaled ? piece.first / w_.group_length() : 0;
    const auto* const staged = reinterpret_cast<const Lane*>(scratch_.x);
    auto* const widened = reinterpret_cast<Lane*>(scratch_.w);
    std::size_t step_bytes = panel_width * Reader::bytes, skipped = 0;
    if constexpr (W::packed) skipped = w_.values.first_column % panel_width;
    else step_bytes = w_.values.row_stride * sizeof(Element);
    for (std::size_t j = 0, count = 0; j < columns; j += count, skipped = 0) {
      const WeightSteps block{address(first, j), step_bytes, steps};
      if (x.rows <= (reads_lanes ? 3 : Sweep::most_rows) && skipped == 0 && (W::packed || columns - j >= panel_width)) {
        count = sweep(block, group, j, results);
        continue;
      }
      count = lesser(panel_width - skipped, columns - j);
      Panel panel{staged, widened, steps * Reader::terms, results_of(results, group, {j, count}), {scratch_.w, 0}};
      if constexpr (W::packed) {
        const std::size_t end = piece.first + piece.count;
        if (j + count < columns) panel.ahead = {address(first, j + count), steps * step_bytes};
        else if (end + piece.count <= w_.depth()) panel.ahead = {address(end, 0), steps * step_bytes};
      }
      if constexpr (reads_lanes) panel.w = reinterpret_cast<const Lane*>(block.data);
      else if (W::packed || count == panel_width) widen_panel<Reader>(widened, block);
      else if constexpr (!W::packed) widen_edge(widened, piece, {j, count});
      panel.run();
    }
  }

  /// Returns how many columns it has served, from `left` on.
  [[nodiscard]] std::size_t sweep(const WeightSteps& block, std::size_t group, std::size_t left,
                                  const Results<Sum>& results) const {
    const std::size_t rows = results.out.rows;
    std::size_t columns = results.out.columns - left;
    Sweep rows_by{reinterpret_cast<const Lane*>(scratch_.x), rows, block, panel_width, 1, 0,
                  reinterpret_cast<Lane*>(scratch_.w)};
    if constexpr (W::packed) {
      columns = lesser(columns, 4 * panel_width);
      rows_by.runs = divide_up(columns, panel_width);
      rows_by.run_bytes = w_.values.panel_elements() * sizeof(Element);
    } else {
      rows_by.width = columns = lesser(columns / panel_width * panel_width, Sweep::most_columns);
    }
    rows_by.run();
    for (std::size_t j = 0; j < columns; j += panel_width) {
      const std::size_t count = lesser(panel_width, columns - j);
      results_of(results, group, {left + j, count}).take(rows_by.sums + j, Sweep::stride, {0, rows}, {0, count});
    }
    return columns;
  }

  void widen_edge(float* to, Share piece, Share columns) const {
    for (std::size_t k = 0; k < piece.count; ++k, to += panel_width) {
      if constexpr (terms_in<Element> == 1) {
        widen_run(to, &w_.values(piece.first + k, columns.first), 1, columns.count, panel_width);
      } else {
        for (std::size_t j = 0; j < panel_width; ++j)
          to[j] = j < columns.count ? w_.at(piece.first + k, columns.first + j) : 0;
      }
    }
  }

  void multiply_columns(const RowsRef<const X>& x, Share piece, const Results<Sum>& results) const {
    const std::size_t terms = round_up(piece.count, Dots::step), columns = results.out.columns;
    stage(x, piece, 0, terms, Dots::x_stride);
    const std::size_t column_bytes = w_.values.column_stride * sizeof(Element);
    const std::size_t group = scaled ? piece.first / w_.group_length() : 0;
    const bool in_place =
        w_.values.row_stride == 1 && terms == piece.count && (std::same_as<Element, float> || x.rows <= 24);
    for (std::size_t j = 0; j < columns; j += Dots::most_columns) {
      const std::size_t count = lesser(Dots::most_columns, columns - j);
      Dots dots{reinterpret_cast<const float*>(scratch_.x),
                address(piece.first, j),
                column_bytes,
                terms,
                results_of(results, group, {j, count}),
                address(piece.first, j + count < columns ? j + count : j),
                column_bytes,
                terms / terms_in<Element> * sizeof(Element)};
      if (in_place) {
        dots.template run<Element>();
        continue;
      }
      for (std::size_t c = 0; c < count; ++c)
        widen_run(reinterpret_cast<float*>(scratch_.w) + c * Dots::x_stride,
                  reinterpret_cast<const Element*>(dots.w + c * column_bytes), w_.values.row_stride, piece.count,
                  terms);
      dots.w = scratch_.w;
      dots.column_bytes = Dots::x_stride * sizeof(float);
      dots.template run<float>();
    }
  }

  const W& w_;
  ProductScratch& scratch_;
};

}  // namespace kohort::detail
