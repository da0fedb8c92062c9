#pragma once

// Arrays whose first axes are cells and whose other axes are components, and walks over regions of their cells.

#include <kohort/core/buffer.hpp>
#include <kohort/core/reducer.hpp>
#include <kohort/engine/thread_group.hpp>

namespace kohort::detail {

/// The fewest bytes that hold a whole number of each type.
template <class... Ts>
KOHORT_INLINE constexpr std::size_t common_unit() {
  std::size_t unit = 1;
  const std::size_t sizes[] = {sizeof(Ts)...};
  for (const std::size_t size : sizes)
    for (const std::size_t step = unit; unit % size != 0;) unit += step;
  return unit;
}

/// A buffer of `N` axes, with its type. Strides are in elements.
template <class T, int N>
struct Field {
  using Element = std::remove_const_t<T>;
  static constexpr int axes = N;

  T* data;
  std::size_t extent[N];
  std::size_t stride[N];

  /// The elements of one cell, if the first `D` axes are cells.
  template <int D>
  [[nodiscard]] KOHORT_INLINE std::size_t components() const {
    std::size_t count = 1;
    KOHORT_UNROLL_ON_DEVICE
    for (int axis = D; axis < N; ++axis) count *= extent[axis];
    return count;
  }

  /// Whether its memory is nearer to having the first axis fastest than the last.
  [[nodiscard]] KOHORT_INLINE bool is_reversed() const { return N > 1 && stride[0] < stride[N - 1]; }

  [[nodiscard]] KOHORT_INLINE BasicMemory<N> memory() const {
    BasicMemory<N> memory{};
    memory.set_flat(data, components<0>(), sizeof(T));
    memory.axes = N;
    KOHORT_UNROLL_ON_DEVICE
    for (int axis = 0; axis < N; ++axis) {
      memory.extent[axis] = extent[axis];
      memory.stride_bytes[axis] = stride[axis] * sizeof(T);
    }
    memory.find_runs();
    return memory;
  }

  /// Takes other memory of the same size. A flat buffer gets this one's shape.
  void move_to(const Memory& other) {
    data = reinterpret_cast<T*>(other.data);
    for (std::size_t axis = N, run = 1; axis-- > 0; run *= extent[axis])
      stride[axis] = other.axes == N ? other.stride_bytes[axis] / sizeof(T) : run;
  }
};

/// A View of one axis or more, or a contiguous range.
template <class B>
concept FieldBuffer = (View<B> && axes_of<std::remove_cvref_t<B>> > 0) || Range<B>;

template <FieldBuffer B>
using FieldOf = Field<AccessOf<std::remove_reference_t<B>>, axes_of<std::remove_cvref_t<B>>>;

KOHORT_ANY_CALLEE
template <FieldBuffer B>
KOHORT_INLINE FieldOf<B> field_of(B& buffer) {
  static_assert(Transferable<ElementOf<B>> && alignof(ElementOf<B>) <= cache_line,
                "kohort: elements must be trivially copyable, and aligned to at most 64 bytes");
  admit_without_blocks<B>();
  FieldOf<B> field{data_of(buffer), {size_of(buffer)}, {1}};
  if constexpr (View<B>) {
    KOHORT_UNROLL_ON_DEVICE
    for (int axis = 0; axis < field.axes; ++axis) {
      // A default-constructed View with static extents claims cells that it does not have.
      field.extent[axis] = axis == 0 && field.data == nullptr && buffer.size() != 0 ? 0 : buffer.extent(axis);
      field.stride[axis] = buffer.stride(axis);
    }
  }
  return field;
}

/// A box of cells, or with `D` = 1 a list of them. No cell is in it twice.
template <int D>
struct CellRegion {
  static constexpr std::size_t unlisted = ~std::size_t{0};

  std::size_t first;  ///< Its place in its message, in cells.
  std::size_t list;   ///< Where its list begins among all lists, or `unlisted`.
  std::uint32_t origin[D];
  std::uint32_t extent[D];
};

/// The elements of a region of a field, numbered with the last axis fastest or, if `reversed`, the first.
template <class T, int N>
struct RegionOfField {
  T* origin;
  const std::uint32_t* list;  ///< If not null, the indices on axis 0.
  std::size_t extent[N];
  std::size_t stride[N];
  bool reversed;

  template <int D>
  KOHORT_INLINE RegionOfField(const Field<T, N>& field, const CellRegion<D>& region, const std::uint32_t* lists,
                              bool first_axis_fastest)
      : origin(field.data),
        list(D == 1 && region.list != region.unlisted ? lists + region.list : nullptr),
        reversed(first_axis_fastest) {
    KOHORT_UNROLL
    for (int axis = 0; axis < N; ++axis) {
      stride[axis] = field.stride[axis];
      extent[axis] = axis < D ? region.extent[lesser(axis, D - 1)] : field.extent[axis];
      if (axis < D) origin += region.origin[lesser(axis, D - 1)] * stride[axis];
    }
  }

  KOHORT_INLINE T& operator[](std::size_t number) const {
    std::size_t offset = 0;
    KOHORT_UNROLL
    for (int k = 0; k < N; ++k) {
      // Registers cannot be indexed, so both orders are spelt out.
      const std::size_t length = reversed ? extent[k] : extent[N - 1 - k];
      const std::size_t rest = k + 1 < N ? number / length : 0;
      std::size_t index = number - rest * length;
      if (list != nullptr && k == (reversed ? 0 : N - 1)) index = list[index];
      offset += index * (reversed ? stride[k] : stride[N - 1 - k]);
      number = rest;
    }
    return origin[offset];
  }

  /// For one thread of the host. It visits elements [number, end) in lines: `action.run(first, number, count)` for
  /// adjacent ones, and `action(element, number)` for each of the others.
  template <class Action>
  KOHORT_HOST_INLINE void walk(std::size_t number, std::size_t end, const Action& action) const {
    const Loops loops = merged_loops();
    const Loop inner = loops.loop[0];
    const Loop middle = loops.loop[1];
    std::size_t line = number == 0 ? 0 : number / inner.extent;
    std::size_t i = number - line * inner.extent;
    std::size_t plane = line == 0 ? 0 : line / middle.extent;
    for (std::size_t j = line - plane * middle.extent; number < end; ++plane, j = 0) {
      T* const base = origin + loops.offset_of(plane);
      for (; j < middle.extent && number < end; ++j, i = 0) {
        T* const first = base + middle.offset_of(j);
        const std::size_t count = lesser(inner.extent - i, end - number);
        if (inner.list != nullptr)
          for (std::size_t k = 0; k < count; ++k) action(first[inner.list[i + k] * inner.stride], number + k);
        else if (inner.stride == 1 && count >= 4) action.run(first + i, number, count);
        else
          for (std::size_t k = 0; k < count; ++k) action(first[(i + k) * inner.stride], number + k);
        number += count;
      }
    }
  }

 private:
  struct Loop {
    std::size_t extent = 1;
    std::size_t stride = 0;
    const std::uint32_t* list = nullptr;

    [[nodiscard]] std::size_t offset_of(std::size_t index) const {
      return (list != nullptr ? list[index] : index) * stride;
    }
  };

  /// Innermost first.
  struct Loops {
    Loop loop[greater(N, 2)];

    /// Of one turn of the loops beyond the inner two.
    [[nodiscard]] KOHORT_HOST_INLINE std::size_t offset_of(std::size_t plane) const {
      std::size_t offset = 0;
      KOHORT_UNROLL
      for (int k = 2; k < N; ++k) {
        const std::size_t rest = k + 1 < N && plane >= loop[k].extent ? plane / loop[k].extent : 0;
        offset += loop[k].offset_of(plane - rest * loop[k].extent);
        plane = rest;
      }
      return offset;
    }
  };

  /// An axis of one cell needs no loop, and one that the last continues in memory joins its loop. Most regions are
  /// small, so no index here is a variable, and all stays in registers.
  [[nodiscard]] KOHORT_HOST_INLINE Loops merged_loops() const {
    Loops loops;
    KOHORT_UNROLL
    for (int k = 0; k < N; ++k) {
      const bool is_first_axis = k == (reversed ? N - 1 : 0);
      Loop next{reversed ? extent[N - 1 - k] : extent[k], reversed ? stride[N - 1 - k] : stride[k],
                is_first_axis ? list : nullptr};
      if (next.extent == 1 && next.list == nullptr) continue;
      const Loop& outer = loops.loop[0];
      if (next.list == nullptr && outer.list == nullptr && outer.stride == next.extent * next.stride) {
        next.extent *= outer.extent;
      } else {
        KOHORT_UNROLL
        for (int j = k; j > 0; --j) loops.loop[j] = loops.loop[j - 1];
      }
      loops.loop[0] = next;
    }
    return loops;
  }
};

/// A line of a face is often too short to be worth a call.
KOHORT_INLINE void copy_run(void* to, const void* from, std::size_t bytes) {
  constexpr std::size_t step = 32;
  auto* const target = static_cast<std::byte*>(to);
  const auto* const source = static_cast<const std::byte*>(from);
  if (bytes <= step || bytes > 8 * step) return copy_few_bytes(target, source, bytes);
  KOHORT_KEEP_ROLLED
  for (std::size_t done = 0; done < bytes - step; done += step) __builtin_memcpy(target + done, source + done, step);
  __builtin_memcpy(target + bytes - step, source + bytes - step, step);
}

// What a walk does with each element. `wire` is where element 0 of the region would lie in a slot.

template <class T>
struct PackElements {
  std::uintptr_t wire;

  [[nodiscard]] KOHORT_INLINE T* at(std::size_t number) const {
    return reinterpret_cast<T*>(wire + number * sizeof(T));  // NOLINT(performance-no-int-to-ptr)
  }
  KOHORT_INLINE void operator()(const T& element, std::size_t number) const { copy_value(*at(number), element); }
  KOHORT_INLINE void run(const T* first, std::size_t number, std::size_t count) const {
    copy_run(at(number), first, count * sizeof(T));
  }
};

/// Stores in each element what `source(element, number)` points to, or with a reducer folds that into it.
template <class T, class R, class Source>
struct StoreElements {
  R reducer;
  Source source;

  KOHORT_INLINE void operator()(T& element, std::size_t number) const { store(element, *source(element, number)); }
  KOHORT_INLINE void run(T* first, std::size_t number, std::size_t count) const {
    if constexpr (!Source::keeps_runs) {
      for (std::size_t k = 0; k < count; ++k) (*this)(first[k], number + k);
    } else if constexpr (R::kind == ReductionKind::none) {
      copy_run(first, source(*first, number), count * sizeof(T));
    } else {
      const T* const from = source(*first, number);
      for (std::size_t k = 0; k < count; ++k) store(first[k], from[k]);
    }
  }

 private:
  KOHORT_ANY_CALLEE
  KOHORT_INLINE void store(T& to, const T& from) const {
    if constexpr (R::kind == ReductionKind::none) copy_value(to, from);
    else R::store(to, reducer(R::widen(to), R::widen(from)));
  }
};

template <class T>
struct FromWire {
  static constexpr bool keeps_runs = true;
  PackElements<T> wire;
  KOHORT_INLINE const T* operator()(const T& /*element*/, std::size_t number) const { return wire.at(number); }
};

/// From another box of the same shape in the same field.
template <class T>
struct FromShiftedBox {
  static constexpr bool keeps_runs = true;
  std::ptrdiff_t distance;
  KOHORT_INLINE const T* operator()(const T& element, std::size_t /*number*/) const { return &element + distance; }
};

template <class T, int N>
struct FromRegion {
  static constexpr bool keeps_runs = false;
  RegionOfField<T, N> region;
  KOHORT_INLINE const T* operator()(const T& /*element*/, std::size_t number) const { return &region[number]; }
};

#if KOHORT_DEVICE_PASS
/// It takes values, so that its caller keeps nothing in memory for it.
template <class T, int N, class Action>
KOHORT_OUTLINE void walk_interleaved(RegionOfField<T, N> region, std::size_t number, std::size_t end, int threads,
                                     Action action) {
  KOHORT_ROLLED_ON_DEVICE
  for (; number < end; number += threads) action(region[number], number);
}
#endif

/// The threads share elements [begin, end) of a region.
template <class T, int N, class Action>
KOHORT_PATH_INLINE void walk_together(const ThreadGroup& threads, const RegionOfField<T, N>& region, std::size_t begin,
                                      std::size_t end, const Action& action) {
#if KOHORT_DEVICE_PASS
  if (begin + threads.rank() < end) walk_interleaved(region, begin + threads.rank(), end, threads.size(), action);
#else
  const Extent mine = threads.share(end - begin, sizeof(T));
  if (mine.length != 0) region.walk(begin + mine.begin, begin + mine.begin + mine.length, action);
#endif
}

}  // namespace kohort::detail
