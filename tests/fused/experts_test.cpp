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
  std::size_t padding_period = 0;  ///< If not 0, three pairs in each run of so many are padding.

  [[nodiscard]] std::size_t tokens_of(int rank) const { return rank == 1 ? 0 : tokens + rank; }
  [[nodiscard]] HostGrid<float> values(int rank) const { return random_grid<float>(tokens_of(rank), width, rank); }
  [[nodiscard]] HostGrid<int> choices(int rank) const {
    const HostGrid<int> chosen = random_grid<int>(tokens_of(rank), top_k, 10 + rank);
    for (std::size_t i = 0; i < chosen.size(); ++i)
      chosen.data()[i] = all_to_last ? experts - 1 : chosen.data()[i] % experts;
    for (std::size_t i = 0; i < chosen.size(); ++i)
      if (padding_period != 0 && i % padding_period < 3) chosen.data()[i] = -1;
    return chosen;
  }
  [[nodiscard]] std::size_t capacity(int ranks) const { return (tokens + ranks) * top_k * ranks; }
  [[nodiscard]] Routing<> routing(const Comm& comm) const {
    return Routing(comm, {experts, static_cast<int>(top_k), tokens + comm.size(), capacity(comm.size())});
  }

  /// What a rank should receive, and where each of its experts' rows end.
  HostGrid<float> arrivals(int ranks, Share local, std::vector<std::size_t>& ends) const {
    const HostGrid<float> rows("rows", capacity(ranks), width);
    std::size_t row = 0;
    for (std::size_t expert = local.first; expert < local.first + local.count; ++expert, ends.push_back(row))
      for (int rank = 0; rank < ranks; ++rank) {
        const HostGrid<float> its = values(rank);
        const HostGrid<int> chosen = choices(rank);
        for (std::size_t pair = 0; pair < chosen.size(); ++pair)
          if (chosen.data()[pair] == static_cast<int>(expert))
            std::copy_n(&its(pair / top_k, 0), width, &rows(row++, 0));
      }
    return rows;
  }
};

const Mixture mixtures[] = {{7, 2, 9, 5, false},    {2, 3, 4, 33, false},   {5, 2, 6, 8, true},
                            {5, 2, 9, 5, false, 7}, {3, 2, 4, 5, false, 3}, {4, 2, 150, 1100, false, 31}};

}  // namespace

TEST_CASE("Tokens reach their experts in order, and come back as a weighted sum", "[fused][any]") {
  on_ranks({1, 2, 3}, [](Comm& comm) {
    for (const Mixture& m : mixtures)
      for (const bool kernel : {false, true}) {
        const Routing<> routing = m.routing(comm);
        const HostGrid<float> tokens = m.values(comm.rank());
        const HostGrid<int> chosen = m.choices(comm.rank());
        const Grid<float> sent = to_device(tokens), received("received", m.capacity(comm.size()), m.width);
        const Grid<int> experts = to_device(chosen);
        FROM(kernel, comm, dispatch(caller, routing, sent, experts, received));
        std::vector<std::size_t> starts{0};
        const Share local = routing.experts();
        EXPECT_EQ(count_wrong(received, m.arrivals(comm.size(), local, starts), 0), 0U);
        EXPECT(to_vector(routing.starts()) == starts);

        // Expert e multiplies by e + 1.
        const HostGrid<float> rows = to_host(received);
        for (std::size_t e = 0; e < local.count; ++e)
          for (std::size_t i = starts[e] * m.width; i < starts[e + 1] * m.width; ++i)
            rows.data()[i] *= static_cast<float>(local.first + e + 1);
        const HostGrid<float> weights = random_grid<float>(tokens.extent(0), m.top_k, 99);
        for (std::size_t pair = 0; pair < chosen.size(); ++pair)
          if (chosen.data()[pair] == -1) weights.data()[pair] = NAN;
        const Grid<float> results = to_device(rows), factors = to_device(weights);
        const Grid<Half> out = random_on_device<Half>(tokens.extent(0), m.width, 5);
        FROM(kernel, comm, combine(caller, routing, results, factors, out));
        const auto expected = [&](std::size_t t, std::size_t j) {
          double factor = 0;
          for (std::size_t k = 0; k < m.top_k; ++k)
            if (chosen(t, k) != -1) factor += wide(weights(t, k)) * (chosen(t, k) + 1);
          return factor * tokens(t, j);
        };
        EXPECT_EQ(count_wrong(out, expected, 1e-5, 0x1p-11), 0U);
      }
  });
}

TEST_CASE("Tokens can travel quantized, by row or by group", "[fused][any]") {
  on_ranks({3}, [](Comm& comm) {
    const Mixture m{4, 2, 9, 256, false, 11};
    const Routing<> routing = m.routing(comm);
    std::vector<std::size_t> ends;
    const HostGrid<float> expected = m.arrivals(3, routing.experts(), ends);
    const Grid<float> tokens = to_device(m.values(comm.rank())), by_group("scales", m.capacity(3), 2);
    const Grid<int> chosen = to_device(m.choices(comm.rank()));
    const Grid<std::int8_t> codes("codes", m.capacity(3), m.width);
    const auto check = [&](const auto& scales) {
      dispatch(comm, routing, tokens, chosen, codes, scales);
      const std::vector<std::int8_t> code = to_vector(codes);
      const std::vector<float> scale = to_vector(scales);
      const auto decoded = [&](std::size_t i, std::size_t j) {
        return wide(code[i * m.width + j]) * scale[(i * m.width + j) / (code.size() / scale.size())];
      };
      EXPECT_EQ(count_wrong(expected, decoded, 1.001 / 254), 0U);
    };
    check(Line<float>("by row", m.capacity(3)));
    check(by_group);
  });
}

TEST_CASE("A bad expert or a full buffer is an error on every rank, and the communicator goes on", "[fused][any]") {
  on_ranks({3}, [](Comm& comm) {
    const Mixture m{3, 2, 4, 8, true};
    const Routing<> routing = m.routing(comm);
    const Grid<float> tokens = to_device(m.values(comm.rank())), small("small", 19, 8),
                      weights("weights", tokens.extent(0), 2);
    const auto attempt = [&](bool kernel, int last_expert) {
      const HostGrid<int> choices = m.choices(comm.rank());
      if (comm.rank() == 2) choices(5, 1) = last_expert;
      const Grid<int> chosen = to_device(choices);
      FROM(kernel, comm, dispatch(caller, routing, tokens, chosen, small));
    };
    EXPECT_ERROR(attempt(false, 2), invalid_argument, "20 rows are to arrive at rank 2, whose buffer holds 19");
    EXPECT_ERROR((combine(comm, routing, small, weights, tokens), comm.fence()), invalid_argument,
                 "dispatch that succeeded");
    for (const int bad : {-2, 3}) {
      const std::string words = fmt::format("a token of rank 2 names expert {}, and there are 3", bad);
      EXPECT_ERROR(attempt(false, bad), invalid_argument, words);
    }
    EXPECT_ERROR(attempt(true, 3), invalid_argument, "names expert 3");
    const HostGrid<std::uint64_t> all_ones("all ones", tokens.extent(0), 2);
    if (comm.rank() == 2) all_ones(5, 1) = ~std::uint64_t{0};
    EXPECT_ERROR((dispatch(comm, routing, tokens, to_device(all_ones), small), comm.fence()), invalid_argument,
                 "a token of rank 2 names expert");
    EXPECT_EQ(count_wrong(small, [](std::size_t, std::size_t) { return 0; }, 0), 0U);
    attempt(false, -1);  // padding takes no room
    EXPECT_EQ(to_vector(routing.starts())[1], comm.rank() == 2 ? 19U : 0U);
    attempt(false, 0);
    EXPECT_EQ(to_vector(routing.starts())[1], comm.rank() == 0 ? 1U : comm.rank() == 1 ? 0U : 19U);
    EXPECT_ERROR(Routing(comm, {.experts = 0}), invalid_argument, "at least 1");
  });
}
