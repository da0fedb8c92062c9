// Layers, tiles and experts on device Views, against references in double.

#include "../fused/matrices.hpp"
#include "arrays.hpp"
#include "origins.hpp"

namespace test {
namespace {

constexpr std::size_t m = 5, k = 9, n = 37;
constexpr float epsilon = 1e-5F;

/// The sum over ranks of each one's x by its w.
HostGrid<double> summed_products(int ranks) {
  const HostGrid<double> total("total", m, n);
  for (int rank = 0; rank < ranks; ++rank) {
    const HostGrid<float> x = random_grid<float>(m, k, rank), w = random_grid<float>(k, n, 50 + rank);
    for (std::size_t i = 0; i < m; ++i)
      for (std::size_t j = 0; j < n; ++j)
        for (std::size_t d = 0; d < k; ++d) total(i, j) += wide(x(i, d)) * w(d, j);
  }
  return total;
}

struct SummingLayers {
  Grid<float> x, w, whole, share, added, normed;
  Line<float> shift, gamma;

  template <class C>
  KOKKOS_FUNCTION void operator()(C&& caller) const {
    kohort::linear_all_reduce(caller, x, w, whole, kohort::bias(shift), Direct{});
    kohort::linear_reduce_scatter(caller, x, w, share, Direct{});
    kohort::all_reduce_add_norm(caller, whole, whole, gamma, epsilon, added, normed, kohort::sum, Direct{});
  }
};

struct GatheringLayer {
  Grid<std::int8_t> x, w;
  Line<float> row_scales, column_scales;
  Grid<float> y;

  template <class C>
  KOKKOS_FUNCTION void operator()(C&& caller) const {
    kohort::all_gather_linear(caller, kohort::dequantized(x, row_scales), kohort::dequantized(w, column_scales), y,
                              Direct{});
  }
};

struct Squared {
  KOKKOS_FUNCTION float operator()(float value) const { return value * value; }
};

/// Layers with no communication, on a prepacked weight and on one for each group of rows.
struct LocalLayers {
  Grid<float> x, y, normed, grouped;
  kohort::Prepacked<kohort::Int4Pair> w;
  Kokkos::View<float***, Kokkos::LayoutRight> weights;
  Line<float> gamma;
  Line<int> starts;

  KOHORT_ANY_CALLEE
  template <class C>
  KOKKOS_FUNCTION void run(const C& where) const {
    static_cast<void>(
        kohort::linear(where, x, w, y, kohort::epilogue(Squared{}), kohort::rms_norm(gamma, epsilon, normed)));
    static_cast<void>(kohort::grouped_linear(where, starts, x, weights, grouped));
  }
};

struct LocalLayersOnLeague {
  kohort::League<> league;
  LocalLayers layers;

  KOKKOS_FUNCTION void operator()(const Team& team) const { layers.run(league(team)); }
};

/// Gathers over one communicator, and sums over another.
struct LayerOfTwoAxes {
  kohort::Port<> gathering, summing;
  Grid<float> x, w, y;

  KOKKOS_FUNCTION void operator()(const Team& team) const {
    kohort::all_gather_linear_reduce_scatter(gathering(team), summing(team), x, w, y, Direct{});
  }
};

/// Only a kernel has its tiles, or its work during a call, on the device.
struct Overlapped {
  kohort::Port<> port;
  Grid<float> tiled;
  Array<float> data;
  Array<int> workers;

  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const auto me = port(team);
    const auto produce = [&](const kohort::Tile<float>& tile) {
      Kokkos::parallel_for(Kokkos::TeamVectorRange(team, tile.rows * tile.columns), [&](std::size_t e) {
        const std::size_t i = e / tile.columns, j = e % tile.columns;
        tile(i, j) = static_cast<float>((tile.row + i) * n + tile.column + j + me.rank());
      });
    };
    kohort::tiled_all_reduce(me, kohort::Tiling<float>{m, n, 2, 16}, produce, tiled, kohort::sum, Direct{});
    const auto work = [&] { Kokkos::atomic_add(&workers(0), 1); };
    kohort::all_reduce(kohort::meanwhile(me, work), data, kohort::sum, Direct{});
  }
};

/// The experts are the identity, so each token comes back times the sum of its weights.
struct ThereAndBack {
  kohort::Routing<> routing;
  Grid<float> tokens, received, weights, out;
  Grid<int> chosen;

  template <class C>
  KOKKOS_FUNCTION void operator()(C&& caller) const {
    kohort::dispatch(caller, routing, tokens, chosen, received, Direct{});
    kohort::combine(caller, routing, received, weights, out, Direct{});
  }
};

}  // namespace

TEST_CASE("Layers that sum over the ranks, with a bias and a norm", "[fused]") {
  on_ranks(
      {2},
      [](Comm& comm) {
        const HostGrid<double> total = summed_products(comm.size());
        const std::vector<float> shift = random_line<float>(n, 1), gamma = random_line<float>(n, 2);
        const kohort::Share mine = kohort::share_of(m, comm.rank(), comm.size());
        const auto biased = [&](std::size_t i, std::size_t j) { return total(i, j) + shift[j]; };
        // Both ranks' copies, and the residual.
        const auto added = [&](std::size_t i, std::size_t j) { return 3 * biased(i, j); };
        const auto normed = [&](std::size_t i, std::size_t j) {
          double squares = 0;
          for (std::size_t c = 0; c < n; ++c) squares += added(i, c) * added(i, c);
          return gamma[j] * added(i, j) / std::sqrt(squares / n + epsilon);
        };
        const auto port = comm.open_port();
        for (const Origin& origin : origins) {
          const SummingLayers calls{random_on_device<float>(m, k, comm.rank()),
                                    random_on_device<float>(k, n, 50 + comm.rank()),
                                    Grid<float>("whole", m, n),
                                    Grid<float>("share", mine.count, n),
                                    Grid<float>("added", m, n),
                                    Grid<float>("normed", m, n),
                                    to_device(shift),
                                    to_device(gamma)};
          call_from(origin, comm, port, calls);
          EXPECT_NONE(origin, count_wrong(calls.whole, biased, 1e-5));
          EXPECT_NONE(
              origin,
              count_wrong(calls.share, [&](std::size_t i, std::size_t j) { return total(mine.first + i, j); }, 1e-5));
          EXPECT_NONE(origin, count_wrong(calls.added, added, 1e-4));
          EXPECT_NONE(origin, count_wrong(calls.normed, normed, 1e-4));
        }
      },
      two_teams);
}

TEST_CASE("An int8 layer that gathers its input", "[fused]") {
  on_ranks(
      {2},
      [](Comm& comm) {
        const auto x = random_grid<std::int8_t>(m, k, 7), w = random_grid<std::int8_t>(k, n, comm.rank());
        const std::vector<float> row_scales = random_line<float>(m, 3), column_scales = random_line<float>(n, 4);
        const kohort::Share mine = kohort::share_of(m, comm.rank(), comm.size());
        const auto product = [&](std::size_t i, std::size_t j) {
          double total = 0;
          for (std::size_t d = 0; d < k; ++d) total += x(i, d) * w(d, j);
          return total * row_scales[i] * column_scales[j];
        };
        const auto port = comm.open_port();
        for (const Origin& origin : origins) {
          const GatheringLayer calls{to_device(HostGrid<std::int8_t>(&x(mine.first, 0), mine.count, k)), to_device(w),
                                     to_device(std::span(row_scales).subspan(mine.first, mine.count)),
                                     to_device(column_scales), Grid<float>("y", m, n)};
          call_from(origin, comm, port, calls);
          EXPECT_NONE(origin, count_wrong(calls.y, product, 1e-6, 1e-6));
        }
      },
      two_teams);
}

TEST_CASE("A host call's tiles of a product run beside its collectives, in a plan too", "[fused]") {
  on_ranks(
      {2},
      [](Comm& comm) {
        kohort::detail::least_device_tile = 16;
        const HostGrid<double> total = summed_products(2);
        const kohort::Share mine = kohort::share_of(m, comm.rank(), 2);
        const std::vector<float> shift = random_line<float>(n, 1);
        const Grid<float> x = random_on_device<float>(m, k, comm.rank()),
                          w = random_on_device<float>(k, n, 50 + comm.rank());
        const Grid<float> whole("whole", m, n), share("share", mine.count, n), scaled("scaled", m, 3);
        const Grid<std::int8_t> codes("codes", mine.count, 64), ones("ones", 64, 3), kept("kept", m, 64);
        Kokkos::deep_copy(codes, static_cast<std::int8_t>(comm.rank() + 1));
        Kokkos::deep_copy(ones, 1);
        kohort::Plan plan(comm);
        kohort::linear_all_reduce(plan, x, w, whole, kohort::bias(to_device(shift)), Direct{});
        kohort::linear_reduce_scatter(plan, x, w, share, Direct{});
        kohort::all_gather_linear(plan, kohort::dequantized(codes, 0.5F),
                                  kohort::dequantized(ones, Line<float>(to_device(std::array{1.0F, 2.0F, 3.0F}))),
                                  scaled, kohort::keep_gathered(kept), Direct{});
        if (comm.rank() == 0) plan.run();
        else plan.start().wait();
        comm.fence();
        const auto code = [](std::size_t i, std::size_t) { return i < 3 ? 1.0 : 2.0; };
        EXPECT_EQ(count_wrong(whole, [&](std::size_t i, std::size_t j) { return total(i, j) + shift[j]; }, 1e-5), 0U);
        EXPECT_EQ(count_wrong(share, rows_of(total, mine), 1e-5), 0U);
        EXPECT_EQ(
            count_wrong(scaled, [&](std::size_t i, std::size_t j) { return 32 * code(i, j) * wide(j + 1); }, 0), 0U);
        EXPECT_EQ(count_wrong(kept, code, 0), 0U);
        EXPECT_ERROR((kohort::linear_reduce_scatter(comm, x, w, whole, Direct{}), comm.fence()), invalid_argument,
                     "shape of the output");
      },
      two_teams);
}

TEST_CASE("Layers with no communication, on an instance and on a league", "[fused]") {
  on_ranks({1}, [](Comm& comm) {
    constexpr std::size_t depth = 4, width = 70;
    const HostGrid<float> x = random_grid<float>(m, depth, 1), stacked = random_grid<float>(2 * depth, width, 2);
    const auto code = [](std::size_t d, std::size_t j) { return static_cast<int>((5 * d + j) % 16) - 8; };
    const HostGrid<kohort::Int4Pair> pairs("pairs", depth / 2, width);
    for (std::size_t e = 0; e < pairs.size(); ++e)
      pairs.data()[e] = {code(e / width * 2, e % width), code(e / width * 2 + 1, e % width)};
    const HostGrid<double> product("product", m, width), grouped("grouped", m, width);
    add_product(product, x, [&](std::size_t d, std::size_t j) { return (code(d, j) - 1) / 4.0; }, depth);
    add_product(rows_of(grouped, {0, 2}), rows_of(x, {0, 2}), stacked, depth);
    add_product(rows_of(grouped, {2, 2}), rows_of(x, {2, 2}), rows_of(stacked, {depth, depth}), depth);
    const auto squared = [&](std::size_t i, std::size_t j) { return product(i, j) * product(i, j); };
    const std::vector<float> gamma = random_line<float>(width, 2);
    const auto normed = [&](std::size_t i, std::size_t j) {
      double squares = 0;
      for (std::size_t c = 0; c < width; ++c) squares += squared(i, c) * squared(i, c);
      return gamma[j] * squared(i, j) / std::sqrt(squares / width + epsilon);
    };
    const Grid<float> weights = to_device(stacked);
    const auto league = comm.open_league({.teams = 2, .team_size = 32});
    for (const bool in_league : {false, true}) {
      const LocalLayers layers{
          to_device(x),
          Grid<float>("y", m, width),
          Grid<float>("normed", m, width),
          Grid<float>("grouped", m, width),
          kohort::prepack(kohort::dequantized(Grid<kohort::Int4Pair>(to_device(pairs)), 0.25F, kohort::zero_point(1))),
          decltype(LocalLayers::weights)(weights.data(), 2, depth, width),
          to_device(gamma),
          to_device(std::array{0, 2, 4})};
      if (in_league) Kokkos::parallel_for("layers", league.policy(), LocalLayersOnLeague{league, layers});
      else layers.run(comm.space());
      comm.fence();
      EXPECT_EQ(count_wrong(layers.y, squared, 1e-4), 0U);
      EXPECT_EQ(count_wrong(layers.normed, normed, 1e-4), 0U);
      EXPECT_EQ(count_wrong(layers.grouped, grouped, 1e-5), 0U);
    }
  });
}

TEST_CASE("A layer on a grid of two by two ranks", "[fused]") {
  on_ranks(
      {4},
      [](Comm& comm) {
        Comm gathering = comm.split(comm.rank() / 2), summing = comm.split(comm.rank() % 2);
        const HostGrid<double> total = summed_products(2);
        const HostGrid<float> x = random_grid<float>(m, k, summing.rank());
        constexpr std::size_t rows = 4;  // ranks must give equally many
        const kohort::Share given = kohort::share_of(rows, gathering.rank(), 2),
                            kept = kohort::share_of(rows, summing.rank(), 2);
        const auto first = gathering.open_port(), next = summing.open_port();
        for (const Origin& origin : origins) {
          const LayerOfTwoAxes layer{first, next, to_device(HostGrid<float>(&x(given.first, 0), given.count, k)),
                                     random_on_device<float>(k, n, 50 + summing.rank()),
                                     Grid<float>("y", kept.count, n)};
          if (origin.threads > 0) Kokkos::parallel_for("two axes", teams_of(first, origin), layer);
          else
            call_from_host(origin, gathering, [&] {
              kohort::all_gather_linear_reduce_scatter(gathering, summing, layer.x, layer.w, layer.y, Direct{});
            });
          gathering.fence();
          EXPECT_NONE(
              origin,
              count_wrong(layer.y, [&](std::size_t i, std::size_t j) { return total(kept.first + i, j); }, 1e-5));
        }
      },
      two_teams);
}

TEST_CASE("Tiles, and work during a call", "[fused]") {
  on_ranks(
      {2},
      [](Comm& comm) {
        const auto port = comm.open_port();
        for (const Origin& origin : origins) {
          if (origin.threads == 0) continue;
          const Overlapped kernel{port, Grid<float>("tiled", m, n), ramp<float>(2000, comm.rank()),
                                  Array<int>("workers", 1)};
          Kokkos::parallel_for("overlapped", teams_of(port, origin), kernel);
          comm.fence();
          EXPECT_NONE(origin, off_ramp(kernel.tiled, 1, 2));
          EXPECT_NONE(origin, off_ramp(kernel.data, 1, 2));
          EXPECT_NONE(origin, off_ramp(kernel.workers, origin.threads));
        }
      },
      two_teams);
}

TEST_CASE("Tokens reach their experts in order, and come back", "[fused]") {
  on_ranks(
      {2},
      [](Comm& comm) {
        constexpr int experts = 5, top_k = 2;
        constexpr std::size_t tokens = 7, width = 6, capacity = 2 * tokens * top_k;
        const auto choice = [](int rank, std::size_t pair) { return static_cast<int>((pair * pair + rank) % experts); };
        const kohort::Routing routing(comm, {experts, top_k, tokens, capacity});
        const HostGrid<float> arrivals("arrivals", capacity, width);
        std::size_t row = 0;
        for (std::size_t e = 0; e < routing.experts().count; ++e)
          for (int rank = 0; rank < comm.size(); ++rank)
            for (std::size_t pair = 0; pair < tokens * top_k; ++pair)
              if (choice(rank, pair) == static_cast<int>(routing.experts().first + e))
                std::copy_n(&random_grid<float>(tokens, width, rank)(pair / top_k, 0), width, &arrivals(row++, 0));
        const HostGrid<float> own = random_grid<float>(tokens, width, comm.rank()),
                              weights = random_grid<float>(tokens, top_k, 9);
        const auto weighted = [&](std::size_t t, std::size_t j) {
          return (wide(weights(t, 0)) + weights(t, 1)) * own(t, j);
        };
        const auto port = comm.open_port();
        for (const Origin& origin : origins) {
          const ThereAndBack calls{
              routing,
              to_device(own),
              Grid<float>("received", capacity, width),
              to_device(weights),
              Grid<float>("out", tokens, width),
              filled(Grid<int>("chosen", tokens, top_k), [&](std::size_t pair) { return choice(comm.rank(), pair); })};
          call_from(origin, comm, port, calls);
          EXPECT_NONE(origin, count_wrong(calls.received, arrivals, 0));
          EXPECT_NONE(origin, count_wrong(calls.out, weighted, 1e-6));
        }
      },
      two_teams);
}

}  // namespace test
