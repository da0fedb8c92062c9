#include <cmath>
#include <cstring>
#include <random>

#include "harness/ranks.hpp"

using namespace test;
using namespace kohort;

namespace {

float awkward(int rank, std::size_t i) {
  return std::array{1e8F, 1.0F, -1e8F, 1.0F, 3e-4F, 7e7F, -0.1F}[(rank + i) % 7] * static_cast<float>(1 + i % 3);
}

float left_to_right(int ranks, std::size_t i) {
  float total = awkward(0, i);
  for (int r = 1; r < ranks; ++r) total += awkward(r, i);
  return total;
}

std::vector<float> awkward_data(int rank, std::size_t count) {
  std::vector<float> data(count);
  for (std::size_t i = 0; i < count; ++i) data[i] = awkward(rank, i);
  return data;
}

template <class Op>
void expect_left_to_right(Comm& comm, Op op) {
  for (const std::size_t count : {1, 8, 9, 1024, 1025, 4097, 8193, 300001}) {
    const Kokkos::View<float*> in = to_device(awkward_data(comm.rank(), count));
    std::vector<float> everywhere(count), at_root(count), share(count / comm.size());
    all_reduce(comm, in, mirrored(everywhere), op);
    kohort::reduce(comm, in, mirrored(at_root), op, 1);
    reduce_scatter(comm, Kokkos::View<float*>(in.data(), share.size() * comm.size()), mirrored(share), op);
    int wrong = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const float expected = left_to_right(comm.size(), i);
      wrong += everywhere[i] != expected || (comm.rank() == 1 && at_root[i] != expected) ? 1 : 0;
      if (i < share.size()) wrong += share[i] != left_to_right(comm.size(), comm.rank() * share.size() + i) ? 1 : 0;
    }
    EXPECT_EQ(wrong, 0);
  }
}

}  // namespace

TEST_CASE("all ranks get the same bits from every algorithm", "[any][reproducibility]") {
  for (const char* algorithm :
       {"automatic", "ring", "recursive_doubling", "halving_doubling", "bruck", "double_binary_tree", "pipelined"})
    on_ranks({4, 7},
             [](Comm& comm) {
               for (const std::size_t count : {1, 5000}) {
                 std::vector<float> result = awkward_data(comm.rank(), count);
                 std::vector<float> again = result;
                 all_reduce(comm, mirrored(result), sum);
                 all_reduce(comm, mirrored(again), sum);
                 broadcast(comm, mirrored(again), 0);
                 EXPECT(result == again);
               }
             },
             {.algorithm = algorithm});
}

TEST_CASE("ordered is the left-to-right fold at every length", "[any][reproducibility]") {
  on_ranks({2, 4, 7}, [](Comm& comm) { expect_left_to_right(comm, ordered(sum)); });
  on_ranks({5}, [](Comm& comm) { expect_left_to_right(comm, sum); }, {.ordered = true, .hosts = {1, 0, 1, 0, 2}});
}

TEST_CASE("ordered allows a functor that does not commute", "[any][reproducibility]") {
  on_ranks({5}, [](Comm& comm) {
    const auto append = ordered([](long a, long b) { return 10 * a + b; });
    const long all = std::stol(std::string("12345").substr(0, comm.size()));
    EXPECT_EQ(all_reduce(comm, comm.rank() + 1L, append), all);
    EXPECT_EQ(kohort::inclusive_scan(comm, comm.rank() + 1L, append),
              std::stol(std::string("12345").substr(0, comm.rank() + 1)));
  });
}

TEST_CASE("an algorithm that cannot keep order is refused", "[any][reproducibility]") {
  on_ranks({2},
           [](Comm& comm) {
             EXPECT_ERROR(all_reduce(comm, 1.0, sum, Policy<topology::Flat, algorithm::Ring>{}), invalid_argument,
                          "ordered", "rank order");
             EXPECT_EQ(all_reduce(comm, 1.0, sum), 2.0);
           },
           {.ordered = true});
  on_ranks({2}, [](Comm& comm) { EXPECT_ERROR(all_reduce(comm, 1.0, ordered(sum)), invalid_argument, "rank order"); },
           {.algorithm = "ring"});
}

TEST_CASE("narrow floats round once", "[any][reproducibility]") {
  on_ranks({7}, [](Comm& comm) {
    for (const std::size_t count : {1, 100000}) {
      const auto in = to_device(std::vector<BFloat16>(count, comm.rank() == 0 ? 256.0F : 1.0F));
      std::vector<BFloat16> out(count);
      // 262 on seven ranks; adding the ones one at a time would stay at 256.
      const float expected = BFloat16(static_cast<float>(255 + comm.size()));
      all_reduce(comm, in, mirrored(out), ordered(sum));
      EXPECT(out.front() == expected && out.back() == expected && expected > 256);
      all_reduce(comm, in, mirrored(out), sum);
      if (shares_memory(comm)) EXPECT(out.front() == expected && out.back() == expected);
    }
  });
}

TEST_CASE("ExactSum gives one answer on any number of ranks and threads", "[any][reproducibility]") {
  const WithVariable threads("KOKKOS_NUM_THREADS", "2");
  on_ranks({1, 2, 3}, [](Comm& comm) {
    // Pairs that cancel, over 600 orders of magnitude, and three terms that leave 1 + 2^-52.
    std::vector<double> terms{1, 0x1p-53, 0x1p-1000};
    std::mt19937_64 random(5);
    for (int i = 0; i < 5000; ++i) {
      terms.push_back(std::ldexp(static_cast<double>(random() >> 11), static_cast<int>(random() % 1900) - 1000));
      terms.push_back(-terms.back());
    }
    std::shuffle(terms.begin(), terms.end(), random);
    const auto data = to_device(terms);
    const std::size_t begin = terms.size() * comm.rank() / comm.size();
    const std::size_t end = terms.size() * (comm.rank() + 1) / comm.size();
    ExactSum total;
    kohort::parallel_reduce(
        comm, "exact", Kokkos::RangePolicy<>(begin, end), KOKKOS_LAMBDA(int i, ExactSum& acc) { acc += data(i); },
        total);
    EXPECT_EQ(total.value(), 1 + 0x1p-52);

    std::vector<ExactSum> many(200, ExactSum(comm.rank() == 0 ? 1e100 : 0.1));
    many.back() += comm.rank() == 0 ? -1e100 : 0;
    all_reduce(comm, mirrored(many), sum, Policy<topology::Flat, algorithm::Ring>{});
    EXPECT_EQ(many.back().value(), 0.1 * (comm.size() - 1));
  });
}

namespace {

struct Largest {
  using value_type = int;
  KOKKOS_FUNCTION void operator()(int i, int& best) const { best = i > best ? i : best; }
  KOKKOS_FUNCTION void init(int& best) const { best = -1; }
  KOKKOS_FUNCTION void join(int& a, const int& b) const { a = b > a ? b : a; }
#if KOKKOS_VERSION < 30700
  KOKKOS_FUNCTION void join(volatile int& a, const volatile int& b) const { a = b > a ? b : a; }
#endif
};

/// Each rank's values are negative, so a skipped `init` shows.
struct TaggedLoops {
  struct Highest {};
  struct Norm {};
  struct Twice {};
  using value_type = double;
  double mine;

  KOKKOS_FUNCTION void operator()(Highest, int i, double& best) const { join(Highest{}, best, -mine - i); }
  KOKKOS_FUNCTION void init(Highest, double& best) const { best = -1e9; }
  KOKKOS_FUNCTION void join(Highest, double& a, const double& b) const { a = b > a ? b : a; }
  KOKKOS_FUNCTION void operator()(Norm, const Team&, double& squares) const { squares += mine * mine; }
  KOKKOS_FUNCTION void final(Norm, double& squares) const { squares = ::sqrt(squares); }
  KOKKOS_FUNCTION void operator()(Twice, int, double& total) const { total += mine; }
  KOKKOS_FUNCTION void final(Twice, double& total) const { total = 2 * total + 1; }
};

/// The least and the greatest of the indices from `first` on, and then their distance.
struct ArrayRange {
  using value_type = long[];
  unsigned value_count = 3;
  long first;

  KOKKOS_FUNCTION void operator()(int i, long* range) const {
    const long one[] = {first + i, first + i};
    join(range, one);
  }
  KOKKOS_FUNCTION void init(long* range) const { range[0] = 1000, range[1] = range[2] = -1000; }
  KOKKOS_FUNCTION void join(long* a, const long* b) const {
    a[0] = b[0] < a[0] ? b[0] : a[0];
    a[1] = b[1] > a[1] ? b[1] : a[1];
  }
  KOKKOS_FUNCTION void final(long* range) const { range[2] = range[1] - range[0]; }
};

struct ArrayCounts {
  using value_type = int[];
  unsigned value_count = 2;
  KOKKOS_FUNCTION void operator()(int i, int* counts) const { ++counts[i % 2]; }
};

struct SquaredSum : Kokkos::Sum<int, Kokkos::HostSpace> {
  using reducer = SquaredSum;
  explicit SquaredSum(int& total) : Kokkos::Sum<int, Kokkos::HostSpace>(total) {}
  KOKKOS_FUNCTION void final(int& total) const { total *= total; }
};

}  // namespace

TEST_CASE("parallel_reduce honours tags, init, join, final and arrays", "[any][reproducibility]") {
  on_ranks({2}, [](Comm& comm) {
    const TaggedLoops loops{3.0 + comm.rank()};
    double result = 0;
    kohort::parallel_reduce(comm, Kokkos::RangePolicy<TaggedLoops::Highest>(0, 9), loops, result);
    EXPECT_EQ(result, -3.0);
    kohort::parallel_reduce(comm, Kokkos::TeamPolicy<TaggedLoops::Norm>(1, 1), loops, result);
    EXPECT_EQ(result, 5.0);
    const Kokkos::View<double, Kokkos::HostSpace> view("view");
    kohort::parallel_reduce(comm, Kokkos::RangePolicy<TaggedLoops::Twice>(0, 10), loops, view);
    EXPECT_EQ(view(), 141.0);

    long range[3] = {};
    kohort::parallel_reduce(comm, 10, ArrayRange{.first = 5 + 100 * comm.rank()}, range);
    EXPECT(range[0] == 5 && range[1] == 114 && range[2] == 109);
    std::vector<int> counts(2);
    kohort::parallel_reduce(comm, 3 + 2 * comm.rank(), ArrayCounts{}, counts.data());
    EXPECT(counts == std::vector{5, 3});
    int squared = 0;
    kohort::parallel_reduce(comm, 1 + comm.rank(), KOKKOS_LAMBDA(int, int& n) { ++n; }, SquaredSum(squared));
    EXPECT_EQ(squared, 9);
  });
}

TEST_CASE("parallel_reduce takes Kokkos's kinds of result", "[any][reproducibility]") {
  on_ranks({3}, [](Comm& comm) {
    const int n = 10 * (comm.rank() + 1);
    const auto count = KOKKOS_LAMBDA(int, int& total) { ++total; };
    int total = 0;
    kohort::parallel_reduce(comm, n, count, total);
    EXPECT_EQ(total, 60);
    const Kokkos::View<int, Kokkos::HostSpace> view("view");
    kohort::parallel_reduce(comm, "count", n, count, view);
    EXPECT_EQ(view(), 60);
    kohort::parallel_reduce(comm, n, Largest{}, total);
    EXPECT_EQ(total, 29);
    double least = 0;
    kohort::parallel_reduce(
        comm, "two", n,
        KOKKOS_LAMBDA(int i, int& rows, double& low) {
          ++rows;
          low = -i < low ? -i : low;
        },
        total, Kokkos::Min<double>(least));
    EXPECT(total == 60 && least == -29);
  });
}
