// The inline executor in a kernel: schedules of many steps, odd elements, and peers that use the resumable one.

#include <algorithm>

#include "arrays.hpp"
#include "origins.hpp"

namespace test {
namespace {

using EverySo = Kokkos::View<int*, Kokkos::LayoutStride>;

constexpr Origin team_of_32{.name = "a team of 32", .threads = 32};

template <class Algorithm>
struct SumBy {
  EverySo data;

  template <class C>
  KOKKOS_FUNCTION void operator()(C&& caller) const {
    kohort::all_reduce(caller, data, kohort::sum, Algorithm{});
  }
};

/// Rank 1 uses every other element, and must leave the rest alone.
template <class Algorithm>
void expect_sums_by(Comm& comm, const kohort::Port<>& port, const Origin& origin) {
  const std::size_t ranks = comm.size(), stride = comm.rank() == 1 ? 2 : 1;
  for (const std::size_t count : {1, 50, 5001}) {
    const auto memory = filled(Array<int>("data", count * stride),
                               [&](std::size_t i) { return i % stride == 0 ? i / stride + comm.rank() : 77; });
    call_from(origin, comm, port, SumBy<Algorithm>{EverySo(memory.data(), Kokkos::LayoutStride(count, stride))});
    EXPECT_NONE(origin, mismatches(memory, [&](std::size_t i) {
                  return i % stride == 0 ? i / stride * ranks + ranks * (ranks - 1) / 2 : 77;
                }));
  }
}

/// Sends past the end of its group.
struct Stray {
  static constexpr const char* name = "stray";
  KOKKOS_FUNCTION void schedule(kohort::AllReduce, const kohort::Call& c, auto& step) const {
    step({.to = c.group.peer(c.group.size), .send = c.in});
  }
};

struct SumWithWork {
  Array<int> data;
  bool resumable;

  KOKKOS_FUNCTION void operator()() const {}
  KOKKOS_FUNCTION void operator()(const kohort::TeamPort<Team>& me) const {
    if (resumable) kohort::all_reduce(kohort::meanwhile(me, *this), data, kohort::sum);
    else kohort::all_reduce(me, data, kohort::sum);
  }
};

struct Colour {
  std::uint8_t parts[3];
};

struct Brightest {
  KOKKOS_FUNCTION Colour operator()(Colour a, const Colour& b) const {
    for (int i = 0; i < 3; ++i) a.parts[i] = a.parts[i] > b.parts[i] ? a.parts[i] : b.parts[i];
    return a;
  }
};

struct OddSizes {
  Array<Colour> colours;
  Array<int> wrong;

  KOKKOS_FUNCTION void operator()(const kohort::TeamPort<Team>& me) const {
    kohort::all_reduce(me, colours, Brightest{}, kohort::algorithm::OneShot{});
    Kokkos::Array<int, 100> large{};
    large[99] = me.rank() + 5;
    if (kohort::broadcast(me, large, 1)[99] != 6) Kokkos::atomic_add(&wrong(0), 1);
  }
};

template <class Calls>
void call_from_team(Comm& comm, const kohort::Port<>& port, const Calls& calls) {
  Kokkos::parallel_for("team", teams_of(port, team_of_32), TeamCalls<Calls>{port, calls});
  comm.fence();
}

}  // namespace

TEST_CASE("Schedules of many steps, and messages of many chunks", "[executor]") {
  for (const bool check : {false, true})
    on_ranks({check ? 2 : 5},
             [](Comm& comm) {
               const auto port = comm.open_port();
               for (const Origin& origin : {Origin{.name = "the host"}, team_of_32}) {
                 expect_sums_by<kohort::algorithm::Ring>(comm, port, origin);
                 expect_sums_by<kohort::algorithm::Bruck>(comm, port, origin);
               }
             },
             {.staging_bytes = 128 << 10, .check = check, .teams = 2});
}

TEST_CASE("A step outside its group fails the communicator", "[executor]") {
  on_ranks({1}, [](Comm& comm) {
    const Array<int> data("data", 3);
    EXPECT_ERROR(call_from_team(comm, comm.open_port(), SumBy<Stray>{data}), invalid_argument, "step");
  });
}

TEST_CASE("The two executors meet, in packets and in plain slots", "[executor]") {
  on_ranks({2},
           [](Comm& comm) {
             const auto port = comm.open_port();
             std::uint64_t bytes = comm.counters().bytes;
             for (const std::size_t count : {0, 3, 1024, 1025, 8193, 40000}) {
               const SumWithWork sum{ramp<int>(count, comm.rank()), comm.rank() == static_cast<int>(count % 2)};
               call_from_team(comm, port, sum);
               EXPECT_EQ(off_ramp(sum.data, 1, 2), 0U);
               EXPECT_EQ(comm.counters().bytes, bytes += 4 * count);
             }
             comm.suspend();
             EXPECT_ERROR(call_from_team(comm, port, SumWithWork{ramp<int>(3, 0), false}), invalid_state, "suspended");
             comm.resume();
             const SumWithWork sum{ramp<int>(3, comm.rank()), false};
             call_from_team(comm, port, sum);
             EXPECT_EQ(off_ramp(sum.data, 1, 2), 0U);
           },
           {.teams = 1});
}

TEST_CASE("Elements that straddle packets, and a value too large for the channel", "[executor]") {
  on_ranks({2},
           [](Comm& comm) {
             const auto port = comm.open_port();
             for (const std::size_t count : {7, 1500}) {
               const auto colour = [](std::size_t i, int red, int blue) {
                 return Colour{
                     {static_cast<std::uint8_t>(red), static_cast<std::uint8_t>(i), static_cast<std::uint8_t>(blue)}};
               };
               std::vector<Colour> mine(count);
               for (std::size_t i = 0; i < count; ++i) mine[i] = colour(i, 1 + comm.rank(), 9 - comm.rank());
               const OddSizes calls{to_device(mine), Array<int>("wrong", 1)};
               call_from_team(comm, port, calls);
               const auto found = to_vector(calls.colours);
               std::size_t wrong = to_vector(calls.wrong)[0];
               for (std::size_t i = 0; i < count; ++i)
                 wrong += std::ranges::equal(found[i].parts, colour(i, 2, 9).parts) ? 0 : 1;
               EXPECT_EQ(wrong, 0U);
             }
           },
           {.teams = 1});
}

}  // namespace test
