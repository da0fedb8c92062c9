#pragma once

// A stretch of a buffer of any layout, as floats.

#include <kohort/core/memory.hpp>
#include <kohort/core/scaled.hpp>

namespace kohort::detail {

/// Elements [first, first + n), with `n` at most `Most`. They are in `spare`, unless the buffer has them as they are.
template <InstructionSet Isa, Convertible T, std::size_t Most>
KOHORT_INLINE const float* read_floats(const Memory& memory, std::size_t first, std::size_t n, float (&spare)[Most]) {
  T packed[Most];
  const T* from = packed;
  if (memory.contiguous()) {
    from = reinterpret_cast<const T*>(memory.data) + first;
    if constexpr (std::same_as<T, float>) return from;
  } else {
    memory.transfer_elsewhere<true>(first * sizeof(T), n * sizeof(T), reinterpret_cast<std::byte*>(packed));
  }
  to_floats<Isa>(spare, from, n);
  return spare;
}

template <InstructionSet Isa, Convertible T, std::size_t Most>
KOHORT_INLINE void write_floats(const Memory& memory, std::size_t first, std::size_t n, const float (&values)[Most]) {
  T packed[Most];
  from_floats<Isa>(memory.contiguous() ? reinterpret_cast<T*>(memory.data) + first : packed, values, n);
  if (!memory.contiguous())
    memory.transfer_elsewhere<false>(first * sizeof(T), n * sizeof(T), reinterpret_cast<std::byte*>(packed));
}

}  // namespace kohort::detail
