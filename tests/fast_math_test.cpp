// Built and linked with -O2 -ffast-math, which also flushes subnormal numbers to zero. The compiler may rewrite this
// file's own arithmetic too, so floats are made and judged as bits, or as doubles that are far from the ends of their
// range.

#include <cfenv>
#include <cstring>

#include "harness/ranks.hpp"
#include "quantized/data.hpp"

using namespace test;
using namespace kohort;

namespace {

using Bits = std::vector<std::uint32_t>;
constexpr std::uint32_t sign = 1U << 31;
constexpr std::uint32_t infinite = 0x7F800000;
constexpr std::uint32_t one_nan = 0x7FC00000;

bool is_nan_bits(std::uint32_t x) { return (x & ~sign) > infinite; }

double value_of(std::uint32_t x) {
  const int exponent = static_cast<int>(x >> 23 & 0xFF);
  const double size = std::ldexp((x & 0x7FFFFF) + (exponent > 0 ? 1 << 23 : 0), std::max(exponent, 1) - 150);
  return (x & sign) != 0 ? -size : size;
}

template <class To, class From>
std::vector<To> recast(const std::vector<From>& from) {
  std::vector<To> to(from.size() * sizeof(From) / sizeof(To));
  std::memcpy(static_cast<void*>(to.data()), from.data(), to.size() * sizeof(To));
  return to;
}

/// Runs `check` on each instruction set, and rounding in each direction. Ranks differ in that direction.
void in_every_mode(int rank, const std::function<void()>& check) {
  using detail::VectorLevel;
  const int directions[] = {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};
  for (const VectorLevel level : {VectorLevel::portable, VectorLevel::avx2, VectorLevel::avx512})
    for (int turn = 0; turn < 4; ++turn) {
      detail::vector_level = std::min(level, detail::detect_vector_level());
      const int direction = directions[(turn + rank) % 4];
      std::fesetround(direction);
      check();
      const volatile double one = 1, little = 1e-30;
      EXPECT((one + little > 1) == (direction == FE_UPWARD));  // the caller's mode is back
    }
  std::fesetround(FE_TONEAREST);
}

/// Floats in rising order, and then NaNs.
constexpr std::uint32_t ladder[] = {sign | infinite, 0xFF7FFFFF, 0xBF800000, sign | 2, sign | 1,   sign,      0, 1,
                                    0x00400000,      0x3F800000, 0x7F7FFFFF, infinite, 0x7FC00001, 0xFFC00000};
constexpr int rungs = std::size(ladder);
constexpr int first_nan = rungs - 2;

/// Three ranks' rungs go through all combinations.
int rung_of(int rank, std::size_t i) { return static_cast<int>(i / std::array{1, rungs, rungs * rungs}[rank] % rungs); }

/// Each block of 128 has another largest exponent, from subnormal to the last. Some hold infinity or NaN.
Bits ends_of_range() {
  std::mt19937 random(7);
  Bits values;
  for (const int top : {0, 1, 9, 46, 47, 48, 127, 128, 226, 227, 228, 253, 254})
    for (const std::uint32_t special : {0U, 0U, sign | infinite, one_nan}) {
      for (int i = 0; i < 128; ++i) {
        const auto any = static_cast<std::uint32_t>(random());
        values.push_back((any & 0x807FFFFF) | std::max(top - static_cast<int>(any >> 23 & 7), 0) << 23);
      }
      values.end()[-128] = top << 23 | (values.size() % 256 == 0 ? 0x7FFFFF : 0x400000);
      values.end()[-100] = 0;
      if (special != 0) values.end()[-50] = special;
    }
  return values;
}

detail::Memory memory_of(void* data, std::size_t count, std::size_t bytes_each) {
  detail::Memory memory;
  memory.set_flat(data, count, bytes_each);
  return memory;
}

/// `round_trip` gives the same bits in every mode, within the bound. With `spoils`, a group with infinity or NaN is
/// NaN.
void expect_round_trip(const Bound& bound, std::size_t group, bool spoils,
                       const std::function<void(Bits&)>& round_trip) {
  const Bits given = ends_of_range();
  Bits found = given;
  round_trip(found);
  int wrong = 0;
  for (std::size_t first = 0; first < given.size(); first += group) {
    double largest = 0;
    bool finite = true;
    for (std::size_t i = first; i < first + group; ++i)
      if ((given[i] & infinite) == infinite) finite = false;
      else largest = std::max(largest, value_of(given[i] & ~sign));
    for (std::size_t i = first; i < first + group; ++i) {
      const double x = value_of(given[i]);
      const bool right =
          spoils && !finite ? is_nan_bits(found[i])
          : (given[i] & infinite) == infinite
              ? found[i] == given[i]
              : (found[i] & infinite) != infinite && std::abs(value_of(found[i]) - x) <= bound(x, largest);
      wrong += right ? 0 : 1;
    }
  }
  EXPECT_EQ(wrong, 0);
  in_every_mode(0, [&] {
    Bits again = given;
    round_trip(again);
    EXPECT(again == found);
  });
}

template <class Wire>
void check_codec() {
  using Format = detail::BuiltInCodec<Wire>;
  constexpr bool mx = std::same_as<Wire, MxFloat4>;
  expect_round_trip(bound_of<Wire>, mx ? 32 : 128, mx, [](Bits& values) {
    std::vector<float> floats = recast<float>(values);
    const std::size_t blocks = floats.size() / 128;
    std::vector<std::byte> wire(blocks * Format::bytes);
    const detail::Memory memory = memory_of(floats.data(), floats.size(), sizeof(float));
    const std::byte* const operands[] = {wire.data()};
    detail::Coding coding{};
    coding.divisor = 1;
    const detail::BlockCoder<Format, float> coder{};
    coder.encode(coding, {&memory, 128, floats.size(), blocks}, {0, blocks}, 0, wire.data());
    coder.decode(coding, {&memory, 128, floats.size(), blocks}, {0, blocks}, 0, {operands, 1});
    values = recast<std::uint32_t>(floats);
  });
}

template <class X, class S>
void check_quantizer(const Bound& bound) {
  expect_round_trip(bound, 32, true, [](Bits& values) {
    std::vector<float> floats = recast<float>(values);
    std::vector<X> codes(floats.size());
    std::vector<S> scales(floats.size() / 32);
    const detail::GroupQuantizer<X, S, float> groups{memory_of(floats.data(), floats.size(), sizeof(float)),
                                                     memory_of(codes.data(), codes.size(), 1),
                                                     memory_of(scales.data(), scales.size(), sizeof(S))};
    groups.quantize(0, scales.size());
    groups.dequantize(0, scales.size());
    values = recast<std::uint32_t>(floats);
  });
}

/// Each element alone, which takes the code for short calls, and then all at once.
template <class Op>
void expect_all_reduce(Comm& comm, const Bits& mine, Op op, const Bits& expected) {
  in_every_mode(comm.rank(), [&] {
    for (const std::size_t length : {std::size_t{1}, mine.size()}) {
      std::vector<float> data = recast<float>(mine);
      const std::size_t count = length == 1 ? rungs * rungs : length;
      for (std::size_t i = 0; i < count; i += length)
        all_reduce(comm, std::span(data).subspan(i, length), op, algorithm::OneShot{});
      EXPECT(std::memcmp(data.data(), expected.data(), count * sizeof(float)) == 0);
    }
  });
}

}  // namespace

TEST_CASE("a maximum keeps NaN, zeros' signs and subnormal numbers", "[fast-math]") {
  on_ranks({2, 3}, [](Comm& comm) {
    Bits mine, expected;
    for (std::size_t i = 0; i < std::size_t{rungs} * rungs * rungs; ++i) {
      int top = 0;
      for (int rank = 0; rank < comm.size(); ++rank) top = std::max(top, rung_of(rank, i));
      mine.push_back(ladder[rung_of(comm.rank(), i)]);
      expected.push_back(top >= first_nan ? one_nan : ladder[top]);
    }
    expect_all_reduce(comm, mine, kohort::max, expected);
  });
}

TEST_CASE("an ordered average has the bits of IEEE arithmetic at any length", "[fast-math]") {
  on_ranks({3}, [](Comm& comm) {
    std::mt19937 random(1);
    Bits mine, expected;
    std::fenv_t flushing;
    std::fegetenv(&flushing);
    std::fesetenv(FE_DFL_ENV);
    for (int i = 0; i < 1001; ++i) {
      Bits terms(3);
      for (std::uint32_t& term : terms) term = (random() & 0x81FFFFFF) + (i % 2 == 0 ? 0x3F000000 : 0);
      if (i % 100 == 7) terms[1] = 0xFFC00123;
      const std::vector<float> floats = recast<float>(terms);
      const volatile float ranks = 3;
      volatile float total = floats[0] + floats[1];
      total = total + floats[2];
      total = total / ranks;
      mine.push_back(terms[comm.rank()]);
      expected.push_back(i % 100 == 7 ? one_nan : std::bit_cast<std::uint32_t>(+total));
    }
    std::fesetenv(&flushing);
    expect_all_reduce(comm, mine, ordered(average), expected);
  });
}

TEST_CASE("located extremes, identities and saturation keep NaN and infinity", "[fast-math]") {
  on_ranks({1}, [](Comm&) {
    const std::vector<float> floats = recast<float>(Bits(ladder, ladder + rungs));
    for (int a = 0; a < rungs; ++a)
      for (int b = 0; b < rungs; ++b) {
        const auto place = [](int rung) { return rung >= first_nan ? -1 : rung; };
        using Entry = Located<float, int>;
        EXPECT_EQ(min_loc(Entry{floats[a], 0}, Entry{floats[b], 1}).index, place(b) < place(a) ? 1 : 0);
      }
    EXPECT_EQ(Half::saturating(floats[0]).bits(), 0xFBFF);
    EXPECT_EQ(Half::saturating(floats[first_nan - 1]).bits(), 0x7BFF);
    EXPECT_EQ(Half::saturating(floats[first_nan]).bits(), 0x7E00);
    EXPECT_EQ(Float8E4M3::saturating(floats[first_nan]).bits(), 0x7F);
    std::vector<float> identity(1);
    detail::Reducer<float, detail::Extreme<false>>{}.store_identity(identity[0]);
    EXPECT_EQ(recast<std::uint32_t>(identity)[0], sign | infinite);
  });
}

TEST_CASE("codecs and the quantizer keep their bounds at the ends of the range, in every mode", "[fast-math]") {
  on_ranks({1}, [](Comm&) {
    check_codec<std::int8_t>();
    check_codec<Float8E4M3>();
    check_codec<BFloat16>();
    check_codec<Int4>();
    check_codec<MxFloat4>();
    check_quantizer<Float8E4M3, float>({0x1p-4, 0x1p-17, 0x1p-141});
    check_quantizer<Float8E5M2, Float8E8M0>({0x1p-3, 0x1p-31, 0x1p-144});
  });
}
