#pragma once

#include <concepts>
#include <kohort/core/fold.hpp>
#include <kohort/core/memory.hpp>
#include <kohort/engine/thread_group.hpp>
#include <kohort/schedule/step.hpp>

namespace kohort::detail {

/// How the engine reaches a call's data. It counts in units, and knows only their size on the wire. A buffer
/// whose `address` is null is `strided`, or else is reached through `load` and `store`, which convert to and from the
/// wire's type; `fold` works on that type, in an accumulator of its own choice.
template <class H>
concept Hooks = requires(const H& hooks, Store store, Extent extent, std::byte* wire, const ThreadGroup& threads,
                         const Operands& operands) {
  { hooks.unit_bytes } -> std::convertible_to<std::size_t>;
  { hooks.size(store) } -> std::same_as<std::size_t>;
  { hooks.address(store, extent.begin) } -> std::same_as<std::byte*>;
  { hooks.footprint(store, extent) } -> std::same_as<Footprint>;
  { hooks.strided(store) } -> std::same_as<const Memory*>;
  hooks.fold(threads, wire, operands, extent.length);
};

template <class H>
concept ConvertingHooks = Hooks<H> && requires(const H& hooks, Store store, Extent extent, std::byte* wire) {
  hooks.load(store, extent, wire);
  hooks.store(store, extent, wire);
};

/// Hooks may differ from step to step.
template <Hooks H>
KOHORT_INLINE decltype(auto) hooks_for(const H& hooks, [[maybe_unused]] const RecordedStep& step) {
  if constexpr (requires { hooks.for_step(step); }) return hooks.for_step(step);
  else return (hooks);
}

/// Buffers that hold the wire's type.
struct PlainBuffers {
  const Memory* in = nullptr;
  const Memory* out = nullptr;
  std::byte* scratch = nullptr;
  std::size_t scratch_bytes = 0;
  std::size_t unit_bytes = 1;

  [[nodiscard]] KOKKOS_FUNCTION std::size_t size(Store which) const {
    if (which == Store::scratch) return scratch_bytes / unit_bytes;
    return unit_bytes == 1 ? memory(which).bytes() : memory(which).size;
  }

  [[nodiscard]] KOHORT_INLINE std::byte* address(Store which, std::size_t position) const {
    if (which == Store::scratch) return scratch + position * unit_bytes;
    return memory(which).contiguous() ? memory(which).data + position * unit_bytes : nullptr;
  }

  [[nodiscard]] KOKKOS_FUNCTION Footprint footprint(Store which, Extent extent) const {
    const std::byte* first = address(which, extent.begin);
    return first != nullptr ? Footprint::of(first, extent.length * unit_bytes) : memory(which).footprint();
  }

  /// Null unless the buffer has gaps or another order, and needs no conversion.
  [[nodiscard]] KOHORT_INLINE const Memory* strided(Store which) const {
    return which == Store::scratch || memory(which).contiguous() ? nullptr : &memory(which);
  }

  [[nodiscard]] KOHORT_INLINE const Memory& memory(Store which) const { return which == Store::in ? *in : *out; }
};

/// On the host one copy of the engine serves all types, at the cost of an indirect call for each piece.
struct ErasedHooks : PlainBuffers {
  const void* reducer = nullptr;
  FoldFunction function = nullptr;

  KOKKOS_FUNCTION void fold(const ThreadGroup& threads, std::byte* to, const Operands& operands, std::size_t n) const {
    const Extent mine = threads.share(n);
    if (function != nullptr) function(reducer, to, operands, mine.begin, mine.begin + mine.length);
  }
};

/// On a device there are no indirect calls, and neighbouring threads take neighbouring elements.
template <class R>
struct TypedHooks : PlainBuffers {
  R reducer;

  KOKKOS_FUNCTION void fold([[maybe_unused]] const ThreadGroup& threads, [[maybe_unused]] std::byte* to,
                            [[maybe_unused]] const Operands& operands, [[maybe_unused]] std::size_t n) const {
    if constexpr (R::kind != ReductionKind::none)
      fold_interleaved(reducer, reinterpret_cast<typename R::Element*>(to), operands, n, threads.rank(),
                       threads.size());
  }
};

}  // namespace kohort::detail
