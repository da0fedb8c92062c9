#pragma once

// Calls whose data is narrower on the wire than in their buffers. Their unit is a block of elements.

#include <kohort/core/memory.hpp>
#include <kohort/engine/hooks.hpp>
#include <kohort/schedule/step.hpp>

namespace kohort::detail {

/// Which steps of a call carry encoded blocks. The others carry blocks of plain elements.
enum class Coded : std::uint8_t {
  never,
  everywhere,
  across_groups,
  inputs,  ///< Those that read the input, which is encoded already.
};

/// A buffer as units. Each rank's part starts a new one, so its last may be short.
struct BlockedBuffer {
  const Memory* memory;
  std::size_t block;
  std::size_t part_length;  ///< In elements.
  std::size_t part_units;

  [[nodiscard]] KOHORT_INLINE Extent elements(std::size_t unit) const {
    const std::size_t part = unit < part_units ? 0 : unit / part_units;
    const std::size_t within = (unit - part * part_units) * block;
    return {part * part_length + within, lesser(block, part_length - within)};
  }
};

/// How far ahead a coder asks for the lines of a message, which another core may hold.
inline constexpr std::size_t lines_ahead = 16 * cache_line;

/// Unit `index` of an operand whose units have `bytes` each.
KOHORT_INLINE const std::byte* unit_of(const std::byte* operand, std::size_t index, std::size_t bytes) {
  const std::byte* unit = operand + index * bytes;
  fetch_lines(unit + lines_ahead, bytes);
  return unit;
}

struct Coding;

/// Converts units [units.begin, units.begin + units.length) on one thread. Wire memory starts at unit `origin`.
template <class C>
concept Coder = requires(const C& coder, const Coding& coding, const BlockedBuffer& region, Extent units,
                         std::size_t origin, std::byte* wire, const Operands& operands) {
  coder.encode(coding, region, units, origin, wire);
  coder.decode(coding, region, units, origin, operands);  // stores the operands' sum
  coder.fold(units, wire, operands);
};

/// A Coder of any type, for the host's one copy of the engine.
struct ErasedCoder {
  const void* coder = nullptr;
  void (*encode_with)(const void*, const Coding&, const BlockedBuffer&, Extent, std::size_t, std::byte*) = nullptr;
  void (*decode_with)(const void*, const Coding&, const BlockedBuffer&, Extent, std::size_t, const Operands&) = nullptr;
  void (*fold_with)(const void*, Extent, std::byte*, const Operands&) = nullptr;

  template <Coder C>
  static ErasedCoder of(const C& typed) {
    return {&typed,
            [](const void* c, const Coding& coding, const BlockedBuffer& from, Extent units, std::size_t origin,
               std::byte* wire) { static_cast<const C*>(c)->encode(coding, from, units, origin, wire); },
            [](const void* c, const Coding& coding, const BlockedBuffer& to, Extent units, std::size_t origin,
               const Operands& operands) { static_cast<const C*>(c)->decode(coding, to, units, origin, operands); },
            [](const void* c, Extent units, std::byte* to, const Operands& operands) {
              static_cast<const C*>(c)->fold(units, to, operands);
            }};
  }

  KOKKOS_FUNCTION void encode(const Coding& coding, const BlockedBuffer& from, Extent units, std::size_t origin,
                              std::byte* wire) const {
    encode_with(coder, coding, from, units, origin, wire);
  }
  KOKKOS_FUNCTION void decode(const Coding& coding, const BlockedBuffer& to, Extent units, std::size_t origin,
                              const Operands& operands) const {
    decode_with(coder, coding, to, units, origin, operands);
  }
  KOKKOS_FUNCTION void fold(Extent units, std::byte* to, const Operands& operands) const {
    fold_with(coder, units, to, operands);
  }
};

struct Coding {
  Coded where = Coded::never;
  bool at_top;        ///< The whole schedule runs on encoded blocks, and not just its outer levels.
  bool decodes_last;  ///< A step of its own decodes. If not, the algorithm's one step does.
  int divisor;        ///< What decoding divides by, for an average.
  std::size_t block;
  std::size_t wire_bytes;  ///< Of a block.
  std::size_t part_length;
  std::size_t part_units;
  std::size_t scratch_units;  ///< In the store of encoded blocks; and in the plain one, if there is one.
  Memory side;                ///< The input's scales, or the residual of error feedback.
  ErasedCoder coder;

  KOHORT_INLINE explicit operator bool() const { return where != Coded::never; }
};

/// Hooks for a call that may have a Coding. Each step gets a copy from `for_step`.
template <Hooks Plain, Coder C>
struct CodedHooks : Plain {
  const Coding* coding = nullptr;
  const C* coder = nullptr;
  bool encoded = false;

  [[nodiscard]] KOHORT_INLINE CodedHooks for_step(const RecordedStep& recorded) const {
    CodedHooks hooks = *this;
    if (coding == nullptr) return hooks;
    const bool reads_input = recorded.step.send.store == Store::in || recorded.step.with.store == Store::in;
    hooks.encoded = coding->where == Coded::inputs ? reads_input : recorded.encoded;
    hooks.unit_bytes = hooks.encoded ? coding->wire_bytes : plain_bytes();
    return hooks;
  }

  [[nodiscard]] KOKKOS_FUNCTION std::size_t size(Store which) const {
    if (coding == nullptr) return Plain::size(which);
    if (which == Store::wire) return encoded ? coding->scratch_units : 0;
    if (which == Store::scratch) return has_plain_scratch() ? coding->scratch_units : 0;
    const std::size_t elements = this->memory(which).size;
    return elements == 0
               ? 0
               : elements / coding->part_length * coding->part_units + elements % coding->part_length / coding->block;
  }

  [[nodiscard]] KOHORT_INLINE std::byte* address(Store which, std::size_t position) const {
    if (coding == nullptr) return Plain::address(which, position);
    if (which == Store::wire)
      return this->scratch + (has_plain_scratch() ? coding->scratch_units * plain_bytes() : 0) +
             position * coding->wire_bytes;
    const bool whole_blocks = which == Store::scratch || coding->part_length == coding->part_units * coding->block;
    return !encoded && whole_blocks ? Plain::address(which, position) : nullptr;
  }

  [[nodiscard]] KOKKOS_FUNCTION Footprint footprint(Store which, Extent extent) const {
    if (const std::byte* first = address(which, extent.begin))
      return Footprint::of(first, extent.length * this->unit_bytes);
    return which == Store::scratch ? Footprint::of(this->scratch, this->scratch_bytes)
                                   : this->memory(which).footprint();
  }

  [[nodiscard]] KOHORT_INLINE const Memory* strided(Store which) const {
    return coding == nullptr ? Plain::strided(which) : nullptr;
  }

  KOHORT_OUTLINE void load(Store which, Extent extent, std::byte* wire) const {
    Memory plain_scratch;
    const BlockedBuffer from = region(which, plain_scratch);
    if (encoded) return coder->encode(*coding, from, extent, extent.begin, wire);
    move_plain<true>(from, extent, wire);
  }

  KOHORT_OUTLINE void store(Store which, Extent extent, const std::byte* wire) const {
    Memory plain_scratch;
    const BlockedBuffer to = region(which, plain_scratch);
    if (encoded) return coder->decode(*coding, to, extent, extent.begin, {.own = wire});
    move_plain<false>(to, extent, const_cast<std::byte*>(wire));
  }

  KOKKOS_FUNCTION void fold(const ThreadGroup& threads, std::byte* to, const Operands& operands, std::size_t n) const {
    if (encoded) return coder->fold(threads.share(n, this->unit_bytes), to, operands);
    Plain::fold(threads, to, operands, coding != nullptr ? n * coding->block : n);
  }

  /// Stores a fold that is never encoded again. False if the step carries plain elements.
  KOKKOS_FUNCTION bool fold_into(const ThreadGroup& threads, Store which, Extent extent,
                                 const Operands& operands) const {
    if (!encoded) return false;
    const Extent mine = threads.share(extent.length, this->unit_bytes);
    Memory plain_scratch;
    coder->decode(*coding, region(which, plain_scratch), {extent.begin + mine.begin, mine.length}, extent.begin,
                  operands);
    return true;
  }

 private:
  [[nodiscard]] KOHORT_INLINE std::size_t plain_bytes() const { return coding->block * this->out->element_bytes; }
  [[nodiscard]] KOHORT_INLINE bool has_plain_scratch() const { return coding->where == Coded::across_groups; }

  KOKKOS_FUNCTION BlockedBuffer region(Store which, Memory& plain_scratch) const {
    if (which != Store::scratch) return {&this->memory(which), coding->block, coding->part_length, coding->part_units};
    plain_scratch.set_flat(this->scratch, coding->scratch_units * coding->block, this->out->element_bytes);
    return {&plain_scratch, coding->block, plain_scratch.size, coding->scratch_units};
  }

  template <bool Pack>
  KOKKOS_FUNCTION void move_plain(const BlockedBuffer& buffer, Extent units, std::byte* wire) const {
    const std::size_t each = buffer.memory->element_bytes;
    for (std::size_t u = 0; u < units.length; ++u, wire += this->unit_bytes) {
      const Extent elements = buffer.elements(units.begin + u);
      buffer.memory->template transfer<Pack>(elements.begin * each, elements.length * each, wire);
      for (std::size_t i = elements.length * each; Pack && i < this->unit_bytes; ++i) wire[i] = std::byte{0};
    }
  }
};

using HostHooks = CodedHooks<ErasedHooks, ErasedCoder>;

}  // namespace kohort::detail
