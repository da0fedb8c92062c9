// The 8-bit floats against outside references, and the codecs on their own.

#include <filesystem>
#include <fstream>
#include <sstream>

#include "../harness/catch.hpp"
#include "data.hpp"

using namespace test;
using namespace kohort;

namespace {

std::vector<std::uint32_t> reference(const std::string& key) {
  std::ifstream file(std::filesystem::path(__FILE__).replace_filename("small_floats.txt"));
  std::vector<std::uint32_t> numbers;
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line.starts_with(key) ? line.substr(key.size()) : "");
    for (std::uint32_t number = 0; words >> std::hex >> number;) numbers.push_back(number);
  }
  return numbers;
}

template <class T>
void check_against_reference(const std::string& name) {
  INFO(name);
  const auto values = reference(name + " values");
  REQUIRE(values.size() == 256);
  const auto value_of = [&](std::uint32_t code) { return std::bit_cast<float>(values[code]); };
  int wrong = 0;
  for (std::uint32_t code = 0; code < 256; ++code) wrong += same_bits(T::from_bits(code), value_of(code)) ? 0 : 1;

  const auto runs = reference(name + " runs");
  REQUIRE(runs.size() > 400);
  for (std::size_t k = 0; k < runs.size(); k += 2) {
    const std::uint32_t last = k + 2 < runs.size() ? runs[k + 2] - 1 : ~0U;
    for (const std::uint32_t bits : {runs[k], runs[k] + (last - runs[k]) / 2, last}) {
      const auto x = std::bit_cast<float>(bits);
      const float rounded = value_of(runs[k + 1]);
      wrong += same_bits(T(x), rounded) ? 0 : 1;
      const bool past = std::abs(x) > T::largest && (x > 0 || !std::same_as<T, Float8E8M0>);
      wrong += same_bits(T::saturating(x), past ? std::copysign(T::largest, x) : rounded) ? 0 : 1;
    }
  }
  CHECK(wrong == 0);
}

template <class Wire>
struct RoundTrip {
  using Format = detail::BuiltInCodec<Wire>;
  std::array<std::byte, Format::bytes> wire{};
  std::array<float, 128> values{};
  std::array<float, 128> tripled{};

  template <detail::InstructionSet Isa>
  KOHORT_INLINED void run(const float* block) {
    Format::template encode<Isa>(block, wire.data());
    Format::template decode<Isa, false, 1>({wire.data()}, nullptr, values.data());
    Format::template decode<Isa, true, 2>({wire.data(), wire.data()}, values.data(), tripled.data());
  }
};

/// Also checks that the vector and scalar paths agree.
template <class Wire>
std::array<float, 128> round_trip(const float* block) {
  RoundTrip<Wire> scalar;
  RoundTrip<Wire> best;
  scalar.template run<detail::isa::Scalar>(block);
  detail::with_best_vectors([&](auto set) KOHORT_INLINED { best.template run<decltype(set)>(block); });
  CHECK(std::memcmp(&scalar, &best, sizeof best) == 0);  // NOLINT(bugprone-suspicious-memory-comparison)
  return scalar.values;
}

template <class Wire>
void check_codec() {
  for (const Data kind : {Data::normal, Data::heavy_tailed, Data::extreme}) {
    std::vector<float> data = draw(kind, std::size_t{128} * 90, 5);
    // Every exponent, with a mantissa that rounds up; then values on rounding boundaries.
    for (int e = -149; e < 128; ++e)
      for (int i = 0; i < 128; ++i) data.push_back(std::ldexp(i == 0 ? 0x1.FFFFFEp0F : data[1024 + i] / 1e5F, e));
    for (int i = 0; i < 128 * 64; ++i) data.push_back(i % 128 == 0 ? 127 : std::ldexp(float(i % 61), -(i % 29)));
    int outside = 0;
    for (std::size_t first = 0; first < data.size(); first += 128) {
      const auto decoded = round_trip<Wire>(&data[first]);
      const double largest = largest_near(data, first);
      for (std::size_t i = 0; i < 128; ++i) {
        const double x = data[first + i];
        outside += std::abs(decoded[i] - x) <= (x == 0 ? 0 : bound_of<Wire>(x, largest)) ? 0 : 1;
      }
    }
    CHECK(outside == 0);
  }
  for (const float odd : {1e30F, -3.4e38F, INFINITY, -INFINITY, NAN}) {
    std::vector<float> ones(128, 1);
    ones[77] = odd;
    const auto decoded = round_trip<Wire>(ones.data());
    CHECK((std::isfinite(odd) ? std::abs(decoded[77] / odd - 1) < 0.13F : same_bits(decoded[77], odd)));
    CHECK((std::isfinite(odd) ? std::isfinite(decoded[3]) : decoded[3] == 1));
  }
}

template <class Code>
void check_widening() {
  std::array<std::byte, 256> codes{};
  for (int i = 0; i < 256; ++i) codes[i] = static_cast<std::byte>(i);
  std::array<float, 256> values{};
  detail::with_best_vectors([&](auto set) KOHORT_INLINED {
    detail::sum_scaled<decltype(set), Code, false>(values.data(), nullptr, {{codes.data(), 3}}, 256);
  });
  for (int i = 0; i < 256; ++i) CHECK(same_bits(values[i], 3 * static_cast<float>(std::bit_cast<Code>(codes[i]))));
}

}  // namespace

TEST_CASE("every 8-bit code and rounding boundary matches the references", "[numbers]") {
  check_against_reference<Float8E4M3>("e4m3");
  check_against_reference<Float8E5M2>("e5m2");
  check_against_reference<Float8E8M0>("e8m0");
  check_against_reference<HiFloat8>("hifloat8");
}

TEST_CASE("the vector loops widen every code as the types do", "[numbers]") {
  check_widening<std::int8_t>();
  check_widening<Float8E4M3>();
  check_widening<Float8E5M2>();
  check_widening<HiFloat8>();
}

TEST_CASE("each codec keeps its error bound at every magnitude, with the same bits on both paths", "[numbers]") {
  check_codec<std::int8_t>();
  check_codec<Float8E4M3>();
  check_codec<Float8E5M2>();
  check_codec<HiFloat8>();
  check_codec<Half>();
  check_codec<BFloat16>();
}

TEST_CASE("8-bit floats move, and overflow by their own rules", "[quantized]") {
  on_ranks({2}, [](Comm& comm) {
    const bool first = comm.rank() == 0;
    using Direct = Policy<topology::Flat, algorithm::OneShot>;
    EXPECT(std::isnan(all_reduce(comm, Float8E4M3(first ? 448 : 18), sum, Direct{})));
    EXPECT_EQ(float{all_reduce(comm, Float8E4M3(first ? 448 : 15), sum, Direct{})}, 448);
    EXPECT(std::isinf(all_reduce(comm, Float8E5M2(57344), sum, Direct{})));
    EXPECT(std::isinf(all_reduce(comm, HiFloat8(32768), sum, Direct{})));
    std::vector<Float8E8M0> scales(2);
    all_gather(comm, Float8E8M0(first ? 0.25F : 8), scales, Direct{});
    EXPECT(scales[0] == 0.25F && scales[1] == 8);
  });
}
