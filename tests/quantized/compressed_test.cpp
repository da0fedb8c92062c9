#include <set>

#include "../harness/catch.hpp"
#include "data.hpp"

using namespace test;
using namespace kohort;

namespace {

using Int8 = std::int8_t;
using Floats = std::vector<float>;
using OneShotOnly = algorithm::OneShot;

/// Every rank's input. Each of `parts` blocks has `count` elements.
struct Inputs {
  std::size_t count;
  std::vector<Floats> of_rank;

  Inputs(Comm& comm, Data kind, std::size_t length, int parts = 1) : count(length) {
    for (int rank = 0; rank < comm.size(); ++rank) of_rank.push_back(draw(kind, length * parts, rank));
  }

  [[nodiscard]] std::span<const float> part(int rank, int index) const {
    return std::span(of_rank[rank]).subspan(index * count, count);
  }

  /// How many of `found` are further from the sum of a part than `encodings` encodings on a value's way allow.
  [[nodiscard]] int outside(std::span<const float> found, int index, const Bound& bound, int encodings,
                            double divisor = 1) const {
    int wrong = 0;
    double largest = 0;
    for (std::size_t i = 0; i < count; ++i) {
      double exact = 0;
      double size = 0;
      if (i % 128 == 0) largest = 0;
      for (int rank = 0; rank < std::ssize(of_rank); ++rank) {
        exact += part(rank, index)[i];
        size += std::abs(part(rank, index)[i]);
        if (i % 128 == 0) largest += largest_near(part(rank, index), i);
      }
      const double growth = std::pow(1 + bound.relative + bound.of_largest, encodings - 1);
      const double allowed = encodings * growth * bound(size, largest) + 1e-6 * size + 16 * bound.floor;
      wrong += std::abs(found[i] * divisor - exact) <= allowed ? 0 : 1;
    }
    return wrong;
  }
};

template <class Wire, class How, class P>
void check_all_reduce(Comm& comm, Data kind, std::size_t count, How how, P policy, int encodings) {
  const Inputs inputs(comm, kind, count);
  Floats out(count + 1, 7);
  const std::span result(out.data(), count);
  const auto in = to_device(inputs.of_rank[comm.rank()]);
  const auto guarded = to_device(out);
  all_reduce(comm, in, Kokkos::View<float*>(guarded.data(), count), how, policy);
  download(out.data(), guarded.data(), out.size() * sizeof(float));
  EXPECT_EQ(inputs.outside(result, 0, bound_of<Wire>, encodings), 0);
  EXPECT_EQ(out.back(), 7);
  EXPECT(same_on_all_ranks(comm, std::as_bytes(result)));
  Floats data = inputs.of_rank[comm.rank()];
  all_reduce(comm, mirrored(data), how, policy);
  EXPECT(std::equal(data.begin(), data.end(), out.begin()));
}

template <class How, class P>
void check_reduce_scatter(Comm& comm, std::size_t count, How how, P policy) {
  const Inputs inputs(comm, Data::heavy_tailed, count, comm.size());
  Floats out(count);
  Floats data = inputs.of_rank[comm.rank()];
  reduce_scatter(comm, mirrored(data), mirrored(out), how, policy);
  EXPECT_EQ(inputs.outside(out, comm.rank(), bound_of<Int8>, comm.size() + 1), 0);
  Floats expected = data;
  std::copy(out.begin(), out.end(), expected.begin() + static_cast<std::ptrdiff_t>(count * comm.rank()));
  reduce_scatter(comm, mirrored(data), how, policy);
  EXPECT(data == expected);
}

int outside_one_encoding(std::span<const float> found, std::span<const float> given) {
  int wrong = 0;
  double largest = 0;
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (i % 128 == 0) largest = largest_near(given, i);
    wrong += std::abs(found[i] - given[i]) <= bound_of<Int8>(given[i], largest) ? 0 : 1;
  }
  return wrong;
}

template <class How, class P>
void check_all_gather(Comm& comm, std::size_t count, How how, P policy) {
  const Inputs inputs(comm, Data::heavy_tailed, count);
  Floats out(count * comm.size());
  all_gather(comm, to_device(inputs.of_rank[comm.rank()]), mirrored(out), how, policy);
  for (int rank = 0; rank < comm.size(); ++rank)
    EXPECT_EQ(outside_one_encoding(std::span(out).subspan(rank * count), inputs.of_rank[rank]), 0);
  EXPECT(same_on_all_ranks(comm, std::as_bytes(std::span(out))));
  Floats data(out.size());
  std::copy_n(inputs.of_rank[comm.rank()].begin(), count, data.data() + count * comm.rank());
  all_gather(comm, mirrored(data), how, policy);
  EXPECT(data == out);
}

template <class P>
void check_all_to_all(Comm& comm, std::size_t count, P policy) {
  const Inputs inputs(comm, Data::normal, count, comm.size());
  Floats data = inputs.of_rank[comm.rank()];
  Floats out(data.size());
  all_to_all(comm, mirrored(data), mirrored(out), compressed<Int8>(), policy);
  for (int rank = 0; rank < comm.size(); ++rank)
    EXPECT_EQ(outside_one_encoding(std::span(out).subspan(rank * count), inputs.part(rank, comm.rank())), 0);
  all_to_all(comm, mirrored(data), compressed<Int8>(), policy);
  EXPECT(data == out);
}

/// Rounds to a multiple of `step`, in three bytes a value.
struct FixedPoint {
  static constexpr std::size_t block = 5;
  static constexpr std::size_t bytes = 15;
  float step = 1;

  KOKKOS_FUNCTION void encode(const float* values, std::byte* wire) const {
    for (std::size_t i = 0; i < block; ++i) {
      const auto code = static_cast<int>(rintf(values[i] / step)) + (1 << 23);
      memcpy(wire + 3 * i, &code, 3);
    }
  }
  KOKKOS_FUNCTION void decode(const std::byte* wire, float* values) const {
    for (std::size_t i = 0; i < block; ++i) {
      int code = 0;
      memcpy(&code, wire + 3 * i, 3);
      values[i] = static_cast<float>(code - (1 << 23)) * step;
    }
  }
};

/// A user's codec whose blocks are as long as a built-in format's.
template <std::size_t Bytes>
struct CodecOfSize : FixedPoint {
  static constexpr std::size_t block = 128;
  static constexpr std::size_t bytes = Bytes;
};

template <class T>
void check_element(Comm& comm) {
  // Columns of a matrix, so that the buffers are strided. The values are exact in every format.
  Kokkos::View<T**, Kokkos::LayoutRight, Kokkos::HostSpace> m("m", 300, 3);
  for (int i = 0; i < 300; ++i) m(i, 0) = m(i, 2) = static_cast<float>(i % 5 - 2);
  const auto given = to_device(m);
  all_reduce(comm, Kokkos::subview(given, Kokkos::ALL, 0), Kokkos::subview(given, Kokkos::ALL, 1),
             compressed<Float8E4M3>(average), OneShotOnly{});
  m = to_host(given);
  int wrong = 0;
  for (int i = 0; i < 300; ++i) wrong += m(i, 1) == m(i, 2) && m(i, 0) == m(i, 2) ? 0 : 1;
  EXPECT_EQ(wrong, 0);
}

}  // namespace

TEST_CASE("each wire format keeps its bound, with the same bits on all ranks", "[any][quantized]") {
  on_ranks({1, 2, 3}, [](Comm& comm) {
    for (const Data kind : {Data::normal, Data::heavy_tailed, Data::extreme}) {
      const auto check = [&]<class Wire>(Wire) {
        check_all_reduce<Wire>(comm, kind, 2500, compressed<Wire>(sum), OneShotOnly{}, 1);
        check_all_reduce<Wire>(comm, kind, 2500, compressed<Wire>(sum), algorithm::TwoShot{}, 2);
      };
      check(Int8{}), check(Float8E4M3{}), check(Float8E5M2{}), check(HiFloat8{}), check(Half{}), check(BFloat16{});
      check(Int4{}), check(MxFloat4{});
    }
  });
}

TEST_CASE("compression works through every algorithm, at any length", "[any][quantized]") {
  const auto body = [](Comm& comm) {
    const auto how = compressed<Int8>(sum);
    for (const std::size_t count : {0, 1, 128, 129, 20001}) {
      const auto all_reduces = [&](auto... policies) {
        (check_all_reduce<Int8>(comm, Data::normal, count, how, policies, comm.size() + 1), ...);
      };
      all_reduces(Policy<>{}, algorithm::BidirectionalRing{}, algorithm::RecursiveDoubling{}, algorithm::Bruck{},
                  algorithm::DoubleBinaryTree{}, algorithm::HalvingDoubling{});
      const auto by_blocks = [&](auto... policies) {
        (check_reduce_scatter(comm, count, how, policies), ...);
        (check_all_gather(comm, count, compressed<Int8>(), policies), ...);
      };
      by_blocks(Policy<>{}, algorithm::BidirectionalRing{}, algorithm::Bruck{}, algorithm::Pairwise{});
      check_all_to_all(comm, count, Policy<>{});
      check_all_to_all(comm, count, algorithm::Bruck{});
    }
  };
  on_ranks({2, 4}, body);
  on_ranks({3}, body, {.staging_bytes = 96 << 10});
}

TEST_CASE("compression can be limited to the slow level", "[any][quantized]") {
  on_ranks({4}, [](Comm& comm) {
    using algorithm::Ring;
    const topology::Grid grid{2, 2};
    const auto how = compressed<Int8>(sum).between_hosts();
    const auto check = [&]<class A>(A algorithm) {
      const Policy<topology::Grid<>, A> policy{grid, algorithm};
      for (const std::size_t count : {3, 1024, 70001}) {
        check_all_reduce<Int8>(comm, Data::normal, count, how, policy, 3);
        check_all_reduce<Int8>(comm, Data::normal, count, compressed<Int8>(sum), policy, 4);
        check_reduce_scatter(comm, count, how, policy);
        check_all_gather(comm, count, compressed<Int8>().between_hosts(), policy);
      }
    };
    check(algorithm::Automatic{});
    check(algorithm::TwoAxis<Ring, Ring>{});

    // Two large values cancel within each group. Only if that happens unencoded do the ones beside them survive.
    Floats data(128, 1);
    data[0] = comm.rank() % 2 == 0 ? 1e6F : -1e6F;
    Floats out(128);
    const Policy<topology::Grid<>> automatic{grid};
    all_reduce(comm, mirrored(data), mirrored(out), compressed<Int8>(average).between_hosts(), automatic);
    EXPECT(out[0] == 0 && std::abs(out[1] - 1) < 1e-6F);
    all_reduce(comm, mirrored(data), mirrored(out), compressed<Int8>(sum), automatic);
    EXPECT_EQ(out[1], 0);
    data[0] = 0.001F;
    all_reduce(comm, mirrored(data), mirrored(out), how, automatic);
    EXPECT_EQ(out[0], 0);
    if (shares_memory(comm)) {
      all_reduce(comm, mirrored(data), mirrored(out), how);
      EXPECT_EQ(out[0], 0.004F);
    }
  });
}

TEST_CASE("four-bit formats move, feed back, and cross between groups", "[any][quantized]") {
  on_ranks({4}, [](Comm& comm) {
    const auto check = [&]<class Wire>(Wire, float top) {
      // Each format holds 0 and `top` exactly, and one of 1/64 is under half a step beside it.
      Floats values(301);
      for (std::size_t i = 0; i < values.size(); ++i) values[i] = i % 4 == 0 ? top : i % 4 == 1 ? -top : 1.0F / 64;
      const Kokkos::View<float*> in = to_device(values), lost("lost", values.size()), out("out", values.size());
      all_reduce(comm, in, out, compressed<Wire>(sum).with_feedback(lost), OneShotOnly{});
      const Floats sums = to_vector(out), losses = to_vector(lost);
      Floats everyone(4 * values.size());
      all_gather(comm, in, mirrored(everyone), compressed<Wire>(), OneShotOnly{});
      int wrong = 0;
      for (std::size_t i = 0; i < everyone.size(); ++i) {
        const std::size_t k = i % values.size();
        const float kept = k % 4 < 2 ? values[k] : 0;
        wrong += everyone[i] == kept && sums[k] == 4 * kept && losses[k] == values[k] - kept ? 0 : 1;
      }
      EXPECT_EQ(wrong, 0);
      const Policy<topology::Grid<>> by_levels{topology::Grid{2, 2}};
      check_all_reduce<Wire>(comm, Data::normal, 5001, compressed<Wire>(sum).between_hosts(), by_levels, 2);
    };
    check(Int4{}, 7), check(MxFloat4{}, 6);
  });
}

TEST_CASE("an ordered compressed sum does not depend on the algorithm", "[any][quantized]") {
  on_ranks({3}, [](Comm& comm) {
    const auto in = to_device(draw(Data::heavy_tailed, 9000, comm.rank()));
    Floats one(in.size());
    Floats two(in.size());
    all_reduce(comm, in, mirrored(one), compressed<Int8>(ordered(sum)), OneShotOnly{});
    all_reduce(comm, in, mirrored(two), ordered(compressed<Int8>(sum)), algorithm::TwoShot{});
    EXPECT(one == two);
  });
}

TEST_CASE("one huge, infinite or NaN value harms no other block", "[any][quantized]") {
  on_ranks({3}, [](Comm& comm) {
    for (const float odd : {1e30F, -INFINITY, NAN}) {
      Floats data(1000, 1);
      if (comm.rank() == 1) data[300] = odd;
      all_reduce(comm, mirrored(data), compressed<Int8>(sum), algorithm::TwoShot{});
      EXPECT(std::isfinite(odd) ? std::abs(data[300] / odd - 1) < 0.01F : same_bits(data[300], odd));
      for (std::size_t i = 0; i < data.size(); ++i)
        if (i != 300) EXPECT(i / 128 == 2 ? std::isfinite(data[i]) : std::abs(data[i] - 3) < 1e-6F);
    }
    std::vector<Half> halves{comm.rank() == 0 ? Half::largest : 0, 40000};
    all_reduce(comm, mirrored(halves), compressed<Float8E4M3>(sum), OneShotOnly{});
    EXPECT(halves[0] == Half::largest && std::isinf(halves[1]));
  });
}

TEST_CASE("compression takes other elements, strided Views and a user's codec", "[any][quantized]") {
  on_ranks({3}, [](Comm& comm) {
    check_element<float>(comm);
    check_element<double>(comm);
    check_element<Half>(comm);
    check_element<BFloat16>(comm);
    Floats data(1003);
    for (std::size_t i = 0; i < data.size(); ++i) data[i] = static_cast<float>(i) + 0.3F;
    all_reduce(comm, mirrored(data), compressed(sum, FixedPoint{0.25F}), algorithm::TwoShot{});
    for (std::size_t i = 0; i < data.size(); ++i) EXPECT_EQ(data[i], 3 * static_cast<float>(i) + 0.75F);
    Floats all(3);
    all_gather(comm, to_device(Floats{2.4F}), mirrored(all), compressed(FixedPoint{0.5F}), OneShotOnly{});
    EXPECT(all == Floats(3, 2.5F));
  });
}

TEST_CASE("error feedback makes up for what earlier calls lost", "[any][quantized]") {
  on_ranks({2}, [](Comm& comm) {
    Floats values(200, 0.001F);  // under half a step of the first block
    values[0] = 1;
    const Kokkos::View<float*> in = to_device(values), lost("lost", 200), out("out", 200), other("other", 200),
                               too_short("short", 199);
    Plan plan(comm);
    all_reduce(plan, in, out, compressed<Int8>(sum).with_feedback(lost));
    double total = 0;
    for (int k = 0; k < 1000; ++k) {
      plan.run();
      total += to_vector(out)[5];
    }
    EXPECT(std::abs(total - 2) < 0.01);
    const Floats before = to_vector(lost);
    values[199] = INFINITY;
    Kokkos::deep_copy(in, to_device(values));
    plan.run(replace(lost, other));
    EXPECT(to_vector(lost) == before && to_vector(other)[5] == 0.001F && to_vector(other)[199] == 0);
    EXPECT_ERROR(all_reduce(comm, in, out, compressed<Int8>(sum).with_feedback(too_short)), invalid_argument,
                 "the residual is [199], and should be [200]");
    EXPECT_ERROR(all_reduce(comm, in, out, compressed<Int8>(sum).with_feedback(out)), invalid_argument, "overlap");
  });
}

TEST_CASE("kernels and requests compress as host calls do", "[any][quantized]") {
  on_ranks({3}, [](Comm& comm) {
    constexpr int teams = 2;
    constexpr std::size_t count = 30011;
    const Floats given = draw(Data::normal, count, comm.rank());
    Floats expected(count);
    using TwoShots = algorithm::TwoShot;
    all_reduce(comm.async(), given, expected, compressed<Int8>(sum), TwoShots{}).wait();
    for (const int team_size : {1, std::min(2, comm.space().concurrency())}) {
      const Kokkos::View<float**, Kokkos::LayoutRight> rows("rows", teams, count);
      for (int t = 0; t < teams; ++t) upload(rows.data() + t * count, given.data(), count * sizeof(float));
      const auto port = comm.open_port({.teams = teams, .team_size = team_size});
      in_kernel(
          port, KOKKOS_LAMBDA(const Team& team) {
            all_reduce(port(team), Kokkos::subview(rows, team.league_rank(), Kokkos::ALL), compressed<Int8>(sum),
                       TwoShots{});
          });
      comm.close_port(port);
      const auto sums = to_host(rows);
      for (int t = 0; t < teams; ++t) EXPECT(std::equal(expected.begin(), expected.end(), &sums(t, 0)));
    }
  });
}

TEST_CASE("each wire format has a signature of its own", "[quantized]") {
  using detail::wire_signature;
  const auto of = []<class... Wire>(Wire...) {
    return std::set{(wire_signature<decltype(compressed<Wire>())>() & 0xFFF)...,
                    (wire_signature<decltype(compressed<Wire>().between_hosts())>() & 0xFFF)...};
  };
  // The header of a message keeps twelve bits.
  CHECK(of(Int8{}, Float8E4M3{}, Float8E5M2{}, HiFloat8{}, Half{}, BFloat16{}, Int4{}, MxFloat4{}, CodecOfSize<66>{},
           CodecOfSize<68>{})
            .size() == 20);
}

TEST_CASE("ranks that disagree on compression get an error", "[any][quantized]") {
  on_ranks({2}, [](Comm& comm) {
    const Kokkos::View<float*> data("data", 500);
    EXPECT_ERROR((comm.rank() == 0 ? all_reduce(comm, data, compressed<Int8>(sum), OneShotOnly{})
                                   : all_reduce(comm, data, compressed<Float8E4M3>(sum), OneShotOnly{}),
                  comm.fence()),
                 mismatch, "disagree on the compression");
  });
  on_ranks({2}, [](Comm& comm) {
    const Kokkos::View<float*> data("data", 500);
    EXPECT_ERROR((comm.rank() == 0 ? all_reduce(comm, data, compressed<Int4>(sum), OneShotOnly{})
                                   : all_reduce(comm, data, compressed<MxFloat4>(sum), OneShotOnly{}),
                  comm.fence()),
                 mismatch, "disagree on the compression");
  });
}
