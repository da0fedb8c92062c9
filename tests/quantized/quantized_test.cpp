#include "../harness/catch.hpp"
#include "data.hpp"

using namespace test;
using namespace kohort;

namespace {

template <class T>
using Rows = Kokkos::View<T**, Kokkos::LayoutRight>;
template <class T>
using HostRows = Kokkos::View<T**, Kokkos::LayoutRight, Kokkos::HostSpace>;

/// Any bit pattern as a code, NaN and infinity included.
template <class X, class S>
struct Tensor {
  HostRows<X> codes;
  HostRows<S> scales;

  Tensor(int rank, std::size_t rows, std::size_t width, std::size_t group)
      : codes("codes", rows, width), scales("scales", rows, width / group) {
    std::mt19937 random(rank);
    for (X& code : std::span(codes.data(), codes.size())) code = std::bit_cast<X>(static_cast<std::uint8_t>(random()));
    for (S& scale : std::span(scales.data(), scales.size()))
      scale = std::exp(std::uniform_real_distribution<float>(-9, 1)(random));
  }
};

/// The formula, with each product forced through memory.
template <class X, class S, class Out>
HostRows<Out> formula(int ranks, std::size_t rows, std::size_t width, std::size_t group) {
  const HostRows<float> total("total", rows, width);
  const HostRows<Out> result("expected", rows, width);
  for (int rank = 0; rank < ranks; ++rank) {
    const Tensor<X, S> t(rank, rows, width, group);
    for (std::size_t r = 0; r < rows; ++r)
      for (std::size_t h = 0; h < width; ++h) {
        const volatile float product = static_cast<float>(t.codes(r, h)) * static_cast<float>(t.scales(r, h / group));
        result(r, h) = total(r, h) = rank == 0 ? product : total(r, h) + product;
      }
  }
  return result;
}

template <AnyView V>
bool matches(const V& view, const typename V::value_type* expected) {
  const auto found = to_vector(view);
  return std::equal(found.begin(), found.end(), expected, same_bits);
}

template <class X, class S, class Out, class P = Policy<>>
void check_sums(Comm& comm, std::size_t rows, std::size_t width, std::size_t group, P policy = {}) {
  const Tensor<X, S> mine(comm.rank(), rows, width, group);
  const HostRows<Out> expected = formula<X, S, Out>(comm.size(), rows, width, group);
  const auto codes = to_device(mine.codes);
  const auto scales = to_device(mine.scales);
  const Rows<Out> out("out", rows, width);
  quantized_all_reduce(comm, codes, scales, out, policy);
  EXPECT(matches(out, expected.data()));
  const std::vector<Out> result = to_vector(out);
  EXPECT(same_on_all_ranks(comm, std::as_bytes(std::span(result))));

  const std::size_t ranks = comm.size();
  std::size_t first = 0;
  for (int rank = 0; rank < comm.rank(); ++rank) first += (rows + ranks - 1 - rank) / ranks;
  const Rows<Out> share("share", (rows + ranks - 1 - comm.rank()) / ranks, width);
  quantized_reduce_scatter(comm, codes, scales, share, algorithm::OneShot{});
  EXPECT(matches(share, expected.data() + first * width));
}

template <class X, class S>
void check_round_trip(std::size_t group, const Bound& bound) {
  for (const Data kind : {Data::normal, Data::heavy_tailed, Data::extreme}) {
    std::vector<float> data = draw(kind, 40 * group, 3);
    data[group] = -std::numeric_limits<float>::max();
    data[2 * group] = INFINITY;
    const Rows<const float> x = to_device(HostRows<float>(data.data(), 10, 4 * group));
    const Kokkos::View<X**, Kokkos::LayoutLeft> strided("strided", 10, 4 * group);
    const Rows<X> codes("codes", 10, 4 * group);
    const Rows<S> scales("scales", 10, 4);
    const Rows<float> back("back", 10, 4 * group);
    const Rows<float> again("again", 10, 4 * group);
    quantize(x, codes, scales);
    dequantize(codes, scales, back);
    Kokkos::parallel_for(
        Kokkos::TeamPolicy<>(1, Kokkos::AUTO), KOKKOS_LAMBDA(const Team& team) {
          if (quantize(team, x, strided, scales)) static_cast<void>(dequantize(team, strided, scales, again));
        });
    const std::vector<float> decoded = to_vector(back);
    EXPECT(matches(again, decoded.data()));
    int outside = 0;
    for (std::size_t first = 0; first < data.size(); first += group) {
      double largest = 0;
      for (std::size_t i = first; i < first + group; ++i) largest = std::max<double>(largest, std::abs(data[i]));
      for (std::size_t i = first; i < first + group; ++i) {
        const double found = decoded[i];
        const bool near = std::abs(found - data[i]) <= (data[i] == 0 ? 0 : bound(data[i], largest));
        outside += (std::isinf(largest) ? std::isnan(found) : near) ? 0 : 1;
      }
    }
    EXPECT_EQ(outside, 0);
  }
}

}  // namespace

TEST_CASE("quantized sums match the formula bit for bit", "[any][quantized]") {
  on_ranks({1, 2, 3, 4}, [](Comm& comm) {
    check_sums<std::int8_t, float, Half>(comm, 16, 8192, 128);
    for (const std::size_t rows : {0, 1, 7}) {
      check_sums<std::int8_t, float, Half>(comm, rows, 393, 131);
      check_sums<Float8E4M3, float, BFloat16>(comm, rows, 1024, 512);
      check_sums<Float8E5M2, float, float>(comm, rows, 200, 40);
      check_sums<HiFloat8, float, Half>(comm, rows, 256, 128);
      check_sums<Float8E4M3, Float8E8M0, float>(comm, rows, 4096, 32, algorithm::TwoShot{});
      check_sums<Float8E5M2, Float8E8M0, BFloat16>(comm, rows, 96, 32);
    }
  });
}

TEST_CASE("quantized sums take three axes, paired scales and any layout, in kernels too", "[any][quantized]") {
  on_ranks({3}, [](Comm& comm) {
    const Tensor<Float8E4M3, Float8E8M0> flat(comm.rank(), 6, 128, 32);
    const auto expected = formula<Float8E4M3, Float8E8M0, Half>(3, 6, 128, 32);
    const Kokkos::View<Float8E4M3***, Kokkos::LayoutLeft, Kokkos::HostSpace> codes("x", 3, 2, 128);
    const Kokkos::View<Float8E8M0****, Kokkos::LayoutLeft, Kokkos::HostSpace> pairs("scales", 3, 2, 2, 2);
    for (int r = 0; r < 6; ++r)
      for (int h = 0; h < 128; ++h) {
        codes(r / 2, r % 2, h) = flat.codes(r, h);
        pairs(r / 2, r % 2, h / 64, h / 32 % 2) = flat.scales(r, h / 32);
      }
    const auto x = to_device(codes);
    const auto scales = to_device(pairs);
    const Kokkos::View<Half***, Kokkos::LayoutLeft> out("out", 3, 2, 128);
    const Kokkos::View<Half***, Kokkos::LayoutRight> share("share", 1, 2, 128);
    const Rows<Half> later("later", 2, 128);
    const auto port = open_for_two_threads(comm);
    in_kernel(
        port, KOKKOS_LAMBDA(const Team& team) {
          quantized_all_reduce(port(team), x, scales, out);
          quantized_reduce_scatter(port(team), x, scales, share);
        });
    comm.fence();
    quantized_reduce_scatter(comm.async(), x, scales, later).wait();
    const auto sums = to_host(out);
    for (int r = 0; r < 6; ++r)
      for (int h = 0; h < 128; ++h) EXPECT(same_bits(sums(r / 2, r % 2, h), expected(r, h)));
    EXPECT(matches(share, &expected(2 * comm.rank(), 0)));
    EXPECT(matches(later, &expected(2 * comm.rank(), 0)));
  });
}

TEST_CASE("a quantized shape that does not fit is refused with the right one", "[any][quantized]") {
  on_ranks({2}, [](Comm& comm) {
    const Rows<std::int8_t> x("x", 5, 256);
    const Rows<float> scales("scales", 5, 2);
    const Rows<Half> out("out", 5, 256);
    EXPECT_ERROR(quantized_all_reduce(comm, x, Rows<float>("s", 5, 3), out), invalid_argument, "quantized_all_reduce",
                 "the scales is [5, 3], and should be [5, 2]");
    EXPECT_ERROR(quantized_all_reduce(comm, x, Rows<float>("s", 4, 8), out), invalid_argument, "should be [5, 8]");
    EXPECT_ERROR(quantized_all_reduce(comm, x, Rows<float>("s", 5, 0), out), invalid_argument, "should be [5, 2]");
    EXPECT_ERROR(quantized_all_reduce(comm, Rows<std::int8_t>("x", 5, 99), scales, out), invalid_argument,
                 "2 scales do not cut an axis of 99");
    EXPECT_ERROR(quantized_all_reduce(comm, x, scales, Rows<Half>("o", 256, 5)), invalid_argument,
                 "the output is [256, 5], and should be [5, 256]");
    EXPECT_ERROR(quantized_reduce_scatter(comm, x, scales, out), invalid_argument,
                 comm.rank() == 0 ? "should be [3, 256]" : "should be [2, 256]");
    EXPECT_ERROR(quantize(out, x, Rows<float>("s", 2, 5)), invalid_argument, "quantize", "should be [5, 2]");
    const Rows<float> unlike("unlike", 5, 2 << comm.rank());
    EXPECT_ERROR((quantized_all_reduce(comm, x, unlike, out), comm.fence()), mismatch,
                 "disagree on the shapes or types");
  });
}

TEST_CASE("every finite Half comes back finite from MX codes", "[quantized]") {
  on_ranks({1}, [](Comm&) {
    std::vector<Half> halves;
    for (int code = 0; code < 0x10000; ++code)
      if ((code & 0x7C00) != 0x7C00) halves.push_back(Half::from_bits(static_cast<std::uint16_t>(code)));
    const Rows<Half> x = to_device(HostRows<Half>(halves.data(), halves.size() / 32, 32));
    const auto expect_near = [&]<class X>(const Rows<X>& codes, double relative) {
      const Rows<Float8E8M0> scales("scales", x.extent(0), 1);
      const Rows<Half> back("back", x.extent(0), 32);
      quantize(x, codes, scales);
      dequantize(codes, scales, back);
      EXPECT(std::ranges::equal(to_vector(back), halves, [=](float found, float given) {
        return std::abs(found - given) <= relative * std::abs(given);
      }));
    };
    expect_near(Rows<Float8E4M3>("codes", x.extent(0), 32), 0x1p-4);
    expect_near(Rows<Float8E5M2>("codes", x.extent(0), 32), 0x1p-3);
  });
}

TEST_CASE("quantize and dequantize stay within a step at every magnitude", "[quantized]") {
  on_ranks({1}, [](Comm&) {
    for (const std::size_t group : {128, 300}) {
      check_round_trip<std::int8_t, float>(group, {0, 1.0 / 254, 0x1p-147});
      check_round_trip<Float8E4M3, float>(group, {0x1p-4, 0x1p-17, 0x1p-147});
      check_round_trip<Float8E5M2, float>(group, {0x1p-3, 0x1p-31, 0x1p-147});
      check_round_trip<HiFloat8, float>(group, {0x1p-4, 0x1p-10, 0x1p-147});
    }
    check_round_trip<Float8E4M3, Float8E8M0>(32, {0x1p-3, 0x1p-17, 0x1p-137});
    check_round_trip<Float8E5M2, Float8E8M0>(32, {0x1p-3, 0x1p-31, 0x1p-144});
  });
}
