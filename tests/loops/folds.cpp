// Every built-in reduction on every type of number, a user's reduction, and copies.

#include <cmath>
#include <cstring>
#include <kohort/core/fold.hpp>

#include "loops.hpp"

namespace loops {
namespace {

using namespace kohort;
using detail::FoldFunction;
using detail::Operands;
using detail::ReductionKind;

constexpr int most_operands = 5;
constexpr int ranks = 3;

/// What a reduction gives, from the manual's words. NaN wins, -0 is below +0, and integers wrap.
template <class T>
T combine(ReductionKind kind, T a, T b) {
  using enum ReductionKind;
  if (kind == min || kind == max) {
    if constexpr (std::floating_point<T>) {
      if (std::isnan(a) || std::isnan(b)) return NAN;
      if (a == b) return std::signbit(a) == (kind == min) ? a : b;
    }
    return (a < b) == (kind == min) ? a : b;
  }
  if constexpr (std::integral<T>) {
    const auto x = static_cast<std::uint64_t>(a);  // NOLINT(bugprone-signed-char-misuse): int8 is a number here
    const auto y = static_cast<std::uint64_t>(b);  // NOLINT(bugprone-signed-char-misuse)
    if (kind == bit_and || kind == bit_or || kind == bit_xor)
      return static_cast<T>(kind == bit_and ? x & y : kind == bit_or ? x | y : x ^ y);
    if (kind == logical_and || kind == logical_or || kind == logical_xor)
      return kind == logical_and ? x != 0 && y != 0 : kind == logical_or ? x != 0 || y != 0 : (x != 0) != (y != 0);
    return static_cast<T>(kind == product ? x * y : x + y);
  } else {
    return kind == product ? a * b : a + b;
  }
}

template <class T>
void expected_element(ReductionKind kind, std::byte* to, const std::byte* const* operands, int count, std::size_t at) {
  using Wide = std::conditional_t<detail::NarrowFloat<T>, float, T>;
  const auto operand = [&](int k) -> Wide { return *reinterpret_cast<const T*>(operands[k] + at); };
  Wide total = operand(0);
  for (int k = 1; k < count; ++k) total = combine(kind, total, operand(k));
  if (kind == ReductionKind::average) total /= ranks;
  if constexpr (std::integral<T>)
    if (kind == ReductionKind::average) {
      detail::Int128 exact = 0;
      for (int k = 0; k < count; ++k) exact += operand(k);
      total = static_cast<T>(exact / ranks);
    }
  if (kind == ReductionKind::logical_and || kind == ReductionKind::logical_or || kind == ReductionKind::logical_xor)
    total = total != 0;
  if constexpr (std::floating_point<Wide>)
    if (std::isnan(total) && kind != ReductionKind::user) total = NAN;
  *reinterpret_cast<T*>(to + at) = total;
}

struct Fold {
  FoldFunction function;
  ReductionKind kind;
  std::size_t element_bytes;
  std::size_t number_bytes;  ///< Less than an element's, if that is complex.
  void (*expect)(ReductionKind, std::byte*, const std::byte* const*, int, std::size_t);
};

/// Zeros of both signs and repeated values, among any bits at all.
void fill_with_hard_values(std::byte* data, std::size_t bytes, std::size_t number_bytes, std::uint64_t seed) {
  fill_randomly(data, bytes, seed);
  for (std::size_t i = 0; i < bytes / number_bytes; ++i) {
    std::byte* const number = data + i * number_bytes;
    if (i % 3 == 0 && number[0] < std::byte{128}) std::fill_n(number, number_bytes, std::byte{0});
    if (i % 6 == 0 && number_bytes > 1 && seed % 2 == 1) number[number_bytes - 1] = std::byte{0x80};
    if (i % 211 == 5) std::fill_n(number, number_bytes, std::byte{0xFF});
  }
}

/// On 1 to 5 operands, lengths on both sides of each step, a range that starts late, in place, and streaming.
std::size_t wrong_folds(const Fold& fold, const void* reducer) {
  constexpr std::size_t room = 2048;
  alignas(64) static std::byte inputs[most_operands][room];
  alignas(64) static std::byte result[room];
  alignas(64) static std::byte expected[room];
  for (int k = 0; k < most_operands; ++k) fill_with_hard_values(inputs[k], room, fold.number_bytes, k);
  // Which NaN a user's function returns is not ours to say, so it gets none.
  if (fold.kind == ReductionKind::user)
    for (auto& input : inputs)
      for (std::byte& byte : input) byte &= std::byte{0xBF};
  std::size_t wrong = 0;
  int turn = 0;
  for (const int count : {1, 2, 3, most_operands})
    for (const std::size_t bytes : {0, 16, 48, 64, 112, 128, 144, 272, 1024, 1840})
      for (const bool in_place : {false, true}) {
        const std::size_t begin = ++turn % 3;
        const std::size_t end = begin + bytes / fold.element_bytes + (bytes > 128 ? turn % 5 : 0);
        const std::byte* sources[most_operands];
        for (int k = 0; k < count; ++k) sources[k] = inputs[k];
        std::memcpy(result, inputs[count - 1], room);
        std::memcpy(expected, result, room);
        for (std::size_t at = begin * fold.element_bytes; at < end * fold.element_bytes; at += fold.number_bytes)
          fold.expect(fold.kind, expected, sources, count, at);
        const Operands operands{.messages = sources,
                                .message_count = count - 1,
                                .own = in_place ? result : inputs[count - 1],
                                .own_position = count - 1,
                                .finish_for_ranks = ranks,
                                .streaming = turn % 4 < 2};
        fold.function(reducer, result, operands, begin, end);
        wrong += differences(result, expected, room);
      }
  return wrong;
}

/// The same on a message and this rank's data, with a refill. A fold that declines one must leave the message alone.
std::size_t wrong_refills(const Fold& fold, const void* reducer) {
  constexpr std::size_t room = 1024;
  alignas(64) static std::byte inputs[3][room], message[room], result[room], expected[room];
  for (int k = 0; k < 3; ++k) fill_with_hard_values(inputs[k], room, fold.number_bytes, k);
  std::size_t wrong = 0;
  for (int turn = 0; turn < 16 && fold.kind != ReductionKind::user; ++turn) {
    const std::size_t at = turn % 3 * fold.element_bytes, bytes = turn < 8 ? 512 : 816;
    const int own = turn % 2;
    std::memcpy(message, inputs[1 - own], room);
    std::memcpy(result, inputs[own], room);
    std::memcpy(expected, result, room);
    const std::byte* const operands[] = {inputs[0], inputs[1]};
    for (std::size_t i = at; i < at + bytes; i += fold.number_bytes) fold.expect(fold.kind, expected, operands, 2, i);
    const std::byte* const arrived = message;
    detail::Refill refill{inputs[2] + at};
    fold.function(
        reducer, result + at,
        {&arrived, 1, at, ((turn & 2) != 0 ? result : inputs[own]) + at, own, ranks, (turn & 4) != 0, &refill}, 0,
        bytes / fold.element_bytes);
    wrong += differences(result, expected, room);
    std::memcpy(expected, inputs[1 - own], room);
    if (refill.done) std::memcpy(expected + at, inputs[2] + at, bytes);
    wrong += differences(message, expected, room);
  }
  return wrong;
}

void add(Loops& loops, std::size_t bytes, const std::string& name, const Fold& fold, const void* reducer,
         const std::byte* values, int count) {
  static std::byte* const result = new_lines(most_bytes);
  loops.push_back({name, bytes,
                   [=, n = bytes / fold.element_bytes] {
                     const std::byte* const sources[] = {values, values + most_bytes, values, values + most_bytes};
                     fold.function(reducer, result, {sources, count, 0, nullptr, 0, ranks}, 0, n);
                   },
                   [=] { return wrong_folds(fold, reducer) + wrong_refills(fold, reducer); }});
}

template <class T, class Number = T, class Op>
void add_fold(Loops& loops, std::size_t bytes, const std::string& name, Op op, int count = 2) {
  using R = detail::Reducer<T, Op>;
  using Filler = std::conditional_t<std::integral<Number>, std::int8_t, Number>;
  static const R reducer{op};
  add(loops, bytes, "fold/" + name,
      {detail::fold_range<R>, R::kind, sizeof(T), sizeof(Number), expected_element<Number>}, &reducer,
      reinterpret_cast<std::byte*>(new_ordinary_values<Filler>(2 * most_bytes / sizeof(Filler), 1)), count);
}

template <class T>
void add_folds_of(Loops& loops, std::size_t bytes, const std::string& type) {
  // These give the same bits for both signs, and share their loops.
  if constexpr (!std::unsigned_integral<T>) {
    add_fold<T>(loops, bytes, type + "/sum", kohort::sum);
    add_fold<T>(loops, bytes, type + "/product", kohort::product);
  }
  if constexpr (std::signed_integral<T>) {
    add_fold<T>(loops, bytes, type + "/bit_and", kohort::bit_and);
    add_fold<T>(loops, bytes, type + "/bit_or", kohort::bit_or);
    add_fold<T>(loops, bytes, type + "/bit_xor", kohort::bit_xor);
    add_fold<T>(loops, bytes, type + "/logical_and", kohort::logical_and);
    add_fold<T>(loops, bytes, type + "/logical_or", kohort::logical_or);
    add_fold<T>(loops, bytes, type + "/logical_xor", kohort::logical_xor);
  }
  add_fold<T>(loops, bytes, type + "/min", kohort::min);
  add_fold<T>(loops, bytes, type + "/max", kohort::max);
  add_fold<T>(loops, std::integral<T> ? bytes / 4 : bytes, type + "/average", kohort::average);
}

/// Only copies of a line or more on AVX2 are ours; the others are the C library's.
void add_copy(Loops& loops, std::size_t bytes, const char* name, bool streaming) {
  std::byte* const from = new_lines(most_bytes);
  std::byte* const to = new_lines(most_bytes);
  loops.push_back({name, bytes, [=] { detail::copy_bytes(to, from, bytes, streaming); },
                   [=] {
                     std::size_t wrong = 0;
                     fill_randomly(from, most_bytes, 1);
                     for (std::size_t offset = 0; offset < 64; ++offset)
                       for (const std::size_t n : {0, 63, 64, 65, 127, 128, 200, 1100, 2900}) {
                         std::byte expected[most_bytes] = {};
                         std::copy_n(from + 3, n, expected + offset);
                         std::fill_n(to, most_bytes, std::byte{0});
                         detail::copy_bytes(to + offset, from + 3, n, streaming);
                         wrong += differences(to, expected, most_bytes);
                       }
                     return wrong;
                   }});
}

void add_refill(Loops& loops, std::size_t bytes) {
  std::byte *const to = new_lines(most_bytes), *const message = new_lines(most_bytes),
                   *const from = new_lines(most_bytes);
  loops.push_back({"copy/refill", bytes, [=] { detail::copy_and_refill(to, message, from, bytes, false); },
                   [=] {
                     std::size_t wrong = 0;
                     fill_randomly(from, most_bytes, 1);
                     for (std::size_t offset = 0; offset < 64; offset += 3)
                       for (const std::size_t n : {0, 63, 128, 200, 2900}) {
                         fill_randomly(message, most_bytes, offset + 2);
                         std::byte copied[most_bytes] = {}, refilled[most_bytes];
                         std::copy_n(message, n, copied + offset);
                         std::copy_n(message, most_bytes, refilled);
                         std::copy_n(from + 3, n, refilled);
                         std::fill_n(to, most_bytes, std::byte{0});
                         detail::copy_and_refill(to + offset, message, from + 3, n, offset % 2 == 1);
                         wrong += differences(to, copied, most_bytes) + differences(message, refilled, most_bytes);
                       }
                     return wrong;
                   }});
}

}  // namespace

void add_folds(Loops& loops, std::size_t bytes) {
  add_copy(loops, bytes, "copy/cached", false);
  add_copy(loops, bytes, "copy/streaming", true);
  add_refill(loops, bytes);
  add_folds_of<float>(loops, bytes, "float");
  add_folds_of<double>(loops, bytes, "double");
  add_folds_of<Half>(loops, bytes, "half");
  add_folds_of<BFloat16>(loops, bytes, "bfloat16");
  add_folds_of<Float8E4M3>(loops, bytes / 8, "e4m3");
  add_folds_of<Float8E5M2>(loops, bytes / 8, "e5m2");
  add_folds_of<HiFloat8>(loops, bytes / 8, "hifloat8");
  add_folds_of<std::int8_t>(loops, bytes, "int8");
  add_folds_of<std::int16_t>(loops, bytes, "int16");
  add_folds_of<std::int32_t>(loops, bytes, "int32");
  add_folds_of<std::int64_t>(loops, bytes, "int64");
  add_folds_of<std::uint8_t>(loops, bytes, "uint8");
  add_folds_of<std::uint16_t>(loops, bytes, "uint16");
  add_folds_of<std::uint32_t>(loops, bytes, "uint32");
  add_folds_of<std::uint64_t>(loops, bytes, "uint64");
  add_fold<float>(loops, bytes, "float/sum_of_four", kohort::sum, 4);
  add_fold<std::complex<double>, double>(loops, bytes, "complex/sum", kohort::sum);
  add_fold<Kokkos::complex<float>, float>(loops, bytes, "complex/average", kohort::average);
  add_fold<float>(loops, bytes, "float/user", [](float a, float b) { return a + b; });
}

}  // namespace loops
