// Two processes each multiply by an int8 weight, and add up their products.

#include <fmt/format.h>

#include <kohort/kohort.hpp>

int run(kohort::Communicator<>& comm) {
  const Kokkos::View<kohort::Half**> x("x", 2, 32);
  const Kokkos::View<std::int8_t**> w("w", 32, 2);
  const Kokkos::View<kohort::Half**> y("y", 2, 2);
  Kokkos::deep_copy(x, kohort::Half(2));
  Kokkos::deep_copy(w, 2);
  // [layer]
  const float scale = 1, offset = 1;
  kohort::linear_all_reduce(comm, x, kohort::dequantized(w, scale, offset), y);
  // [layer]
  comm.fence();

  const auto result = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), y);
  const float values[] = {result(0, 0), result(0, 1), result(1, 0), result(1, 1)};
  fmt::print("rank {}: {} {} {} {}\n", comm.rank(), values[0], values[1], values[2], values[3]);
  return std::count(values, values + 4, 384.0F) == 4 ? 0 : 1;
}

int main() { return kohort::spawn(2, run); }
