#pragma once

#include <cstddef>
#include <cstdint>
#include <kohort/core/collective.hpp>

namespace kohort::detail {

/// What a rank is doing: a `Collective`, one of the communicator's own collective calls, or a fused call.
enum class OpCode : std::uint8_t {
  message = 32,
  allocate,
  free,
  open_port,
  close_port,
  split,
  suspend,
  resume,
  quantized_all_reduce,
  quantized_reduce_scatter,
  tiles,
  linear_all_reduce,
  linear_reduce_scatter,
  all_gather_linear,
  all_gather_linear_reduce_scatter,
  add_norm,
  dispatch,
  combine,
  open_league,
  sync,
  parallel_for,
  grid_halo,
  index_halo,
  update_ghosts,
  reduce_ghosts,
  migrate,
  linear,
  linear_all_to_all,
  all_to_all_linear,
};

KOHORT_INLINE constexpr OpCode op_code_of(Collective collective) { return static_cast<OpCode>(collective); }

enum class TypeKind : std::uint8_t {
  none,
  boolean,
  signed_integer,
  unsigned_integer,
  floating,
  half,
  bfloat16,
  e4m3,
  e5m2,
  e8m0,
  hifloat8,
  complex,
  exact_sum,
  other,
};

enum class ReductionKind : std::uint8_t {
  none,
  sum,
  product,
  min,
  max,
  average,
  logical_and,
  logical_or,
  logical_xor,
  bit_and,
  bit_or,
  bit_xor,
  min_loc,
  max_loc,
  user,
};

enum class EngineKind : std::uint8_t { automatic, teams, mpi, user };

/// Which index runs fastest when the blocks of Views with a chosen peer axis travel.
enum class BlockOrder : std::uint8_t { none, last_fastest, first_fastest };

/// Everything that ranks must agree on in a call. It travels in each message, beside the flag.
struct Signature {
  struct Field {
    int word, shift, bits;
  };
  // clang-format off
  KOHORT_INLINE static constexpr Field count()      { return {0, 0, 42}; }
  KOHORT_INLINE static constexpr Field block_order() { return {0, 42, 2}; }
  KOHORT_INLINE static constexpr Field counts()     { return {0, 44, 12}; }  // a hash of a `_v` call's counts
  KOHORT_INLINE static constexpr Field op_code()       { return {0, 56, 7}; }
  KOHORT_INLINE static constexpr Field refused()    { return {0, 63, 1}; }
  KOHORT_INLINE static constexpr Field root()       { return {1, 0, 21}; }
  KOHORT_INLINE static constexpr Field type_kind()  { return {1, 21, 4}; }
  KOHORT_INLINE static constexpr Field type_bytes() { return {1, 25, 13}; }
  KOHORT_INLINE static constexpr Field reduction()  { return {1, 38, 4}; }
  KOHORT_INLINE static constexpr Field ordered()    { return {1, 42, 1}; }
  KOHORT_INLINE static constexpr Field engine()     { return {1, 43, 2}; }
  KOHORT_INLINE static constexpr Field algorithm()  { return {1, 45, 11}; }  // a hash of its name
  KOHORT_INLINE static constexpr Field variant()    { return {1, 56, 8}; }   // a hash of its parts and topology
  // A message has no root, order or algorithm, and keeps its key in their place.
  KOHORT_INLINE static constexpr Field keyed()      { return ordered(); }
  KOHORT_INLINE static constexpr Field key_low()    { return root(); }
  KOHORT_INLINE static constexpr Field key_high()   { return algorithm(); }
  // clang-format on

  std::uint64_t words[2] = {};

  /// Each field is set at most once.
  template <class T>
  KOHORT_INLINE constexpr Signature& set(Field field, T value) {
    words[field.word] |= (static_cast<std::uint64_t>(value) & ((1ULL << field.bits) - 1)) << field.shift;
    return *this;
  }
  KOHORT_INLINE constexpr Signature& clear(Field field) {
    words[field.word] &= ~(((1ULL << field.bits) - 1) << field.shift);
    return *this;
  }

  [[nodiscard]] KOHORT_INLINE constexpr std::uint64_t get(Field field) const {
    return (words[field.word] >> field.shift) & ((1ULL << field.bits) - 1);
  }
  KOHORT_INLINE constexpr bool operator==(const Signature& other) const {
    return words[0] == other.words[0] && words[1] == other.words[1];
  }
};

KOHORT_INLINE constexpr Signature signature_of(OpCode op_code) {
  return Signature().set(Signature::op_code(), op_code);
}

KOHORT_INLINE constexpr OpCode op_code_in(const Signature& signature) {
  return static_cast<OpCode>(signature.get(Signature::op_code()));
}

KOHORT_INLINE constexpr void set_key(Signature& message, int key) {
  const auto bits = static_cast<std::uint32_t>(key);
  message.set(Signature::keyed(), 1).set(Signature::key_low(), bits);
  message.set(Signature::key_high(), bits >> Signature::key_low().bits);
}

/// Below every key.
inline constexpr std::int64_t no_key = -(std::int64_t{1} << 32);

KOHORT_INLINE constexpr std::int64_t key_in(const Signature& message) {
  if (message.get(Signature::keyed()) == 0) return no_key;
  return static_cast<std::int32_t>(message.get(Signature::key_high()) << Signature::key_low().bits |
                                   message.get(Signature::key_low()));
}

/// Marks a collective as part of a fused call. None of those has a root, so that field holds a hash of its shapes.
struct Label {
  OpCode op_code{};
  std::uint32_t shape = 0;
  bool given = false;

  KOHORT_INLINE constexpr void apply(Signature& signature) const {
    if (given) signature.clear(Signature::op_code()).set(Signature::op_code(), op_code).set(Signature::root(), shape);
  }
};

KOHORT_INLINE constexpr std::uint32_t mix(std::uint32_t hash, std::uint64_t value) {
  return static_cast<std::uint32_t>(((hash + value + 1) * 0x9E3779B97F4A7C15ULL) >> 32);
}

KOKKOS_INLINE_FUNCTION constexpr std::uint32_t hash_of(const char* text) {
  std::uint32_t hash = 0;
  for (; *text != 0; ++text) hash = mix(hash, static_cast<unsigned char>(*text));
  return hash;
}

}  // namespace kohort::detail
