// Reductions whose arithmetic a GPU does in its own way.

#include "arrays.hpp"
#include "origins.hpp"

namespace test {
namespace {

using Lowest = kohort::Located<float>;

/// x -> scale * x + shift. Composing two is associative, and not commutative.
struct Affine {
  std::uint32_t scale, shift;
  bool operator==(const Affine&) const = default;
};

struct Compose {
  KOKKOS_FUNCTION Affine operator()(Affine a, Affine b) const {
    return {a.scale * b.scale, a.shift * b.scale + b.shift};
  }
};

struct OddReductions {
  Array<kohort::Half> halves;
  Array<Lowest> located;
  Array<Affine> maps;

  template <class C>
  KOKKOS_FUNCTION void operator()(C&& caller) const {
    kohort::all_reduce(caller, halves, kohort::average, Direct{});
    kohort::all_reduce(caller, located, kohort::min_loc, Direct{});
    kohort::all_reduce(caller, maps, kohort::ordered(Compose{}), Direct{});
  }
};

/// It is too large to be a kernel's argument.
struct LargestByTable {
  int score[1100];
  KOKKOS_FUNCTION int operator()(int a, int b) const { return score[a] < score[b] ? b : a; }
};

struct SumOfRows {
  int rank;
  KOKKOS_FUNCTION void operator()(int i, double& total) const { total += i + rank; }
};

}  // namespace

TEST_CASE("Narrow floats, located minima and a functor in order", "[reductions]") {
  on_ranks(
      {3},
      [](Comm& comm) {
        constexpr std::size_t count = 90;
        const int rank = comm.rank();
        std::vector<Lowest> located(count);
        std::vector<Affine> maps(count), composed(count);
        for (std::uint32_t i = 0; i < count; ++i) {
          // Two ranks tie for the minimum.
          located[i] = {rank == static_cast<int>(i % 3) ? 1.0F : -1.0F, rank};
          maps[i] = {rank + 2U, i};
          composed[i] = {24, 12 * i + 4 * i + i};
        }
        const auto port = comm.open_port();
        for (const Origin& origin : origins) {
          // The sum is past the largest Half, so it must be kept in float.
          const auto large = [](int of, std::size_t i) { return 32768.0F + 32.0F * static_cast<float>(i + of); };
          const OddReductions calls{
              filled(Array<kohort::Half>("halves", count), [&](std::size_t i) { return large(rank, i); }),
              to_device(located), to_device(maps)};
          call_from(origin, comm, port, calls);
          const auto halves = to_vector(calls.halves);
          const auto lowest = to_vector(calls.located);
          std::size_t wrong_halves = 0, wrong_minima = 0;
          for (std::size_t i = 0; i < count; ++i) {
            wrong_halves += static_cast<float>(halves[i]) != large(1, i) ? 1 : 0;
            wrong_minima += lowest[i].value != -1.0F || lowest[i].index != (i % 3 == 0 ? 1 : 0) ? 1 : 0;
          }
          EXPECT_NONE(origin, wrong_halves);
          EXPECT_NONE(origin, wrong_minima);
          EXPECT(to_vector(calls.maps) == composed);
        }
      },
      two_teams);
}

TEST_CASE("A functor of more than 4 KiB", "[reductions]") {
  on_ranks({2},
           [](Comm& comm) {
             LargestByTable reversed{};
             for (int i = 0; i < 1100; ++i) reversed.score[i] = -i;
             const Array<int> data = ramp<int>(1000, 7 * comm.rank());
             kohort::all_reduce(comm, data, reversed, Direct{});
             comm.fence();
             EXPECT_EQ(off_ramp(data, 0), 0U);
           },
           {.teams = 1});
}

TEST_CASE("A reduction over the ranks of a kernel's result", "[reductions]") {
  on_ranks({2}, [](Comm& comm) {
    double total = 0;
    kohort::parallel_reduce(comm, 1000, SumOfRows{comm.rank()}, total);
    EXPECT_EQ(total, 2 * 499500.0 + 1000);
  });
}

}  // namespace test
