#pragma once

// How a GPU's threads copy between a strided buffer and packed bytes.

#include <kohort/core/memory.hpp>
#include <kohort/platform/wide_copy.hpp>

namespace kohort::detail {

struct __attribute__((aligned(8), may_alias)) DoubleWord {
  std::uint32_t words[2];
};

/// Copies logical bytes of `memory` to or from `packed`, in the widest words that their addresses allow. Neighbouring
/// threads take neighbouring words. Where the buffer's closest elements are a row apart in the packed order, a warp
/// takes a few words from each of eight rows, so that its accesses coalesce on both sides.
KOHORT_OUTLINE void move_strided(const Memory& memory, std::size_t first, unsigned bytes, std::byte* packed, bool packs,
                                 unsigned thread, unsigned threads) {
  constexpr std::size_t sector_bytes = 32;
  std::size_t bits = first | bytes | memory.run_bytes | reinterpret_cast<std::uintptr_t>(packed) |
                     reinterpret_cast<std::uintptr_t>(memory.data) | sizeof(Quad);
  std::size_t row_bytes = bytes;
  std::size_t closest = ~std::size_t{0};
  std::size_t period = memory.run_bytes;
  KOHORT_ROLLED_ON_DEVICE
  for (int axis = memory.strided_axes - 1; axis >= 0; period *= memory.extent[axis--]) {
    if (memory.extent[axis] == 1) continue;
    bits |= memory.stride_bytes[axis];
    if (memory.stride_bytes[axis] < closest) closest = memory.stride_bytes[axis], row_bytes = period;
  }
  const auto grain = static_cast<unsigned>(bits % sizeof(Word) == 0 ? bits & (~bits + 1) : 1);
  const bool in_bands = row_bytes > memory.run_bytes && row_bytes < bytes && memory.run_bytes < sector_bytes;
  const unsigned words = bytes / grain;
  const unsigned row = in_bands ? static_cast<unsigned>(row_bytes) / grain : words;
  const unsigned band = in_bands ? lesser(divide_up(words, row), 8U) : 1;
  const unsigned end = in_bands ? round_up(words, band * row) : words;
  KOHORT_ROLLED_ON_DEVICE
  for (unsigned turn = thread; turn < end; turn += threads) {
    const unsigned within = in_bands ? turn % (band * row) : 0;
    const unsigned word = in_bands ? turn - within + within % band * row + within / band : turn;
    if (word >= words) continue;
    std::byte* const spread = memory.address(first + word * grain);
    std::byte* const to = packs ? packed + word * grain : spread;
    const std::byte* const from = packs ? spread : packed + word * grain;
    if (grain == sizeof(Quad)) *reinterpret_cast<Quad*>(to) = *reinterpret_cast<const Quad*>(from);
    else if (grain == sizeof(DoubleWord))
      *reinterpret_cast<DoubleWord*>(to) = *reinterpret_cast<const DoubleWord*>(from);
    else if (grain == sizeof(Word)) *reinterpret_cast<Word*>(to) = *reinterpret_cast<const Word*>(from);
    else *to = *from;
  }
}

}  // namespace kohort::detail
