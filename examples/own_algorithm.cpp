// An algorithm defined outside the library: checked symbolically, then run inside a kernel.

#include <fmt/format.h>

#include <kohort/check.hpp>
#include <kohort/collectives.hpp>

// [algorithm]
/// Rank 0 folds everyone's data and sends the total back.
struct Star {
  static constexpr const char* name = "star";

  KOKKOS_FUNCTION void schedule(kohort::AllReduce, const kohort::Call& c, auto& step) const {
    const kohort::Group& g = c.group;
    if (g.rank == 0) {
      step({.from = g.all(), .with = c.in, .into = c.out});
      step({.to = g.all(), .send = c.out});
    } else {
      step({.to = g.peer(0), .send = c.in});
      step({.from = g.peer(0), .into = c.out});
    }
  }
};

using StarPolicy = kohort::Policy<kohort::topology::Flat, Star, kohort::engine::Shared>;
// [algorithm]

int run(kohort::Communicator<>& comm) {
  const Kokkos::View<int*> data("data", 1000);
  Kokkos::deep_copy(data, comm.rank() + 1);

  const auto port = comm.open_port();
  Kokkos::parallel_for(
      "star", port.policy(), KOKKOS_LAMBDA(const kohort::Port<>::Team& team) {
        kohort::all_reduce(port(team), data, kohort::sum, StarPolicy{});
      });
  comm.fence();

  const int total = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), data)(999);
  if (comm.rank() == 0) fmt::print("1 + 2 + 3 + 4 = {}\n", total);
  return total == 10 ? 0 : 1;
}

int main() {
  // [check]
  for (int ranks = 1; ranks <= 16; ++ranks) {
    const kohort::CheckReport report = kohort::check(Star{}, kohort::AllReduce{}, ranks);
    if (!report.ok()) {
      fmt::print("{}\n", report.to_string());
      return 1;
    }
  }
  // [check]
  // [draw]
  fmt::print("{}", kohort::draw(kohort::algorithm::Ring{}, kohort::AllGather{}, 3));
  // [draw]
  std::fflush(stdout);
  return kohort::spawn(4, run);
}
