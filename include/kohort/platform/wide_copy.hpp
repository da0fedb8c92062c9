#pragma once

// How a GPU's threads share a copy: neighbours take neighbouring words, of 16 bytes where addresses allow.

#include <cstddef>
#include <cstdint>
#include <kohort/platform/compiler.hpp>

namespace kohort::detail {

struct __attribute__((aligned(16), may_alias)) Quad {
  std::uint32_t words[4];
};

struct __attribute__((may_alias)) Word {
  std::uint32_t bits;
};

/// Returns how many bytes that was.
template <class Unit>
KOHORT_INLINE std::size_t copy_units(std::byte* to, const std::byte* from, std::size_t bytes, int thread, int threads) {
  for (std::size_t i = thread; i < bytes / sizeof(Unit); i += threads)
    reinterpret_cast<Unit*>(to)[i] = reinterpret_cast<const Unit*>(from)[i];
  return bytes - bytes % sizeof(Unit);
}

KOKKOS_INLINE_FUNCTION void copy_interleaved(std::byte* to, const std::byte* from, std::size_t bytes, int thread,
                                             int threads) {
  const auto address = reinterpret_cast<std::uintptr_t>(to);
  const std::uintptr_t skew = address - reinterpret_cast<std::uintptr_t>(from);
  const std::size_t unit = skew % sizeof(Quad) == 0 ? sizeof(Quad) : sizeof(Word);
  std::size_t done =
      copy_units<std::byte>(to, from, lesser<std::size_t>(bytes, -address & (unit - 1)), thread, threads);
  if (unit == sizeof(Quad)) done += copy_units<Quad>(to + done, from + done, bytes - done, thread, threads);
  else if (skew % sizeof(Word) == 0) done += copy_units<Word>(to + done, from + done, bytes - done, thread, threads);
  copy_units<std::byte>(to + done, from + done, bytes - done, thread, threads);
}

}  // namespace kohort::detail
