// Types by reductions, with one algorithm.

#include <cmath>
#include <complex>
#include <cstring>
#include <limits>

#include "harness/ranks.hpp"

using namespace test;
using kohort::BFloat16;
using kohort::Half;
using OneShot = kohort::Policy<kohort::topology::Flat, kohort::algorithm::OneShot>;

namespace {

template <class T>
bool same_bits(const T& a, const T& b) {
  return std::ranges::equal(std::as_bytes(std::span(&a, 1)), std::as_bytes(std::span(&b, 1)));
}

/// Rank r gives `give(r, i)`. The counts reach the inline fold, vector bodies and their tails.
template <class T, class Op>
void expect_reduction(Comm& comm, Op op, const std::function<T(int, int)>& give,
                      const std::function<T(int)>& expected) {
  for (const int count : {1, 17, 1000}) {
    const auto data = std::make_unique<T[]>(count);
    for (int i = 0; i < count; ++i) data[i] = give(comm.rank(), i);
    kohort::all_reduce(comm, mirrored(std::span(data.get(), count)), op, OneShot{});
    int wrong = 0;
    for (int i = 0; i < count; ++i) wrong += same_bits(data[i], expected(i)) ? 0 : 1;
    if (!EXPECT_EQ(wrong, 0)) fmt::print(stderr, "  in {}\n", __PRETTY_FUNCTION__);
  }
}

/// Compares with a fold in `Wide`, which is exact for these inputs.
template <class T, class Wide, class Op>
void expect_fold(Comm& comm, Op op, const std::function<T(int, int)>& give, const std::function<Wide(Wide, Wide)>& fold,
                 int divisor = 1) {
  expect_reduction<T>(comm, op, give, [&](int i) {
    auto total = static_cast<Wide>(give(0, i));  // NOLINT(bugprone-signed-char-misuse): int8 is a number here
    for (int r = 1; r < comm.size(); ++r) total = fold(total, static_cast<Wide>(give(r, i)));
    return static_cast<T>(divisor == 1 ? total : total / static_cast<Wide>(divisor));
  });
}

template <class T>
void check_integers(Comm& comm) {
  using Wide = std::uint64_t;
  const auto any = [](int r, int i) {
    return static_cast<T>((i + 1) * 0x9E3779B97F4A7C15ULL * (2 * r + 1) >> (i % 40));
  };
  expect_fold<T, Wide>(comm, kohort::sum, any, std::plus<>());
  expect_fold<T, Wide>(comm, kohort::product, any, std::multiplies<>());
  const auto extremes = [&](int r, int i) {
    return (r + i) % 3 == 0 ? T{0} : (r + i) % 3 == 1 ? std::numeric_limits<T>::max() : any(r, i);
  };
  expect_fold<T, T>(comm, kohort::min, extremes, [](T a, T b) { return std::min(a, b); });
  expect_fold<T, T>(comm, kohort::max, extremes, [](T a, T b) { return std::max(a, b); });
}

template <class T>
void check_floats(Comm& comm) {
  const auto small = [](int r, int i) { return static_cast<T>(static_cast<float>((i * 7 + r * 3) % 11) - 4.5F); };
  expect_fold<T, double>(comm, kohort::sum, small, std::plus<>());
  expect_fold<T, double>(comm, kohort::product, small, std::multiplies<>());
  expect_fold<T, double>(comm, kohort::average, small, std::plus<>(), comm.size());

  // Element i has NaN on rank i in turn; then zeros of both signs; then ordinary numbers and infinities.
  const float nan = std::numeric_limits<float>::quiet_NaN();
  const float infinity = std::numeric_limits<float>::infinity();
  const int size = comm.size();
  const auto special = [=](int r, int i) -> T {
    const bool chosen = r == i % size;
    const int kind = i / size % 4;
    return kind == 0   ? (chosen ? -nan : -infinity)
           : kind == 1 ? (chosen ? -0.0F : 0.0F)
           : kind == 2 ? (chosen ? 0.0F : -0.0F)
                       : (chosen ? -2.0F : 3.0F);
  };
  expect_reduction<T>(comm, kohort::min, special,
                      [=](int i) -> T { return std::array<float, 4>{nan, -0.0F, -0.0F, -2.0F}[i / size % 4]; });
  expect_reduction<T>(comm, kohort::max, special,
                      [=](int i) -> T { return std::array<float, 4>{nan, 0.0F, 0.0F, 3.0F}[i / size % 4]; });
}

/// Rank r gives `value`, less 2 r towards zero, so the average is P - 1 short of it.
template <class T, class P>
void check_large_average(Comm& comm, T value, P policy) {
  const T step = value > 0 ? 1 : -1;
  for (const std::size_t count : {1, 20001}) {
    std::vector<T> data(count, static_cast<T>(value - step * 2 * comm.rank()));
    kohort::all_reduce(comm, mirrored(data), kohort::average, policy);
    EXPECT(data == std::vector<T>(count, static_cast<T>(value - step * (comm.size() - 1))));
  }
}

struct Box {
  double low[20];
  double high[20];
};

struct Enclose {
  int axis;

  KOKKOS_FUNCTION Box operator()(Box a, const Box& b) const {
    if (b.low[axis] < a.low[axis]) a.low[axis] = b.low[axis];
    if (b.high[axis] > a.high[axis]) a.high[axis] = b.high[axis];
    return a;
  }
};

}  // namespace

TEST_CASE("integers of every width wrap, and keep their extremes", "[any][reductions]") {
  on_ranks({2, 3}, [](Comm& comm) {
    check_integers<std::int8_t>(comm);
    check_integers<std::uint8_t>(comm);
    check_integers<std::int16_t>(comm);
    check_integers<std::uint16_t>(comm);
    check_integers<std::int32_t>(comm);
    check_integers<std::uint32_t>(comm);
    check_integers<std::int64_t>(comm);
    check_integers<std::uint64_t>(comm);
    if (comm.size() != 2) return;
    expect_reduction<std::int16_t>(comm, kohort::sum, [](int, int) { return 16384; }, [](int) { return -32768; });
    expect_reduction<std::uint8_t>(
        comm, kohort::sum, [](int r, int) { return r == 0 ? 253 : 5; }, [](int) { return 2; });
  });
}

TEST_CASE("floats of every width, with NaN and signed zeros", "[any][reductions]") {
  on_ranks({2, 3}, [](Comm& comm) {
    check_floats<float>(comm);
    check_floats<double>(comm);
    check_floats<Half>(comm);
    check_floats<BFloat16>(comm);
  });
}

TEST_CASE("logical, bitwise and average", "[any][reductions]") {
  on_ranks({1, 3}, [](Comm& comm) {
    const auto bits = [](int r, int i) { return (i * 2654435761U) >> (r * 5); };
    expect_fold<unsigned, unsigned>(comm, kohort::bit_and, bits, std::bit_and<>());
    expect_fold<unsigned, unsigned>(comm, kohort::bit_or, bits, std::bit_or<>());
    expect_fold<unsigned, unsigned>(comm, kohort::bit_xor, bits, std::bit_xor<>());
    const auto flag = [](int r, int i) { return ((i >> r) & 1) != 0; };
    expect_fold<bool, int>(comm, kohort::logical_and, flag, std::logical_and<>());
    expect_fold<bool, int>(comm, kohort::logical_or, flag, std::logical_or<>());
    expect_fold<bool, int>(comm, kohort::logical_xor, flag, std::not_equal_to<>());
    expect_reduction<int>(
        comm, kohort::logical_and, [](int r, int i) { return (i % 2) * (2 << r); }, [](int i) { return i % 2; });
    // Dividing first would give 0.
    expect_fold<int, int>(
        comm, kohort::average, [](int r, int i) { return (r % 3) * (i % 2 == 0 ? 1 : -1); }, std::plus<>(),
        comm.size());

    using Ring = kohort::Policy<kohort::topology::Flat, kohort::algorithm::Ring>;
    std::vector<int> data(100, 1 + comm.rank());
    kohort::all_reduce(comm, mirrored(data), kohort::average, Ring{});
    EXPECT(data == std::vector<int>(100, (comm.size() + 1) / 2));
    EXPECT_EQ(kohort::reduce(comm, 1 + comm.rank(), kohort::average, 0, Ring{}),
              comm.rank() == 0 ? (comm.size() + 1) / 2 : 1 + comm.rank());
  });
}

TEST_CASE("an average does not overflow, whatever the algorithm and the hosts", "[any][reductions]") {
  const auto check = [](Comm& comm) {
    using Ring = kohort::Policy<kohort::topology::Flat, kohort::algorithm::Ring>;
    check_large_average<std::int8_t>(comm, 100, kohort::Policy<>{});
    check_large_average<std::int8_t>(comm, -128, kohort::Policy<>{});
    check_large_average<int>(comm, 2'000'000'000, Ring{});
    check_large_average<int>(comm, INT_MIN, Ring{});
    check_large_average<std::uint64_t>(comm, UINT64_MAX, Ring{});
    std::vector<Half> halves(20001, 30000);
    kohort::all_reduce(comm, mirrored(halves), kohort::average);
    EXPECT(std::ranges::all_of(halves, [](Half x) { return x == 30000; }));
  };
  on_ranks({2, 4}, check, {.algorithm = "ring"});
  on_ranks({4}, check, {.hosts = {0, 0, 1, 1}});
}

TEST_CASE("complex numbers, located extremes, reducers and structs", "[any][reductions]") {
  on_ranks({3}, [](Comm& comm) {
    const int rank = comm.rank();
    using Complex = Kokkos::complex<double>;
    const auto z = [](int r, int i) { return Complex(r + 1, i % 5 + 1); };
    expect_fold<Complex, Complex>(comm, kohort::sum, z, std::plus<>());
    expect_fold<Complex, Complex>(comm, kohort::product, z, std::multiplies<>());
    EXPECT(kohort::all_reduce(comm, std::complex<float>(rank, 6), kohort::average, OneShot{}) ==
           std::complex<float>(1, 6));

    const auto least =
        kohort::all_reduce(comm, kohort::Located<double>{rank == 0 ? 5.0 : 1.0, 10 - rank}, kohort::min_loc, OneShot{});
    EXPECT(least.value == 1 && least.index == 8);
    const auto most =
        kohort::all_reduce(comm, kohort::Located<float, int>{rank == 1 ? NAN : 1.0F, rank}, kohort::max_loc, OneShot{});
    EXPECT(std::isnan(most.value) && most.index == 1);

    Kokkos::MaxLoc<int, int>::value_type place;
    place.val = 4;
    place.loc = 9 - rank;
    EXPECT_EQ(kohort::all_reduce(comm, place, Kokkos::MaxLoc<int, int>(place), OneShot{}).loc, 7);
    Kokkos::MinMax<int>::value_type range;
    range.min_val = range.max_val = 2 * rank;
    const auto both = kohort::inclusive_scan(comm, range, Kokkos::MinMax<int>(range), OneShot{});
    EXPECT(both.min_val == 0 && both.max_val == 2 * rank);
    EXPECT_EQ(kohort::exclusive_scan(comm, range, Kokkos::MinMax<int>(range), OneShot{}).max_val,
              rank == 0 ? INT_MIN : 2 * rank - 2);

    // An element of five cache lines, and a functor with state.
    std::vector<Box> boxes(300);
    for (std::size_t i = 0; i < boxes.size(); ++i) boxes[i].low[19] = boxes[i].high[19] = static_cast<double>(i) + rank;
    kohort::all_reduce(comm, mirrored(boxes), Enclose{19}, OneShot{});
    EXPECT(boxes[299].low[19] == 299 && boxes[299].high[19] == 301 && boxes[103].high[19] == 105);
  });
}
