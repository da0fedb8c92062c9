#pragma once

// How one thread of the host copies between a strided buffer and packed bytes. It cuts a stretch of the packed order
// into boxes, and goes through each box in the order of the buffer's memory.

#include <cstddef>
#include <kohort/platform/plane_copy.hpp>
#include <utility>

namespace kohort::detail {

/// Kokkos's limit.
inline constexpr int most_axes = 8;

/// `Pack` copies from the buffer to the packed bytes, and the other kind back.
template <bool Pack>
class StridedCopy {
 public:
  /// The buffer is runs of `run_bytes`, along `axes` of these extents and strides. `streaming` bypasses the cache.
  StridedCopy(std::byte* data, std::size_t run_bytes, int axes, const std::size_t* extent,
              const std::size_t* stride_bytes, bool streaming)
      : data_(data), run_bytes_(run_bytes), streaming_(streaming) {
    std::size_t period = run_bytes;
    for (int axis = axes - 1; axis >= 0; period *= extent[axis--]) {
      if (extent[axis] == 1) continue;
      if (Loop* inner = loops_ + greater(depth_ - 1, 0);
          depth_ > 0 && inner->count * inner->stride == stride_bytes[axis])
        inner->count *= extent[axis];
      else loops_[depth_++] = {extent[axis], stride_bytes[axis], period};
    }
    if (depth_ == 0) loops_[depth_++] = {1, run_bytes, run_bytes};
  }

  /// Copies bytes [byte, byte + count) of the packed order.
  __attribute__((noinline)) void operator()(std::size_t byte, std::size_t count, std::byte* packed) const {
    while (count > 0) {
      // The largest box that starts here spans the loops below `top`, and some turns of that one.
      std::byte* place = data_;
      std::size_t rest = byte;
      int top = -1;
      std::size_t turns = 0;
      for (int k = depth_ - 1; k >= 0; --k) {
        const Loop& loop = loops_[k];
        const std::size_t index = rest < loop.period ? 0 : rest / loop.period;
        rest -= index * loop.period;
        place += index * loop.stride;
        if (top < 0 && rest == 0 && count >= loop.period)
          top = k, turns = lesser(loop.count - index, count / loop.period);
      }
      const std::size_t done = top < 0 ? lesser(count, run_bytes_ - rest) : turns * loops_[top].period;
      if (top < 0) copy_runs({place + rest, 0}, {packed, 0}, 1, done);
      else copy_box(place, packed, top, turns);
      byte += done;
      packed += done;
      count -= done;
    }
  }

 private:
  struct Loop {
    std::size_t count;
    std::size_t stride;  ///< In the buffer.
    std::size_t period;  ///< In the packed bytes.
  };

  /// A box is planes of two loops: the first, and the other one whose runs lie closest in the buffer.
  void copy_box(std::byte* place, std::byte* packed, int top, std::size_t turns) const {
    Loop box[most_axes + 1];
    for (int k = 0; k <= top; ++k) box[k] = loops_[k];
    box[top].count = turns;
    if (top > 0 && turns == 1) --top;
    if (top == 0) box[++top] = {1, box[0].stride, 0};
    for (int k = 2; k <= top; ++k)
      for (int j = k; j > 1 && box[j].stride < box[j - 1].stride; --j) std::swap(box[j], box[j - 1]);
    std::size_t index[most_axes + 1] = {};
    for (int k = 0; k <= top;) {
      copy_plane(place, packed, box[0], box[1]);
      for (k = 2; k <= top; ++k) {
        if (++index[k] < box[k].count) {
          place += box[k].stride;
          packed += box[k].period;
          break;
        }
        place -= (box[k].count - 1) * box[k].stride;
        packed -= (box[k].count - 1) * box[k].period;
        index[k] = 0;
      }
    }
  }

  /// A row is adjacent in the packed bytes.
  void copy_plane(std::byte* place, std::byte* packed, const Loop& columns, const Loop& rows) const {
    switch (run_bytes_) {
      case 1: return copy_elements<1>(place, packed, columns, rows);
      case 2: return transpose_or_copy<2>(place, packed, columns, rows);
      case 4: return transpose_or_copy<4>(place, packed, columns, rows);
      case 8: return transpose_or_copy<8>(place, packed, columns, rows);
      case 16: return copy_elements<16>(place, packed, columns, rows);
      default: break;
    }
    const bool down = rows.stride < columns.stride && rows.count > 1;
    const Loop& outer = down ? columns : rows;
    const Loop& inner = down ? rows : columns;
    for (std::size_t i = 0; i < outer.count; ++i)
      copy_runs({place + i * outer.stride, inner.stride}, {packed + i * outer.period, inner.period}, inner.count,
                run_bytes_);
  }

  void copy_runs(Rows spread, Rows dense, std::size_t count, std::size_t bytes) const {
    copy_rows(Pack ? dense : spread, Pack ? spread : dense, count, bytes, streaming_);
  }

  template <std::size_t Width>
  static void transpose_or_copy(std::byte* place, std::byte* packed, Loop columns, Loop rows) {
    constexpr std::size_t side = Transposer<Width>::side;
    if (rows.stride == Width && rows.count >= side && columns.count >= side)
      transpose<Width, Pack>({packed, rows.period}, {place, columns.stride}, rows.count, columns.count);
    else copy_elements<Width>(place, packed, columns, rows);
  }

  /// Where a column is closer in the buffer than a row, a band of rows goes at once, so that a line is fetched once.
  template <std::size_t Width>
  __attribute__((noinline)) static void copy_elements(std::byte* place, std::byte* packed, Loop columns, Loop rows) {
    constexpr std::size_t few = 4;
    std::size_t row = 0;
    for (; rows.stride < columns.stride && rows.stride < cache_line && row + few <= rows.count; row += few) {
      std::byte* spread = place + row * rows.stride;
      std::byte* dense = packed + row * rows.period;
      KOHORT_KEEP_ROLLED
      for (std::size_t left = columns.count; left > 0; --left, spread += columns.stride, dense += Width) {
        KOHORT_UNROLL
        for (std::size_t k = 0; k < few; ++k) move<Width>(spread + k * rows.stride, dense + k * rows.period);
      }
    }
    for (; row < rows.count; ++row) {
      std::byte* spread = place + row * rows.stride;
      std::byte* dense = packed + row * rows.period;
      std::size_t left = columns.count;
      KOHORT_KEEP_ROLLED
      for (; left >= few; left -= few, spread += few * columns.stride, dense += few * Width) {
        KOHORT_UNROLL
        for (std::size_t k = 0; k < few; ++k) move<Width>(spread + k * columns.stride, dense + k * Width);
      }
      KOHORT_KEEP_ROLLED
      for (; left > 0; --left, spread += columns.stride, dense += Width) move<Width>(spread, dense);
    }
  }

  template <std::size_t Width>
  KOHORT_HOST_INLINE static void move(std::byte* spread, std::byte* dense) {
    __builtin_memcpy(Pack ? dense : spread, Pack ? spread : dense, Width);
  }

  std::byte* data_;
  std::size_t run_bytes_;
  bool streaming_;
  int depth_ = 0;
  Loop loops_[most_axes];  ///< The innermost first. Axes that continue one another are one loop.
};

}  // namespace kohort::detail
