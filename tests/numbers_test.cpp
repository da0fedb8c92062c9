// The 16-bit floats and ExactSum, against arithmetic that is exact by construction.

#include <cmath>
#include <kohort/core/fold.hpp>
#include <random>

#include "harness/catch.hpp"

using kohort::BFloat16;
using kohort::ExactSum;
using kohort::Half;

namespace {

/// A positive code's value from the format's definition; the code of infinity gives the next power of two.
double decode(unsigned code, int mantissa_bits, int bias) {
  const unsigned exponent = code >> mantissa_bits;
  const unsigned fraction = code & ((1U << mantissa_bits) - 1);
  return std::ldexp(exponent == 0 ? fraction : fraction + (1U << mantissa_bits),
                    static_cast<int>(std::max(exponent, 1U)) - bias - mantissa_bits);
}

template <class T>
void check_every_code(int mantissa_bits, int bias) {
  const unsigned infinity = (2U * bias + 1) << mantissa_bits;
  int wrong = 0;
  const auto expect_code = [&](float value, unsigned code) {
    wrong += T(value).bits() != code || T(-value).bits() != (code | 0x8000U) ? 1 : 0;
  };
  for (unsigned code = 0; code < infinity; ++code) {
    const double value = decode(code, mantissa_bits, bias);
    wrong +=
        static_cast<float>(T::from_bits(code)) != value || static_cast<float>(T::from_bits(code | 0x8000U)) != -value
            ? 1
            : 0;
    const auto tie = static_cast<float>((value + decode(code + 1, mantissa_bits, bias)) / 2);
    expect_code(static_cast<float>(value), code);
    expect_code(std::nextafter(tie, 0.0F), code);
    expect_code(tie, code + code % 2);
    expect_code(std::nextafter(tie, INFINITY), code + 1);
  }
  expect_code(INFINITY, infinity);
  expect_code(3.4e38F, infinity);
  for (unsigned code = infinity + 1; code < 0x8000; ++code)
    wrong += std::isnan(static_cast<float>(T::from_bits(code))) ? 0 : 1;
  CHECK(wrong == 0);
  CHECK(std::isnan(static_cast<float>(T(kohort::detail::bit_cast<float>(0x7F800001U)))));
}

/// The vector loops must give the bits of the types' own conversions, for every code.
template <class T>
void check_vector_sums() {
  using namespace kohort::detail;
  constexpr std::size_t n = 1 << 16;
  std::vector<T> a(n), b(n), sums(n);
  for (std::size_t i = 0; i < n; ++i) {
    a[i] = T::from_bits(i);
    b[i] = T::from_bits(sizeof(T) == 1 ? i >> 8 : i * 40503 + 7);
  }
  const std::byte* sources[] = {reinterpret_cast<std::byte*>(a.data()), reinterpret_cast<std::byte*>(b.data())};
  const Reducer<T, Sum> reducer{};
  for (const VectorLevel level : {VectorLevel::portable, VectorLevel::avx2, VectorLevel::avx512}) {
    if (lesser(level, VectorLevel::throttled_avx512) > detect_vector_level()) continue;
    vector_level = level;
    fold_range<Reducer<T, Sum>>(&reducer, reinterpret_cast<std::byte*>(sums.data()), {sources, 2}, 0, n);
    int wrong = 0;
    for (std::size_t i = 0; i < n; ++i) {
      const float total = static_cast<float>(a[i]) + static_cast<float>(b[i]);
      wrong += sums[i].bits() != T(std::isnan(total) ? NAN : total).bits() ? 1 : 0;
    }
    CHECK(wrong == 0);
  }
  vector_level = detect_vector_level();
}

double exact(std::initializer_list<double> terms) {
  ExactSum total;
  for (const double term : terms) total += term;
  return total.value();
}

}  // namespace

TEST_CASE("every code and rounding boundary of the 16-bit floats", "[numbers]") {
  check_every_code<Half>(10, 15);
  check_every_code<BFloat16>(7, 127);
}

TEST_CASE("vector sums of narrow floats, on each instruction set", "[numbers]") {
  check_vector_sums<Half>();
  check_vector_sums<BFloat16>();
  check_vector_sums<kohort::Float8E4M3>();
  check_vector_sums<kohort::Float8E5M2>();
  check_vector_sums<kohort::HiFloat8>();
}

TEST_CASE("a pattern is repeated to any length", "[numbers]") {
  for (const std::size_t period : {1, 12, 5000})
    for (const std::size_t copies : {1, 2, 3, 1001}) {
      std::vector<std::byte> data(period * copies + 1), expected(data.size());
      for (std::size_t i = 0; i < period * copies; ++i) expected[i] = static_cast<std::byte>(1 + i % period % 251);
      std::copy_n(expected.data(), period, data.data());
      kohort::detail::repeat_bytes(data.data(), period, period * copies, copies % 2 == 1);
      CHECK(data == expected);
    }
}

TEST_CASE("ExactSum of two doubles is IEEE addition", "[numbers]") {
  std::mt19937_64 random(1);
  int wrong = 0;
  for (int i = 0; i < 300000; ++i) {
    // Exponents close enough to interact, all over the range, and mantissas with few bits to make ties.
    const std::uint64_t exponent = random() % 2047;
    const std::uint64_t other =
        std::clamp<std::int64_t>(static_cast<std::int64_t>(exponent + random() % 121) - 60, 0, 2046);
    const auto make = [&](std::uint64_t e) {
      return std::bit_cast<double>((random() << 63) | (e << 52) | ((random() << (random() % 64)) >> 12));
    };
    const double a = make(exponent);
    const double b = make(other);
    wrong += std::bit_cast<std::uint64_t>(exact({a, b})) != std::bit_cast<std::uint64_t>(a + b) ? 1 : 0;
  }
  CHECK(wrong == 0);
}

TEST_CASE("ExactSum of many integers is their sum, rounded once", "[numbers]") {
  __extension__ using Int128 = __int128;
  std::mt19937_64 random(2);
  for (const int scale : {-1074, -500, 0, 900}) {
    ExactSum parts[3];
    Int128 reference = 0;
    for (int i = 0; i < 20000; ++i) {
      const std::int64_t mantissa = static_cast<std::int64_t>(random() >> 11) * (i % 7 == 0 ? -1 : 1);
      const int shift = static_cast<int>(random() % 50);
      reference += Int128{mantissa} * (Int128{1} << shift);
      parts[random() % 3] += std::ldexp(static_cast<double>(mantissa), shift + scale);
    }
    CHECK((parts[0] + parts[1] + parts[2]).value() == std::ldexp(static_cast<double>(reference), scale));
  }
}

TEST_CASE("ExactSum at the edges", "[numbers]") {
  constexpr double top = std::numeric_limits<double>::max();
  CHECK(exact({top, top, -top}) == top);
  CHECK(exact({top, top}) == INFINITY);
  CHECK(exact({-top, -0x1p970}) == -INFINITY);
  CHECK(exact({top, 0x1p970, -0x1p-1074}) == top);
  CHECK(exact({1, 0x1p-53}) == 1);
  CHECK(exact({1, 0x1p-53, 0x1p-1074}) == 1 + 0x1p-52);
  CHECK(exact({1, INFINITY}) == INFINITY);
  CHECK(std::isnan(exact({INFINITY, -INFINITY})));
  CHECK(std::isnan(exact({1, NAN})));
  CHECK(std::signbit(exact({-0.0, -0.0})));
  CHECK(!std::signbit(exact({-0.0, 0.0})));
  CHECK(!std::signbit(exact({})));
}
