// What a call on device Views does to its stream, and to the others.

#include "doubles.hpp"

namespace test {
namespace {

/// A kernel that holds up an instance until it is opened, or for half a minute.
struct Gate {
  Kokkos::View<int, Kokkos::CudaHostPinnedSpace> is_open{"gate"};

  void close(const Kokkos::Cuda& space) const {
    Kokkos::parallel_for("gate", Kokkos::RangePolicy<>(space, 0, 1), *this);
  }
  void open() const { kohort::detail::store_release(is_open(), 1); }

  KOKKOS_FUNCTION void operator()(int) const {
    using namespace kohort::detail;
    for (const Nanoseconds began = now(); load_acquire(is_open()) == 0 && now() - began < 30 * second;)
      Here::pause(millisecond);
  }
};

}  // namespace

TEST_CASE("A call on device Views waits for nothing", "[streams]") {
  on_ranks(
      {2},
      [](Comm& comm) {
        const auto sum = SumOfDoubles::on(comm, 3000);
        expect_sum(comm, 1);  // a real GPU loads the kernel at its first launch, and may wait for others then
        const Gate gate;
        gate.close(comm.space());
        sum(comm);
        kohort::Request request = sum(comm.async());
        EXPECT(!request.test());
        EXPECT_EQ(kohort::all_reduce(comm, 1.0, kohort::sum, Direct{}), 2.0);
        gate.open();
        request.wait();
        EXPECT_EQ(sum.wrong(comm), 0U);
      },
      two_teams);
}

TEST_CASE("Set-up and a first call leave the legacy stream and the device alone", "[streams]") {
  if (skipped_on_a_gpu()) return;
  on_ranks(
      {2},
      [](Comm& parent) {
        const auto sum = SumOfDoubles::on(parent, 10);
        emulator::reset_counts();
        Comm comm = parent.dup();
        static_cast<void>(comm.open_port());
        static_cast<void>(comm.allocate<double>("lendable", 10));
        sum(comm);
        comm.fence();
        EXPECT_EQ(emulator::counts().legacy_stream_uses, 0U);
        EXPECT_EQ(emulator::counts().device_synchronizations, 0U);
        EXPECT_EQ(sum.wrong(comm), 0U);
      },
      two_teams);
}

TEST_CASE("A program's first calls can be captured, and replay on new data between others", "[streams]") {
  on_ranks(
      {3},
      [](Comm& comm) {
        const Array<double> lendable(comm.allocate<double>("lendable", 2100).data(), 2100);
        const SumOfDoubles blocking = SumOfDoubles::on(comm, 3), started = SumOfDoubles::on(comm, 100),
                           planned{lendable, Array<double>("planned", lendable.size())};
        kohort::Plan plan(comm);
        planned(plan);
        const auto calls = [&] {
          blocking(comm);
          started(comm.async()).wait();
          plan.run();
        };
        const Graph graph(comm.space(), [&] {
          calls();
          EXPECT_ERROR(comm.fence(), invalid_state, "being captured");
        });
        EXPECT_EQ(off_ramp(blocking.out, 0, 0), 0U);
        for (int round = 1; round < 12; ++round) {
          for (const auto& sum : {blocking, started, planned})
            filled(sum.in, [&](std::size_t i) { return round + comm.rank() + i; });
          if (round % 4 == 0) calls();
          else graph.replay();
          if (round % 3 == 0) kohort::barrier(comm, Direct{});
          comm.fence();
          for (const auto& sum : {blocking, started, planned}) EXPECT_EQ(off_ramp(sum.out, 3 * round + 3, 3), 0U);
        }
      },
      two_teams);
}

TEST_CASE("A request that has to wait its turn does not slip into a graph", "[streams]") {
  on_ranks(
      {2},
      [](Comm& comm) {
        const auto sum = SumOfDoubles::on(comm, 1);
        if (comm.rank() == 1) return static_cast<void>(kohort::recv<int>(comm, 0)), kohort::barrier(comm, Direct{});
        kohort::Request first = kohort::barrier(comm.async(), Direct{}), late = sum(comm.async());
        const Graph graph(comm.space(), [&] {
          kohort::send(comm, 0, 1);
          EXPECT_ERROR(late.wait(), invalid_state, "a capture began or ended");
        });
      },
      two_teams);
}

}  // namespace test
