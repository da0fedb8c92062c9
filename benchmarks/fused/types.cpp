#include "../race.hpp"

namespace bench {
namespace {

/// A sum of `bytes` of T, whose result has been checked.
template <class T>
std::function<void()> sum_of(Setting& setting, std::vector<std::byte>& in_bytes, std::vector<std::byte>& out_bytes) {
  const std::span in(reinterpret_cast<T*>(in_bytes.data()), in_bytes.size() / sizeof(T));
  const std::span out(reinterpret_cast<T*>(out_bytes.data()), in.size());
  // Only two ranks give more than zero, so that every type holds the sum exactly.
  const auto given = [](int rank, std::size_t i) { return rank < 2 ? static_cast<float>((i + rank) % 7) : 0; };
  std::vector<float> expected(in.size());
  for (std::size_t i = 0; i < in.size(); ++i) {
    in[i] = static_cast<T>(given(setting.comm.rank(), i));
    for (int rank = 0; rank < setting.comm.size(); ++rank) expected[i] += given(rank, i);
  }
  kohort::all_reduce(setting.comm, in, out, kohort::sum);
  setting.check("a sum", out, expected, 0);
  // Zeros, since the types share the buffers, and one's values could be another's subnormals.
  std::ranges::fill(in_bytes, std::byte{0});
  return [&setting, in, out] {
    touch_input(in), kohort::all_reduce(setting.comm, in, out, kohort::sum), touch_output(out);
  };
}

void types_suite(Setting& setting) {
  std::vector<std::size_t> sizes = setting.numbers;
  if (sizes.empty()) sizes = {4 << 10, 64 << 10, 1 << 20, 16 << 20};
  setting.print("A sum's time on {} ranks, over that of float for the same bytes\n{:>10}{:>12}", setting.comm.size(),
                "bytes", "float, us");
  for (const char* name : {"Half", "BFloat16", "int8", "int32"}) setting.print("{:>12}", name);
  for (const std::size_t bytes : sizes) {
    std::vector<std::byte> in(bytes);
    std::vector<std::byte> out(bytes);
    const auto times = race(setting, {sum_of<float>(setting, in, out), sum_of<kohort::Half>(setting, in, out),
                                      sum_of<kohort::BFloat16>(setting, in, out), sum_of<std::int8_t>(setting, in, out),
                                      sum_of<std::int32_t>(setting, in, out)});
    setting.print("\n{:>10}{:>12.2f}", bytes, times[0]);
    for (std::size_t k = 1; k < times.size(); ++k) setting.print("{:>12.2f}", times[k] / times[0]);
  }
  setting.print("\n");
}

const bool types_suite_listed = suites().emplace("types", types_suite).second;

}  // namespace
}  // namespace bench
