#pragma once

// An instruction set is a struct of the few operations that the compiler's generic vectors cannot express, or express
// well only inside a function that was compiled for that set. Vectors pass by reference, so that a call between
// functions of different targets needs no calling convention for them. Loops use all this through Pack.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <kohort/platform/strict_math.hpp>

namespace kohort::detail {

template <class T, std::size_t Lanes>
struct NativeVector {
  typedef T Type __attribute__((vector_size(Lanes * sizeof(T))));  // g++ drops the attribute from an alias
};
template <class T>
struct NativeVector<T, 1> {
  using Type = T;
};
template <class T, std::size_t Lanes>
using Vector = typename NativeVector<T, Lanes>::Type;

template <class V>
struct __attribute__((packed, may_alias)) Unaligned {
  V value;
};

template <class I>
concept InstructionSet = std::same_as<decltype(I::bytes), const std::size_t>;

/// `a * b`, rounded before any later addition, whatever the user's -ffp-contract.
KOHORT_INLINE float rounded_product(float a, float b) {
#if defined(__CUDA_ARCH__)
  return __fmul_rn(a, b);
#else
  float product = a * b;
#if defined(__HIP_DEVICE_COMPILE__)
  asm("" : "+v"(product));
#else
  asm("" : KOHORT_IN_FLOAT_REGISTER(product));
#endif
  return product;
#endif
}

namespace isa {

/// One `float` at a time: a GPU's thread, and the ends of runs on the host.
struct Scalar {
  static constexpr std::size_t bytes = sizeof(float);

  // clang-format off
  template <class T> KOHORT_INLINE static void splat(T& to, T value) { to = value; }
  template <class V, class W> KOHORT_INLINE static void if_less(W& to, const V& a, const V& b, const W& x, const W& y) { to = a < b ? x : y; }
  KOHORT_INLINE static void multiply(float& to, float a, float b) { to = rounded_product(a, b); }
  KOHORT_INLINE static void divide(float& to, float a, float b) { to = a / b; }
  KOHORT_INLINE static void settle(float& x) { x = settled(x); }
  KOHORT_INLINE static void add_product(float& sum, float a, float b) { sum += a * b; }
  // clang-format on
};

/// Sixteen bytes, which are NEON on Arm and SSE2 on x86. Every compiler can lower them for any other processor.
struct Portable {
  static constexpr std::size_t bytes = 16;
#if !KOHORT_DEVICE_PASS
  using Floats = Vector<float, 4>;
  using Ints = Vector<std::int32_t, 4>;
  using Shorts = Vector<std::int16_t, 4>;

  // clang-format off
  template <class V, class T> static void splat(V& to, T value) { to = value - V{}; }  // adding zero would change -0
  template <class V, class W> static void if_less(W& to, const V& a, const V& b, const W& x, const W& y) { to = a < b ? x : y; }
  template <class V, class W> static void if_equal(W& to, const V& a, const V& b, const W& x, const W& y) { to = a == b ? x : y; }
  template <class V> static void lesser(V& to, const V& first, const V& second) { const V a = first, b = second; to = b < a ? b : a; }
  template <class V> static void greater(V& to, const V& first, const V& second) { const V a = first, b = second; to = a < b ? b : a; }
  // clang-format on

  template <class V>
  static bool any_nan(const V& a, const V& b, const V& c, const V& d) {
    if (KOHORT_FAST_MATH) return true;  // the comparisons would be dropped, so the caller must look at each lane
    const auto numbers = Vector<std::uint64_t, 2>(Ints(a == a) & Ints(b == b) & Ints(c == c) & Ints(d == d));
    return ~(numbers[0] & numbers[1]) != 0;
  }

  /// Rounded before any later addition.
  static void multiply(Floats& to, const Floats& a, const Floats& b) {
    Floats product = a * b;
    asm("" : KOHORT_IN_FLOAT_REGISTER(product));
    to = product;
  }

  /// As `settled`.
  template <class V>
  static void settle(V& x) {
    asm volatile("" : KOHORT_IN_FLOAT_REGISTER(x));
  }

  /// Under -ffast-math, x86's compilers would estimate a reciprocal.
  static void divide(Floats& to, const Floats& a, const Floats& b) {
#if defined(__x86_64__) && defined(__AVX__)
    asm("vdivps %2, %1, %0" : "=x"(to) : "x"(a), "x"(b));
#elif defined(__x86_64__)
    asm("divps %2, %0" : "=x"(to) : "0"(a), "x"(b));
#else
    to = a / b;
#endif
  }

  /// With one rounding, if the processor can.
  static void add_product(Floats& sum, const Floats& a, const Floats& b) {
#if defined(__aarch64__)
    asm("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(a), "w"(b));
#else
    sum += a * b;
#endif
  }

  /// Each lane holds two 16-bit integers, and gets the sum of their two products.
  static void add_pair_products(Ints& sum, const Ints& a, const Ints& b) {
#if defined(__x86_64__) && !defined(__AVX__)
    Ints products = a;
    asm("pmaddwd %1, %0" : "+x"(products) : "x"(b));
    sum += products;
#else
    sum += (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
#endif
  }

  static float total(const Floats& x) { return (x[0] + x[2]) + (x[1] + x[3]); }

  /// To the nearest, with ties to even, for magnitudes under 2^22. Floats near 1.5 * 2^23 are whole numbers.
  static void round(Ints& to, const Floats& x) { to = Ints(x + 0x1.8p23F) - 0x4B400000; }

  static std::int32_t largest(const Ints& x) {
    return detail::greater(detail::greater(x[0], x[1]), detail::greater(x[2], x[3]));
  }

  // Each of these loads as many values as `to` has lanes.
  static void load_int8(Shorts& to, const std::byte* from) {
    const Vector<std::int32_t, 2> word{reinterpret_cast<const Unaligned<std::int32_t>*>(from)->value, 0};
    const auto all = __builtin_convertvector(Vector<std::int8_t, 8>(word), Vector<std::int16_t, 8>);
    __builtin_memcpy(&to, &all, sizeof to);
  }
  static void load_int8(Ints& to, const std::byte* from) {
    Shorts shorts;
    load_int8(shorts, from);
    to = __builtin_convertvector(shorts, Ints);
  }
  static void load_uint16(Ints& to, const std::byte* from) {
    to = __builtin_convertvector(reinterpret_cast<const Unaligned<Vector<std::uint16_t, 4>>*>(from)->value, Ints);
  }

  // The values must fit the narrower type.
  static void store_int16(std::byte* to, const Ints& a, const Ints& b) {
    reinterpret_cast<Unaligned<Vector<std::int16_t, 8>>*>(to)->value = narrowed<std::int16_t>(a, b);
  }
  static void store_int8(std::byte* to, const Ints& a, const Ints& b, const Ints& c, const Ints& d) {
    reinterpret_cast<Unaligned<Vector<std::int8_t, 16>>*>(to)->value =
        narrowed<std::int8_t>(narrowed<std::int16_t>(a, b), narrowed<std::int16_t>(c, d));
  }

#if defined(__aarch64__)
  static void widen_halves(Floats& to, const Shorts& halves) { asm("fcvtl %0.4s, %1.4h" : "=w"(to) : "w"(halves)); }
  static void narrow_to_halves(Shorts& to, const Floats& x) { asm("fcvtn %0.4h, %1.4s" : "=w"(to) : "w"(x)); }
#else
  // These are long, and every loop has a dozen of them, so inlining them would cost each user's compile.
  static void widen_halves(Floats& to, const Shorts& halves) { to = floats_of(halves); }
  static void narrow_to_halves(Shorts& to, const Floats& x) { to = halves_of(x); }
  __attribute__((noinline)) static Floats floats_of(Shorts halves) {
    const Ints bits = __builtin_convertvector(halves, Ints);
    const Ints size = bits & 0x7FFF;
    const Ints special = ((size >= 0x7C00) & 0x7F800000) | ((size > 0x7C00) & 0x400000);
    const Ints subnormal = Ints(__builtin_convertvector(size, Floats) * 0x1p-24F);
    return Floats((size < 0x400 ? subnormal : ((size << 13) + (112 << 23)) | special) | (bits & INT32_MIN));
  }
  __attribute__((noinline)) static Shorts halves_of(Floats x) {
    const Ints size = Ints(x) & 0x7FFFFFFF;
    const Ints normal = (size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
    const Ints subnormal = Ints(Floats(size) + 0.5F) - 0x3F000000;
    const Ints special = 0x7C00 | ((size > 0x7F800000) & (0x200 | (size >> 13 & 0x3FF)));
    const Ints code = size < 0x38800000 ? subnormal : size < 0x47800000 ? normal : special;
    return __builtin_convertvector(code | (Ints(x) >> 16 & 0x8000), Shorts);
  }
#endif

  template <class V>
  static void stream(void* to, const V& x) {
    static_cast<Unaligned<V>*>(to)->value = x;
  }
  static void end_streaming() {}

  /// Stores `table[index]` for each byte of `indices`, which must be under 16. The table has 16 bytes.
  static void store_looked_up(std::byte* to, const std::int8_t* table, const Ints& indices) {
#if defined(__aarch64__)
    Ints found;
    asm("tbl %0.16b, {%1.16b}, %2.16b"
        : "=w"(found)
        : "w"(Ints(reinterpret_cast<const Unaligned<Ints>*>(table)->value)), "w"(indices));
    reinterpret_cast<Unaligned<Ints>*>(to)->value = found;
#else
    std::uint8_t each[bytes];
    __builtin_memcpy(each, &indices, bytes);
    keep_in_memory(each);  // reading lanes back costs less than extracting them
    KOHORT_UNROLL
    for (std::size_t i = 0; i < bytes; ++i) to[i] = static_cast<std::byte>(table[each[i]]);
#endif
  }

 private:
  /// The lanes of `a`, and then of `b`, as T. They must fit: x86 saturates, and the others truncate.
  template <class T, class V>
  static Vector<T, bytes / sizeof(T)> narrowed(const V& a, const V& b) {
    using Result = Vector<T, bytes / sizeof(T)>;
    Result both;
#if defined(__aarch64__)
    if constexpr (sizeof(T) == 1) asm("uzp1 %0.16b, %1.16b, %2.16b" : "=w"(both) : "w"(a), "w"(b));
    else asm("uzp1 %0.8h, %1.8h, %2.8h" : "=w"(both) : "w"(a), "w"(b));
#elif defined(__x86_64__) && !defined(__AVX__)
    both = Result(a);
    if constexpr (sizeof(T) == 1) asm("packsswb %1, %0" : "+x"(both) : "x"(b));
    else asm("packssdw %1, %0" : "+x"(both) : "x"(b));
#else
    using Half = Vector<T, bytes / sizeof(T) / 2>;
    const Half halves[] = {__builtin_convertvector(a, Half), __builtin_convertvector(b, Half)};
    __builtin_memcpy(&both, halves, sizeof both);
#endif
    return both;
  }
#endif
};

}  // namespace isa
}  // namespace kohort::detail
