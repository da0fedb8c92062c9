// Quantized and compressed calls on device Views.

#include "../fused/matrices.hpp"
#include "arrays.hpp"
#include "origins.hpp"

namespace test {
namespace {

struct QuantizedSums {
  Grid<std::int8_t> codes;
  Grid<float> scales;
  Grid<kohort::Half> whole, share;

  template <class C>
  KOKKOS_FUNCTION void operator()(C&& caller) const {
    kohort::quantized_all_reduce(caller, codes, scales, whole, Direct{});
    kohort::quantized_reduce_scatter(caller, codes, scales, share, Direct{});
  }
};

struct CompressedCalls {
  Array<float> terms, sums, lost, gathered;

  template <class C>
  KOKKOS_FUNCTION void operator()(C&& caller) const {
    using namespace kohort;
    all_reduce(caller, terms, sums, compressed<std::int8_t>(sum).with_feedback(lost), Direct{});
    all_gather(caller, terms, gathered, compressed<Float8E4M3>(), Direct{});
  }
};

struct RoundTrip {
  Grid<float> x, scales, back;
  Grid<std::int8_t> codes;

  void queue_on(const Kokkos::DefaultExecutionSpace& space) const {
    kohort::quantize(space, x, codes, scales);
    kohort::dequantize(space, codes, scales, back);
  }
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    if (kohort::quantize(team, x, codes, scales)) static_cast<void>(kohort::dequantize(team, codes, scales, back));
  }
};

}  // namespace

TEST_CASE("Quantized sums have the bits of their definition", "[quantized]") {
  on_ranks(
      {2},
      [](Comm& comm) {
        constexpr std::size_t rows = 5, width = 256, group = 128;
        const auto codes = [](int rank) { return random_grid<std::int8_t>(rows, width, rank); };
        const auto scales = [](int rank) { return random_grid<float>(rows, width / group, 10 + rank); };
        const HostGrid<float> total("total", rows, width);
        for (int rank = 0; rank < comm.size(); ++rank) {
          const auto its_codes = codes(rank);
          const auto its_scales = scales(rank);
          for (std::size_t i = 0; i < total.size(); ++i) {
            const volatile float product = static_cast<float>(its_codes.data()[i]) * its_scales.data()[i / group];
            total.data()[i] += product;
          }
        }
        const kohort::Share mine = kohort::share_of(rows, comm.rank(), comm.size());
        const auto from_row = [&](std::size_t first) {
          return [&, first](std::size_t i, std::size_t j) { return wide(kohort::Half(total(first + i, j))); };
        };
        const auto port = comm.open_port();
        for (const Origin& origin : origins) {
          const QuantizedSums calls{to_device(codes(comm.rank())), to_device(scales(comm.rank())),
                                    random_on_device<kohort::Half>(rows, width, 1),
                                    random_on_device<kohort::Half>(mine.count, width, 2)};
          call_from(origin, comm, port, calls);
          EXPECT_NONE(origin, count_wrong(calls.whole, from_row(0), 0));
          EXPECT_NONE(origin, count_wrong(calls.share, from_row(mine.first), 0));
        }
      },
      two_teams);
}

TEST_CASE("Compressed calls keep to their bounds", "[quantized]") {
  on_ranks(
      {2},
      [](Comm& comm) {
        constexpr std::size_t count = 300;
        const std::vector<float> terms[] = {random_line<float>(count, 0), random_line<float>(count, 1)};
        const auto port = comm.open_port();
        for (const Origin& origin : origins) {
          const CompressedCalls calls{to_device(terms[comm.rank()]), Array<float>("sums", count),
                                      Array<float>("lost", count), Array<float>("gathered", 2 * count)};
          call_from(origin, comm, port, calls);
          const auto exact = [&](std::size_t i) { return terms[0][i] + terms[1][i]; };
          EXPECT_NONE(origin, mismatches(calls.sums, exact, 2.0 / 254 + 1e-6));
          EXPECT_NONE(
              origin,
              mismatches(calls.gathered, [&](std::size_t i) { return terms[i / count][i % count]; }, 0x1p-4 + 0x1p-17));
          // What the two ranks' encodings lost is what the sum lacks.
          std::vector<float> lost = to_vector(calls.lost);
          kohort::all_reduce(comm, lost, kohort::sum, Direct{});
          EXPECT_NONE(origin, mismatches(calls.sums, [&](std::size_t i) { return exact(i) - lost[i]; }, 1e-6));
        }
      },
      two_teams);
}

TEST_CASE("Quantizing and back loses half a step at most", "[quantized]") {
  on_ranks(
      {1},
      [](Comm& comm) {
        constexpr std::size_t rows = 70, width = 64, group = 32;
        const HostGrid<float> x = random_grid<float>(rows, width, 3);
        const auto step = [&](std::size_t i, std::size_t g) {
          float largest = 0;
          for (std::size_t j = 0; j < group; ++j) largest = std::max(largest, std::abs(x(i, g * group + j)));
          return largest / 127;
        };
        const auto port = comm.open_port();
        for (const Origin& origin : origins) {
          const RoundTrip trip{to_device(x), Grid<float>("scales", rows, width / group),
                               Grid<float>("back", rows, width), Grid<std::int8_t>("codes", rows, width)};
          if (origin.threads > 0) Kokkos::parallel_for("round trip", teams_of(port, origin), trip);
          else call_from_host(origin, comm, [&] { trip.queue_on(comm.space()); });
          EXPECT_NONE(origin, count_wrong(trip.scales, step, 0, 1e-6));
          EXPECT_NONE(origin, count_wrong(trip.back, x, 0.5 / 127 + 1e-6));
        }
      },
      two_teams);
}

}  // namespace test
