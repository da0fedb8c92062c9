// The quantized and compressed calls from a kernel, for nvcc. It is not run.

#include <kohort/kohort.hpp>

using namespace kohort;

void from_a_kernel(const Port<>& port, const Kokkos::View<float**>& floats, const Kokkos::View<Half**>& halves,
                   const Kokkos::View<Float8E4M3**>& codes, const Kokkos::View<Float8E8M0**>& scales) {
  Kokkos::parallel_for(
      "quantized calls", port.policy(), KOKKOS_LAMBDA(const Port<>::Team& team) {
        const auto me = port(team);
        const Policy<topology::Flat, algorithm::Direct> direct;
        all_reduce(me, halves, compressed<std::int8_t>(sum).with_feedback(floats), direct);
        reduce_scatter(me, floats, compressed<HiFloat8>(average).between_hosts(), direct);
        all_gather(me, floats, compressed<BFloat16>(), direct);
        all_to_all(me, floats, compressed<Float8E5M2>(), direct);
        if (!quantize(team, floats, codes, scales) || !dequantize(team, codes, scales, halves)) return;
        quantized_all_reduce(me, codes, scales, halves, direct);
        quantized_reduce_scatter(me, codes, scales, floats, direct);
      });
  quantize(floats, codes, scales);
  dequantize(codes, scales, halves);
}
