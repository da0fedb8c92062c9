#pragma once

// Turns whatever a user passes as a reduction into one interface.

#include <concepts>
#include <kohort/core/reductions.hpp>
#include <kohort/platform/float_mode.hpp>
#include <type_traits>

namespace kohort::detail {

/// The reduction of a call that only moves data.
struct NoReduction {
  static constexpr ReductionKind kind = ReductionKind::none;
};

template <class Op>
concept BuiltIn = std::same_as<decltype(Op::kind), const ReductionKind>;

template <class Op>
concept KokkosReducer = requires {
  typename Op::reducer;
  typename Op::value_type;
};

/// Anything with Kokkos's `join`, as a binary function.
template <class Joiner>
struct Joined {
  Joiner joiner;
  KOHORT_ANY_CALLEE
  template <class T>
    requires requires(const Joiner& j, T& a, const T& b) { j.join(a, b); }
  KOHORT_INLINE T operator()(T a, const T& b) const {
    joiner.join(a, b);
    return a;
  }
};

// Kokkos's basic reducers become ours, which keep the promises on NaN, zeros, ties and overflow.
template <class Op>
struct Native {};
// clang-format off
template <class T, class S> struct Native<Kokkos::Sum<T, S>>  { using Type = Sum; };
template <class T, class S> struct Native<Kokkos::Prod<T, S>> { using Type = Product; };
template <Real T, class S>  struct Native<Kokkos::Min<T, S>>  { using Type = Extreme<true>; };
template <Real T, class S>  struct Native<Kokkos::Max<T, S>>  { using Type = Extreme<false>; };
template <Real T, Integer I, class S> struct Native<Kokkos::MinLoc<T, I, S>> { using Type = LocatedExtreme<true>; };
template <Real T, Integer I, class S> struct Native<Kokkos::MaxLoc<T, I, S>> { using Type = LocatedExtreme<false>; };
// clang-format on

template <class Op>
inline constexpr bool is_ordered = false;
template <class Op>
inline constexpr bool is_ordered<Ordered<Op>> = true;

KOHORT_ANY_CALLEE
template <class Op>
KOHORT_INLINE auto binary_of(const Op& op) {
  if constexpr (is_ordered<Op>) return binary_of(op.op);
  else if constexpr (requires { typename Native<Op>::Type; }) return typename Native<Op>::Type{};
  else if constexpr (KokkosReducer<Op>) return Joined<Op>{op};
  else return op;
}

template <class Op>
using BinaryOf = decltype(binary_of(std::declval<const Op&>()));

template <class Binary, class T>
concept Reduces =
    (BuiltIn<Binary> && Binary::template accepts<T>) || (!BuiltIn<Binary> && requires(const Binary& op, const T& x) {
      { op(x, x) } -> std::convertible_to<T>;
    });

/// The type in which a step accumulates. std::complex has no device functions, so Kokkos's stands in.
template <class T, class Binary>
struct AccumulatorOf {
  using Type = T;
};
template <NarrowFloat T, BuiltIn Binary>
struct AccumulatorOf<T, Binary> {
  using Type = float;
};
/// Wide enough for any number of ranks that an `int` can count.
template <Integer T>
  requires(sizeof(T) <= sizeof(std::int64_t))
struct AccumulatorOf<T, Average> {
  using Type = std::conditional_t<sizeof(T) < sizeof(std::int64_t), std::int64_t, Int128>;
};
template <class T, BuiltIn Binary>
struct AccumulatorOf<std::complex<T>, Binary> {
  using Type = Kokkos::complex<T>;
};

/// Whether a partial total could overflow a T though the result fits, so that all ranks' data must meet in one step.
/// BFloat16 has the range of its accumulator, and would gain nothing.
template <class T, class Binary>
concept NeedsOneFold = std::same_as<Binary, Average> && (Integer<T> || (NarrowFloat<T> && !std::same_as<T, BFloat16>));

/// A binary function applied to elements of type T.
template <class T, class Binary>
struct Reducer {
  using Element = T;
  using Accumulator = typename AccumulatorOf<T, Binary>::Type;
  static constexpr bool finishes = BuiltIn<Binary> && requires(Accumulator x) { Binary::finish(x, 1); };
  static constexpr bool has_identity = BuiltIn<Binary> || requires(Binary op, T& x) { op.joiner.init(x); };
  static constexpr bool vectorises = std::is_arithmetic_v<Accumulator> && !std::same_as<Binary, NoReduction>;
  /// Whether it is a built-in on floats, whose bits must not depend on the thread's FloatMode.
  static constexpr bool rounds = BuiltIn<Binary> && (std::floating_point<Accumulator> || is_complex<T>);
  static constexpr ReductionKind kind = [] {
    if constexpr (BuiltIn<Binary>) return Binary::kind;
    else return ReductionKind::user;
  }();

  Binary op;

  KOHORT_ANY_CALLEE
  KOHORT_INLINE Accumulator operator()(const Accumulator& a, const Accumulator& b) const {
    if constexpr (KOHORT_FAST_MATH && rounds) {
      const Accumulator total = op(a, b);
      if constexpr (is_complex<T>) return {settled(total.real()), settled(total.imag())};
      else return settled(total);
    } else {
      return static_cast<Accumulator>(op(a, b));
    }
  }

  KOHORT_INLINE static Accumulator widen(const T& x) {
    if constexpr (is_complex<T>) return detail::bit_cast<Accumulator>(x);
    else return x;
  }

  /// Which NaN an operation returns depends on how it was compiled, so built-ins return one NaN for all.
  KOHORT_INLINE static Accumulator canonical(const Accumulator& x) {
    if constexpr (BuiltIn<Binary> && OneOf<Accumulator, float, double>) return is_nan(x) ? quiet_nan<Accumulator>() : x;
    else if constexpr (BuiltIn<Binary> && is_complex<T>) {
      using Part = Reducer<typename Accumulator::value_type, Binary>;
      return {Part::canonical(x.real()), Part::canonical(x.imag())};
    } else return x;
  }

  KOHORT_INLINE static void store(T& to, const Accumulator& x) {
    if constexpr (is_complex<T> || !std::is_copy_assignable_v<T>) {
      const Accumulator value = canonical(x);
      __builtin_memcpy(static_cast<void*>(&to), &value, sizeof to);
    } else {
      to = static_cast<std::conditional_t<Integer<T>, T, const Accumulator&>>(canonical(x));
    }
  }

  /// `ranks` is 0 until the total is complete.
  KOHORT_INLINE static Accumulator finish(const Accumulator& total, [[maybe_unused]] int ranks) {
    if constexpr (finishes) return ranks > 0 ? Binary::finish(total, ranks) : total;
    else return total;
  }

  KOHORT_ANY_CALLEE
  KOHORT_INLINE void store_identity([[maybe_unused]] T& to) const {
    if constexpr (BuiltIn<Binary> && std::same_as<T, Float8E4M3>)  // which has no infinity
      to = T::saturating(Binary::template identity<Accumulator>());
    else if constexpr (BuiltIn<Binary>) store(to, Binary::template identity<Accumulator>());
    else if constexpr (has_identity) op.joiner.init(to);
  }
};

}  // namespace kohort::detail
