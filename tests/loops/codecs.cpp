// The codecs and the quantizer, through the coders that calls use. The oracle is their scalar code, which a GPU runs,
// and which quantized/formats_test.cpp holds to references.

#include <cmath>
#include <kohort/fused/block_coder.hpp>
#include <kohort/fused/group_quantizer.hpp>

#include "loops.hpp"

namespace loops {
namespace {

using namespace kohort;
using namespace kohort::detail;

constexpr std::size_t block = 128;
constexpr std::size_t blocks = most_bytes / sizeof(float) / block;
constexpr std::size_t length = blocks * block;

template <class T>
Memory memory_of(const T* data, std::size_t n) {
  Memory memory;
  memory.set_flat(data, n, sizeof(T));
  return memory;
}

/// Ties, a wide range, the ends of the types' ranges, and a block each with infinity and NaN.
template <class T>
void make_hard(T* values) {
  for (std::size_t i = 0; i < length; ++i) {
    const float value = ordinary_value(i, 3);
    const int exponents[blocks] = {0, -static_cast<int>(i % 29), -22, 13, static_cast<int>(i % 12), 0, 0, 125};
    values[i] = i / block == 5 ? value / 3 : std::ldexp(value, exponents[i / block]);
  }
  values[5 * block + 9] = INFINITY;
  values[6 * block + 70] = -NAN;
  values[7 * block + 3] = -0x1.FFp127F;
}

template <class Wire, class T>
struct CodecLoops {
  using Format = BuiltInCodec<Wire>;
  BlockCoder<Format, T> coder;
  T* values = new_ordinary_values<T>(length, 1);
  T* results = new_ordinary_values<T>(length, 2);
  std::byte* wire = new_lines(blocks * Format::bytes);
  std::byte* sums = new_lines(blocks * Format::bytes);
  const std::byte* operands[3] = {wire, wire, wire};
  Coding coding = [] {
    Coding plain{};
    plain.divisor = 1;
    return plain;
  }();

  void encode(std::size_t units = blocks) const {
    const Memory from = memory_of(values, length);
    coder.encode(coding, {&from, block, length, blocks}, {0, units}, 0, wire);
  }
  void decode(int count, std::size_t units = blocks) const {
    const Memory to = memory_of(results, length);
    coder.decode(coding, {&to, block, length, blocks}, {0, units}, 0, {operands, count});
  }
  void fold(std::size_t units = blocks) const { coder.fold({0, units}, sums, {operands, 2}); }

  [[nodiscard]] std::size_t wrong(int count) const {
    make_hard(values);
    encode();
    decode(count);
    fold();
    std::size_t wrong = 0;
    for (std::size_t unit = 0; unit < blocks; ++unit) {
      float floats[block];
      std::byte encoded[Format::bytes];
      T expected[block];
      to_floats<isa::Scalar>(floats, values + unit * block, block);
      Format::template encode<isa::Scalar>(floats, encoded);
      wrong += differences(encoded, wire + unit * Format::bytes, Format::bytes);
      Format::template decode<isa::Scalar, false, 1>({encoded}, nullptr, floats);
      for (int k = 1; k < count; ++k) Format::template decode<isa::Scalar, true, 1>({encoded}, floats, floats);
      if constexpr (std::same_as<T, Half>)
        for (float& value : floats)
          value = std::abs(value) > 65504 && std::abs(value) <= 65536 ? std::copysign(65504.0F, value) : value;
      from_floats<isa::Scalar>(expected, floats, block);
      wrong += differences(expected, results + unit * block, sizeof expected);
      if (count != 2 || !std::same_as<T, float>) continue;
      Format::template encode<isa::Scalar>(floats, encoded);
      wrong += differences(encoded, sums + unit * Format::bytes, Format::bytes);
    }
    return wrong;
  }
};

template <class Wire, class T = float>
void add_codec(Loops& loops, std::size_t n, const std::string& name) {
  static const CodecLoops<Wire, T> coded;
  coded.encode();
  const std::size_t bytes = n * sizeof(T);
  loops.push_back({"encode/" + name, bytes, [=] { coded.encode(n / block); }, [] { return coded.wrong(1); }});
  loops.push_back({"decode_two/" + name, bytes, [=] { coded.decode(2, n / block); }, [] { return coded.wrong(3); }});
  if (std::same_as<T, float>)
    loops.push_back({"recode_two/" + name, bytes, [=] { coded.fold(n / block); }, [] { return coded.wrong(2); }});
}

template <class X, class S, class T>
void add_quantizer(Loops& loops, std::size_t n, const std::string& name, std::size_t group) {
  T* const values = new_ordinary_values<T>(length, 1);
  T* const results = new_ordinary_values<T>(length, 2);
  const auto* const codes = reinterpret_cast<X*>(new_lines(length));
  const auto* const scales = reinterpret_cast<S*>(new_lines(length * sizeof(S)));
  const std::size_t groups = length / group;
  const GroupQuantizer<X, S, T> in{memory_of(values, length), memory_of(codes, length), memory_of(scales, groups)};
  const GroupQuantizer<X, S, T> out{memory_of(results, length), in.codes, in.scales};
  in.quantize(0, groups);
  const auto wrong = [=] {
    make_hard(values);
    in.quantize(0, groups);
    out.dequantize(0, groups);
    std::size_t count = 0;
    for (std::size_t first = 0; first < length; first += group) {
      float floats[block];
      std::byte narrow[block];
      T wide[block];
      to_floats<isa::Scalar>(floats, values + first, group);
      const GroupScale<X, S, T> scale(largest_magnitude<isa::Scalar>(floats, group));
      scale.template narrow<isa::Scalar>(narrow, floats, group);
      sum_scaled<isa::Scalar, X, false>(wide, nullptr, {{narrow, scale.scale()}}, group);
      count += differences(narrow, codes + first, group) + differences(wide, results + first, group * sizeof(T));
    }
    return count;
  };
  loops.push_back({"quantize/" + name, n * sizeof(T), [=] { in.quantize(0, n / group); }, wrong});
  loops.push_back({"dequantize/" + name, n * sizeof(T), [=] { out.dequantize(0, n / group); }, wrong});
}

}  // namespace

void add_codecs(Loops& loops, std::size_t bytes) {
  const std::size_t n = bytes / sizeof(float);
  add_codec<std::int8_t>(loops, n, "int8");
  add_codec<Float8E4M3>(loops, n, "e4m3");
  add_codec<Float8E5M2>(loops, n, "e5m2");
  add_codec<HiFloat8>(loops, n, "hifloat8");
  add_codec<Half>(loops, n, "half");
  add_codec<BFloat16>(loops, n, "bfloat16");
  add_codec<Int4>(loops, n, "int4");
  add_codec<MxFloat4>(loops, n, "mxfloat4");
  add_codec<BFloat16, Half>(loops, n, "bfloat16_of_half");
  add_codec<Half, double>(loops, n, "half_of_double");
  add_quantizer<std::int8_t, float, Half>(loops, n, "int8_of_half", 128);
  add_quantizer<Float8E4M3, Float8E8M0, BFloat16>(loops, n, "mx_of_bfloat16", 32);
}

}  // namespace loops
