// A topology defined outside the library, which orders a ring, run inside a kernel.

#include <fmt/format.h>

#include <kohort/collectives.hpp>

// [topology]
/// Ranks in the order in which they are cabled.
struct Cabled {
  Kokkos::View<const int*> order;

  [[nodiscard]] KOKKOS_FUNCTION kohort::Tiers arrange(const kohort::Tiers& discovered) const {
    return kohort::Tiers::in_ring_order(discovered.ranks, order.data());
  }
};

using AlongTheCables = kohort::Policy<Cabled, kohort::algorithm::Ring>;
// [topology]

/// Appends a rank's digit to those so far, so the result spells the order in which the ring met the ranks.
struct AppendDigit {
  KOKKOS_FUNCTION int operator()(int a, int b) const { return a < 10 && b >= 10 ? 10 * b + a : 10 * a + b; }
};

int run(kohort::Communicator<>& comm) {
  const Kokkos::View<int*> order("order", 4);
  Kokkos::parallel_for("cables", 4, KOKKOS_LAMBDA(int i) { order(i) = i < 2 ? 2 * i : 7 - 2 * i; });  // 0 2 3 1
  const AlongTheCables policy{.topology = {order}};
  const Kokkos::View<int> route("route");

  const auto port = comm.open_port();
  Kokkos::parallel_for(
      "ring", port.policy(), KOKKOS_LAMBDA(const kohort::Port<>::Team& team) {
        const int digits = kohort::all_reduce(port(team), port.rank() + 1, AppendDigit{}, policy);
        Kokkos::single(Kokkos::PerTeam(team), [&] { route() = digits; });
      });
  comm.fence();

  int digits = 0;
  Kokkos::deep_copy(digits, route);
  if (comm.rank() == 0) fmt::print("counted from 1, the ranks were met in the order {}\n", digits);
  return digits == 3421 ? 0 : 1;
}

int main() { return kohort::spawn(4, run); }
