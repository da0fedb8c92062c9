// Each kind of call, from a kernel and from the host, for Kokkos::HIP. It is compiled, and neither linked nor run.

#include <kohort/kohort.hpp>

namespace hip_calls {

using namespace kohort;
using Line = Kokkos::View<float*>;
using Matrix = Kokkos::View<float**>;
using Direct = Policy<topology::Flat, algorithm::Direct>;

/// A kernel for each call.
template <int Which>
struct OneCall {
  Port<> port;
  Line in, out;
  Kokkos::View<std::size_t*> counts;

  KOKKOS_FUNCTION void operator()(const Port<>::Team& team) const {
    const auto me = port(team);
    if constexpr (Which == 0) barrier(me, Direct{});
    if constexpr (Which == 1) broadcast(me, out, 0, Direct{});
    if constexpr (Which == 2) kohort::reduce(me, in, out, sum, 0, Direct{});
    if constexpr (Which == 3) all_reduce(me, out, sum, Direct{});
    if constexpr (Which == 4) reduce_scatter(me, in, out, sum, Direct{});
    if constexpr (Which == 5) gather(me, in, out, 0, Direct{});
    if constexpr (Which == 6) scatter(me, in, out, 0, Direct{});
    if constexpr (Which == 7) all_gather(me, in, out, Direct{});
    if constexpr (Which == 8) all_to_all(me, out, Direct{});
    if constexpr (Which == 9) kohort::inclusive_scan(me, in, out, sum, Direct{});
    if constexpr (Which == 10) kohort::exclusive_scan(me, out, sum, Direct{});
    if constexpr (Which == 11) reduce_scatter_v(me, in, out, counts, sum, Direct{});
    if constexpr (Which == 12) gather_v(me, in, out, counts, 0, Direct{});
    if constexpr (Which == 13) scatter_v(me, in, out, counts, 0, Direct{});
    if constexpr (Which == 14) all_gather_v(me, in, out, counts, Direct{});
    if constexpr (Which == 15) all_to_all_v(me, in, out, counts, Direct{});
    if constexpr (Which == 16) send_recv(me, in, 0, out, 0);
  }
};

void collectives(const Port<>& port, const Line& in, const Line& out, const Kokkos::View<std::size_t*>& counts) {
  [&]<int... Which>(std::integer_sequence<int, Which...>) {
    (Kokkos::parallel_for("collective", port.policy(), OneCall<Which>{port, in, out, counts}), ...);
  }(std::make_integer_sequence<int, 17>());
}

void fused(const Port<>& port, const Matrix& x, const Line& line, const Kokkos::View<std::int8_t**>& codes) {
  Kokkos::parallel_for(
      "fused calls", port.policy(), KOKKOS_LAMBDA(const Port<>::Team& team) {
        const auto me = port(team);
        all_reduce(me, x, compressed<Float8E4M3>(sum), Direct{});
        if (quantize(team, x, codes, x)) quantized_all_reduce(me, codes, x, x, Direct{});
        linear_all_reduce(me, x, x, x, rms_norm(line, 1e-6F, x), Direct{});
      });
  linear(x, prepack(x), x, bias(line));
}

void solver(const League<>& league, const GridHalo<2>& halo, const Matrix& x,
            const Kokkos::View<std::size_t*>& places) {
  Kokkos::parallel_for(
      "solver calls", league.policy(), KOKKOS_LAMBDA(const League<>::Team& team) {
        const auto all = league(team);
        float total = 0;
        update_ghosts(all, halo, x);
        parallel_reduce(all, migrate(all, x, places, x), [](std::size_t, float& partial) { ++partial; }, total);
      });
}

/// The default policy has the largest kernel, which holds every algorithm.
int from_the_host(const Line& data) {
  return spawn(2, [&](Communicator<>& comm) {
    all_reduce(comm, data, sum);
    comm.fence();
  });
}

}  // namespace hip_calls
