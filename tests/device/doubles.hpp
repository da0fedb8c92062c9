#pragma once

// The one call that the tests of devices, streams and counts make. No other test sums doubles, so this kernel is the
// one that was compiled with them, and optimised.

#include "../emulator/counts.hpp"
#include "../harness/processes.hpp"
#include "arrays.hpp"
#include "origins.hpp"

namespace test {

namespace emulator = kohort::emulator;

struct SumOfDoubles {
  Array<double> in, out;

  template <class C>
  KOKKOS_FUNCTION auto operator()(C&& caller) const {
    return kohort::all_reduce(caller, in, out, kohort::sum, Direct{});
  }

  /// On the communicator's device. Each rank's input is a ramp from its rank.
  static SumOfDoubles on(Comm& comm, std::size_t count) {
    const auto array = [&] { return Array<double>(Kokkos::view_alloc(comm.space(), "doubles"), count); };
    return {filled(array(), [&](std::size_t i) { return comm.rank() + i; }), array()};
  }

  [[nodiscard]] std::size_t wrong(const Comm& comm) const {
    return off_ramp(out, comm.size() * (comm.size() - 1) / 2, comm.size());
  }
};

inline void expect_sum(Comm& comm, std::size_t count) {
  const auto sum = SumOfDoubles::on(comm, count);
  sum(comm);
  comm.fence();
  EXPECT_EQ(sum.wrong(comm), 0U);
}

/// For a test that needs the emulator's counts or settings.
inline bool skipped_on_a_gpu() {
  if (!emulator::emulated()) WARN("skipped: it needs the emulator");
  return !emulator::emulated();
}

}  // namespace test
