#include <numeric>

#include "matrices.hpp"

using namespace kohort;
using namespace test;

namespace {

struct Sizes {
  std::size_t m, k, n;
};

/// One row, a few, edges of every block, several tiles, and nothing.
const Sizes awkward[] = {{1, 70, 4133},  {3, 259, 37}, {5, 1, 1}, {271, 33, 301},
                         {17, 300, 150}, {0, 4, 4},    {4, 0, 5}, {7, 3, 0}};

/// Each rank's K is its own.
template <class X, class W>
struct Shards {
  Sizes s;
  [[nodiscard]] std::size_t depth(int rank) const { return s.k == 0 ? 0 : s.k + rank; }
  [[nodiscard]] HostGrid<X> x(int rank) const { return random_grid<X>(s.m, depth(rank), rank); }
  [[nodiscard]] HostGrid<W> w(int rank) const { return random_grid<W>(depth(rank), s.n, 50 + rank); }
  [[nodiscard]] HostGrid<double> total(int ranks) const {
    const HostGrid<double> sum("sum", s.m, s.n);
    for (int rank = 0; rank < ranks; ++rank) add_product(sum, x(rank), w(rank), depth(rank));
    return sum;
  }
};

template <class T>
bool same_on_all_ranks(Comm& comm, const Grid<T>& y) {
  const std::vector<T> values = to_vector(y);
  const auto bytes = std::as_bytes(std::span(values));
  std::vector<std::byte> first(bytes.begin(), bytes.end());
  broadcast(comm, first, 0);
  return std::equal(first.begin(), first.end(), bytes.begin());
}

struct Sevens : gemm::Portable {
  KOKKOS_FUNCTION static bool multiply(MatrixRef<const float>, MatrixRef<const float>, MatrixRef<float> out, bool) {
    if (out.rows > 1) return false;
    for (std::size_t j = 0; j < out.columns; ++j) out(0, j) = 7;
    return true;
  }
};

template <class V>
std::size_t count_wrong_norms(const V& out, const V& sums, const Line<float>& factors, double epsilon,
                              double relative) {
  const auto y = to_host(sums);
  const auto gamma = to_host(factors);
  std::vector<double> squares(y.extent(0));
  for (std::size_t i = 0; i < y.extent(0); ++i)
    for (std::size_t j = 0; j < y.extent(1); ++j) squares[i] += std::pow(wide(y(i, j)), 2);
  const auto width = static_cast<double>(y.extent(1));
  return count_wrong(
      out,
      [&](std::size_t i, std::size_t j) { return gamma(j) * wide(y(i, j)) / std::sqrt(squares[i] / width + epsilon); },
      1e-7, relative);
}

}  // namespace

TEST_CASE("The three linear forms match a double reference", "[fused][any]") {
  on_ranks({1, 2, 3}, [](Comm& comm) {
    const int rank = comm.rank();
    for (const Sizes s : awkward) {
      const Shards<float, float> shards{s};
      const HostGrid<double> total = shards.total(comm.size());
      const Grid<float> x = to_device(shards.x(rank)), w = to_device(shards.w(rank)), w_turned = turned(shards.w(rank));
      const Share mine = share_of(s.m, rank, comm.size());
      const HostGrid<float> all_x = random_grid<float>(s.m, s.k, 9),
                            columns = random_grid<float>(s.k, s.n + rank, rank);
      const HostGrid<double> gathered_product("product", s.m, s.n + rank);
      add_product(gathered_product, all_x, columns, s.k);
      const Grid<float> own_x = to_device(rows_of(all_x, mine)), own_w = to_device(columns);
      for (const bool kernel : {false, true}) {
        const Grid<float> y = random_on_device<float>(s.m, s.n, 1), y_turned = random_on_device<float>(s.m, s.n, 2);
        const Grid<float> part = random_on_device<float>(mine.count, s.n, 3),
                          wide_y = random_on_device<float>(s.m, s.n + rank, 4), kept("kept", s.m, s.k);
        FROM(kernel, comm, {
          linear_all_reduce(caller, x, w, y);
          linear_all_reduce(caller, x, transposed(w_turned), y_turned);
          linear_reduce_scatter(caller, x, w, part);
          all_gather_linear(caller, own_x, own_w, wide_y, keep_gathered(kept));
        });
        EXPECT_EQ(count_wrong(y, total, 1e-4), 0U);
        EXPECT_EQ(count_wrong(y_turned, total, 1e-4), 0U);
        EXPECT_EQ(count_wrong(part, rows_of(total, mine), 1e-4), 0U);
        EXPECT_EQ(count_wrong(wide_y, gathered_product, 1e-4), 0U);
        EXPECT_EQ(count_wrong(kept, all_x, 0), 0U);
        EXPECT(same_on_all_ranks(comm, y));
      }
    }
  });
}

TEST_CASE("A gather that takes several rounds, on one axis and on two", "[fused][any]") {
  on_ranks({1, 4, 6}, [](Comm& comm) {
    const int columns = comm.size() % 2 == 1 ? 1 : 2;
    Comm gathering = comm.split(comm.rank() % columns), scattering = comm.split(comm.rank() / columns);
    // The last is more than a team's workspace holds.
    for (const Sizes s : {Sizes{1, 5, 3}, Sizes{5, 0, 2}, Sizes{37, 19, 45}, Sizes{41, 15000, 2}}) {
      const std::size_t rows = s.m * gathering.size();
      const Shards<float, float> shards{{rows, s.k, s.n}};
      const HostGrid<float> all_x = shards.x(scattering.rank()), weight = shards.w(scattering.rank());
      const Grid<float> x = to_device(rows_of(all_x, {s.m * gathering.rank(), s.m})), w = to_device(weight);
      const Share mine = share_of(rows, scattering.rank(), columns);
      const HostGrid<double> total = shards.total(columns), own("own", rows, s.n);
      add_product(own, all_x, weight, w.extent(0));
      const Grid<float> y("y", mine.count, s.n), y_in_kernel("y", mine.count, s.n), wide_y("wide", rows, s.n);
      all_gather_linear_reduce_scatter(gathering, scattering, x, w, y);
      const auto first = gathering.open_port(), next = scattering.open_port();
      check_in_kernel(
          first, KOKKOS_LAMBDA(const Team& team, const Verdict& expect) {
            expect(all_gather_linear_reduce_scatter(first(team), next(team), x, w, y_in_kernel));
            expect(all_gather_linear(first(team), x, w, wide_y));
          });
      gathering.close_port(first), scattering.close_port(next);
      EXPECT_EQ(count_wrong(y, rows_of(total, mine), 2e-3), 0U);
      EXPECT_EQ(count_wrong(y_in_kernel, rows_of(total, mine), 2e-3), 0U);
      EXPECT_EQ(count_wrong(wide_y, own, 2e-3), 0U);
    }
    const Grid<float> square("square", 2, 2), tall("tall", 9, 2);
    EXPECT_ERROR((all_gather_linear_reduce_scatter(gathering, scattering, square, square, tall), gathering.fence()),
                 invalid_argument, "shape of the output");
    EXPECT_EQ(all_reduce(gathering, 1, sum) * all_reduce(scattering, 1, sum), comm.size());
  });
}

TEST_CASE("Narrow floats, with a bias, a residual and a norm", "[fused][any]") {
  on_ranks({3}, [](Comm& comm) {
    for (const Sizes s : awkward)
      for (const bool kernel : {false, true}) {
        const Shards<Half, BFloat16> shards{s};
        const HostGrid<double> total = shards.total(3);
        const HostGrid<Half> skipped = random_grid<Half>(s.m, s.n, 70);
        const Grid<Half> x = to_device(shards.x(comm.rank())), y = to_device(skipped), out("out", s.m, s.n);
        const Grid<BFloat16> w = to_device(shards.w(comm.rank()));
        const std::vector<float> shift = random_line<float>(s.n, 71);
        const Line<float> added = to_device(shift), gamma = to_device(random_line<float>(s.n, 72));
        FROM(kernel, comm,
             linear_all_reduce(caller, x, w, y, rms_norm(gamma, 1e-5F, out), ordered(sum), residual(y), bias(added)));
        EXPECT_EQ(count_wrong(
                      y, [&](std::size_t i, std::size_t j) { return total(i, j) + shift[j] + wide(skipped(i, j)); },
                      1e-4, 0x1p-11),
                  0U);
        EXPECT_EQ(count_wrong_norms(out, y, gamma, 1e-5, 0x1.1p-11), 0U);
        EXPECT(same_on_all_ranks(comm, out));
      }
  });
}

TEST_CASE("A compressed sum of products, on rows that the ranks do not divide", "[fused][any]") {
  on_ranks({3}, [](Comm& comm) {
    for (const Sizes s : awkward) {
      const Shards<float, float> shards{s};
      const Share mine = share_of(s.m, comm.rank(), 3);
      const Grid<float> part("part", mine.count, s.n);
      const Grid<float> x = to_device(shards.x(comm.rank())), w = to_device(shards.w(comm.rank()));
      linear_reduce_scatter(comm, x, w, part, compressed<Half>(sum), algorithm::Ring{});
      EXPECT_EQ(count_wrong(part, rows_of(shards.total(3), mine), 0.05), 0U);
    }
  });
}

TEST_CASE("An int8 weight, with scales for the tensor, channels or groups", "[fused][any]") {
  on_ranks({2}, [](Comm& comm) {
    for (const Sizes s : {Sizes{1, 96, 4133}, Sizes{3, 1110, 21}, Sizes{19, 1110, 141}})
      for (const std::size_t groups : {0, 1, 3})
        for (const bool kernel : {false, true}) {
          const std::size_t table_rows = std::max<std::size_t>(groups, 1), table_columns = groups == 0 ? 1 : s.n,
                            length = s.k / table_rows;
          const auto codes = [&](int rank) { return random_grid<std::int8_t>(s.k, s.n, rank); };
          const auto table = [&](int seed) { return random_grid<float>(table_rows, table_columns, seed); };
          const HostGrid<double> of_floats("floats", s.m, s.n), of_bytes("bytes", s.m, s.n);
          for (int rank = 0; rank < 2; ++rank) {
            const HostGrid<std::int8_t> w = codes(rank), x = random_grid<std::int8_t>(s.m, s.k, 30 + rank);
            const HostGrid<float> scale = table(10 + rank), offset = table(20 + rank);
            const std::vector<float> row_scale = random_line<float>(s.m, rank);
            const auto weight = [&](std::size_t k, std::size_t j) {
              return (w(k, j) + wide(offset(k / length, j % table_columns))) * scale(k / length, j % table_columns);
            };
            add_product(of_floats, random_grid<float>(s.m, s.k, 40 + rank), weight, s.k);
            for (std::size_t i = 0; i < s.m * s.n * table_rows; ++i) {
              const std::size_t row = i / s.n % s.m, j = i % s.n, g = i / s.n / s.m;
              double dot = offset(g, j % table_columns);
              for (std::size_t k = g * length; k < (g + 1) * length; ++k) dot += x(row, k) * w(k, j);
              of_bytes(row, j) += dot * scale(g, j % table_columns) * row_scale[row];
            }
          }
          const int rank = comm.rank();
          const auto w =
              dequantized(Grid<std::int8_t>(to_device(codes(rank))), Grid<float>(to_device(table(10 + rank))),
                          Grid<float>(to_device(table(20 + rank))));
          const auto w_turned =
              dequantized(transposed(turned(codes(rank))), turned(table(10 + rank)), turned(table(20 + rank)));
          const Grid<float> floats = random_on_device<float>(s.m, s.k, 40 + rank);
          const auto bytes =
              dequantized(random_on_device<std::int8_t>(s.m, s.k, 30 + rank), to_device(random_line<float>(s.m, rank)));
          Kokkos::Array<Grid<float>, 4> y;
          for (unsigned i = 0; i < 4; ++i) y[i] = random_on_device<float>(s.m, s.n, i);
          FROM(kernel, comm, {
            linear_all_reduce(caller, floats, w, y[0]);
            linear_all_reduce(caller, floats, w_turned, y[1]);
            linear_all_reduce(caller, bytes, w, y[2]);
            linear_all_reduce(caller, bytes, w_turned, y[3]);
          });
          for (int i = 0; i < 4; ++i)
            EXPECT_EQ(count_wrong(y[i], i < 2 ? of_floats : of_bytes, i < 2 ? 0.01 : 0.1), 0U);
        }
  });
}

TEST_CASE("Products of int8 are exact past a float's integers, and their rows gather with their scales",
          "[fused][any]") {
  on_ranks({2}, [](Comm& comm) {
    constexpr std::size_t depth = 4099;
    for (const std::size_t rows : {3, 11}) {
      const Share mine = share_of(rows, comm.rank(), 2);
      const Grid<std::int8_t> x("x", mine.count, depth), w("w", depth, 5), kept("kept", rows, depth);
      Kokkos::deep_copy(x, 127);
      Kokkos::deep_copy(w, -127);
      std::vector<float> ramp(mine.count);
      std::iota(ramp.begin(), ramp.end(), mine.first + 1);
      const Line<float> scales = to_device(ramp), kept_scales("kept", rows);
      std::vector<std::int32_t> just_past(5);
      std::iota(just_past.begin(), just_past.end(), 127 * 127 * int{depth});
      const Line<std::int32_t> offset = to_device(just_past);
      const Grid<float> y("y", rows, 5);
      all_gather_linear(comm, dequantized(x, scales), dequantized(w, 2, offset), y, keep_gathered(kept, kept_scales));
      EXPECT_EQ(
          count_wrong(y, [](std::size_t i, std::size_t j) { return 2.0 * static_cast<double>(j * (i + 1)); }, 0), 0U);
      EXPECT_EQ(count_wrong(kept, [](std::size_t, std::size_t) { return 127; }, 0), 0U);
      EXPECT_EQ(to_vector(kept_scales).back(), static_cast<float>(rows));
    }
  });
}

TEST_CASE("Add and norm, apart and in place", "[fused][any]") {
  on_ranks({1, 3}, [](Comm& comm) {
    for (const Sizes s : {Sizes{1, 0, 1}, Sizes{97, 0, 1001}, Sizes{2, 0, 70001}, Sizes{0, 0, 8}})
      for (const bool kernel : {false, true}) {
        const HostGrid<double> total("total", s.m, s.n), narrow_total("total", s.m, s.n);
        for (int rank = 0; rank <= comm.size(); ++rank) {
          const HostGrid<float> term = random_grid<float>(s.m, s.n, rank);
          for (std::size_t i = 0; i < term.size(); ++i)
            total.data()[i] += term.data()[i], narrow_total.data()[i] += wide(BFloat16(term.data()[i]));
        }
        const Line<float> gamma = to_device(random_line<float>(s.n, 1));
        const Grid<float> partial = random_on_device<float>(s.m, s.n, comm.rank()),
                          skipped = random_on_device<float>(s.m, s.n, comm.size());
        const Kokkos::View<float**, Kokkos::LayoutLeft> y("y", s.m, s.n), out("out", s.m, s.n);
        const Grid<BFloat16> narrow = random_on_device<BFloat16>(s.m, s.n, comm.rank()),
                             stream = random_on_device<BFloat16>(s.m, s.n, comm.size());
        FROM(kernel, comm, {
          all_reduce_add_norm(caller, partial, skipped, gamma, 1e-6F, y, out);
          all_reduce_add_norm(caller, narrow, stream, gamma, 1e-6F, stream, narrow);
        });
        EXPECT_EQ(count_wrong(y, total, 1e-6), 0U);
        EXPECT_EQ(count_wrong_norms(out, y, gamma, 1e-6, 2e-6), 0U);
        EXPECT_EQ(count_wrong(stream, narrow_total, 1e-6, 0x1p-8), 0U);
        EXPECT_EQ(count_wrong_norms(narrow, stream, gamma, 1e-6, 0x1.1p-8), 0U);
      }
    const Grid<float> huge("huge", 1, 2), zeros("zeros", 1, 2), out("out", 1, 2);
    const Line<float> ones = to_device(std::array{1.0F, 1.0F});
    Kokkos::deep_copy(huge, 1e30F);
    all_reduce_add_norm(comm, huge, zeros, ones, 0, huge, out);
    EXPECT_EQ(count_wrong(out, [](std::size_t, std::size_t) { return 1; }, 1e-6), 0U);
  });
}

TEST_CASE("A user's tile product is used where it agrees to be", "[fused]") {
  on_ranks({2}, [](Comm& comm) {
    for (const std::size_t rows : {1, 300}) {
      const Shards<float, float> shards{{rows, 40, 33}};
      const HostGrid<float> y("y", rows, 33);
      linear_all_reduce(comm, shards.x(comm.rank()), shards.w(comm.rank()), y, Sevens{});
      const HostGrid<double> total = shards.total(2);
      EXPECT_EQ(count_wrong(y, [&](std::size_t i, std::size_t j) { return rows == 1 ? 14 : total(i, j); }, 1e-4), 0U);
    }
  });
}

TEST_CASE("A layer's wrong shapes are named, and its outputs left alone", "[fused][any]") {
  on_ranks({2}, [](Comm& comm) {
    const Grid<float> x("x", 4, 6), w("w", 6, 5), y = random_on_device<float>(4, 5, 1), square("square", 6, 6),
                                                  table("table", 4, 5);
    const Grid<std::int8_t> codes("codes", 6, 5);
    const Line<float> three("three", 3);
    EXPECT_ERROR((linear_all_reduce(comm, x, transposed(w), y), comm.fence()), invalid_argument, "linear_all_reduce",
                 "the weight is [6, 5], and should be [6, 6]");
    EXPECT_ERROR((linear_reduce_scatter(comm, x, w, y), comm.fence()), invalid_argument,
                 "the output is [4, 5], and should be [2, 5]");
    EXPECT_ERROR((all_gather_linear(comm, x, w, y), comm.fence()), invalid_argument,
                 "the input is [4, 6], and should be [2, 6]");
    EXPECT_ERROR((linear_all_reduce(comm, x, w, y, bias(three)), comm.fence()), invalid_argument,
                 "the bias is [3], and should be [5]");
    EXPECT_ERROR((linear_all_reduce(comm, x, w, y, residual(x)), comm.fence()), invalid_argument,
                 "the residual is [4, 6]");
    EXPECT_ERROR((linear_all_reduce(comm, x, dequantized(codes, three), y), comm.fence()), invalid_argument,
                 "the scales is [3], and should be [5]");
    EXPECT_ERROR((linear_all_reduce(comm, x, dequantized(codes, table), y), comm.fence()), invalid_argument,
                 "4 scales do not cut an axis of 6");
    EXPECT_ERROR((linear_all_reduce(comm, x, square, x), comm.fence()), invalid_argument, "overlap");
    EXPECT_EQ(count_wrong(y, random_grid<float>(4, 5, 1), 0), 0U);
    const std::size_t n = 5 + comm.rank();
    const Grid<float> unlike_w("w", 6, n), unlike_y("y", 4, n);
    EXPECT_ERROR((linear_all_reduce(comm, x, unlike_w, unlike_y), comm.fence()), mismatch, "linear_all_reduce",
                 "shapes");
  });
}
