#pragma once

#include <cstddef>
#include <kohort/core/reducer.hpp>
#include <kohort/core/vector_fold.hpp>
#include <kohort/platform/wide_copy.hpp>

namespace kohort::detail {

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

/// Folds whole blocks of numbers with a user's function, from `i` on, and returns where it stopped.
template <class R, class T = typename R::Element>
inline __attribute__((always_inline)) std::size_t fold_blocks(const R& reducer, T* to, const Operands& operands,
                                                              std::size_t i, std::size_t end) {
  constexpr std::size_t block = 512 / sizeof(T);
  const int count = operands.size();
  for (; count > 1 && i + block <= end; i += block) {
    T partial[block];
    const T* total = operands.at<T>(0) + i;
    for (int k = 1; k < count; ++k) {
      const T* const operand = operands.at<T>(k) + i;
      T* const next = k + 1 == count ? to + i : partial;
      KOHORT_VECTOR_LOOP
      for (std::size_t j = 0; j < block; ++j) next[j] = reducer(total[j], operand[j]);
      total = next;
    }
  }
  return i;
}

/// The same for an average of integers of up to 32 bits. No instruction set divides those, so they are added and
/// divided as doubles, which is exact for up to 2^18 ranks.
template <class T>
inline __attribute__((always_inline)) std::size_t average_blocks(T* to, const Operands& operands, std::size_t i,
                                                                 std::size_t end) {
  constexpr std::size_t block = 64;
  const int count = operands.size();
  const int ranks = operands.finish_for_ranks;
  if (count > ranks || ranks > 1 << 18) return i;
  using Whole = std::conditional_t<(sizeof(T) < sizeof(std::int32_t)), std::int32_t, T>;
  // A reciprocal's error cannot move a quotient past a whole number, once half a unit is added away from zero.
  const double share = 1.0 / ranks;
  for (; i + block <= end; i += block) {
    double totals[block];
    const T* const first = operands.at<T>(0) + i;
    KOHORT_VECTOR_LOOP
    for (std::size_t j = 0; j < block; ++j) totals[j] = static_cast<Whole>(first[j]);
    for (int k = 1; k < count; ++k) {
      const T* const operand = operands.at<T>(k) + i;
      KOHORT_VECTOR_LOOP
      for (std::size_t j = 0; j < block; ++j) totals[j] += static_cast<Whole>(operand[j]);
    }
    KOHORT_VECTOR_LOOP
    for (std::size_t j = 0; j < block; ++j)
      to[i + j] = static_cast<T>(static_cast<Whole>((totals[j] + __builtin_copysign(0.5, totals[j])) * share));
  }
  return i;
}

/// Folds elements [begin, end) on the host. It has an untyped signature, so that one engine serves all types.
template <class R>
__attribute__((noinline)) void fold_range(const void* erased, std::byte* result, const Operands& operands,
                                          std::size_t begin, std::size_t end) {
  using T = typename R::Element;
  const R& reducer = *static_cast<const R*>(erased);
  auto* to = reinterpret_cast<T*>(result);
  const int count = operands.size();
  if (count == 0) {
    if (!R::has_identity || begin == end) return;
    reducer.store_identity(to[begin]);
    return repeat_bytes(result + begin * sizeof(T), sizeof(T), (end - begin) * sizeof(T), operands.streaming);
  }
  const StandardFloats standard(FloatMode::current_if<R::rounds>());
  using Lane = LaneOf<T, R::kind>;
  if constexpr (!KOHORT_DEVICE_PASS && !std::is_void_v<Lane>) {
    if (fold_vectors<Lane, R::kind>(result, operands, begin * sizeof(T), end * sizeof(T))) return;
  } else if constexpr (R::vectorises && R::kind == ReductionKind::user) {
    with_best_vectors([&](auto) KOHORT_INLINED { begin = fold_blocks(reducer, to, operands, begin, end); });
  } else if constexpr (R::kind == ReductionKind::average && Integer<T> && sizeof(T) <= sizeof(std::int32_t)) {
    with_best_vectors([&](auto) KOHORT_INLINED { begin = average_blocks(to, operands, begin, end); });
  } else if (count == 2) {
    const T* const a = operands.at<T>(0);
    const T* const b = operands.at<T>(1);
    for (const int ranks = operands.finish_for_ranks; begin < end; ++begin)
      R::store(to[begin], R::finish(reducer(R::widen(a[begin]), R::widen(b[begin])), ranks));
  }
  for (std::size_t i = begin; i < end; ++i) fold_element(reducer, to, operands, i);
}

using FoldFunction = void (*)(const void*, std::byte*, const Operands&, std::size_t, std::size_t);

}  // namespace kohort::detail
