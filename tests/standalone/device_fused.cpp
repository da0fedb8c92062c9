// The fused calls, from a kernel and from the host on device Views, for nvcc. It is not run.

#include <kohort/kohort.hpp>

using namespace kohort;
using Floats = Kokkos::View<float**>;
using Codes = Kokkos::View<std::int8_t**>;
using Direct = Policy<topology::Flat, algorithm::Direct>;

void from_a_kernel(const Port<>& port, const Floats& x, const Kokkos::View<Half**>& halves, const Codes& codes,
                   const Kokkos::View<float*>& line, const Routing<>& routing) {
  Kokkos::parallel_for(
      "fused calls", port.policy(), KOKKOS_LAMBDA(const Port<>::Team& team) {
        const auto me = port(team);
        const auto produce = [&](const Tile<float>& tile) { tile(0, 0) = x(tile.row, 0); };
        const Tiling<float> tiling{4, 4};
        all_reduce(meanwhile(me, [&] { line(0) = 1; }), x, sum, Direct{});
        tiled_all_reduce(me, tiling, produce, x, sum, Direct{});
        tiled_reduce_scatter(me, tiling, produce, x, sum, Direct{});
        tiled_all_gather(me, tiling, x, x, Direct{});
        all_gather_linear(me, dequantized(codes, line), dequantized(transposed(codes), x), x,
                          keep_gathered(codes, line), Direct{});
        all_gather_linear_reduce_scatter(me, me, x, x, x, Direct{});
        all_reduce_add_norm(me, halves, x, line, 1e-6F, x, halves, sum, Direct{});
        dispatch(me, routing, x, codes, codes, line, Direct{});
      });
}

void from_the_host(Communicator<>& comm, Communicator<>& other, const Floats& x, const Codes& codes,
                   const Kokkos::View<float*>& line, const Kokkos::View<float**, Kokkos::HostSpace>& on_host) {
  all_gather_linear_reduce_scatter(comm, other, x, x, x, Direct{});
  all_reduce_add_norm(comm, x, x, line, 1e-6F, x, x, sum, Direct{});
  quantized_all_reduce(comm, codes, x, x, Direct{});
  tiled_all_reduce(
      comm, Tiling<float>{4, 4}, [](const Tile<float>& tile) { std::printf("%zu", tile.row); }, on_host, sum, Direct{});
}
