// The small floats against outside references, and the codecs on their own.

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
RoundTrip<Wire> round_trip(const float* block) {
  RoundTrip<Wire> scalar;
  RoundTrip<Wire> best;
  scalar.template run<detail::isa::Scalar>(block);
  detail::with_best_vectors([&](auto set) KOHORT_INLINED { best.template run<decltype(set)>(block); });
  const auto bits = [](const std::array<float, 128>& values) {
    return std::bit_cast<std::array<std::uint32_t, 128>>(values);
  };
  CHECK((scalar.wire == best.wire && bits(scalar.values) == bits(best.values) &&
         bits(scalar.tripled) == bits(best.tripled)));
  return scalar;
}

/// Blocks of 128, all finite.
std::vector<float> hard_blocks(Data kind) {
  std::vector<float> data = draw(kind, std::size_t{128} * 90, 5);
  // Every exponent, with a mantissa that rounds up; then values on rounding boundaries.
  for (int e = -149; e < 128; ++e)
    for (int i = 0; i < 128; ++i) data.push_back(std::ldexp(i == 0 ? 0x1.FFFFFEp0F : data[1024 + i] / 1e5F, e));
  for (int i = 0; i < 128 * 64; ++i) data.push_back(i % 128 == 0 ? 127 : std::ldexp(float(i % 61), -(i % 29)));
  return data;
}

template <class Wire>
void check_codec() {
  for (const Data kind : {Data::normal, Data::heavy_tailed, Data::extreme}) {
    const std::vector<float> data = hard_blocks(kind);
    int outside = 0;
    for (std::size_t first = 0; first < data.size(); first += 128) {
      const auto decoded = round_trip<Wire>(&data[first]).values;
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
    const auto decoded = round_trip<Wire>(ones.data()).values;
    CHECK((std::isfinite(odd) ? std::abs(decoded[77] / odd - 1) < 0.13F : same_bits(decoded[77], odd)));
    CHECK((std::isfinite(odd) ? std::isfinite(decoded[3]) : decoded[3] == 1));
  }
}

/// The hard blocks, and at every exponent a ramp that crosses all of a four-bit format's rounding boundaries.
std::vector<float> four_bit_blocks() {
  std::vector<float> data = hard_blocks(Data::extreme);
  const std::vector<float> tailed = draw(Data::heavy_tailed, std::size_t{128} * 50, 6);
  data.insert(data.end(), tailed.begin(), tailed.end());
  for (int e = -149; e < 128; ++e)
    for (int i = 0; i < 128; ++i) data.push_back(std::ldexp(static_cast<float>(i * 37 % 127 - 63) / 32, e));
  return data;
}

int four_bit_code(std::span<const std::byte> wire, std::size_t i) {
  const auto both = static_cast<int>(wire.last(64)[i % 64]);
  return i < 64 ? both % 16 : both / 16;
}

double largest_of(const float* values, std::size_t n) {
  double largest = 0;
  for (std::size_t i = 0; i < n; ++i) largest = std::max<double>(largest, std::abs(values[i]));
  return largest;
}

/// How many of a finite block's codes and values differ from the definition's, or miss the bound.
int wrong_in_int4(const float* block) {
  const auto trip = round_trip<Int4>(block);
  const double largest = largest_of(block, 128);
  const bool ordinary = largest >= 0x1p-80 && largest <= 0x1p100;
  int exponent = 0;
  const double fraction = std::frexp(largest, &exponent);
  const int bits = ordinary ? 8 : 7;
  const double step = std::ldexp(std::floor(std::ldexp(fraction, bits)), exponent - bits) / (ordinary ? 7 : 6);
  const Bound bound{0, ordinary ? 1.0 / 14 : 1.0 / 12};
  int wrong = 0;
  for (std::size_t i = 0; i < 128; ++i) {
    const int code = (four_bit_code(trip.wire, i) + 8) % 16 - 8;
    const double x = block[i];
    // The codec multiplies in `float`, so it may take either neighbour of what is all but a tie.
    wrong += (x == 0 ? code == 0 : std::abs(code - x / step) <= 0.5 + 1e-6) ? 0 : 1;
    wrong += std::abs(trip.values[i] - code * step) <= 0x1p-22 * std::abs(code * step) + 0x1p-150 ? 0 : 1;
    wrong += std::abs(trip.values[i] - x) <= bound(x, largest) ? 0 : 1;
  }
  return wrong;
}

/// The same, with the references' E2M1 values and rounding.
int wrong_in_mx_float4(const float* block) {
  static const auto values = reference("e2m1 values");
  static const auto runs = reference("e2m1 runs");
  const auto trip = round_trip<MxFloat4>(block);
  int wrong = 0;
  for (std::size_t first = 0; first < 128; first += 32) {
    const double largest = largest_of(block + first, 32);
    int exponent = -125;
    while (exponent < 125 && std::ldexp(6.0, exponent) < largest) ++exponent;
    wrong += static_cast<int>(trip.wire[first / 32]) == exponent + 127 ? 0 : 1;
    for (std::size_t i = first; i < first + 32; ++i) {
      const double x = block[i];
      const auto scaled = std::bit_cast<std::uint32_t>(static_cast<float>(std::ldexp(x, -exponent)));
      std::uint32_t code = 0;
      for (std::size_t k = 0; k < runs.size() && runs[k] <= scaled; k += 2) code = runs[k + 1];
      wrong += four_bit_code(trip.wire, i) == static_cast<int>(code) ? 0 : 1;
      wrong += trip.values[i] == std::ldexp(double{std::bit_cast<float>(values.at(code))}, exponent) ? 0 : 1;
      const double allowed = std::max({std::abs(x) / (std::abs(x) > 0x1.8p127 ? 4 : 5), largest / 12, 0x1p-127});
      wrong += std::abs(trip.values[i] - x) <= allowed ? 0 : 1;
    }
  }
  return wrong;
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

TEST_CASE("the four-bit codecs give their definitions' codes, and keep their bounds at every magnitude", "[numbers]") {
  std::vector<float> data = four_bit_blocks();
  // Each of E2M1's rounding boundaries and the floats beside it, in a group whose scale is 1.
  const auto runs = reference("e2m1 runs");
  REQUIRE(runs.size() > 30);
  for (std::size_t k = 0; k < runs.size(); k += 2)
    if (const float size = std::abs(std::bit_cast<float>(runs[k])); size > 0 && size < 6)
      for (std::uint32_t i = 0; i < 128; ++i)
        data.push_back(i % 4 == 3 ? 6 : std::bit_cast<float>(runs[k] + i % 4 - 1));
  int wrong_integers = 0;
  int wrong_floats = 0;
  for (std::size_t first = 0; first < data.size(); first += 128) {
    wrong_integers += wrong_in_int4(&data[first]);
    wrong_floats += wrong_in_mx_float4(&data[first]);
  }
  CHECK(wrong_integers == 0);
  CHECK(wrong_floats == 0);

  const std::array<float, 128> ties{7, 0.5F, 1.5F, 2.5F, 6.5F, -0.5F, -3.5F, -4.5F};
  CHECK(round_trip<Int4>(ties.data()).values == std::array<float, 128>{7, 0, 2, 2, 6, 0, -4, -4});
}

TEST_CASE("Int4 carries infinity and NaN, and MxFloat4 makes their group NaN", "[numbers]") {
  for (const float odd : {INFINITY, -INFINITY, NAN, -NAN})
    for (const float other : {0.0F, -1.5F})
      for (const std::size_t place : {0, 63, 77, 127}) {
        std::vector<float> block(128, other);
        block[place] = odd;
        const auto integers = round_trip<Int4>(block.data()).values;
        const auto floats = round_trip<MxFloat4>(block.data()).values;
        int wrong = 0;
        for (std::size_t i = 0; i < 128; ++i)
          wrong += same_bits(integers[i], block[i]) && same_bits(floats[i], i / 32 == place / 32 ? NAN : other) ? 0 : 1;
        CHECK(wrong == 0);
      }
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
