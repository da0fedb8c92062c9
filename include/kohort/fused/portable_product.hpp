#pragma once

// A matrix product for a team of any size, on any back end.

#include <kohort/engine/crew.hpp>
#include <kohort/fused/operands.hpp>
#include <kohort/platform/float_vectors.hpp>

namespace kohort::detail {

/// `out = x w`, or `out += x w`, over a range of K. It ends with a team barrier.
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

  KOHORT_OUTLINE void operator()(const Crew& crew) const {
    if (out.rows > few_rows || depth.count == 0)
      with_fastest_vectors<true>([&](auto isa) { by_blocks<decltype(isa)>(crew); });
    else if (w.values.column_stride == 1) with_fastest_vectors<false>([&](auto isa) { by_rows<decltype(isa)>(crew); });
    else with_fastest_vectors<false>([&](auto isa) { by_columns<decltype(isa)>(crew); });
    crew.sync();
  }

  template <class Isa>
  KOHORT_INLINE void by_blocks(const Crew& crew) const {
    constexpr std::size_t width = Isa::vectors * lanes_of<typename Isa::Sum>;
    float* const xs = workspace;
    float* const ws = workspace + block_rows * block_depth;
    const std::size_t height = round_up(divide_up(out.rows, divide_up(out.rows, +block_rows)), +Isa::rows);
    for (std::size_t m = 0; m < out.rows; m += height) {
      const std::size_t rows = lesser(height, out.rows - m);
      const std::size_t strips = divide_up(rows, +Isa::rows);
      for (std::size_t done = 0; done < depth.count || done == 0; done += block_depth) {
        const Share ks{depth.first + done, lesser(+block_depth, depth.count - done)};
        for (const std::size_t i : crew.spread(strips * Isa::rows))
          load_row<Isa>(xs + i * block_depth, x.block(m + lesser(i, rows - 1), ks.first, 1, ks.count));
        for (std::size_t n = 0; n < out.columns; n += block_columns) {
          const std::size_t columns = lesser(+block_columns, out.columns - n);
          pack<Isa, width>(crew, ws, ks, {n, columns});
          for (const std::size_t tile : crew.spread(strips * divide_up(columns, width))) {
            const std::size_t i = tile % strips * Isa::rows;
            const std::size_t j = tile / strips * width;
            multiply_tile<Isa>(xs + i * block_depth, ws + j * ks.count, ks.count,
                               out.block(m + i, n + j, lesser(+Isa::rows, rows - i), lesser(width, columns - j)),
                               adds || done > 0);
          }
          crew.sync();
        }
      }
    }
  }

 private:
  static constexpr bool dequantizes = W::coded && std::same_as<Out, float>;
  template <class V>
  static constexpr std::size_t lanes_of = sizeof(V) / sizeof(float);

  template <class V>
  KOHORT_INLINE static void read(V& to, const float* from) {
    if constexpr (lanes_of<V> == 1) to = *from;
    else __builtin_memcpy(&to, from, sizeof to);
  }
  template <class V>
  KOHORT_INLINE static void write(float* to, const V& from) {
    if constexpr (lanes_of<V> == 1) *to = from;
    else __builtin_memcpy(to, &from, sizeof from);
  }

  /// Adjacent elements.
  template <class Isa, class T>
  KOHORT_INLINE static void load(typename Isa::Vector& to, const T* from) {
    if constexpr (std::same_as<T, float>) read(to, from);
    else if constexpr (Isa::converts && std::same_as<T, std::int8_t>) Isa::from_bytes(to, from);
    else if constexpr (Isa::converts && std::same_as<T, Half>) Isa::from_halves(to, from);
    else if constexpr (Isa::converts && std::same_as<T, BFloat16>) Isa::from_bfloats(to, from);
    else gather(to, from, 1, lanes_of<typename Isa::Vector>);
  }

  /// Elements `stride` apart, and zeros after the first `n`.
  template <class V, class T>
  KOHORT_INLINE static void gather(V& to, const T* from, std::size_t stride, std::size_t n) {
    float values[lanes_of<V>] = {};
    for (std::size_t i = 0; i < lesser(n, lanes_of<V>); ++i) values[i] = static_cast<float>(from[i * stride]);
    read(to, values);
  }

  template <class Isa, class T>
  KOHORT_INLINE static void load_any(typename Isa::Vector& to, const T* from, std::size_t stride, std::size_t n) {
    if (stride == 1 && n >= lanes_of<typename Isa::Vector>) [[likely]]
      load<Isa>(to, from);
    else gather(to, from, stride, n);
  }

  template <class Isa, class T>
  KOHORT_INLINE static void load_factors(typename Isa::Vector& to, const Factors<T>& factors, std::size_t group,
                                         std::size_t column, std::size_t n) {
    if (factors.table.data == nullptr) to = typename Isa::Vector{} + factors.constant;
    else load_any<Isa>(to, &factors.table(group, column), factors.table.column_stride, n);
  }

  /// `to` has room for whole vectors.
  template <class Isa, class T>
  KOHORT_INLINE static void load_row(float* to, const MatrixRef<const T>& row) {
    for (std::size_t j = 0; j < row.columns; j += lanes_of<typename Isa::Vector>) {
      typename Isa::Vector v;
      load_any<Isa>(v, &row(0, j), row.column_stride, row.columns - j);
      write(to + j, v);
    }
  }

  /// A block of the weight as floats, in panels of `Width` columns. It ends with a team barrier.
  template <class Isa, std::size_t Width>
  KOHORT_INLINE void pack(const Crew& crew, float* to, Share ks, Share ns) const {
    using V = typename Isa::Vector;
    constexpr std::size_t step = lanes_of<V>;
    const auto block = w.values.block(ks.first, ns.first, ks.count, ns.count);
    const std::size_t padded = round_up(ns.count, Width);
    const auto place = [=](std::size_t k, std::size_t j) {
      return to + j / Width * Width * ks.count + k * Width + j % Width;
    };
    if (block.column_stride == 1) {
      constexpr std::size_t ahead = 8;
      for (const std::size_t k : crew.spread(ks.count)) {
        if (k + ahead < ks.count)
          fetch_lines(reinterpret_cast<const std::byte*>(&block(k + ahead, 0)), ns.count * sizeof(block(0, 0)));
        for (std::size_t j = 0; j < padded; j += step) {
          V v{};
          if (j < ns.count) load_any<Isa>(v, &block(k, j), 1, ns.count - j);
          write(place(k, j), v);
        }
      }
    } else {
      for (const std::size_t j : crew.spread(padded))
        for (std::size_t k = 0; k < ks.count; k += step) {
          V v{};
          if (j < ns.count) load_any<Isa>(v, &block(k, j), block.row_stride, ks.count - k);
          float values[step];
          write(values, v);
          for (std::size_t l = 0; l < lesser(step, ks.count - k); ++l) *place(k + l, j) = values[l];
        }
    }
    crew.sync();
    if constexpr (dequantizes) {
      const std::size_t length = w.group_length();
      for (const std::size_t vector : crew.spread(divide_up(ns.count, step)))
        for (std::size_t k = 0, j = vector * step; k < ks.count;) {
          const std::size_t group = (ks.first + k) / length;
          V scale, offset, v;
          load_factors<Isa>(scale, w.scale, group, ns.first + j, ns.count - j);
          load_factors<Isa>(offset, w.offset, group, ns.first + j, ns.count - j);
          for (const std::size_t end = lesser(ks.count, (group + 1) * length - ks.first); k < end; ++k) {
            read(v, place(k, j));
            write(place(k, j), (v + offset) * scale);
          }
        }
      crew.sync();
    }
  }

  template <class Isa>
  KOHORT_INLINE static void multiply_tile(const float* xs, const float* ws, std::size_t terms, const MatrixRef<Out>& to,
                                          bool add) {
    using V = typename Isa::Sum;
    constexpr std::size_t width = Isa::vectors * lanes_of<V>;
    for (std::size_t i = 0; i < to.rows; ++i)
      claim_lines(reinterpret_cast<const std::byte*>(&to(i, 0)), width * sizeof(Out));
    V sums[Isa::rows][Isa::vectors];
    KOHORT_UNROLL
    for (std::size_t i = 0; i < Isa::rows * Isa::vectors; ++i) sums[i / Isa::vectors][i % Isa::vectors] = V{};
    for (std::size_t k = 0; k < terms; ++k) {
      V weights[Isa::vectors];
      KOHORT_UNROLL
      for (std::size_t v = 0; v < Isa::vectors; ++v) read(weights[v], ws + k * width + v * lanes_of<V>);
      KOHORT_UNROLL
      for (std::size_t i = 0; i < Isa::rows; ++i) {
        KOHORT_UNROLL
        for (std::size_t v = 0; v < Isa::vectors; ++v) sums[i][v] += weights[v] * xs[i * block_depth + k];
      }
    }
    KOHORT_UNROLL
    for (std::size_t i = 0; i < Isa::rows; ++i) {
      KOHORT_UNROLL
      for (std::size_t v = 0; v < Isa::vectors; ++v)
        if (i < to.rows && v * lanes_of<V> < to.columns)
          store(&to(i, v * lanes_of<V>), sums[i][v], to.columns - v * lanes_of<V>, add);
    }
  }

  /// The first `n` lanes, if there are that many.
  template <class V>
  KOHORT_INLINE static void store(Out* to, const V& sums, std::size_t n, bool add) {
    if constexpr (std::same_as<Out, float>) {
      if (n >= lanes_of<V>) [[likely]] {
        V old{};
        if (add) read(old, to);
        return write(to, old + sums);
      }
    }
    float values[lanes_of<V>];
    write(values, sums);
    store_some(to, values, lesser(n, lanes_of<V>), add);
  }

  KOHORT_OUTLINE static void store_some(Out* to, const float* values, std::size_t n, bool add) {
    for (std::size_t i = 0; i < n; ++i) to[i] = (add ? to[i] : 0) + static_cast<Out>(values[i]);
  }

  /// Adds up rows of the weight. Each thread has columns of its own.
  template <class Isa>
  KOHORT_INLINE void by_rows(const Crew& crew) const {
    using V = typename Isa::Vector;
    constexpr std::size_t step = lanes_of<V>;
    constexpr std::size_t terms = 8;
    constexpr std::size_t most = 4096;
    const std::size_t length = dequantizes ? w.group_length() : depth.first + depth.count;
    for (std::size_t n = 0; n < out.columns; n += most) {
      const std::size_t columns = lesser(most, out.columns - n);
      const auto mine = crew.spread(divide_up(columns, step));
      crew.sync();
      for (std::size_t k = depth.first; k < depth.first + depth.count;) {
        const std::size_t group = k / length;
        const bool add = adds || k > depth.first;
        float totals[few_rows] = {};
        for (std::size_t i = 0; i < out.rows; ++i)
          for (const std::size_t vector : mine) write(workspace + i * most + vector * step, V{});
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
            read(sum, workspace + i * most + j);
            if constexpr (dequantizes) {
              V scale, offset;
              load_factors<Isa>(scale, w.scale, group, n + j, columns - j);
              load_factors<Isa>(offset, w.offset, group, n + j, columns - j);
              sum = (sum + offset * totals[i]) * scale;
            }
            store(&out(i, n + j), sum, columns - j, add);
          }
      }
    }
  }

  /// `sums += factors * rows`. Returns the sum of the factors.
  template <class Isa, std::size_t Terms, class T>
  KOHORT_INLINE static float add_rows(float* sums, const MatrixRef<const X> factors, const MatrixRef<const T> rows,
                                      const Spread mine) {
    using V = typename Isa::Vector;
    constexpr std::size_t step = lanes_of<V>;
    V times[Terms];
    float total = 0;
    KOHORT_UNROLL
    for (std::size_t t = 0; t < Terms; ++t) {
      const float factor = t < rows.rows ? static_cast<float>(factors(0, t)) : 0;
      times[t] = V{} + factor;
      total += factor;
    }
    const std::size_t whole = rows.rows == Terms ? rows.columns / step : 0;
    for (const std::size_t vector : mine) {
      const std::size_t j = vector * step;
      V sum, v;
      read(sum, sums + j);
      if (vector < whole) [[likely]] {
        KOHORT_UNROLL
        for (std::size_t t = 0; t < Terms; ++t) {
          load<Isa>(v, rows.data + t * rows.row_stride + j);
          sum += v * times[t];
        }
      } else {
        for (std::size_t t = 0; t < rows.rows; ++t) {
          load_any<Isa>(v, &rows(t, j), 1, rows.columns - j);
          sum += v * static_cast<float>(factors(0, t));
        }
      }
      write(sums + j, sum);
    }
    return total;
  }

  /// A dot product for each output.
  template <class Isa>
  KOHORT_INLINE void by_columns(const Crew& crew) const {
    using V = typename Isa::Vector;
    constexpr std::size_t step = lanes_of<V>;
    constexpr std::size_t chains = 4;
    const std::size_t length = dequantizes ? w.group_length() : depth.first + depth.count;
    const bool dense = w.values.row_stride == 1 && x.column_stride == 1;
    for (const std::size_t n : crew.spread(out.columns))
      for (std::size_t i = 0; i < out.rows; ++i) {
        V total{};
        for (std::size_t k = depth.first, group = k / length; k < depth.first + depth.count; ++group) {
          const std::size_t end = lesser(depth.first + depth.count, (group + 1) * length);
          const float offset = dequantizes ? w.offset.at(group, n) : 0;
          V sums[chains] = {};
          V a, b;
          for (; dense && k + chains * step <= end; k += chains * step) {
            KOHORT_UNROLL
            for (std::size_t c = 0; c < chains; ++c) {
              load<Isa>(a, x.data + i * x.row_stride + k + c * step);
              load<Isa>(b, w.values.data + n * w.values.column_stride + k + c * step);
              sums[c] += a * (dequantizes ? b + offset : b);
            }
          }
          for (; k < end; k = lesser(k + step, end)) {
            load_any<Isa>(a, &x(i, k), x.column_stride, end - k);
            load_any<Isa>(b, &w.values(k, n), w.values.row_stride, end - k);
            sums[0] += a * (b + offset);
          }
          total += (sums[0] + sums[1] + (sums[2] + sums[3])) * (dequantizes ? w.scale.at(group, n) : 1);
        }
        float values[step];
        write(values, total);
        for (std::size_t l = 1; l < step; ++l) values[0] += values[l];
        out(i, n) = (adds ? out(i, n) : 0) + static_cast<Out>(values[0]);
      }
  }
};

}  // namespace kohort::detail
