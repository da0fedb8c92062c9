#pragma once

#include <kohort/engine/device/packets.hpp>
#include <kohort/engine/device/strided_moves.hpp>
#include <kohort/engine/endpoint.hpp>
#include <kohort/engine/hooks.hpp>

namespace kohort::detail {

/// Whether copies to a call's output bypass the cache. Those of a staged reduction alternate with ordinary stores to
/// the same output, and lose by it.
template <Hooks H>
KOHORT_INLINE bool streams_output(const H& hooks, const RegisteredBuffers& registered) {
  return (hooks.unit_bytes == 1 || registered.count > 0) &&
         is_past_the_cache(hooks.size(Store::out) * hooks.unit_bytes);
}

/// Moves and folds one piece between a call's buffers and the wire, with the whole thread group. It knows nothing of
/// flags. A team barrier must follow each operation.
template <Hooks H>
struct Mover {
  ThreadGroup& threads;
  const H& hooks;
  std::byte* temporary;

  KOHORT_OUTLINE void pack(const Payload& message, Extent piece, Slot slot, bool streaming = false) const {
    const bool packets = KOHORT_DEVICE_PASS && slot.packet_flag != 0;
    std::byte* const wire = packets ? temporary : slot.data;
    Walk from(message, piece.begin);
    for (std::size_t done = 0; done < piece.length;) {
      const std::size_t n = lesser(piece.length - done, from.stretch().length);
      read(message.store(), {from.stretch().begin, n}, wire + done * hooks.unit_bytes, streaming);
      if ((done += n) < piece.length) from.advance(n);
    }
    if (!packets) return;
    threads.sync();
    for (const std::size_t i : threads.spread(divide_up(piece.length * hooks.unit_bytes, sizeof(Quad))))
      PacketData(slot.data, slot.packet_flag).store(i, reinterpret_cast<const Quad*>(wire)[i]);
  }

  /// Turns a piece that came as packets into plain bytes.
  [[nodiscard]] KOKKOS_FUNCTION Slot unpack(const Slot& slot, std::size_t bytes, std::byte* plain) const {
    for (const std::size_t i : threads.spread(divide_up(bytes, sizeof(Quad))))
      reinterpret_cast<Quad*>(plain)[i] = PacketData(slot.data, slot.packet_flag).load(i);
    threads.sync();
    return plain;
  }

  /// Stores the fold of `operands.messages` and `with`. A lone operand is copied, unless it needs finishing.
  KOHORT_OUTLINE void combine(const Payload& into, const Payload& with, Extent piece, Operands operands,
                              bool streaming) const {
    const bool has_own = with.store() != Store::none;
    const bool copies = operands.message_count + (has_own ? 1 : 0) == 1 && operands.finish_for_ranks == 0;
    Walk to(into, piece.begin);
    Walk own(with, piece.begin);
    for (std::size_t done = 0; done < piece.length;) {
      std::size_t n = lesser(piece.length - done, to.stretch().length);
      if (has_own) n = lesser(n, own.stretch().length);
      const Extent target{to.stretch().begin, n};

      operands.message_offset = done * hooks.unit_bytes;
      operands.own = has_own ? hooks.address(with.store(), own.stretch().begin) : nullptr;
      std::byte* const direct = hooks.address(into.store(), target.begin);
      const bool unpacks = has_own && operands.own == nullptr;
      if (unpacks && copies && direct != nullptr) {
        read(with.store(), {own.stretch().begin, n}, direct);
      } else if (!unpacks || !copies ||
                 !copy_by_runs(with.store(), own.stretch().begin, into.store(), target, streaming)) {
        if (unpacks) {
          read(with.store(), {own.stretch().begin, n}, temporary);
          threads.sync();
          operands.own = temporary;
        }
        if (copies) write(into.store(), target, operands.at<std::byte>(0), streaming);
        else if (direct != nullptr) hooks.fold(threads, direct, operands, n);
        else fold_elsewhere(into.store(), target, operands);
      }
      if ((done += n) == piece.length) break;
      if (unpacks || direct == nullptr) threads.sync();  // the temporary is free again
      to.advance(n);
      own.advance(n);
    }
  }

 private:
  KOKKOS_FUNCTION void fold_elsewhere(Store store, Extent extent, const Operands& operands) const {
    if constexpr (requires { hooks.fold_into(threads, store, extent, operands); })
      if (hooks.fold_into(threads, store, extent, operands)) return;
    hooks.fold(threads, temporary, operands, extent.length);
    threads.sync();
    write(store, extent, temporary, false);
  }

  /// Copies between two strided buffers with no temporary. False unless one has runs long enough to pay for that.
  KOHORT_INLINE bool copy_by_runs([[maybe_unused]] Store source, [[maybe_unused]] std::size_t first,
                                  [[maybe_unused]] Store store, [[maybe_unused]] Extent target,
                                  [[maybe_unused]] bool streaming) const {
#if !KOHORT_DEVICE_PASS
    const Memory* const from = hooks.strided(source);
    const Memory* const to = hooks.strided(store);
    if (from == nullptr || to == nullptr) return false;
    const std::size_t unit = hooks.unit_bytes;
    // Buffers that share an element are the same block.
    if (from->address(first * unit) == to->address(target.begin * unit)) return true;
    if (greater(from->run_bytes, to->run_bytes) < 16 * cache_line) return false;
    const bool packs = to->run_bytes >= from->run_bytes;
    const Extent mine = threads.share(target.length, unit);
    for (std::size_t done = mine.begin * unit, end = done + mine.length * unit; done < end;) {
      const Run run = packs ? to->run_at(target.begin * unit + done) : from->run_at(first * unit + done);
      const std::size_t n = lesser(run.bytes, end - done);
      if (packs) from->transfer<true>(first * unit + done, n, run.data, streaming);
      else to->transfer<false>(target.begin * unit + done, n, run.data, streaming);
      done += n;
    }
    return true;
#else
    return false;
#endif
  }

  KOHORT_OUTLINE void read(Store store, Extent extent, std::byte* wire, bool streaming = false) const {
    if (const Memory* strided = hooks.strided(store)) return move<true>(*strided, extent, wire, streaming);
    if (const std::byte* whole = threads.interleaves() ? hooks.address(store, extent.begin) : nullptr)
      return threads.copy(wire, whole, extent.length * hooks.unit_bytes);
    const Extent mine = threads.share(extent.length, hooks.unit_bytes);
    wire += mine.begin * hooks.unit_bytes;
    const std::byte* direct = hooks.address(store, extent.begin + mine.begin);
    if constexpr (ConvertingHooks<H>)
      if (direct == nullptr) return hooks.load(store, {extent.begin + mine.begin, mine.length}, wire);
    if (streaming) copy_bytes(wire, direct, mine.length * hooks.unit_bytes, true);
    else copy_few_bytes(wire, direct, mine.length * hooks.unit_bytes);
  }

  KOHORT_OUTLINE void write(Store store, Extent extent, const std::byte* wire, bool streaming) const {
    if (const Memory* strided = hooks.strided(store))
      return move<false>(*strided, extent, const_cast<std::byte*>(wire), streaming);
    if (std::byte* whole = threads.interleaves() ? hooks.address(store, extent.begin) : nullptr)
      return threads.copy(whole, wire, extent.length * hooks.unit_bytes);
    const Extent mine = threads.share(extent.length, hooks.unit_bytes);
    wire += mine.begin * hooks.unit_bytes;
    std::byte* direct = hooks.address(store, extent.begin + mine.begin);
    if constexpr (ConvertingHooks<H>)
      if (direct == nullptr) return hooks.store(store, {extent.begin + mine.begin, mine.length}, wire);
    if (direct != wire) copy_bytes(direct, wire, mine.length * hooks.unit_bytes, streaming);
  }

  template <bool Pack>
  KOHORT_INLINE void move(const Memory& memory, Extent extent, std::byte* wire, [[maybe_unused]] bool streaming) const {
    const std::size_t unit = hooks.unit_bytes;
#if KOHORT_DEVICE_PASS
    move_strided(memory, extent.begin * unit, static_cast<unsigned>(extent.length * unit), wire, Pack, threads.rank(),
                 threads.size());
#else
    const Extent mine = threads.share(extent.length, unit);
    memory.transfer<Pack>((extent.begin + mine.begin) * unit, mine.length * unit, wire + mine.begin * unit, streaming);
#endif
  }
};

}  // namespace kohort::detail
