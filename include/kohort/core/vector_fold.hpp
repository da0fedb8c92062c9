#pragma once

// The built-in reductions on numbers, in explicit vectors, with the bits of the scalar fold.

#include <kohort/core/float_packs.hpp>
#include <kohort/core/operands.hpp>
#include <kohort/core/reductions.hpp>
#include <kohort/platform/refill.hpp>

namespace kohort::detail {

template <std::size_t Bytes>
using UnsignedOf = std::conditional_t<
    Bytes == 1, std::uint8_t,
    std::conditional_t<Bytes == 2, std::uint16_t, std::conditional_t<Bytes == 4, std::uint32_t, std::uint64_t>>>;

/// The type of the lanes in which T is folded, or void if there are none. Types that fold alike share one loop.
template <class T, ReductionKind Kind>
constexpr auto lane_type() {
  using enum ReductionKind;
  if constexpr (Kind == user || Kind == none) return std::type_identity<void>{};
  else if constexpr (OneOf<T, float, double> || NarrowFloat<T>) return std::type_identity<T>{};
  else if constexpr (is_complex<T> && (Kind == sum || Kind == average))
    return lane_type<typename T::value_type, Kind>();
  else if constexpr (!std::integral<T> || sizeof(T) > 8 || Kind == average) return std::type_identity<void>{};
  else if constexpr (std::is_signed_v<T> && (Kind == min || Kind == max))
    return std::make_signed<UnsignedOf<sizeof(T)>>{};
  else return std::type_identity<UnsignedOf<sizeof(T)>>{};
}

template <class T, ReductionKind Kind>
using LaneOf = typename decltype(lane_type<T, Kind>())::type;

/// A step of a fold: four packs of accumulators.
template <class T, ReductionKind Kind, VectorSet Isa>
class FoldStep {
  using Accumulator = std::conditional_t<NarrowFloat<T>, float, T>;
  using P = Pack<Accumulator, Isa>;
  using Bits = UnsignedOf<sizeof(Accumulator)>;
  static constexpr std::size_t pack_bytes = P::lanes * sizeof(T);

 public:
  static constexpr std::size_t bytes = packs_in_step * pack_bytes;

  KOHORT_INLINE explicit FoldStep(const std::byte* from) {
    KOHORT_UNROLL
    for (std::size_t k = 0; k < packs_in_step; ++k) totals_[k] = load(from, k);
  }

  KOHORT_INLINE void include(const std::byte* from) {
    KOHORT_UNROLL
    for (std::size_t k = 0; k < packs_in_step; ++k) totals_[k] = combine(totals_[k], load(from, k));
  }

  /// `ranks` is 0 until the total is complete.
  KOHORT_INLINE void finish([[maybe_unused]] int ranks) {
    if constexpr (Kind == ReductionKind::average || is_logical) {
      if (ranks == 0) return;
      KOHORT_UNROLL
      for (std::size_t k = 0; k < packs_in_step; ++k) totals_[k] = finished(totals_[k], ranks);
    }
  }

  KOHORT_INLINE void store(std::byte* to, [[maybe_unused]] bool streaming) {
    if constexpr (std::floating_point<Accumulator>) make_canonical(totals_);
    if constexpr (std::same_as<T, BFloat16>) {
      KOHORT_UNROLL
      for (std::size_t k = 0; k < packs_in_step; k += 2)
        (round_to_bfloats(totals_[k]) >> 16 | (round_to_bfloats(totals_[k + 1]) & 0xFFFF0000))
            .store(to + k * pack_bytes);
    } else if constexpr (NarrowFloat<T>) {
      store_narrowed<T>(to, totals_);
    } else if (__builtin_expect(streaming, 0)) {
      KOHORT_UNROLL
      for (std::size_t k = 0; k < packs_in_step; ++k) Isa::stream(to + k * pack_bytes, totals_[k].native);
    } else {
      KOHORT_UNROLL
      for (std::size_t k = 0; k < packs_in_step; ++k) totals_[k].store(to + k * pack_bytes);
    }
  }

 private:
  static constexpr bool is_logical =
      Kind == ReductionKind::logical_and || Kind == ReductionKind::logical_or || Kind == ReductionKind::logical_xor;

  KOHORT_INLINE static P load(const std::byte* from, std::size_t k) {
    if constexpr (std::same_as<T, BFloat16>) {
      // A fold need not keep the lanes in order, so every other element makes a pack, with no shuffle.
      const auto pairs = Pack<std::uint32_t, Isa>::load(from + k / 2 * Isa::bytes);
      return (k % 2 == 0 ? pairs << 16 : pairs & 0xFFFF0000).template as<float>();
    } else if constexpr (NarrowFloat<T>) {
      return load_widened<T, Isa>(from + k * pack_bytes);
    } else {
      return P::load(from + k * pack_bytes);
    }
  }

  KOHORT_INLINE static P truth(const P& x) { return x.if_equal(0, 0, 1); }

  KOHORT_INLINE static P combine(const P& a, const P& b) {
    using enum ReductionKind;
    if constexpr (Kind == min || Kind == max) return extreme(a, b);
    else if constexpr (Kind == product) return a * b;
    else if constexpr (Kind == bit_and) return a & b;
    else if constexpr (Kind == bit_or) return a | b;
    else if constexpr (Kind == bit_xor) return a ^ b;
    else if constexpr (Kind == logical_and) return a.if_equal(0, 0, truth(b));
    else if constexpr (Kind == logical_or) return truth(a | b);
    else if constexpr (Kind == logical_xor) return truth(a) ^ truth(b);
    else return a + b;
  }

  /// As `Extreme`, which explains it.
  KOHORT_INLINE static P extreme(const P& a, const P& b) {
    constexpr bool least = Kind == ReductionKind::min;
    if constexpr (KOHORT_FAST_MATH && std::floating_point<Accumulator>) return extreme_of_bits(a, b);
    const P or_a = least ? a.at_most(b) : a.at_least(b);
    if constexpr (std::floating_point<Accumulator>) {
      const auto x = or_a.template as<Bits>();
      const auto y = (least ? b.at_most(a) : b.at_least(a)).template as<Bits>();
      return (least ? x | y : (x | y) ^ ((x ^ y) & Bits{1} << (8 * sizeof(Bits) - 1))).template as<Accumulator>();
    } else {
      return or_a;
    }
  }

  /// The same with no comparison of floats, whose operands -ffast-math may exchange.
  KOHORT_INLINE static P extreme_of_bits(const P& a, const P& b) {
    const auto x = signed_bits(a);
    const auto y = signed_bits(b);
    const auto larger = x.at_least(y);
    const auto smaller = x.at_most(y);
    // The bits of negative numbers rise with their magnitude.
    const auto chosen =
        Kind == ReductionKind::min ? larger.if_less(0, larger, smaller) : larger.if_less(0, smaller, larger);
    return if_nan<Accumulator>(x, x, if_nan<Accumulator>(y, y, chosen)).template as<Accumulator>().settled();
  }

  KOHORT_INLINE static P finished(const P& total, [[maybe_unused]] int ranks) {
    if constexpr (is_logical) return truth(total);
    else return total / static_cast<Accumulator>(ranks);
  }

  P totals_[packs_in_step];
};

/// Folds whole steps of the operands, from byte `first` on, into `to`. Streaming needs `to` at the start of a line.
/// If it `Refills`, the operands are this rank's data and one message, and have a `Refill`.
template <class T, ReductionKind Kind, VectorSet Isa, bool Refills>
KOHORT_INLINE void fold_steps(std::byte* to, const Operands& operands, std::size_t first, std::size_t bytes,
                              bool streaming) {
  using Step = FoldStep<T, Kind, Isa>;
  const int count = Refills ? 2 : operands.size();
  const int ranks = operands.finish_for_ranks;
  const std::byte* const a = operands.at<std::byte>(0) + first;
  const std::byte* const b = operands.at<std::byte>(count > 1 ? 1 : 0) + first;
  [[maybe_unused]] std::byte* const message = const_cast<std::byte*>(operands.own_position == 0 ? b : a);
  [[maybe_unused]] const std::byte* const next = Refills ? operands.refill->from + first : nullptr;
  // The work that waits for one line would keep the processor from reaching the next, so we ask early. Lines past the
  // end may be a peer's to write.
  const std::size_t fetching = bytes - lesser(bytes, +fetch_distance);
  KOHORT_KEEP_ROLLED
  for (std::size_t i = cache_line; i < bytes - fetching; i += cache_line) {
    __builtin_prefetch(a + i);
    __builtin_prefetch(b + i);
  }
  KOHORT_KEEP_ROLLED
  for (std::size_t i = 0; i < bytes; i += Step::bytes) {
    if (__builtin_expect(i < fetching, 1)) {
      KOHORT_UNROLL
      for (std::size_t line = 0; line < Step::bytes; line += cache_line) {
        __builtin_prefetch(a + i + fetch_distance + line);
        __builtin_prefetch(b + i + fetch_distance + line);
      }
    }
    Step step(a + i);
    if (__builtin_expect(count > 1, 1)) step.include(b + i);
    KOHORT_KEEP_ROLLED
    for (int k = 2; k < count; ++k) step.include(operands.at<std::byte>(k) + first + i);
    if constexpr (Refills) refill_lines<Isa, Step::bytes>(message + i, next + i);
    step.finish(ranks);
    step.store(to + i, streaming);
  }
  if (streaming) Isa::end_streaming();
}

/// The instantiations of `fold_steps` for one instruction set.
struct FoldLoop {
  using Run = void(std::byte* to, const Operands& operands, std::size_t first, std::size_t bytes, bool streaming);
  Run* run;
  std::size_t step;  ///< In bytes, and a power of two.
  Run* refill = nullptr;
};

template <class T, ReductionKind Kind>
struct FoldLoops {
  /// The widest that has a whole step in `bytes`, or else the narrowest.
  static FoldLoop best([[maybe_unused]] std::size_t bytes) {
#if KOHORT_X86
    // Floats of 8 bits take longer to fold than to fetch, and would gain nothing by a refill.
    constexpr bool refills = !NarrowFloat<T> || sizeof(T) > 1;
    // HiFloat8 is looked up a lane at a time, and all wider types are bound by memory.
    if constexpr (NarrowFloat<T> && !std::same_as<T, HiFloat8>)
      if (constexpr std::size_t step = FoldStep<T, Kind, isa::Avx512>::bytes;
          vector_level >= VectorLevel::avx512 && bytes >= step)
        return {on_avx512<false>, step, refills ? &on_avx512<refills> : nullptr};
    if (constexpr std::size_t step = FoldStep<T, Kind, isa::Avx2>::bytes;
        vector_level >= VectorLevel::avx2 && bytes >= step)
      return {on_avx2<false>, step, refills ? &on_avx2<refills> : nullptr};
#endif
    return {on_portable, FoldStep<T, Kind, isa::Portable>::bytes};
  }

 private:
  __attribute__((flatten)) static void on_portable(std::byte* to, const Operands& operands, std::size_t first,
                                                   std::size_t bytes, bool streaming) {
    fold_steps<T, Kind, isa::Portable, false>(to, operands, first, bytes, streaming);
  }
#if KOHORT_X86
  template <bool Refills>
  KOHORT_AVX2 __attribute__((flatten)) static void on_avx2(std::byte* to, const Operands& operands, std::size_t first,
                                                           std::size_t bytes, bool streaming) {
    fold_steps<T, Kind, isa::Avx2, Refills>(to, operands, first, bytes, streaming);
  }
  template <bool Refills>
  KOHORT_AVX512 __attribute__((flatten)) static void on_avx512(std::byte* to, const Operands& operands,
                                                               std::size_t first, std::size_t bytes, bool streaming) {
    fold_steps<T, Kind, isa::Avx512, Refills>(to, operands, first, bytes, streaming);
  }
#endif
};

/// Folds bytes [begin, end), which are a step or more. The last step overlaps the one before it, in place of a scalar
/// loop. `to` may be an operand, so that step is folded first, and stored last.
__attribute__((noinline)) inline void fold_ragged(FoldLoop loop, std::byte* to, const Operands& operands,
                                                  std::size_t begin, std::size_t end) {
  const std::size_t first = begin;
  bool streaming = operands.streaming && end - begin >= 2 * greater(loop.step, cache_line);
  for (int k = 0; streaming && k < operands.size(); ++k) streaming = to != operands.at<std::byte>(k);
  if (const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(to + begin) % cache_line;
      streaming && skipped != 0) {
    loop.run(to + begin, operands, begin, round_up(skipped, loop.step), false);
    begin += skipped;
  }
  const std::size_t rest = (end - begin) & (loop.step - 1);
  alignas(cache_line) std::byte last[2 * cache_line];
  if (rest != 0) loop.run(last, operands, end - loop.step, loop.step, false);
  Refill* const refill = loop.refill != nullptr ? operands.refill : nullptr;
  (refill != nullptr ? loop.refill : loop.run)(to + begin, operands, begin, end - begin - rest, streaming);
  copy_few_bytes(to + end - rest, last + loop.step - rest, rest);
  if (refill == nullptr) return;
  std::byte* const message = const_cast<std::byte*>(operands.messages[0]) + operands.message_offset;
  copy_bytes(message + first, refill->from + first, begin - first);
  copy_bytes(message + end - rest, refill->from + end - rest, rest);
  refill->done = true;
}

/// Folds bytes [begin, end) of one or more operands. Returns false, with nothing done, if they are too few for vectors.
template <class T, ReductionKind Kind>
bool fold_vectors(std::byte* to, const Operands& operands, std::size_t begin, std::size_t end) {
  const FoldLoop loop = FoldLoops<T, Kind>::best(end - begin);
  if (end - begin < loop.step) return false;
  if (((end - begin) & (loop.step - 1)) == 0 && !operands.streaming && operands.refill == nullptr)
    loop.run(to + begin, operands, begin, end - begin, false);
  else fold_ragged(loop, to, operands, begin, end);
  return true;
}

}  // namespace kohort::detail
