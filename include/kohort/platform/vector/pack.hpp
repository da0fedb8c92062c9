#pragma once

// A hot loop is written once, on packs, for all instruction sets. It is vector code at any level of optimisation, and
// gives the same bits on each set unless it uses `add_product`.

#include <kohort/platform/vector/portable.hpp>
#include <type_traits>

namespace kohort::detail {

/// As many values as one register of the set holds. A single value converts to a pack of its copies.
template <class T, InstructionSet Isa>
  requires std::is_arithmetic_v<T>
struct Pack {
  static constexpr std::size_t lanes = Isa::bytes / sizeof(T);
  using Native = Vector<T, lanes>;
  Native native;

  Pack() = default;
  KOHORT_INLINE Pack(T value) { Isa::splat(native, value); }

  KOHORT_INLINE static Pack of(const Native& values) {
    Pack pack;
    pack.native = values;
    return pack;
  }

  /// Both need only the alignment of T on a device, and none on the host.
  KOHORT_INLINE static Pack load(const void* from) {
    Pack pack;
    if constexpr (lanes == 1) pack.native = *static_cast<const T*>(from);
    else pack.native = static_cast<const Unaligned<Native>*>(from)->value;
    return pack;
  }
  KOHORT_INLINE void store(void* to) const {
    if constexpr (lanes == 1) *static_cast<T*>(to) = native;
    else static_cast<Unaligned<Native>*>(to)->value = native;
  }

  /// The same bits.
  template <class U>
  [[nodiscard]] KOHORT_INLINE Pack<U, Isa> as() const {
    if constexpr (lanes == 1) return bit_cast<U>(native);
    else return Pack<U, Isa>::of(typename Pack<U, Isa>::Native(native));
  }

  /// The same values, as `static_cast` gives them.
  template <class U>
    requires(sizeof(U) == sizeof(T))
  [[nodiscard]] KOHORT_INLINE Pack<U, Isa> to() const {
    if constexpr (lanes == 1) return static_cast<U>(native);
    else return Pack<U, Isa>::of(__builtin_convertvector(native, typename Pack<U, Isa>::Native));
  }

  // clang-format off
  KOHORT_INLINE friend Pack operator+(const Pack& a, const Pack& b) { return of(a.native + b.native).settled(); }
  KOHORT_INLINE friend Pack operator-(const Pack& a, const Pack& b) { return of(a.native - b.native).settled(); }
  KOHORT_INLINE friend Pack operator&(const Pack& a, const Pack& b) { return of(a.native & b.native); }
  KOHORT_INLINE friend Pack operator|(const Pack& a, const Pack& b) { return of(a.native | b.native); }
  KOHORT_INLINE friend Pack operator^(const Pack& a, const Pack& b) { return of(a.native ^ b.native); }
  KOHORT_INLINE friend Pack operator<<(const Pack& a, int bits) { return of(a.native << bits); }
  KOHORT_INLINE friend Pack operator>>(const Pack& a, int bits) { return of(a.native >> bits); }
  // clang-format on

  /// A product of floats is rounded before any later addition.
  KOHORT_INLINE friend Pack operator*(const Pack& a, const Pack& b) {
    Pack product;
    if constexpr (std::same_as<T, float>) Isa::multiply(product.native, a.native, b.native);
    else product = of(a.native * b.native).settled();
    return product;
  }

  KOHORT_INLINE friend Pack operator/(const Pack& a, const Pack& b) {
    if constexpr (KOHORT_FAST_MATH && std::same_as<T, float>) {
      Pack result;
      Isa::divide(result.native, a.native, b.settled().native);
      return result.settled();
    } else {
      return of(a.native / b.settled().native).settled();
    }
  }

  /// As `detail::settled`.
  [[nodiscard]] KOHORT_INLINE Pack settled() const {
    Pack same = of(native);
    if constexpr (KOHORT_FAST_MATH && std::floating_point<T>) Isa::settle(same.native);
    return same;
  }

  /// Adds `a * b`, with one rounding where the processor can. Each integer of `a` and `b` is two of 16 bits, and both
  /// their products are added.
  KOHORT_INLINE void add_product(const Pack& a, const Pack& b) {
    if constexpr (std::same_as<T, float>) Isa::add_product(native, a.native, b.native);
    else Isa::add_pair_products(native, a.native, b.native);
  }

  /// Lanes that are equal or unordered keep this pack's value.
  [[nodiscard]] KOHORT_INLINE Pack at_most(const Pack& limit) const {
    Pack result;
    Isa::lesser(result.native, native, limit.native);
    return result;
  }
  [[nodiscard]] KOHORT_INLINE Pack at_least(const Pack& limit) const {
    Pack result;
    Isa::greater(result.native, native, limit.native);
    return result;
  }

  /// For each lane, `*this < other ? yes : no`.
  [[nodiscard]] KOHORT_INLINE Pack if_less(const Pack& other, const Pack& yes, const Pack& no) const {
    Pack result;
    Isa::if_less(result.native, native, other.native, yes.native, no.native);
    return result;
  }
  [[nodiscard]] KOHORT_INLINE Pack if_equal(const Pack& other, const Pack& yes, const Pack& no) const {
    Pack result;
    Isa::if_equal(result.native, native, other.native, yes.native, no.native);
    return result;
  }
};

template <InstructionSet Isa>
using FloatPack = Pack<float, Isa>;
template <InstructionSet Isa>
using IntPack = Pack<std::int32_t, Isa>;

/// An instruction set of several lanes.
template <class I>
concept VectorSet = InstructionSet<I> && (I::bytes > sizeof(float));

}  // namespace kohort::detail
