#include "matrices.hpp"

using namespace kohort;
using namespace test;

namespace {

/// Ranks have different numbers of tokens, and rank 1 has none.
struct Mixture {
  int experts;
  std::size_t top_k;
  std::size_t tokens;
  std::size_t width;
  bool all_to_last;

  [[nodiscard]] std::size_t tokens_of(int rank) const { return rank == 1 ? 0 : tokens + rank; }
  [[nodiscard]] Grid<float> values(int rank) const { return random_grid<float>(tokens_of(rank), width, rank); }
  [[nodiscard]] Grid<int> choices(int rank) const {
    const Grid<int> chosen = random_grid<int>(tokens_of(rank), top_k, 10 + rank);
    for (std::size_t i = 0; i < chosen.size(); ++i)
      chosen.data()[i] = all_to_last ? experts - 1 : chosen.data()[i] % experts;
    return chosen;
  }
  [[nodiscard]] std::size_t capacity(int ranks) const { return (tokens + ranks) * top_k * ranks; }
  [[nodiscard]] Routing<> routing(const Comm& comm) const {
    return Routing(comm, {experts, static_cast<int>(top_k), tokens + comm.size(), capacity(comm.size())});
  }

  /// What a rank should receive, and where each of its experts' rows end.
  Grid<float> arrivals(int ranks, Share local, std::vector<std::size_t>& ends) const {
    const Grid<float> rows("rows", capacity(ranks), width);
    std::size_t row = 0;
    for (std::size_t expert = local.first; expert < local.first + local.count; ++expert, ends.push_back(row))
      for (int rank = 0; rank < ranks; ++rank) {
        const Grid<float> its = values(rank);
        const Grid<int> chosen = choices(rank);
        for (std::size_t pair = 0; pair < chosen.size(); ++pair)
          if (chosen.data()[pair] == static_cast<int>(expert))
            std::copy_n(&its(pair / top_k, 0), width, &rows(row++, 0));
      }
    return rows;
  }
};

const Mixture mixtures[] = {{7, 2, 9, 5, false}, {2, 3, 4, 33, false}, {5, 2, 6, 8, true}, {4, 2, 150, 1100, false}};

}  // namespace

TEST_CASE("Tokens reach their experts in order, and come back as a weighted sum", "[fused][any]") {
  on_ranks({1, 2, 3}, [](Comm& comm) {
    for (const Mixture& m : mixtures)
      for (const bool kernel : {false, true}) {
        const Routing<> routing = m.routing(comm);
        const Grid<float> tokens = m.values(comm.rank()), received("received", m.capacity(comm.size()), m.width);
        const Grid<int> chosen = m.choices(comm.rank());
        from(kernel, comm, [&](auto& caller, int, int) { dispatch(caller, routing, tokens, chosen, received); });
        std::vector<std::size_t> starts{0};
        const Share local = routing.experts();
        EXPECT_EQ(count_wrong(received, m.arrivals(comm.size(), local, starts), 0), 0U);
        EXPECT(std::ranges::equal(starts, std::span(routing.starts().data(), routing.starts().size())));

        // Expert e multiplies by e + 1.
        for (std::size_t e = 0; e < local.count; ++e)
          for (std::size_t i = starts[e] * m.width; i < starts[e + 1] * m.width; ++i)
            received.data()[i] *= static_cast<float>(local.first + e + 1);
        const Grid<float> weights = random_grid<float>(tokens.extent(0), m.top_k, 99);
        const Grid<Half> out("out", tokens.extent(0), m.width);
        from(kernel, comm, [&](auto& caller, int, int) { combine(caller, routing, received, weights, out); });
        const auto expected = [&](std::size_t t, std::size_t j) {
          double factor = 0;
          for (std::size_t k = 0; k < m.top_k; ++k) factor += wide(weights(t, k)) * (chosen(t, k) + 1);
          return factor * tokens(t, j);
        };
        EXPECT_EQ(count_wrong(out, expected, 1e-5, 0x1p-11), 0U);
      }
  });
}

TEST_CASE("Tokens can travel quantized, by row or by group", "[fused][any]") {
  on_ranks({3}, [](Comm& comm) {
    const Mixture m{4, 2, 9, 256, false};
    const Routing<> routing = m.routing(comm);
    std::vector<std::size_t> ends;
    const Grid<float> expected = m.arrivals(3, routing.experts(), ends), by_group("scales", m.capacity(3), 2);
    const Grid<std::int8_t> codes("codes", m.capacity(3), m.width);
    const Line<float> by_row("scales", m.capacity(3));
    dispatch(comm, routing, m.values(comm.rank()), m.choices(comm.rank()), codes, by_row);
    EXPECT_EQ(count_wrong(
                  expected, [&](std::size_t i, std::size_t j) { return wide(codes(i, j)) * by_row(i); }, 1.001 / 254),
              0U);
    dispatch(comm, routing, m.values(comm.rank()), m.choices(comm.rank()), codes, by_group);
    EXPECT_EQ(count_wrong(
                  expected, [&](std::size_t i, std::size_t j) { return wide(codes(i, j)) * by_group(i, j / 128); },
                  1.001 / 254),
              0U);
  });
}

TEST_CASE("A bad expert or a full buffer is an error on every rank, and the communicator goes on", "[fused][any]") {
  on_ranks({3}, [](Comm& comm) {
    const Mixture m{3, 2, 4, 8, true};
    const Routing<> routing = m.routing(comm);
    const Grid<float> tokens = m.values(comm.rank()), small("small", 19, 8), weights("weights", tokens.extent(0), 2);
    const Grid<int> chosen = m.choices(comm.rank());
    EXPECT_ERROR(dispatch(comm, routing, tokens, chosen, small), invalid_argument,
                 "20 rows are to arrive at rank 2, whose buffer holds 19");
    EXPECT_ERROR(combine(comm, routing, small, weights, tokens), invalid_argument, "dispatch that succeeded");
    for (const int bad : {-1, 3}) {
      if (comm.rank() == 2) chosen(5, 1) = bad;
      const std::string words = fmt::format("a token of rank 2 names expert {}, and there are 3", bad);
      EXPECT_ERROR(dispatch(comm, routing, tokens, chosen, small), invalid_argument, words);
    }
    EXPECT_ERROR(from(true, comm, [&](auto& caller, int, int) { dispatch(caller, routing, tokens, chosen, small); }),
                 invalid_argument, "names expert 3");
    EXPECT_EQ(count_wrong(small, [](std::size_t, std::size_t) { return 0; }, 0), 0U);
    if (comm.rank() == 2) chosen(5, 1) = 0;
    dispatch(comm, routing, tokens, chosen, small);
    EXPECT_EQ(routing.starts()(1), comm.rank() == 0 ? 1U : comm.rank() == 1 ? 0U : 19U);
    EXPECT_ERROR(Routing(comm, {.experts = 0}), invalid_argument, "at least 1");
  });
}
