// Each kind of call, from a kernel and from the host, for Kokkos::HIP. It is compiled, and neither linked nor run.

#include <kohort/kohort.hpp>

namespace hip_calls {

using namespace kohort;
using Line = Kokkos::View<float*>;
using Matrix = Kokkos::View<float**>;
using Direct = Policy<topology::Flat, algorithm::Direct>;

void collectives(const Port<>& port, const Line& in, const Line& out, const Kokkos::View<std::size_t*>& counts) {
  Kokkos::parallel_for(
      "collectives", port.policy(), KOKKOS_LAMBDA(const Port<>::Team& team) {
        const auto me = port(team);
        barrier(me, Direct{});
        broadcast(me, out, 0, Direct{});
        kohort::reduce(me, in, out, sum, 0, Direct{});
        all_reduce(me, out, sum, Direct{});
        reduce_scatter(me, in, out, sum, Direct{});
        gather(me, in, out, 0, Direct{});
        scatter(me, in, out, 0, Direct{});
        all_gather(me, in, out, Direct{});
        all_to_all(me, out, Direct{});
        kohort::inclusive_scan(me, in, out, sum, Direct{});
        kohort::exclusive_scan(me, out, sum, Direct{});
        reduce_scatter_v(me, in, out, counts, sum, Direct{});
        gather_v(me, in, out, counts, 0, Direct{});
        scatter_v(me, in, out, counts, 0, Direct{});
        all_gather_v(me, in, out, counts, Direct{});
        all_to_all_v(me, in, out, counts, Direct{});
        send_recv(me, in, 0, out, 0);
      });
}

void fused(const Port<>& port, const Matrix& x, const Line& line, const Kokkos::View<std::int8_t**>& codes) {
  Kokkos::parallel_for(
      "fused calls", port.policy(), KOKKOS_LAMBDA(const Port<>::Team& team) {
        const auto me = port(team);
        all_reduce(me, x, compressed<Float8E4M3>(sum), Direct{});
        if (quantize(team, x, codes, x)) quantized_all_reduce(me, codes, x, x, Direct{});
        linear_all_reduce(me, x, x, x, rms_norm(line, 1e-6F, x), Direct{});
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
