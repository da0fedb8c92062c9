#pragma once

#include <cstddef>
#include <kohort/core/reducer.hpp>
#include <kohort/platform/simd.hpp>
#include <kohort/platform/wide_copy.hpp>

namespace kohort::detail {

/// The arrays to fold, in order: messages from peers, with this rank's own data among them.
struct Operands {
  const std::byte* const* messages = nullptr;
  int message_count = 0;
  std::size_t message_offset = 0;
  const std::byte* own = nullptr;
  int own_position = 0;
  int finish_for_ranks = 0;  ///< Not 0 if the result is a complete total.
  bool streaming = false;    ///< The result is too large to stay in the cache.

  [[nodiscard]] KOHORT_INLINE int size() const { return message_count + (own != nullptr ? 1 : 0); }

  template <class T>
  [[nodiscard]] KOHORT_INLINE const T* at(int i) const {
    if (own != nullptr && i == own_position) return reinterpret_cast<const T*>(own);
    return reinterpret_cast<const T*>(messages[own != nullptr && i > own_position ? i - 1 : i] + message_offset);
  }
};

/// Folds element `i`. `to` may be an operand. With no operands the result is the identity.
template <class R, class T = typename R::Element>
KOHORT_INLINE void fold_element(const R& reducer, T* to, const Operands& operands, std::size_t i) {
  const int count = operands.size();
  if (count == 0) {
    reducer.store_identity(to[i]);
    return;
  }
  auto total = R::widen(operands.at<T>(0)[i]);
  for (int k = 1; k < count; ++k) total = reducer(total, R::widen(operands.at<T>(k)[i]));
  R::store(to[i], R::finish(total, operands.finish_for_ranks));
}

/// One thread's part of a fold on a GPU: neighbours take neighbouring elements, 16 bytes of them where all are aligned.
template <class R, class T = typename R::Element>
KOHORT_INLINE void fold_interleaved(const R& reducer, T* to, const Operands& operands, std::size_t n, int thread,
                                    int threads) {
  std::size_t done = 0;
  if constexpr (R::vectorises && sizeof(T) <= sizeof(Quad) / 2) {
    constexpr std::size_t each = sizeof(Quad) / sizeof(T);
    const int count = operands.size();
    auto addresses = reinterpret_cast<std::uintptr_t>(to);
    for (int k = 0; k < count; ++k) addresses |= reinterpret_cast<std::uintptr_t>(operands.at<T>(k));
    if (count > 0 && addresses % sizeof(Quad) == 0) done = n - n % each;
    for (std::size_t i = thread; i < done / each; i += threads) {
      typename R::Accumulator totals[each];
      T values[each];
      Quad quad;
      for (int k = 0; k < count; ++k) {
        quad = operands.at<Quad>(k)[i];
        __builtin_memcpy(static_cast<void*>(values), &quad, sizeof quad);
        for (std::size_t j = 0; j < each; ++j)
          totals[j] = k == 0 ? R::widen(values[j]) : reducer(totals[j], R::widen(values[j]));
      }
      for (std::size_t j = 0; j < each; ++j) R::store(values[j], R::finish(totals[j], operands.finish_for_ranks));
      __builtin_memcpy(&quad, values, sizeof quad);
      reinterpret_cast<Quad*>(to)[i] = quad;
    }
  }
  for (std::size_t i = done + thread; i < n; i += threads) fold_element(reducer, to, operands, i);
}

// The loops below have fixed lengths, which is what -O2 needs to vectorise them.
template <class R>
inline constexpr std::size_t fold_block = greater<std::size_t>(256 / sizeof(typename R::Accumulator), 16);

template <bool Wide, class R, class T = typename R::Element>
inline __attribute__((always_inline)) void widen_block(typename R::Accumulator* to, const T* from) {
#if KOHORT_X86
  if constexpr (Wide && std::same_as<T, Half>) return widen_halves(to, from, fold_block<R>);
#endif
  for (std::size_t j = 0; j < fold_block<R>; ++j) to[j] = from[j];
}

template <bool Wide, class R, class T = typename R::Element>
inline __attribute__((always_inline)) void store_block(T* to, typename R::Accumulator* from) {
#if KOHORT_X86
  if constexpr (Wide && std::same_as<T, Half>) {
    for (std::size_t j = 0; j < fold_block<R>; ++j) from[j] = R::canonical(from[j]);
    return narrow_to_halves(to, from, fold_block<R>);
  }
#endif
  KOHORT_UNROLLED_LOOP
  for (std::size_t j = 0; j < fold_block<R>; ++j) R::store(to[j], from[j]);
}

/// Stores `result(k)` for whole lines from `i` on, and returns where it stopped. It asks early for the lines of
/// `sources`, since the work that waits for one line would keep the processor from reaching the next.
template <bool Wide, class T, std::invocable<std::size_t> Result, std::same_as<T>... Ts>
inline __attribute__((always_inline)) std::size_t store_lines(T* to, std::size_t i, std::size_t end,
                                                              [[maybe_unused]] bool streaming, const Result& result,
                                                              const Ts*... sources) {
#if KOHORT_X86
  if constexpr (Wide && std::is_arithmetic_v<T> && sizeof(T) >= 4)
    if (streaming) return stream_results(to, i, end, result);
#endif
  constexpr std::size_t line = cache_line / sizeof(T);
  constexpr std::size_t ahead = 16 * line;
  for (std::size_t k = i + line; k < lesser(end, i + ahead); k += line) (__builtin_prefetch(sources + k), ...);
  for (; i + line <= end; i += line) {
    if (i + ahead < end) (__builtin_prefetch(sources + i + ahead), ...);
    KOHORT_VECTOR_LOOP
    for (std::size_t j = 0; j < line; ++j) to[i + j] = result(i + j);
  }
  return i;
}

/// Folds whole blocks from `i` on, and returns where it stopped.
template <bool Wide, class R, class T = typename R::Element>
inline __attribute__((always_inline)) std::size_t fold_blocks(const R& reducer, T* to, const Operands& operands,
                                                              std::size_t i, std::size_t end) {
  constexpr std::size_t block = fold_block<R>;
  const int count = operands.size();
  if constexpr (R::has_identity) {
    if (count == 0) {
      T identity{};
      reducer.store_identity(identity);
      return store_lines<Wide>(to, i, end, operands.streaming, [&](std::size_t) { return identity; });
    }
  }
  if constexpr (!NarrowFloat<T> && !R::finishes) {
    if (count == 1 || count == 2) {  // no trip through an accumulator
      const T* a = operands.at<T>(0);
      const T* b = operands.at<T>(count - 1);
      const bool streams = operands.streaming && to != a && to != b;
      if (count == 1)
        return store_lines<Wide>(to, i, end, streams, [&](std::size_t k) { return R::canonical(a[k]); }, a);
      return store_lines<Wide>(
          to, i, end, streams, [&](std::size_t k) { return R::canonical(reducer(a[k], b[k])); }, a, b);
    }
  }
  for (; count > 0 && i + block <= end; i += block) {
    typename R::Accumulator total[block];
    const T* first = operands.at<T>(0) + i;
    int k = 1;
    if (NarrowFloat<T> || count == 1) {
      widen_block<Wide, R>(total, first);
    } else {
      const T* next = operands.at<T>(k++) + i;
      KOHORT_UNROLLED_LOOP
      for (std::size_t j = 0; j < block; ++j) total[j] = reducer(R::widen(first[j]), R::widen(next[j]));
    }
    for (; k < count; ++k) {
      const T* operand = operands.at<T>(k) + i;
      if constexpr (NarrowFloat<T>) {
        typename R::Accumulator next[block];
        widen_block<Wide, R>(next, operand);
        for (std::size_t j = 0; j < block; ++j) total[j] = reducer(total[j], next[j]);
      } else {
        KOHORT_UNROLLED_LOOP
        for (std::size_t j = 0; j < block; ++j) total[j] = reducer(total[j], operand[j]);
      }
    }
    if (R::finishes && operands.finish_for_ranks > 0)
      for (std::size_t j = 0; j < block; ++j) total[j] = R::finish(total[j], operands.finish_for_ranks);
    store_block<Wide, R>(to + i, total);
  }
  return i;
}

template <class R, class T = typename R::Element>
KOHORT_WIDE __attribute__((flatten)) std::size_t fold_wide_blocks(const R& reducer, T* to, const Operands& operands,
                                                                  std::size_t begin, std::size_t end) {
  return fold_blocks<true>(reducer, to, operands, begin, end);
}

/// Folds elements [begin, end) on the host. It has an untyped signature, so that one engine serves all types.
template <class R>
__attribute__((noinline)) void fold_range(const void* erased, std::byte* result, const Operands& operands,
                                          std::size_t begin, std::size_t end) {
  const R& reducer = *static_cast<const R*>(erased);
  auto* to = reinterpret_cast<typename R::Element*>(result);
  if constexpr (R::vectorises)
    begin = has_wide_vectors() ? fold_wide_blocks(reducer, to, operands, begin, end)
                               : fold_blocks<false>(reducer, to, operands, begin, end);
  for (std::size_t i = begin; i < end; ++i) fold_element(reducer, to, operands, i);
}

/// Folds `n` elements on one thread, of the host or a device.
KOHORT_ANY_CALLEE
template <class R>
KOHORT_INLINE void fold_alone(const R& reducer, std::byte* result, const Operands& operands, std::size_t n) {
#if KOHORT_DEVICE_PASS
  for (std::size_t i = 0; i < n; ++i)
    fold_element(reducer, reinterpret_cast<typename R::Element*>(result), operands, i);
#else
  fold_range<R>(&reducer, result, operands, 0, n);
#endif
}

using FoldFunction = void (*)(const void*, std::byte*, const Operands&, std::size_t, std::size_t);

}  // namespace kohort::detail
