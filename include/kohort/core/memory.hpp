#pragma once

#include <cstddef>
#include <cstdint>
#include <kohort/core/strided_copy.hpp>

namespace kohort::detail {

/// A range of addresses, as integers because they may belong to different arrays.
struct Footprint {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  KOHORT_INLINE static Footprint of(const std::byte* data, std::size_t bytes) {
    const auto address = reinterpret_cast<std::uintptr_t>(data);
    return {address, address + bytes};
  }
  [[nodiscard]] KOHORT_INLINE bool meets(const Footprint& other) const {
    return greater(begin, other.begin) < lesser(end, other.end);
  }
};

/// Bytes that are adjacent in memory.
struct Run {
  std::byte* data;
  std::size_t bytes;
};

/// A user's buffer without its type. Its bytes are numbered in logical order: the last index runs fastest,
/// whatever the layout. With few enough axes it fits a kernel's registers, and with none it is known to be flat.
template <int MaxAxes>
struct BasicMemory {
  static constexpr int max_axes = MaxAxes;

  std::byte* data = nullptr;
  std::size_t size = 0;  ///< In elements.
  std::size_t element_bytes = 1;
  std::size_t run_bytes = 0;  ///< The length of the stretches that are adjacent in memory.
  int axes = 0;
  int strided_axes = 0;  ///< The leading axes, which a run does not cover.
  std::size_t extent[greater(max_axes, 1)];
  std::size_t stride_bytes[greater(max_axes, 1)];

  KOHORT_INLINE void set_flat(const void* first, std::size_t count, std::size_t bytes_each) {
    data = static_cast<std::byte*>(const_cast<void*>(first));
    size = count;
    element_bytes = bytes_each;
    run_bytes = bytes();
    axes = strided_axes = 0;
  }

  template <int N>
    requires(N <= MaxAxes)
  KOHORT_INLINE void assign(const BasicMemory<N>& other) {
    set_flat(other.data, other.size, other.element_bytes);
    run_bytes = other.run_bytes;
    axes = other.axes;
    strided_axes = other.strided_axes;
    KOHORT_UNROLL_ON_DEVICE
    for (int axis = 0; axis < N; ++axis) {
      if (axis >= axes) continue;
      extent[axis] = other.extent[axis];
      stride_bytes[axis] = other.stride_bytes[axis];
    }
  }

  KOHORT_INLINE void clear() {
    data = nullptr;
    size = run_bytes = 0;
    if (axes != 0) axes = strided_axes = 0;  // so that the compiler still knows a flat buffer for one
  }

  /// Call after filling in the extents and strides.
  KOKKOS_FUNCTION void find_runs() {
    if (size == 0) return;
    run_bytes = element_bytes;
    KOHORT_UNROLL_ON_DEVICE
    for (int axis = max_axes - 1; axis >= 0; --axis) {
      if (axis >= axes || strided_axes != 0) continue;
      if (extent[axis] != 1 && stride_bytes[axis] != run_bytes) strided_axes = axis + 1;
      else run_bytes *= extent[axis];
    }
  }

  [[nodiscard]] KOHORT_INLINE std::size_t bytes() const { return size * element_bytes; }
  [[nodiscard]] KOHORT_INLINE bool contiguous() const { return max_axes == 0 || strided_axes == 0; }

  [[nodiscard]] KOHORT_INLINE std::byte* address(std::size_t byte) const {
    return contiguous() ? data + byte : strided_address(byte);
  }

  [[nodiscard]] KOHORT_INLINE Run run_at(std::size_t byte) const {
    return {address(byte), contiguous() ? bytes() - byte : run_bytes - byte % run_bytes};
  }

  /// From the first byte to the last, gaps included.
  [[nodiscard]] KOHORT_INLINE Footprint footprint() const {
    if (contiguous() || size == 0) return Footprint::of(data, bytes());
    std::size_t span = run_bytes;
    KOHORT_UNROLL_ON_DEVICE
    for (int axis = 0; axis < max_axes; ++axis)
      if (axis < strided_axes) span += (extent[axis] - 1) * stride_bytes[axis];
    return Footprint::of(data, span);
  }

  /// One thread copies logical bytes [byte, byte + count) to `packed`, or from it. `streaming` bypasses the cache.
  template <bool Pack>
  KOKKOS_FUNCTION void transfer(std::size_t byte, std::size_t count, std::byte* packed,
                                [[maybe_unused]] bool streaming = false) const {
#if !KOHORT_DEVICE_PASS
    if (!contiguous())
      return StridedCopy<Pack>(data, run_bytes, strided_axes, extent, stride_bytes, streaming)(byte, count, packed);
#endif
    for (std::size_t done = 0; done < count;) {
      const Run run = run_at(byte + done);
      const std::size_t n = lesser(run.bytes, count - done);
      copy_few_bytes(Pack ? packed + done : run.data, Pack ? run.data : packed + done, n);
      done += n;
    }
  }

  /// The same, for a rare path of a hot loop.
  template <bool Pack>
  KOHORT_OUTLINE void transfer_elsewhere(std::size_t byte, std::size_t count, std::byte* packed) const {
    transfer<Pack>(byte, count, packed);
  }

 private:
  [[nodiscard]] KOKKOS_FUNCTION std::byte* strided_address(std::size_t byte) const {
    std::size_t offset = byte % run_bytes;
    std::size_t run = byte / run_bytes;
    const auto along = [&](int axis) {
      offset += run % extent[axis] * stride_bytes[axis];
      run /= extent[axis];
    };
    if constexpr (max_axes < most_axes) {
      // Registers cannot be indexed.
      KOHORT_UNROLL_ON_DEVICE
      for (int axis = max_axes - 1; axis > 0; --axis)
        if (axis < strided_axes) along(axis);
    } else {
      KOHORT_ROLLED_ON_DEVICE
      for (int axis = strided_axes - 1; axis > 0; --axis) along(axis);
    }
    return data + offset + run * stride_bytes[0];
  }
};

using Memory = BasicMemory<most_axes>;

/// Elements at equal distances.
struct Axis {
  std::size_t extent = 1;
  std::size_t stride_bytes = 0;
};

/// The axis on which a step is `period` elements, joined with the axes that continue it. Its extent is 1 if none is.
template <int N>
KOHORT_INLINE Axis axis_with_period(const BasicMemory<N>& memory, std::size_t period) {
  Axis found;
  std::size_t inner = 1;
  KOHORT_UNROLL_ON_DEVICE
  for (int axis = N - 1; axis >= 0; --axis) {
    if (axis >= memory.axes) continue;
    if (inner == period) found = {memory.extent[axis], memory.stride_bytes[axis]};
    else if (inner == period * found.extent && memory.stride_bytes[axis] == found.extent * found.stride_bytes)
      found.extent *= memory.extent[axis];
    inner *= memory.extent[axis];
  }
  return found;
}

/// Whether `part` has the axes of `whole` from element `first` on, as a subview of whole rows or planes does.
template <int N>
KOHORT_INLINE bool has_axes_of(const BasicMemory<N>& part, const BasicMemory<N>& whole, std::size_t first) {
  KOHORT_ROLLED_ON_DEVICE
  for (std::size_t period = 1; period < part.size;) {
    const Axis own = axis_with_period(part, period);
    const Axis other = axis_with_period(whole, period);
    if (own.extent == 1 || own.stride_bytes != other.stride_bytes || first % other.extent + own.extent > other.extent)
      return false;
    period *= own.extent;
    first /= other.extent;
    if (period < part.size && own.extent != other.extent) return false;
  }
  return true;
}

/// Whether `part` is exactly the elements of `whole` from `first` on, in order.
template <int N>
KOHORT_INLINE bool aliases(const BasicMemory<N>& part, const BasicMemory<N>& whole, std::size_t first) {
  if (part.size == 0) return true;
  const std::size_t skipped = first * whole.element_bytes;
  if (part.contiguous() && whole.contiguous()) return part.data == whole.data + skipped;
  if (part.data != whole.address(skipped)) return false;
  if (has_axes_of(part, whole, first)) return true;
  // Other axes can still reach the same elements. Where they do not, the last run nearly always shows it.
  KOHORT_ROLLED_ON_DEVICE
  for (std::size_t end = part.bytes(); end > 0;) {
    if (part.address(end - 1) != whole.address(skipped + end - 1)) return false;
    end -= lesser((end - 1) % part.run_bytes, (skipped + end - 1) % whole.run_bytes) + 1;
  }
  return true;
}

/// Adds the axes of `memory` that have the widest stride under `bound` to `axis`, whose extent counts steps.
template <int N>
KOHORT_INLINE void join_widest(Axis& axis, const BasicMemory<N>& memory, std::size_t bound) {
  KOHORT_UNROLL_ON_DEVICE
  for (int k = 0; k < N; ++k) {
    if (k >= memory.strided_axes || memory.extent[k] == 1) continue;
    const std::size_t stride = memory.stride_bytes[k];
    if (stride >= bound || stride < axis.stride_bytes) continue;
    axis = {(stride == axis.stride_bytes ? axis.extent : 0) + memory.extent[k] - 1, stride};
  }
}

/// Whether two buffers share a byte. Two columns of a matrix interleave, and do not.
///
/// They do if steps up from the first byte of `a` meet steps down from the last byte of `b`. The search takes the
/// strides from the widest down, and tries each number of steps that leaves a distance which the narrower ones might
/// cover. Subviews of one array share their strides, which leaves at most two numbers to try for each.
template <int N>
KOHORT_INLINE bool overlap(const BasicMemory<N>& a, const BasicMemory<N>& b) {
  const Footprint lower = a.footprint();
  const Footprint upper = b.footprint();
  if (!lower.meets(upper)) return false;
  if (a.contiguous() && b.contiguous()) return true;
  // A kernel has no stack, so the choices that lead to a branch are the digits of one number.
  std::size_t branch = 0;
  KOHORT_ROLLED_ON_DEVICE
  do {
    std::size_t distance = upper.end - 1 - lower.begin;
    std::size_t reach = lower.end - 1 - lower.begin + upper.end - 1 - upper.begin;
    std::size_t digits = branch;
    std::size_t chosen = 0;
    branch = 0;
    KOHORT_ROLLED_ON_DEVICE
    for (std::size_t bound = ~std::size_t{0}, weight = 1;;) {
      Axis steps{0, 0};
      join_widest(steps, a, bound);
      join_widest(steps, b, bound);
      if ((bound = steps.stride_bytes) == 0) return true;  // the two runs cover the rest
      reach -= steps.extent * bound;
      const std::size_t most = lesser(steps.extent, distance / bound);
      const std::size_t least = distance > reach ? divide_up(distance - reach, bound) : 0;
      if (least > most) break;
      const std::size_t choices = most - least + 1;
      const std::size_t digit = digits % choices;
      digits /= choices;
      chosen += digit * weight;
      if (digit + 1 < choices) branch = chosen + weight;
      weight *= choices;
      distance -= (most - digit) * bound;
    }
  } while (branch != 0);
  return false;
}

/// Whether two of a buffer's elements share a byte, as they do along an axis of stride 0. Two that first differ on some
/// axis can be moved back to index 0 of that axis and a later one, so each axis takes one comparison.
template <int N>
bool overlaps_itself(BasicMemory<N> memory) {
  for (int axis = 0; memory.size != 0 && axis < lesser(memory.strided_axes, N); ++axis) {
    if (memory.extent[axis] == 1) continue;
    BasicMemory<N> later = memory;
    later.data += later.stride_bytes[axis];
    --later.extent[axis];
    memory.extent[axis] = 1;
    if (overlap<N>(memory, later)) return true;
  }
  return false;
}

/// The same, on the host alone: a GPU's kernel has no room for it. Strides that nest need no search.
template <int N>
KOHORT_INLINE bool repeats_elements([[maybe_unused]] const BasicMemory<N>& memory) {
#if !KOHORT_DEVICE_PASS
  if constexpr (N > 0) {
    for (int axis = 0; axis < lesser(memory.strided_axes, N); ++axis) {
      std::size_t inner = memory.run_bytes;
      for (int k = 0; k < lesser(memory.strided_axes, N); ++k)
        if (k != axis && memory.stride_bytes[k] <= memory.stride_bytes[axis])
          inner += (memory.extent[k] - 1) * memory.stride_bytes[k];
      if (memory.extent[axis] > 1 && memory.stride_bytes[axis] < inner) return overlaps_itself(memory);
    }
  }
#endif
  return false;
}

// Buffers without types share one copy of each.
KOHORT_OUTLINE bool aliases(const Memory& part, const Memory& whole, std::size_t first) {
  return aliases<most_axes>(part, whole, first);
}
KOHORT_OUTLINE bool overlap(const Memory& a, const Memory& b) { return overlap<most_axes>(a, b); }

}  // namespace kohort::detail
