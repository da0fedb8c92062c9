// Every call from a kernel, and the host's own calls. nvcc compiles this, where a host-only function on a
// device path is an error. It is not run.

#include <kohort/kohort.hpp>

using namespace kohort;
using Vector = Kokkos::View<float*>;
using Counts64 = Kokkos::View<std::size_t*>;

struct Larger {
  KOKKOS_FUNCTION float operator()(float a, float b) const { return a < b ? b : a; }
};

void from_a_kernel(const Port<>& port, const Vector& in, const Vector& out, const Counts64& counts,
                   const Kokkos::View<Half**>& halves) {
  Kokkos::parallel_for(
      "every call", port.policy(), KOKKOS_LAMBDA(const Port<>::Team& team) {
        const auto me = port(team);
        const Policy<topology::Flat, algorithm::Direct> direct;
        barrier(me, direct);
        broadcast(me, out, 0);
        kohort::reduce(me, in, out, Larger{}, 0, direct);
        all_reduce(me, halves, ordered(average));
        reduce_scatter(me, in, out, sum, direct);
        gather(me, in, out, 0, direct);
        scatter(me, in, out, 0, direct);
        all_gather(me, in, out, direct);
        all_to_all(me, out, direct);
        kohort::inclusive_scan(me, in, out, sum, direct);
        kohort::exclusive_scan(me, out, sum, direct);
        reduce_scatter_v(me, in, out, counts, sum, direct);
        gather_v(me, in, out, counts, 0, direct);
        scatter_v(me, in, out, counts, 0, direct);
        all_gather_v(me, in, out, displaced(counts, counts), direct);
        all_to_all_v(me, in, out, counts, direct);
        send_recv(me, in, 0, out, 0);
        out(0) = static_cast<float>(all_reduce(me, ExactSum(1), sum, direct).value()) +
                 all_reduce(me, Located<float>{1, 2}, min_loc, direct).value + kohort::recv<float>(me, 0);
      });
}

void from_the_host(Communicator<>& comm, std::vector<std::complex<float>>& data) {
  const Policy<topology::Flat, algorithm::Direct> direct;
  all_reduce(comm, data, sum, direct);
  all_reduce(comm.async(), data, [](std::complex<float> a, std::complex<float> b) { return a / b; }, direct).wait();
  Plan plan(comm);
  send_recv(plan, data, 0, 0);
  plan.run();
}
