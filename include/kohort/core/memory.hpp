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

/// A user's buffer without its type. Its bytes are numbered in logical order: the last index runs fastest,
/// whatever the layout.
struct Memory {
  static constexpr int max_axes = 8;

  std::byte* data = nullptr;
  std::size_t size = 0;  ///< In elements.
  std::size_t element_bytes = 1;
  std::size_t run_bytes = 0;  ///< The length of the stretches that are adjacent in memory.
  int axes = 0;
  int strided_axes = 0;  ///< The leading axes, which a run does not cover.
  std::size_t extent[max_axes];
  std::size_t stride_bytes[max_axes];

  KOHORT_INLINE void set_flat(const void* first, std::size_t count, std::size_t bytes_each) {
    data = static_cast<std::byte*>(const_cast<void*>(first));
    size = count;
    element_bytes = bytes_each;
    run_bytes = bytes();
    axes = strided_axes = 0;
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
    for (strided_axes = axes; strided_axes > 0; --strided_axes) {
      const int axis = strided_axes - 1;
      if (extent[axis] != 1 && stride_bytes[axis] != run_bytes) break;
      run_bytes *= extent[axis];
    }
  }

  [[nodiscard]] KOHORT_INLINE std::size_t bytes() const { return size * element_bytes; }
  [[nodiscard]] KOHORT_INLINE bool contiguous() const { return strided_axes == 0; }

  [[nodiscard]] KOKKOS_FUNCTION std::byte* address(std::size_t byte) const {
    if (contiguous()) return data + byte;
    std::size_t offset = byte % run_bytes;
    std::size_t run = byte / run_bytes;
    for (int axis = strided_axes - 1; axis > 0; --axis) {
      offset += run % extent[axis] * stride_bytes[axis];
      run /= extent[axis];
    }
    return data + offset + run * stride_bytes[0];
  }

  /// From the first byte to the last, gaps included.
  [[nodiscard]] KOKKOS_FUNCTION Footprint footprint() const {
    return Footprint::of(data, size == 0 ? 0 : static_cast<std::size_t>(address(bytes() - 1) - data) + 1);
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
  template <bool Pack>
  KOHORT_INLINE static void move(std::byte* run, std::byte* packed, std::size_t n) {
    copy_few_bytes(Pack ? packed : run, Pack ? run : packed, n);
  }
};

/// Whether `part` is exactly the elements of `whole` from `first` on, in order.
KOKKOS_INLINE_FUNCTION bool aliases(const Memory& part, const Memory& whole, std::size_t first) {
  const std::size_t stride = part.contiguous() && whole.contiguous() ? part.bytes() : part.element_bytes;
  for (std::size_t byte = 0; byte < part.bytes(); byte += stride)
    if (part.address(byte) != whole.address(first * whole.element_bytes + byte)) return false;
  return true;
}

/// Whether a byte of `memory` lies at `address`. It takes the axes from the widest stride down, which is
/// exact for every layout that does not overlap itself.
KOKKOS_INLINE_FUNCTION bool contains(const Memory& memory, const std::byte* address) {
  if (!memory.footprint().meets(Footprint::of(address, 1))) return false;
  auto offset = static_cast<std::size_t>(address - memory.data);
  for (std::size_t above = ~std::size_t{0};;) {
    int widest = -1;
    for (int axis = 0; axis < memory.strided_axes; ++axis) {
      const std::size_t stride = memory.stride_bytes[axis];
      if (memory.extent[axis] > 1 && stride > 0 && stride < above &&
          (widest < 0 || stride > memory.stride_bytes[widest]))
        widest = axis;
    }
    if (widest < 0) return offset < memory.run_bytes;
    above = memory.stride_bytes[widest];
    offset -= lesser(offset / above, memory.extent[widest] - 1) * above;
  }
}

/// Whether two buffers of one type share an element. Two columns of a matrix interleave, and do not.
KOKKOS_INLINE_FUNCTION bool overlap(const Memory& a, const Memory& b) {
  if (!a.footprint().meets(b.footprint())) return false;
  if (a.contiguous() && b.contiguous()) return true;
  for (std::size_t byte = 0; byte < a.bytes(); byte += a.element_bytes)
    if (contains(b, a.address(byte)) || contains(b, a.address(byte + a.element_bytes - 1))) return true;
  return false;
}

}  // namespace kohort::detail
