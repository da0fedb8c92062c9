#pragma once

// The host's copies of many short runs at once.

#include <cstddef>
#include <cstdint>
#include <kohort/platform/simd.hpp>
#include <type_traits>
#include <utility>

namespace kohort::detail {

/// Rows at equal distances.
struct Rows {
  std::byte* first;
  std::size_t pitch;
};

#if KOHORT_X86
template <bool Streaming>
KOHORT_AVX2 void copy_rows_of_lines(Rows to, Rows from, std::size_t rows, std::size_t bytes) {
  // The processor's own prefetching starts anew with each row, too late for a short one.
  const std::size_t ahead = divide_up(64 * cache_line, bytes);
  const std::size_t last = bytes - cache_line;
  for (; rows > 0; --rows, to.first += to.pitch, from.first += from.pitch) {
    const std::byte* const next_to = to.first + lesser(ahead, rows - 1) * to.pitch;
    const std::byte* const next_from = from.first + lesser(ahead, rows - 1) * from.pitch;
    for (std::size_t i = 0; i < bytes; i += cache_line) {
      const std::size_t at = lesser(i, last);
      if (!Streaming) __builtin_prefetch(next_to + at, 1);
      __builtin_prefetch(next_from + at);
      copy_line<Streaming>(to.first + at, from.first + at);
    }
  }
  if (Streaming) isa::Avx2::end_streaming();
}
#endif

/// Copies `bytes` of each row. `streaming` bypasses the cache.
KOHORT_LAZY
void copy_rows(Rows to, Rows from, std::size_t rows, std::size_t bytes, bool streaming) {
  constexpr std::size_t long_row = 128 * cache_line;
#if KOHORT_X86
  if (bytes >= cache_line && bytes <= long_row && vector_level >= VectorLevel::avx2) {
    const bool whole_lines = (reinterpret_cast<std::uintptr_t>(to.first) | to.pitch | bytes) % cache_line == 0;
    return streaming && whole_lines ? copy_rows_of_lines<true>(to, from, rows, bytes)
                                    : copy_rows_of_lines<false>(to, from, rows, bytes);
  }
#endif
  for (; rows > 0; --rows, to.first += to.pitch, from.first += from.pitch) {
    if (bytes > long_row) copy_bytes(to.first, from.first, bytes, streaming);
    else copy_few_bytes(to.first, from.first, bytes);
  }
}

/// Transposes squares of elements of `Width` bytes, in registers of 16 bytes, which every processor has.
template <std::size_t Width>
  requires(Width == 2 || Width == 4 || Width == 8)
class Transposer {
 public:
  static constexpr std::size_t side = 8;

  KOHORT_HOST_INLINE static void square(Rows to, Rows from) {
    KOHORT_UNROLL
    for (std::size_t i = 0; i < side; i += lanes) {
      KOHORT_UNROLL
      for (std::size_t j = 0; j < side; j += lanes)
        in_registers({to.first + i * to.pitch + j * Width, to.pitch},
                     {from.first + j * from.pitch + i * Width, from.pitch});
    }
  }

 private:
  static constexpr std::size_t lanes = 16 / Width;
  using Lane =
      std::conditional_t<Width == 2, std::uint16_t, std::conditional_t<Width == 4, std::uint32_t, std::uint64_t>>;
  typedef Lane Vector __attribute__((vector_size(16)));  // g++ drops the attribute from a dependent alias

  template <std::size_t First, std::size_t... Is>
  KOHORT_HOST_INLINE static Vector interleave(Vector a, Vector b, std::index_sequence<Is...>) {
    return Vector{(Is % 2 == 0 ? a : b)[First + Is / 2]...};
  }

  /// Each round of interleaving moves one bit of the row's number into the lane's.
  KOHORT_HOST_INLINE static void in_registers(Rows to, Rows from) {
    Vector rows[lanes];
    KOHORT_UNROLL
    for (std::size_t k = 0; k < lanes; ++k) __builtin_memcpy(&rows[k], from.first + k * from.pitch, sizeof(Vector));
    KOHORT_UNROLL
    for (std::size_t round = 1; round < lanes; round *= 2) {
      Vector mixed[lanes];
      KOHORT_UNROLL
      for (std::size_t k = 0; k < lanes / 2; ++k) {
        mixed[2 * k] = interleave<0>(rows[k], rows[k + lanes / 2], std::make_index_sequence<lanes>());
        mixed[2 * k + 1] = interleave<lanes / 2>(rows[k], rows[k + lanes / 2], std::make_index_sequence<lanes>());
      }
      KOHORT_UNROLL
      for (std::size_t k = 0; k < lanes; ++k) rows[k] = mixed[k];
    }
    KOHORT_UNROLL
    for (std::size_t k = 0; k < lanes; ++k) __builtin_memcpy(to.first + k * to.pitch, &rows[k], sizeof(Vector));
  }
};

/// Copies element i of row j of `spread` to element j of row i of `dense`, or back. Both counts are at least a square's
/// side, and the last squares overlap their neighbours. `dense` may be in another core's cache, so it is gone through
/// in order, and fetched a band ahead.
template <std::size_t Width, bool Pack>
__attribute__((noinline)) void transpose(Rows dense, Rows spread, std::size_t rows, std::size_t columns) {
  constexpr std::size_t side = Transposer<Width>::side;
  for (std::size_t band = 0; band < rows; band += side) {
    const std::size_t i = lesser(band, rows - side);
    const std::size_t next = lesser(band + side, rows - side);
    KOHORT_KEEP_ROLLED
    for (std::size_t column = 0; column < columns; column += side) {
      const std::size_t j = lesser(column, columns - side);
      KOHORT_UNROLL
      for (std::size_t k = 0; k < side; ++k) {
        __builtin_prefetch(dense.first + (next + k) * dense.pitch + j * Width, Pack);
        __builtin_prefetch(spread.first + (j + k) * spread.pitch + next * Width, !Pack);
      }
      const Rows in_dense{dense.first + i * dense.pitch + j * Width, dense.pitch};
      const Rows in_spread{spread.first + j * spread.pitch + i * Width, spread.pitch};
      Transposer<Width>::square(Pack ? in_dense : in_spread, Pack ? in_spread : in_dense);
    }
  }
}

}  // namespace kohort::detail
