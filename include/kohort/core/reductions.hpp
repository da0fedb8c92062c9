#pragma once

#include <concepts>
#include <kohort/core/element.hpp>
#include <kohort/platform/strict_math.hpp>
#include <limits>
#include <type_traits>

namespace kohort {
namespace detail {

// A built-in reduction has a `kind`, says which types it `accepts`, and has an `identity`. One that ends
// with a pass over the total has `finish`.

/// Wide enough that it is not promoted to `int`, whose overflow is undefined.
template <class T>
using Wrapping = std::common_type_t<std::make_unsigned_t<T>, unsigned>;

template <class T>
inline constexpr T highest = std::numeric_limits<T>::max();
template <class T>
inline constexpr T lowest = std::numeric_limits<T>::lowest();

__extension__ using Int128 = __int128;

struct Sum {
  static constexpr ReductionKind kind = ReductionKind::sum;
  template <class T>
  static constexpr bool accepts = (!std::same_as<T, bool> && requires(T a, const T b) { a += b; }) || NarrowFloat<T>;
  template <class T>
  KOHORT_INLINE static T identity() {
    return T{};
  }
  KOHORT_ANY_CALLEE
  template <class T>
  KOHORT_INLINE T operator()(T a, const T& b) const {
    if constexpr (Integer<T>) {
      return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
    } else {
      a += b;
      return a;
    }
  }
};

struct Average : Sum {
  static constexpr ReductionKind kind = ReductionKind::average;
  template <class T>
  static constexpr bool accepts = Number<T>;
  template <class T>
  KOHORT_INLINE static T finish(T total, int ranks) {
    // Most totals fit 64 bits, which divide in one instruction.
    if constexpr (std::same_as<T, Int128>)
      if (const auto low = static_cast<std::int64_t>(total); low == total) return low / ranks;
    if constexpr (Integer<T>) return static_cast<T>(total / static_cast<std::common_type_t<T, int>>(ranks));
    else if constexpr (is_complex<T>) return T(finish(total.real(), ranks), finish(total.imag(), ranks));
    else if constexpr (std::floating_point<T>) return quotient(total, static_cast<T>(ranks));
    else return total / static_cast<T>(ranks);
  }
};

struct Product {
  static constexpr ReductionKind kind = ReductionKind::product;
  template <class T>
  static constexpr bool accepts = (!std::same_as<T, bool> && requires(T a, const T b) { a *= b; }) || NarrowFloat<T>;
  template <class T>
  KOHORT_INLINE static T identity() {
    return T(1);
  }
  KOHORT_ANY_CALLEE
  template <class T>
  KOHORT_INLINE T operator()(T a, const T& b) const {
    if constexpr (Integer<T>) {
      return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
    } else {
      a *= b;
      return a;
    }
  }
};

/// NaN wins, and -0 is below +0.
template <bool Least>
struct Extreme {
  static constexpr ReductionKind kind = Least ? ReductionKind::min : ReductionKind::max;
  template <class T>
  static constexpr bool accepts = Real<T> || std::same_as<T, bool>;
  template <class T>
  KOHORT_INLINE static T identity() {
    if constexpr (std::floating_point<T>) return Least ? infinite<T>() : -infinite<T>();
    else return Least ? highest<T> : lowest<T>;
  }
  template <class T>
  KOHORT_INLINE T operator()(T a, T b) const {
    if constexpr (std::floating_point<T> && (KOHORT_FAST_MATH || !OneOf<T, float, double>)) {
      if (is_nan(a) || is_nan(b)) return is_nan(a) ? a : b;
      return is_below(a, b) == Least ? a : b;
    }
    // Each choice falls back on its own operand when the two are equal or unordered.
    const T or_a = (Least ? b < a : a < b) ? b : a;
    [[maybe_unused]] const T or_b = (Least ? a < b : b < a) ? a : b;
    if constexpr (OneOf<T, float, double>) {
      // So they differ only for NaN and for zeros of both signs. Or-ing their bits keeps a NaN and prefers -0;
      // the maximum wants the sign of +0.
      using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
      constexpr Bits sign = Bits{1} << (8 * sizeof(T) - 1);
      const auto x = detail::bit_cast<Bits>(or_a);
      const auto y = detail::bit_cast<Bits>(or_b);
      return detail::bit_cast<T>(static_cast<Bits>(Least ? x | y : (x | y) ^ ((x ^ y) & sign)));
    } else {
      return or_a;
    }
  }
};

template <class T>
concept OurLocated = requires(T x) {
  x.value;
  x.index;
};
template <class T>
concept KokkosLocated = requires(T x) {
  x.val;
  x.loc;
};

/// As Extreme, with ties going to the lowest index.
template <bool Least>
struct LocatedExtreme {
  static constexpr ReductionKind kind = Least ? ReductionKind::min_loc : ReductionKind::max_loc;
  template <class T>
  static constexpr bool accepts = OurLocated<T> || KokkosLocated<T>;
  template <class T>
  KOHORT_INLINE static T identity() {
    T result{};
    auto& [value, index] = result;
    value = Extreme<Least>::template identity<Widened<std::remove_reference_t<decltype(value)>>>();
    index = highest<std::remove_reference_t<decltype(index)>>;
    return result;
  }
  template <class T>
  KOHORT_INLINE T operator()(const T& a, const T& b) const {
    const auto& [a_value, a_index] = a;
    const auto& [b_value, b_index] = b;
    if (beats(a_value, b_value)) return a;
    return beats(b_value, a_value) || b_index < a_index ? b : a;
  }

 private:
  template <class V>
  using Widened = std::conditional_t<NarrowFloat<V>, float, V>;

  template <class V>
  KOHORT_INLINE static bool beats(const V& stored, const V& other) {
    const Widened<V> a = stored;
    const Widened<V> b = other;
    if constexpr (std::floating_point<Widened<V>>) {
      if (is_nan(a) || is_nan(b)) return !is_nan(b);
      return Least ? is_below(a, b) : is_below(b, a);
    } else {
      return Least ? a < b : b < a;
    }
  }
};

template <ReductionKind Kind>
struct Bitwise {
  static constexpr ReductionKind kind = Kind;
  template <class T>
  static constexpr bool accepts = std::integral<T>;
  template <class T>
  KOHORT_INLINE static T identity() {
    return static_cast<T>(Kind == ReductionKind::bit_and ? -1 : 0);
  }
  template <class T>
  KOHORT_INLINE T operator()(T a, T b) const {
    return static_cast<T>(Kind == ReductionKind::bit_and ? a & b : Kind == ReductionKind::bit_or ? a | b : a ^ b);
  }
};

template <ReductionKind Kind, ReductionKind OnBits>
struct Logical {
  static constexpr ReductionKind kind = Kind;
  template <class T>
  static constexpr bool accepts = std::integral<T>;
  template <class T>
  KOHORT_INLINE static T identity() {
    return static_cast<T>(Kind == ReductionKind::logical_and);
  }
  template <class T>
  KOHORT_INLINE T operator()(T a, T b) const {
    return static_cast<T>(Bitwise<OnBits>{}(a != T{}, b != T{}));
  }
  /// An operand that met no other must still become 0 or 1.
  template <Integer T>
  KOHORT_INLINE static T finish(T total, int /*ranks*/) {
    return total != 0;
  }
};

template <class Op>
struct Ordered {
  Op op;
};

}  // namespace detail

inline constexpr detail::Sum sum{};
inline constexpr detail::Product product{};
inline constexpr detail::Extreme<true> min{};
inline constexpr detail::Extreme<false> max{};
/// The sum, then one division by the number of ranks. Integers are added in a wider type, and rounded towards zero.
inline constexpr detail::Average average{};
inline constexpr detail::LocatedExtreme<true> min_loc{};
inline constexpr detail::LocatedExtreme<false> max_loc{};
inline constexpr detail::Bitwise<detail::ReductionKind::bit_and> bit_and{};
inline constexpr detail::Bitwise<detail::ReductionKind::bit_or> bit_or{};
inline constexpr detail::Bitwise<detail::ReductionKind::bit_xor> bit_xor{};
inline constexpr detail::Logical<detail::ReductionKind::logical_and, detail::ReductionKind::bit_and> logical_and{};
inline constexpr detail::Logical<detail::ReductionKind::logical_or, detail::ReductionKind::bit_or> logical_or{};
inline constexpr detail::Logical<detail::ReductionKind::logical_xor, detail::ReductionKind::bit_xor> logical_xor{};

/// Makes the result the left-to-right fold over ranks, whatever the length, offset, engine or topology.
template <class Op>
KOKKOS_FUNCTION constexpr detail::Ordered<Op> ordered(Op op) {
  return {op};
}

}  // namespace kohort
