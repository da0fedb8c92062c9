// The host's product, through `linear`: every kind of weight, layout and instruction set, against loops in double.

#include "matrices.hpp"

using namespace kohort;
using namespace test;

namespace {

struct Product {
  std::size_t k, n, groups;
};

/// Edges of every block and step, groups that end within a step, and nothing.
const Product products[] = {{1110, 133, 3}, {64, 320, 2}, {2, 1, 1}, {0, 70, 1}, {6, 4170, 1}};
/// Each side of each change of kernel. The largest comes first.
const std::size_t row_counts[] = {197, 1, 2, 3, 4, 5, 12, 13, 29, 49};

template <class Body>
void at_each_vector_level(const Body& body) {
  const detail::VectorLevel best = detail::vector_level;
  for (const auto level : {detail::VectorLevel::portable, detail::VectorLevel::avx2, detail::VectorLevel::avx512}) {
    detail::vector_level = std::min(level, best);
    if (level <= best || best == detail::VectorLevel::throttled_avx512) body();
  }
  detail::vector_level = best;
}

/// A weight in three layouts, and the numbers that it holds.
template <class W>
struct StoredWeight {
  HostGrid<W> plain, turned;
  Kokkos::View<W**, Kokkos::LayoutStride, Kokkos::HostSpace> spread;
  HostGrid<double> values;

  explicit StoredWeight(const Product& p) : values("values", p.k, p.n) {
    const std::size_t rows = std::same_as<W, Int4Pair> ? p.k / 2 : p.k;
    plain = HostGrid<W>("plain", rows, p.n);
    turned = HostGrid<W>("turned", p.n, rows);
    spread = decltype(spread)("spread", Kokkos::LayoutStride(rows, 2 * p.n + 1, p.n, 2));
    std::minstd_rand random(7);
    for (std::size_t k = 0; k < rows; ++k)
      for (std::size_t j = 0; j < p.n; ++j) {
        if constexpr (std::same_as<W, Int4Pair>) {
          const unsigned byte = random() >> 8 & 255, low = byte % 16, high = byte / 16;
          plain(k, j) = std::bit_cast<Int4Pair>(static_cast<std::uint8_t>(byte));
          values(2 * k, j) = low < 8 ? low : low - 16.0;
          values(2 * k + 1, j) = high < 8 ? high : high - 16.0;
        } else {
          values(k, j) = wide(plain(k, j) = drawn<W>(random));
        }
        spread(k, j) = turned(j, k) = plain(k, j);
      }
  }
};

/// A row's results must also be the same bits in every batch.
template <class X, class W>
void check_batches(const X& input, const W& weight, const HostGrid<double>& expected, double allowed) {
  HostGrid<float> whole;
  for (const std::size_t rows : row_counts) {
    const HostGrid<float> y = random_grid<float>(rows, expected.extent(1), 1);
    linear(input(rows), weight, y, gemm::Portable{});
    if (rows == row_counts[0]) whole = y;
    EXPECT(same_elements(y, rows_of(whole, {0, rows})));
  }
  EXPECT_EQ(count_wrong(whole, expected, allowed), 0U);
}

template <class W>
void check_weights_of() {
  for (const Product& p : products) {
    const StoredWeight<W> w(p);
    const HostGrid<float> x = random_grid<float>(row_counts[0], p.k, 2);
    const HostGrid<float> scale = random_grid<float>(p.groups, p.n, 3), zero = random_grid<float>(p.groups, p.n, 4);
    const HostGrid<double> expected("expected", x.extent(0), p.n), weight("weight", p.k, p.n);
    for (std::size_t k = 0; k < p.k; ++k)
      for (std::size_t j = 0, g = k * p.groups / p.k; j < p.n; ++j)
        weight(k, j) = detail::WeightCode<W> ? (w.values(k, j) - zero(g, j)) * scale(g, j) : w.values(k, j);
    add_product(expected, x, weight, p.k);
    const auto check = [&](const auto& given) {
      check_batches([&](std::size_t rows) { return rows_of(x, {0, rows}); }, given, expected,
                    std::same_as<W, std::int8_t> ? 5e-3 : 4e-4);
    };
    at_each_vector_level([&] {
      if constexpr (detail::WeightCode<W>) {
        const auto along_k = dequantized(transposed(w.turned), turned(scale), zero_point(turned(zero)));
        check(dequantized(w.plain, scale, zero_point(zero))), check(along_k), check(prepack(along_k));
        check(dequantized(w.spread, scale, zero_point(zero)));
      } else {
        check(w.plain), check(transposed(w.turned)), check(w.spread), check(prepack(w.spread));
      }
    });
  }
}

}  // namespace

TEST_CASE("Every weight, packed or not, gives a row the same right result in any batch", "[fused]") {
  on_ranks({1}, [](Comm&) {
    check_weights_of<float>();
    check_weights_of<Half>();
    check_weights_of<BFloat16>();
    check_weights_of<std::int8_t>();
    check_weights_of<Int4Pair>();
    check_weights_of<Float8E4M3>();
  });
}

TEST_CASE("A zero point means the same for an int8 input as for any other", "[fused]") {
  on_ranks({1}, [](Comm&) {
    for (const Product& p : products) {
      const StoredWeight<std::int8_t> w(p);
      const HostGrid<std::int8_t> x = random_grid<std::int8_t>(row_counts[0], p.k, 2);
      const HostGrid<float> scale = random_grid<float>(p.groups, p.n, 3), zero = random_grid<float>(p.groups, p.n, 4);
      const HostGrid<double> plain("plain", x.extent(0), p.n), shifted("shifted", x.extent(0), p.n);
      const auto group = [&](std::size_t k) { return k * p.groups / p.k; };
      add_product(plain, x, [&](std::size_t k, std::size_t j) { return w.values(k, j) * scale(group(k), j) / 2; }, p.k);
      add_product(
          shifted, x,
          [&](std::size_t k, std::size_t j) { return (w.values(k, j) - zero(group(k), j)) * scale(group(k), j) / 2; },
          p.k);
      const auto input = [&](std::size_t rows) { return dequantized(rows_of(x, {0, rows}), 0.5F); };
      const auto with_zero = dequantized(w.plain, scale, zero_point(zero));
      at_each_vector_level([&] { check_batches(input, prepack(dequantized(w.plain, scale)), plain, 0.05); });
      check_batches(input, with_zero, shifted, 0.05);
      check_batches(input, prepack(with_zero), shifted, 0.05);
    }
  });
}

TEST_CASE("A sum of int8 products may pass an int32", "[fused]") {
  on_ranks({1}, [](Comm&) {
    const HostGrid<std::int8_t> x("x", 1, 1 << 18), w("w", 3, 1 << 18);
    const HostGrid<float> y("y", 1, 3);
    Kokkos::deep_copy(x, -128), Kokkos::deep_copy(w, -128);
    const auto weight = dequantized(transposed(w), 1, 1024);
    const auto exact = [](std::size_t, std::size_t) { return 0x1p32 + 1024; };
    linear(dequantized(x, 1), weight, y);
    EXPECT_EQ(count_wrong(y, exact, 0), 0U);
    linear(dequantized(x, 1), prepack(weight), y);
    EXPECT_EQ(count_wrong(y, exact, 0), 0U);
  });
}

TEST_CASE("The libraries agree with loops in double, and oneDNN reads a prepacked weight as it is meant", "[fused]") {
  on_ranks({1}, [](Comm&) {
    const auto check = []<class T>(T /*type*/) {
      constexpr std::size_t k = 77, n = 150;
      const HostGrid<T> w = random_grid<T>(k, n, 1);
      // Without VNNI, pairs of larger products would saturate.
      if constexpr (std::integral<T>)
        for (std::size_t e = 0; e < w.size(); ++e) w.data()[e] /= 2;
      const auto packed = prepack(w);
      for (const std::size_t rows : {1, 9, 200}) {
        const HostGrid<T> x = random_grid<T>(rows, k, 2);
        const HostGrid<double> expected("expected", rows, n);
        add_product(expected, x, w, k);
        const auto multiply = [&](const auto& weight) {
          const HostGrid<float> y("y", rows, n);
          linear(x, weight, y);
          EXPECT_EQ(count_wrong(y, expected, 1e-4), 0U);
        };
        multiply(w), multiply(transposed(turned(w))), multiply(packed);
#if defined(KOHORT_HAVE_DNNL)
        using Total = std::conditional_t<std::integral<T>, std::int32_t, float>;
        const HostGrid<Total> y("y", rows, n - 64);
        detail::onednn_takes_all = true;
        const bool taken = detail::onednn_multiply(
            detail::matrix_of(x).as_const(), detail::weight_of(packed).part({64, n - 64}).values, detail::matrix_of(y));
        detail::onednn_takes_all = false;
        EXPECT((taken || std::same_as<T, BFloat16>));  // for which it needs AVX-512
        if (taken)
          EXPECT_EQ(count_wrong(y, [&](std::size_t i, std::size_t j) { return expected(i, 64 + j); }, 1e-4), 0U);
#endif
      }
    };
    check(float{}), check(BFloat16{}), check(std::int8_t{});
  });
}

TEST_CASE("A weight that cannot be right is refused by name", "[fused]") {
  on_ranks({1}, [](Comm&) {
    const HostGrid<Int4Pair> pairs("pairs", 3, 4);
    const HostGrid<float> x("x", 2, 6), odd("odd", 2, 7), y("y", 2, 4), two("two", 2, 4), four("four", 4, 4);
    EXPECT_ERROR(linear(odd, dequantized(pairs, two), y), invalid_argument, "linear", "must be even", "7");
    EXPECT_ERROR(linear(x, dequantized(pairs, two), y), invalid_argument, "must be even", "3");
    EXPECT_ERROR(static_cast<void>(prepack(dequantized(pairs, four))), invalid_argument, "prepack", "4 scales");
    EXPECT_ERROR(linear(x, prepack(four), y), invalid_argument, "the weight is [4, 4], and should be [6, 4]");
    EXPECT_ERROR(linear(x, Prepacked<float>(), y), invalid_argument, "the weight is [0, 0]");
    EXPECT_EQ(prepack(pairs).depth(), 6U);
    EXPECT_EQ(std::bit_cast<std::uint8_t>(Int4Pair(-8, 7)), 0x78);
  });
}
