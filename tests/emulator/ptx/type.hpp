#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

namespace kohort::emulator {

/// A register. Bits above the width of its type are arbitrary, so whoever reads it drops them.
using Word = std::uint64_t;

enum class Family : std::uint8_t { unsigned_integer, signed_integer, predicate, ieee, bfloat, e4m3, e5m2 };

struct Type {
  Family family = Family::unsigned_integer;
  std::uint8_t bits = 64;  ///< Of one lane.
  std::uint8_t lanes = 1;  ///< Two for the likes of `f16x2`.

  constexpr bool is_signed() const { return family == Family::signed_integer; }
  constexpr bool is_float() const { return family >= Family::ieee; }
  constexpr unsigned bytes() const { return (bits * lanes + 7) / 8; }
  constexpr bool operator==(const Type&) const = default;
};

inline constexpr Type f32{Family::ieee, 32}, f64{Family::ieee, 64};

constexpr Word low_bits(Word word, unsigned bits) { return bits >= 64 ? word : word & ((Word{1} << bits) - 1); }

/// The value of an integer type, in all 64 bits.
constexpr Word extend(Word word, Type type) {
  const int spare = 64 - type.bits;
  return type.is_signed() ? static_cast<Word>(static_cast<std::int64_t>(word << spare) >> spare)
                          : word << spare >> spare;
}

inline std::optional<Type> parse_type(std::string_view name) {
  using enum Family;
  static constexpr std::pair<std::string_view, Type> types[] = {{"b64", {unsigned_integer, 64}},
                                                                {"u64", {unsigned_integer, 64}},
                                                                {"s64", {signed_integer, 64}},
                                                                {"b32", {unsigned_integer, 32}},
                                                                {"u32", {unsigned_integer, 32}},
                                                                {"s32", {signed_integer, 32}},
                                                                {"b16", {unsigned_integer, 16}},
                                                                {"u16", {unsigned_integer, 16}},
                                                                {"s16", {signed_integer, 16}},
                                                                {"b8", {unsigned_integer, 8}},
                                                                {"u8", {unsigned_integer, 8}},
                                                                {"s8", {signed_integer, 8}},
                                                                {"pred", {predicate, 1}},
                                                                {"f32", {ieee, 32}},
                                                                {"f64", {ieee, 64}},
                                                                {"f16", {ieee, 16}},
                                                                {"f16x2", {ieee, 16, 2}},
                                                                {"bf16", {bfloat, 16}},
                                                                {"bf16x2", {bfloat, 16, 2}},
                                                                {"e4m3x2", {e4m3, 8, 2}},
                                                                {"e5m2x2", {e5m2, 8, 2}}};
  for (const auto& [spelling, type] : types) {
    if (spelling == name) return type;
  }
  return std::nullopt;
}

}  // namespace kohort::emulator
