// Layers with their epilogues, from every caller, against loops in double.

#include "matrices.hpp"

using namespace kohort;
using namespace test;

namespace {

struct Gated {
  KOKKOS_FUNCTION float operator()(float gate, float up) const { return gate * (up + 1); }
};

struct Placed {
  KOKKOS_FUNCTION float operator()(float value, std::size_t row, std::size_t column) const {
    return value + static_cast<float>(3 * row) - static_cast<float>(column);
  }
};

HostGrid<double> product_of(const HostGrid<float>& x, const HostGrid<float>& w) {
  const HostGrid<double> product("product", x.extent(0), w.extent(1));
  add_product(product, x, w, w.extent(0));
  return product;
}

/// The sum over ranks of `random_grid(m, k, rank)` by `random_grid(k, n, 50 + rank)`.
HostGrid<double> sum_of_products(std::size_t m, std::size_t k, std::size_t n, int ranks) {
  const HostGrid<double> total("total", m, n);
  for (int rank = 0; rank < ranks; ++rank)
    add_product(total, random_grid<float>(m, k, rank), random_grid<float>(k, n, 50 + rank), k);
  return total;
}

HostGrid<float> columns_of(const HostGrid<float>& whole, Share columns) {
  const HostGrid<float> part("part", whole.extent(0), columns.count);
  for (std::size_t i = 0; i < part.extent(0); ++i)
    for (std::size_t j = 0; j < columns.count; ++j) part(i, j) = whole(i, columns.first + j);
  return part;
}

/// A gated layer with every other option, on batches whose rows are not evenly spaced.
struct GatedBlock {
  static constexpr std::size_t batch = 3, seq = 5, m = batch * seq, k = 40, n = 256;
  using Batches = Kokkos::View<float***, Kokkos::LayoutLeft>;

  Batches x{"x", batch, seq, k}, y{"y", batch, seq, n}, out{"out", batch, seq, n};
  Prepacked<float> w;
  Line<float> shift = to_device(random_line<float>(2 * n, 1)), gamma = to_device(random_line<float>(n, 2)),
              beta = to_device(random_line<float>(n, 3));
  Kokkos::View<std::int8_t***> codes{"codes", batch, seq, n};
  Line<float> scales{"scales", m};

  explicit GatedBlock(int rank) : w(prepack(random_on_device<float>(k, 2 * n, 50 + rank))) {
    fill(x, random_grid<float>(m, k, rank));
    fill(y, random_grid<float>(m, n, 9));
  }

  static void fill(const Batches& to, const HostGrid<float>& rows) {
    const auto mirror = Kokkos::create_mirror_view(to);
    for (std::size_t i = 0; i < m; ++i)
      for (std::size_t j = 0; j < rows.extent(1); ++j) mirror(i / seq, i % seq, j) = rows(i, j);
    Kokkos::deep_copy(to, mirror);
  }

  KOHORT_ANY_CALLEE
  template <class C>
  KOKKOS_FUNCTION auto summed(C&& caller) const {
    return linear_all_reduce(caller, x, w, y, bias(shift), epilogue(Gated{}), residual(y),
                             layer_norm(gamma, beta, 1e-5F, out), quantize_into(codes, scales));
  }
  KOHORT_ANY_CALLEE
  template <class C>
  KOKKOS_FUNCTION auto local(C&& where) const {
    return linear(where, x, w, y, bias(shift), epilogue(Gated{}), residual(y), layer_norm(gamma, beta, 1e-5F, out),
                  quantize_into(codes, scales));
  }

  [[nodiscard]] std::size_t count_wrong(int ranks) const {
    const HostGrid<double> total = sum_of_products(m, k, 2 * n, ranks);
    const HostGrid<float> skipped = random_grid<float>(m, n, 9);
    const auto added = to_vector(shift), times = to_vector(gamma), plus = to_vector(beta), steps = to_vector(scales);
    const auto found = to_host(y), normed = to_host(out);
    const auto coded = to_host(codes);
    std::size_t wrong = 0;
    for (std::size_t i = 0, b = 0, s = 0; i < m; ++i, b = i / seq, s = i % seq) {
      std::vector<double> row(n);
      double mean = 0, variance = 0, largest = 0;
      for (std::size_t j = 0; j < n; ++j)
        mean +=
            (row[j] = (total(i, 2 * j) + added[2 * j]) * (total(i, 2 * j + 1) + added[2 * j + 1] + 1) + skipped(i, j)) /
            n;
      for (const double value : row) variance += (value - mean) * (value - mean) / n;
      for (std::size_t j = 0; j < n; ++j) {
        const double expected = times[j] * (row[j] - mean) / std::sqrt(variance + 1e-5) + plus[j];
        largest = std::max(largest, std::abs(expected));
        const bool right = std::abs(found(b, s, j) - row[j]) < 1e-4 && std::abs(normed(b, s, j) - expected) < 1e-4 &&
                           std::abs(coded(b, s, j) * wide(steps[i]) - expected) < 0.51 * steps[i];
        wrong += right ? 0 : 1;
      }
      wrong += std::abs(steps[i] - largest / 127) < 1e-6 ? 0 : 1;
    }
    return wrong;
  }
};

template <class Body>
struct OnLeague {
  League<> league;
  Body body;

  KOKKOS_FUNCTION void operator()(const Team& team) const { body(league(team)); }
};

template <class Body>
void on_league(Comm& comm, const Body& body) {
  const League<> league = comm.open_league();
  Kokkos::parallel_for("league", league.policy(), OnLeague<Body>{league, body});
  comm.fence();
}

}  // namespace

TEST_CASE("A gated layer with a layer norm and a quantized output, from every caller", "[fused][any]") {
  on_ranks({1, 3}, [](Comm& comm) {
    const auto check = [&](int ranks, const auto& call) {
      const GatedBlock block(ranks == 1 ? 0 : comm.rank());
      call(block);
      comm.fence();
      EXPECT_EQ(block.count_wrong(ranks), 0U);
    };
    const auto port = open_for_two_threads(comm);
    using Block = const GatedBlock&;
    check(comm.size(), [&](Block block) { block.summed(comm); });
    check(comm.size(), [&](Block block) { block.summed(comm.async()).wait(); });
    check(comm.size(),
          [&](Block block) { in_kernel(port, KOKKOS_LAMBDA(const Team& team) { block.summed(port(team)); }); });
    check(comm.size(),
          [&](Block block) { on_league(comm, KOKKOS_LAMBDA(const LeaguePort<Team>& all) { block.summed(all); }); });
    check(1, [&](Block block) { block.local(comm.space()); });
    check(1, [&](Block block) { block.local(comm.async()).wait(); });
    check(1, [&](Block block) {
      in_kernel(port, KOKKOS_LAMBDA(const Team& team) { static_cast<void>(block.local(team)); });
    });
    check(1, [&](Block block) {
      on_league(comm, KOKKOS_LAMBDA(const LeaguePort<Team>& all) { static_cast<void>(block.local(all)); });
    });
  });
}

TEST_CASE("A product before an all-to-all, and after one", "[fused][any]") {
  on_ranks({1, 3}, [](Comm& comm) {
    // The last takes several rounds in a team's workspace.
    for (const auto [m, k, n] :
         {std::array<std::size_t, 3>{1, 2, 1}, {0, 3, 4}, {17, 70, 200}, {5, 0, 3}, {601, 5, 700}})
      for (const bool kernel : {false, true}) {
        const Share rows = share_of(m, comm.rank(), comm.size()), columns = share_of(n, comm.rank(), comm.size());
        const HostGrid<float> all_x = random_grid<float>(m, k, 1), weight = random_grid<float>(k, n, 2);
        const HostGrid<float> wide_x = random_grid<float>(m, n, 3), narrowing = random_grid<float>(n, k, 4);
        const Grid<float> x = to_device(rows_of(all_x, rows)), part = to_device(columns_of(wide_x, columns));
        const auto w = prepack(Grid<float>(to_device(weight))), back = prepack(Grid<float>(to_device(narrowing)));
        const Grid<float> y = random_on_device<float>(m, columns.count, 5),
                          joined = random_on_device<float>(rows.count, k, 6);
        FROM(kernel, comm, {
          linear_all_to_all(caller, x, w, y, epilogue(Placed{}));
          all_to_all_linear(caller, part, back, joined, epilogue(Placed{}));
        });
        const HostGrid<double> first = product_of(all_x, weight), second = product_of(wide_x, narrowing);
        const auto place = [](std::size_t i, std::size_t j) { return 3 * wide(i) - wide(j); };
        EXPECT_EQ(count_wrong(
                      y, [&](std::size_t i, std::size_t j) { return first(i, columns.first + j) + place(i, j); }, 3e-4),
                  0U);
        EXPECT_EQ(
            count_wrong(
                joined, [&](std::size_t i, std::size_t j) { return second(rows.first + i, j) + place(i, j); }, 3e-4),
            0U);
      }
  });
}

TEST_CASE("A plan of layers runs, starts and takes other buffers; ranks may mix the ways", "[fused][any]") {
  on_ranks({3}, [](Comm& comm) {
    constexpr std::size_t m = 301, k = 8, n = 600;  // several tiles
    const int rank = comm.rank();
    const Share mine = share_of(m, rank, 3);
    const HostGrid<double> total = sum_of_products(m, k, n, 3);
    const HostGrid<float> narrowing = random_grid<float>(n, 3, rank), last = random_grid<float>(3, 2, 7);
    const HostGrid<double> middle("middle", m, 3), expected("expected", m, 2);
    add_product(middle, total, narrowing, n);
    add_product(expected, middle, last, 3);
    const Grid<float> x = random_on_device<float>(m, k, rank), share("share", mine.count, n),
                      gathered("gathered", m, 3), y("y", m, 2);
    const Grid<float> w1 = random_on_device<float>(k, n, 50 + rank), w2 = to_device(narrowing), w3 = to_device(last);
    Plan plan(comm);
    linear_reduce_scatter(plan, x, w1, share);
    all_gather_linear(plan, share, w2, gathered);
    linear(plan, gathered, w3, y);
    for (int turn = 0; turn < 3; ++turn) {
      for (const Grid<float>& output : {share, gathered, y}) Kokkos::deep_copy(output, 0);
      if ((rank + turn) % 3 == 0) {
        plan.run();
      } else if ((rank + turn) % 3 == 1) {
        plan.start().wait();
      } else {
        // The blocking call must wait for the request before it uses the workspace.
        Request first = linear_reduce_scatter(comm.async(), x, w1, share);
        all_gather_linear(comm, share, w2, gathered);
        linear(comm.space(), gathered, w3, y);
        first.wait();
      }
      comm.fence();
      EXPECT_EQ(count_wrong(y, expected, 1e-3), 0U);
    }
    const Grid<float> zeros("zeros", m, k), other = random_on_device<float>(m, 2, 1), tall("tall", m + 1, k);
    plan.run(replace(x, zeros), replace(y, other));
    comm.fence();
    EXPECT_EQ(count_wrong(other, [](std::size_t, std::size_t) { return 0; }, 0), 0U);
    EXPECT_EQ(count_wrong(y, expected, 1e-3), 0U);
    EXPECT_ERROR(linear_reduce_scatter(plan, x, w2, share), invalid_argument, "the weight is [600, 3]");
    EXPECT_ERROR(linear(plan, x, w2, y), invalid_argument, "linear: ", "the weight is [600, 3]");
    EXPECT_ERROR(static_cast<void>(linear_reduce_scatter(comm.async(), x, w1, y)), invalid_argument, "the output");
    EXPECT_ERROR(plan.run(replace(tall, zeros)), invalid_argument, "not in the plan");
    EXPECT_EQ(plan.size(), 3U);
    EXPECT_EQ(all_reduce(comm, 1, sum), 3);
  });
}

TEST_CASE("A layer's request waits for no peer when it starts, and keeps its Views", "[fused][any][host-order]") {
  on_ranks({2}, [](Comm& comm) {
    constexpr std::size_t m = 301, k = 8, n = 600;
    const Grid<float> y("y", m, n);
    std::array<int, 1> token{};
    if (comm.rank() == 1) recv(comm, token, 0);
    Request request = linear_all_reduce(comm.async(), random_on_device<float>(m, k, comm.rank()),
                                        random_on_device<float>(k, n, 50 + comm.rank()), y, ordered(sum));
    const Grid<float> reuses_freed_memory("zeros", k, n);
    if (comm.rank() == 0) send(comm, token, 1);
    request.wait();

    // A blocking call's counts must not become those of a request's tiles.
    const Share mine = share_of(m, comm.rank(), 2);
    const Grid<float> share("share", mine.count, n);
    std::array<int, 3> all{};
    if (comm.rank() == 1) sleep_ms(20);
    request = linear_reduce_scatter(comm.async(), random_on_device<float>(m, k, comm.rank()),
                                    random_on_device<float>(k, n, 50 + comm.rank()), share);
    all_gather_v(comm, std::vector<int>(comm.rank() + 1, comm.rank() + 5), all, std::array{1, 2});
    request.wait();
    EXPECT((all == std::array{5, 6, 6}));
    EXPECT_EQ(count_wrong(share, rows_of(sum_of_products(m, k, n, 2), mine), 1e-4), 0U);
    EXPECT_EQ(count_wrong(y, sum_of_products(m, k, n, 2), 1e-4), 0U);

    // With `ordered`, a row alone has the bits that it had among many.
    const Grid<float> alone("alone", 1, n);
    linear_all_reduce(comm, random_on_device<float>(1, k, comm.rank()), random_on_device<float>(k, n, 50 + comm.rank()),
                      alone, ordered(sum));
    EXPECT(same_elements(alone, rows_of(y, {0, 1})));
    EXPECT_ERROR(linear_all_reduce(comm.async(), y, Grid<float>("w", n, n), Grid<float>("out", m, n),
                                   Policy<topology::Grid<2, 2>>{})
                     .wait(),
                 invalid_argument, "linear_all_reduce", "topology");
    EXPECT_EQ(all_reduce(comm, 1, sum), 2);
  });
}

TEST_CASE("Each group of rows meets its own weight and bias", "[fused]") {
  on_ranks({1}, [](Comm& comm) {
    constexpr std::size_t groups = 3, m = 12, k = 9, n = 130;
    const Line<int> starts = to_device(std::array{1, 9, 9, 11});
    const Grid<float> x = random_on_device<float>(m, k, 1), shifts = random_on_device<float>(groups, n, 2),
                      stacked = random_on_device<float>(groups * k, n, 3), before = random_on_device<float>(m, n, 4);
    const Kokkos::View<float***, Kokkos::LayoutRight> weights(stacked.data(), groups, k, n);
    std::vector<Prepacked<float>> list(groups);
    for (std::size_t g = 0; g < groups; ++g) list[g] = prepack(rows_of(stacked, {g * k, k}));
    const auto check = [&](const auto& call) {
      const Grid<float> y = random_on_device<float>(m, n, 4);
      call(y);
      const auto expected = [&](std::size_t i, std::size_t j) -> double {
        if (i < 1 || i >= 11) return before(i, j);
        const std::size_t g = i < 9 ? 0 : 2;
        double total = shifts(g, j);
        for (std::size_t d = 0; d < k; ++d) total += wide(x(i, d)) * weights(g, d, j);
        return total;
      };
      EXPECT_EQ(count_wrong(y, expected, 1e-5), 0U);
    };
    check([&](const Grid<float>& y) { grouped_linear(starts, x, list, y, bias(shifts)); });
    check([&](const Grid<float>& y) {
      on_league(
          comm, KOKKOS_LAMBDA(const LeaguePort<Team>& all) {
            static_cast<void>(grouped_linear(all, starts, x, weights, y, bias(shifts)));
          });
    });
    check([&](const Grid<float>& y) {
      Plan plan(comm);
      grouped_linear(plan, starts, x, std::vector{prepack(rows_of(stacked, {0, k})), list[1], list[2]}, y,
                     bias(shifts));
      const Grid<float> reuses_freed_memory("zeros", 16, 200);
      plan.run();
    });
    const Grid<float> y("y", m, n);
    EXPECT_ERROR(grouped_linear(to_device(std::array{0, 5, 4, 6}), x, list, y), invalid_argument, "grouped_linear",
                 "one is 4");
    EXPECT_ERROR(grouped_linear(to_device(std::array{0, 5, 5, 13}), x, list, y), invalid_argument,
                 "the 12 rows; one is 13");
    EXPECT_ERROR(grouped_linear(to_device(std::array{0, 5}), x, list, y), invalid_argument,
                 "is [2], and should be [4]");
    EXPECT_ERROR(linear(x, list[0], y, bias(shifts)), invalid_argument, "the bias is [3, 130]");
  });
}

TEST_CASE("A plan replaces an int8 input's scales with it", "[fused]") {
  on_ranks({1}, [](Comm& comm) {
    const Grid<std::int8_t> x("x", 2, 4), more("more", 9, 4), w("w", 4, 3);
    const Grid<float> y("y", 2, 3), taller("taller", 9, 3);
    const Line<float> scales("scales", 2), others = to_device(std::array{1.0F, 2.0F});
    Kokkos::deep_copy(x, 1), Kokkos::deep_copy(w, 1);
    Plan plan(comm);
    linear(plan, dequantized(x, scales), w, y);
    plan.run(replace(scales, others));
    EXPECT_EQ(count_wrong(y, [](std::size_t i, std::size_t) { return 4 * wide(i + 1); }, 0), 0U);
    EXPECT_ERROR(plan.run(replace(x, more), replace(y, taller)), invalid_argument, "the row scales");
  });
}

TEST_CASE("An epilogue that throws in a request fails the communicator", "[fused]") {
  on_ranks({1}, [](Comm& comm) {
    const Grid<float> x("x", 1, 1), y("y", 1, 1);
    const auto failing = [](float) -> float { throw Error(ErrorCode::unavailable, "the user's"); };
    EXPECT_ERROR(linear(comm.async(), x, x, y, epilogue(failing)).wait(), unavailable, "the user's");
    EXPECT_ERROR(barrier(comm), aborted, "rank 0");
  });
}

TEST_CASE("Norms hold at the ends of a float's range, and far from zero", "[fused][any]") {
  on_ranks({1}, [](Comm& comm) {
    const Line<float> ones = to_device(std::array{1.0F, 1.0F}), zeros("zeros", 2);
    const Grid<float> y("y", 1, 2), out("out", 1, 2);
    const auto row = [](float a, float b) {
      const HostGrid<float> pair("pair", 1, 2);
      pair(0, 0) = a, pair(0, 1) = b;
      return Grid<float>(to_device(pair));
    };
    const auto signs = [](std::size_t, std::size_t j) { return j == 0 ? -1 : 1; };
    for (const float size : {1e-44F, 2e-25F, 1.0F, 3e38F}) {
      all_reduce_add_norm(comm, row(-size, size), y, rms_norm(ones, 0, out));
      EXPECT_EQ(count_wrong(out, signs, 1e-6), 0U);
      all_reduce_add_norm(comm, row(size / 2, size), y, layer_norm(ones, zeros, 0, out));
      EXPECT_EQ(count_wrong(out, signs, 1e-6), 0U);
    }
    all_reduce_add_norm(comm, row(1e6F, 1e6F + 1), y, layer_norm(ones, zeros, 0, out));
    EXPECT_EQ(count_wrong(out, signs, 1e-6), 0U);
    EXPECT_ERROR((all_reduce_add_norm(comm, y, y, layer_norm(ones, Line<float>("three", 3), 0, out)), comm.fence()),
                 invalid_argument, "beta is [3]");
  });
}
