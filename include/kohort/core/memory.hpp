#pragma once

#include <cstddef>
#include <cstdint>
#include <kohort/platform/simd.hpp>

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

/// Kokkos's limit.
inline constexpr int most_axes = 8;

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
    return Footprint::of(
        data, contiguous() || size == 0 ? bytes() : static_cast<std::size_t>(address(bytes() - 1) - data) + 1);
  }

  /// Copies logical bytes [byte, byte + count) to `packed`, or from it.
  template <bool Pack>
  KOKKOS_FUNCTION void transfer(std::size_t byte, std::size_t count, std::byte* packed) const {
    if (contiguous()) {
      move<Pack>(data + byte, packed, count);
      return;
    }
    // Along the innermost strided axis addresses just step, so it takes one division a row.
    const int inner = strided_axes - 1;
    const std::size_t row_bytes = run_bytes * extent[inner];
    while (count > 0) {
      std::byte* run = address(byte);
      std::size_t left = lesser(count, row_bytes - byte % row_bytes);
      std::size_t skipped = byte % run_bytes;
      byte += left;
      count -= left;
      while (left > 0) {
        const std::size_t n = lesser(left, run_bytes - skipped);
        move<Pack>(run, packed, n);
        packed += n;
        left -= n;
        if (left > 0) run += stride_bytes[inner] - skipped;
        skipped = 0;
      }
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

  template <bool Pack>
  KOHORT_INLINE static void move(std::byte* run, std::byte* packed, std::size_t n) {
    copy_few_bytes(Pack ? packed : run, Pack ? run : packed, n);
  }
};

using Memory = BasicMemory<most_axes>;

/// Whether `part` is exactly the elements of `whole` from `first` on, in order.
template <int N>
KOHORT_INLINE bool aliases(const BasicMemory<N>& part, const BasicMemory<N>& whole, std::size_t first) {
  if (part.contiguous() && whole.contiguous())
    return part.size == 0 || part.data == whole.data + first * whole.element_bytes;
  KOHORT_ROLLED_ON_DEVICE
  for (std::size_t i = 0; i < part.size; ++i)
    if (part.address(i * part.element_bytes) != whole.address((first + i) * whole.element_bytes)) return false;
  return true;
}

/// Whether a byte of `memory` lies at `address`. It takes the axes from the widest stride down, which is
/// exact for every layout that does not overlap itself.
template <int N>
KOKKOS_FUNCTION bool contains(const BasicMemory<N>& memory, const std::byte* address) {
  if (!memory.footprint().meets(Footprint::of(address, 1))) return false;
  auto offset = static_cast<std::size_t>(address - memory.data);
  for (std::size_t above = ~std::size_t{0};;) {
    std::size_t widest = 0;
    std::size_t extent = 0;
    KOHORT_UNROLL_ON_DEVICE
    for (int axis = 0; axis < N; ++axis) {
      if (axis >= memory.strided_axes) continue;
      const std::size_t stride = memory.stride_bytes[axis];
      if (memory.extent[axis] > 1 && stride < above && stride > widest) widest = stride, extent = memory.extent[axis];
    }
    if (widest == 0) return offset < memory.run_bytes;
    above = widest;
    offset -= lesser(offset / above, extent - 1) * above;
  }
}

/// Whether two buffers of one type share an element. Two columns of a matrix interleave, and do not.
template <int N>
KOHORT_INLINE bool overlap(const BasicMemory<N>& a, const BasicMemory<N>& b) {
  if (!a.footprint().meets(b.footprint())) return false;
  if (a.contiguous() && b.contiguous()) return true;
  KOHORT_ROLLED_ON_DEVICE
  for (std::size_t end = 0; end < 2 * a.size; ++end)  // each element's first byte, and its last
    if (contains(b, a.address(end / 2 * a.element_bytes + end % 2 * (a.element_bytes - 1)))) return true;
  return false;
}

// Buffers without types share one copy of each.
KOHORT_OUTLINE bool aliases(const Memory& part, const Memory& whole, std::size_t first) {
  return aliases<most_axes>(part, whole, first);
}
KOHORT_OUTLINE bool overlap(const Memory& a, const Memory& b) { return overlap<most_axes>(a, b); }

}  // namespace kohort::detail
