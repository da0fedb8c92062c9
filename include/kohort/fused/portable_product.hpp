#pragma once

// A matrix product for a team of any size, on any back end.

#include <kohort/core/float_packs.hpp>
#include <kohort/engine/thread_group.hpp>
#include <kohort/fused/operands.hpp>

namespace kohort::detail {

/// The sums that a product keeps in registers.
template <InstructionSet Isa>
struct RegisterTile {
  static constexpr std::size_t rows = Isa::bytes == 64 ? 8 : Isa::bytes == 32 ? 6 : 4;
  static constexpr std::size_t packs = VectorSet<Isa> ? 2 : 4;
  static constexpr std::size_t width = packs * FloatPack<Isa>::lanes;
};

/// `out = x w`, or `out += x w`, over a range of K. It ends with a team barrier. It fuses multiplies and adds
/// where it can, so its bits depend on the processor.
///
/// With an int32 `out` the weight's codes are taken as they are. The arithmetic is still in `float`, which is exact
/// for the `exact_depth` terms that a caller may then ask for.
template <class X, class W, OneOf<float, std::int32_t> Out>
struct PortableProduct {
  static constexpr std::size_t exact_depth = 1024;
  /// A block of `x` and one of `w` stay in the second-level cache, and a panel of that one in the first.
  static constexpr std::size_t block_rows = 264;
  static constexpr std::size_t block_depth = 256;
  static constexpr std::size_t block_columns = 128;
  static constexpr std::size_t workspace_floats = (block_rows + block_columns) * block_depth;
  /// Up to this many rows, the weight is read once where it lies.
  static constexpr std::size_t few_rows = 4;

  MatrixRef<const X> x;
  W w;
  MatrixRef<Out> out;
  Share depth;
  bool adds;
  float* workspace;

  KOHORT_OUTLINE void operator()(const ThreadGroup& threads) const {
    if (out.rows > few_rows || depth.count == 0)
      with_best_vectors<BoundBy::products>([&](auto set) KOHORT_INLINED { by_blocks<decltype(set)>(threads); });
    else if (w.values.column_stride == 1)
      with_best_vectors([&](auto set) KOHORT_INLINED { by_rows<decltype(set)>(threads); });
    else with_best_vectors([&](auto set) KOHORT_INLINED { by_columns<decltype(set)>(threads); });
    threads.sync();
  }

  template <InstructionSet Isa>
  KOHORT_INLINE void by_blocks(const ThreadGroup& threads) const {
    constexpr std::size_t width = RegisterTile<Isa>::width;
    float* const xs = workspace;
    float* const ws = workspace + block_rows * block_depth;
    const std::size_t height =
        round_up(divide_up(out.rows, divide_up(out.rows, +block_rows)), +RegisterTile<Isa>::rows);
    for (std::size_t m = 0; m < out.rows; m += height) {
      const std::size_t rows = lesser(height, out.rows - m);
      const std::size_t strips = divide_up(rows, +RegisterTile<Isa>::rows);
      for (std::size_t done = 0; done < depth.count || done == 0; done += block_depth) {
        const Share ks{depth.first + done, lesser(+block_depth, depth.count - done)};
        for (const std::size_t i : threads.spread(strips * RegisterTile<Isa>::rows))
          load_row<Isa>(xs + i * block_depth, x.block(m + lesser(i, rows - 1), ks.first, 1, ks.count));
        for (std::size_t n = 0; n < out.columns; n += block_columns) {
          const std::size_t columns = lesser(+block_columns, out.columns - n);
          pack<Isa, width>(threads, ws, ks, {n, columns});
          for (const std::size_t tile : threads.spread(strips * divide_up(columns, width))) {
            const std::size_t i = tile % strips * RegisterTile<Isa>::rows;
            const std::size_t j = tile / strips * width;
            multiply_tile<Isa>(
                xs + i * block_depth, ws + j * ks.count, ks.count,
                out.block(m + i, n + j, lesser(+RegisterTile<Isa>::rows, rows - i), lesser(width, columns - j)),
                adds || done > 0);
          }
          threads.sync();
        }
      }
    }
  }

 private:
  static constexpr bool dequantizes = W::coded && std::same_as<Out, float>;

  /// Adjacent elements.
  template <InstructionSet Isa, class T>
  KOHORT_INLINE static void load(FloatPack<Isa>& to, const T* from) {
    if constexpr (VectorSet<Isa>) to = load_widened<T, Isa>(reinterpret_cast<const std::byte*>(from));
    else to = static_cast<float>(*from);
  }

  /// Elements `stride` apart, and zeros after the first `n`.
  template <class V, class T>
  KOHORT_INLINE static void gather(V& to, const T* from, std::size_t stride, std::size_t n) {
    float values[V::lanes];
    V(0).store(values);
    n = lesser(n, +V::lanes);
    KOHORT_KEEP_ROLLED
    for (std::size_t i = 0; i < n; ++i) values[i] = static_cast<float>(from[i * stride]);
    to = V::load(values);
  }

  template <InstructionSet Isa, class T>
  KOHORT_INLINE static void load_any(FloatPack<Isa>& to, const T* from, std::size_t stride, std::size_t n) {
    if (stride == 1 && n >= FloatPack<Isa>::lanes) [[likely]]
      load<Isa>(to, from);
    else gather(to, from, stride, n);
  }

  template <InstructionSet Isa, class T>
  KOHORT_INLINE static void load_factors(FloatPack<Isa>& to, const Factors<T>& factors, std::size_t group,
                                         std::size_t column, std::size_t n) {
    if (factors.table.data == nullptr) to = factors.constant;
    else load_any<Isa>(to, &factors.table(group, column), factors.table.column_stride, n);
  }

  /// `to` has room for whole vectors.
  template <InstructionSet Isa, class T>
  KOHORT_INLINE static void load_row(float* to, const MatrixRef<const T>& row) {
    for (std::size_t j = 0; j < row.columns; j += FloatPack<Isa>::lanes) {
      FloatPack<Isa> v;
      load_any<Isa>(v, &row(0, j), row.column_stride, row.columns - j);
      v.store(to + j);
    }
  }

  /// A block of the weight as floats, in panels of `Width` columns. It ends with a team barrier.
  template <InstructionSet Isa, std::size_t Width>
  KOHORT_INLINE void pack(const ThreadGroup& threads, float* to, Share ks, Share ns) const {
    using V = FloatPack<Isa>;
    constexpr std::size_t step = V::lanes;
    const auto block = w.values.block(ks.first, ns.first, ks.count, ns.count);
    const std::size_t padded = round_up(ns.count, Width);
    const auto place = [=](std::size_t k, std::size_t j) {
      return to + j / Width * Width * ks.count + k * Width + j % Width;
    };
    if (block.column_stride == 1) {
      constexpr std::size_t ahead = 8;
      for (const std::size_t k : threads.spread(ks.count)) {
        if (k + ahead < ks.count)
          fetch_lines(reinterpret_cast<const std::byte*>(&block(k + ahead, 0)), ns.count * sizeof(block(0, 0)));
        for (std::size_t j = 0; j < padded; j += step) {
          V v = 0;
          if (j < ns.count) load_any<Isa>(v, &block(k, j), 1, ns.count - j);
          v.store(place(k, j));
        }
      }
    } else {
      for (const std::size_t j : threads.spread(padded))
        for (std::size_t k = 0; k < ks.count; k += step) {
          V v = 0;
          if (j < ns.count) load_any<Isa>(v, &block(k, j), block.row_stride, ks.count - k);
          float values[step];
          v.store(values);
          keep_in_memory(values);
          float* const column = place(k, j);
          if (k + step <= ks.count) [[likely]] {
            KOHORT_UNROLL
            for (std::size_t l = 0; l < step; ++l) column[l * Width] = values[l];
          } else {
            KOHORT_KEEP_ROLLED
            for (std::size_t l = 0; l < ks.count - k; ++l) column[l * Width] = values[l];
          }
        }
    }
    threads.sync();
    if constexpr (dequantizes) {
      const std::size_t length = w.group_length();
      for (const std::size_t vector : threads.spread(divide_up(ns.count, step)))
        for (std::size_t k = 0, j = vector * step; k < ks.count;) {
          const std::size_t group = (ks.first + k) / length;
          V scale, offset, v;
          load_factors<Isa>(scale, w.scale, group, ns.first + j, ns.count - j);
          load_factors<Isa>(offset, w.offset, group, ns.first + j, ns.count - j);
          for (const std::size_t end = lesser(ks.count, (group + 1) * length - ks.first); k < end; ++k) {
            v = V::load(place(k, j));
            ((v + offset) * scale).store(place(k, j));
          }
        }
      threads.sync();
    }
  }

  template <InstructionSet Isa>
  KOHORT_INLINE static void multiply_tile(const float* xs, const float* ws, std::size_t terms, const MatrixRef<Out>& to,
                                          bool add) {
    using V = FloatPack<Isa>;
    constexpr std::size_t width = RegisterTile<Isa>::width;
    for (std::size_t i = 0; i < to.rows; ++i)
      claim_lines(reinterpret_cast<const std::byte*>(&to(i, 0)), width * sizeof(Out));
    V sums[RegisterTile<Isa>::rows][RegisterTile<Isa>::packs];
    KOHORT_UNROLL
    for (std::size_t i = 0; i < RegisterTile<Isa>::rows * RegisterTile<Isa>::packs; ++i)
      sums[i / RegisterTile<Isa>::packs][i % RegisterTile<Isa>::packs] = 0;
    for (std::size_t k = 0; k < terms; ++k) {
      V weights[RegisterTile<Isa>::packs];
      KOHORT_UNROLL
      for (std::size_t v = 0; v < RegisterTile<Isa>::packs; ++v) weights[v] = V::load(ws + k * width + v * V::lanes);
      KOHORT_UNROLL
      for (std::size_t i = 0; i < RegisterTile<Isa>::rows; ++i) {
        KOHORT_UNROLL
        for (std::size_t v = 0; v < RegisterTile<Isa>::packs; ++v)
          sums[i][v].add_product(weights[v], xs[i * block_depth + k]);
      }
    }
    KOHORT_UNROLL
    for (std::size_t i = 0; i < RegisterTile<Isa>::rows; ++i) {
      KOHORT_UNROLL
      for (std::size_t v = 0; v < RegisterTile<Isa>::packs; ++v)
        if (i < to.rows && v * V::lanes < to.columns)
          store(&to(i, v * V::lanes), sums[i][v], to.columns - v * V::lanes, add);
    }
  }

  /// The first `n` lanes, if there are that many.
  template <class V>
  KOHORT_INLINE static void store(Out* to, const V& sums, std::size_t n, bool add) {
    if (n >= V::lanes) [[likely]] {
      const auto results = sums.template to<Out>();
      return ((add ? decltype(results)::load(to) : 0) + results).store(to);
    }
    float values[V::lanes];
    sums.store(values);
    store_some(to, values, lesser(n, +V::lanes), add);
  }

  KOHORT_OUTLINE static void store_some(Out* to, const float* values, std::size_t n, bool add) {
    for (std::size_t i = 0; i < n; ++i) to[i] = (add ? to[i] : 0) + static_cast<Out>(values[i]);
  }

  /// Adds up rows of the weight. Each thread has columns of its own.
  template <InstructionSet Isa>
  KOHORT_INLINE void by_rows(const ThreadGroup& threads) const {
    using V = FloatPack<Isa>;
    constexpr std::size_t step = V::lanes;
    constexpr std::size_t terms = 8;
    constexpr std::size_t most = 4096;
    const std::size_t length = dequantizes ? w.group_length() : depth.first + depth.count;
    for (std::size_t n = 0; n < out.columns; n += most) {
      const std::size_t columns = lesser(most, out.columns - n);
      const auto mine = threads.spread(divide_up(columns, step));
      threads.sync();
      for (std::size_t k = depth.first; k < depth.first + depth.count;) {
        const std::size_t group = k / length;
        const bool add = adds || k > depth.first;
        float totals[few_rows] = {};
        for (std::size_t i = 0; i < out.rows; ++i)
          for (const std::size_t vector : mine) V(0).store(workspace + i * most + vector * step);
        for (const std::size_t end = lesser(depth.first + depth.count, (group + 1) * length); k < end;) {
          const std::size_t count = lesser(terms, end - k);
          for (std::size_t i = 0; i < out.rows; ++i)
            totals[i] += add_rows<Isa, terms>(workspace + i * most, x.block(i, k, 1, count),
                                              w.values.block(k, n, count, columns), mine);
          k += count;
        }
        for (std::size_t i = 0; i < out.rows; ++i)
          for (const std::size_t vector : mine) {
            const std::size_t j = vector * step;
            V sum;
            sum = V::load(workspace + i * most + j);
            if constexpr (dequantizes) {
              V scale, offset;
              load_factors<Isa>(scale, w.scale, group, n + j, columns - j);
              load_factors<Isa>(offset, w.offset, group, n + j, columns - j);
              sum.add_product(offset, totals[i]);
              sum = sum * scale;
            }
            store(&out(i, n + j), sum, columns - j, add);
          }
      }
    }
  }

  /// `sums += factors * rows`. Returns the sum of the factors.
  template <InstructionSet Isa, std::size_t Terms, class T>
  KOHORT_INLINE static float add_rows(float* sums, const MatrixRef<const X> factors, const MatrixRef<const T> rows,
                                      const Spread mine) {
    using V = FloatPack<Isa>;
    constexpr std::size_t step = V::lanes;
    V times[Terms];
    float total = 0;
    KOHORT_UNROLL
    for (std::size_t t = 0; t < Terms; ++t) {
      const float factor = t < rows.rows ? static_cast<float>(factors(0, t)) : 0;
      times[t] = factor;
      total += factor;
    }
    const std::size_t whole = rows.rows == Terms ? rows.columns / step : 0;
    for (const std::size_t vector : mine) {
      const std::size_t j = vector * step;
      V sum, v;
      sum = V::load(sums + j);
      if (vector < whole) [[likely]] {
        KOHORT_UNROLL
        for (std::size_t t = 0; t < Terms; ++t) {
          load<Isa>(v, rows.data + t * rows.row_stride + j);
          sum.add_product(v, times[t]);
        }
      } else {
        for (std::size_t t = 0; t < rows.rows; ++t) {
          load_any<Isa>(v, &rows(t, j), 1, rows.columns - j);
          sum.add_product(v, static_cast<float>(factors(0, t)));
        }
      }
      sum.store(sums + j);
    }
    return total;
  }

  /// A dot product for each output.
  template <InstructionSet Isa>
  KOHORT_INLINE void by_columns(const ThreadGroup& threads) const {
    using V = FloatPack<Isa>;
    constexpr std::size_t step = V::lanes;
    constexpr std::size_t chains = 4;
    const std::size_t length = dequantizes ? w.group_length() : depth.first + depth.count;
    const bool dense = w.values.row_stride == 1 && x.column_stride == 1;
    for (const std::size_t n : threads.spread(out.columns))
      for (std::size_t i = 0; i < out.rows; ++i) {
        V total = 0;
        for (std::size_t k = depth.first, group = k / length; k < depth.first + depth.count; ++group) {
          const std::size_t end = lesser(depth.first + depth.count, (group + 1) * length);
          const float offset = dequantizes ? w.offset.at(group, n) : 0;
          V sums[chains] = {0, 0, 0, 0};
          V a, b;
          for (; dense && k + chains * step <= end; k += chains * step) {
            KOHORT_UNROLL
            for (std::size_t c = 0; c < chains; ++c) {
              load<Isa>(a, x.data + i * x.row_stride + k + c * step);
              load<Isa>(b, w.values.data + n * w.values.column_stride + k + c * step);
              sums[c].add_product(a, dequantizes ? b + offset : b);
            }
          }
          for (; k < end; k = lesser(k + step, end)) {
            load_any<Isa>(a, &x(i, k), x.column_stride, end - k);
            load_any<Isa>(b, &w.values(k, n), w.values.row_stride, end - k);
            sums[0].add_product(a, b + offset);
          }
          total.add_product(sums[0] + sums[1] + (sums[2] + sums[3]), dequantizes ? w.scale.at(group, n) : 1);
        }
        float values[step];
        total.store(values);
        for (std::size_t l = 1; l < step; ++l) values[0] += values[l];
        out(i, n) = (adds ? out(i, n) : 0) + static_cast<Out>(values[0]);
      }
  }
};

}  // namespace kohort::detail
