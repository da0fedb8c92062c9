#pragma once

// AVX2 and AVX-512, with the operations of isa::Portable. They are written in assembly because <immintrin.h> would
// add a second to every user's compile, and the built-ins beneath it differ between compilers and their versions.

#include <kohort/platform/vector/portable.hpp>

#if defined(__x86_64__) && !KOHORT_DEVICE_PASS && !defined(KOHORT_NO_SIMD)
#define KOHORT_X86 1
// Without "fma", so that the compiler fuses nothing in a user's reduction that it would not fuse elsewhere.
#define KOHORT_AVX2 __attribute__((target("avx2,prfchw")))
#define KOHORT_AVX512 __attribute__((target("avx2,prfchw,avx512f,avx512bw,avx512dq,avx512vl")))

namespace kohort::detail::isa {

/// What an instruction reads or writes at `address`, as an operand.
template <std::size_t Bytes>
struct __attribute__((may_alias)) Operand {
  std::byte bytes[Bytes];

  static const Operand& at(const void* address) { return *static_cast<const Operand*>(address); }
  static Operand& at(void* address) { return *static_cast<Operand*>(address); }
};

/// With F16C and FMA.
struct Avx2 {
  static constexpr std::size_t bytes = 32;
  using Floats = Vector<float, 8>;
  using Ints = Vector<std::int32_t, 8>;
  using Shorts = Vector<std::int16_t, 8>;

  // clang-format off
  template <class V, class T> KOHORT_AVX2 static void splat(V& to, T value) { to = value - V{}; }
  template <class V, class W> KOHORT_AVX2 static void if_less(W& to, const V& a, const V& b, const W& x, const W& y) { to = a < b ? x : y; }
  template <class V, class W> KOHORT_AVX2 static void if_equal(W& to, const V& a, const V& b, const W& x, const W& y) { to = a == b ? x : y; }
  template <class V> KOHORT_AVX2 static void lesser(V& to, const V& first, const V& second) { const V a = first, b = second; to = b < a ? b : a; }
  template <class V> KOHORT_AVX2 static void greater(V& to, const V& first, const V& second) { const V a = first, b = second; to = a < b ? b : a; }

  // Given both orders of a pair, clang would compare and blend.
  KOHORT_AVX2 static void lesser(Floats& to, const Floats& a, const Floats& b) { asm("vminps %1, %2, %0" : "=x"(to) : "x"(a), "x"(b)); }
  KOHORT_AVX2 static void greater(Floats& to, const Floats& a, const Floats& b) { asm("vmaxps %1, %2, %0" : "=x"(to) : "x"(a), "x"(b)); }
  KOHORT_AVX2 static void add_product(Floats& sum, const Floats& a, const Floats& b) { asm("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b)); }
  KOHORT_AVX2 static void add_pair_products(Ints& sum, const Ints& a, const Ints& b) { Ints x; asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+x"(sum), "=&x"(x) : "x"(a), "x"(b)); }
  KOHORT_AVX2 static void divide(Floats& to, const Floats& a, const Floats& b) { asm("vdivps %2, %1, %0" : "=x"(to) : "x"(a), "x"(b)); }
  template <class V> KOHORT_AVX2 static void settle(V& x) { asm volatile("" : "+x"(x)); }
  KOHORT_AVX2 static void round(Ints& to, const Floats& x) { asm("vcvtps2dq %1, %0" : "=x"(to) : "x"(x)); }
  KOHORT_AVX2 static void load_int8(Shorts& to, const std::byte* from) { asm("vpmovsxbw %1, %0" : "=x"(to) : "m"(Operand<8>::at(from))); }
  KOHORT_AVX2 static void load_int8(Ints& to, const std::byte* from) { asm("vpmovsxbd %1, %0" : "=x"(to) : "m"(Operand<8>::at(from))); }
  KOHORT_AVX2 static void load_uint16(Ints& to, const std::byte* from) { asm("vpmovzxwd %1, %0" : "=x"(to) : "m"(Operand<16>::at(from))); }
  KOHORT_AVX2 static void widen_halves(Floats& to, const Shorts& halves) { asm("vcvtph2ps %1, %0" : "=x"(to) : "x"(halves)); }
  KOHORT_AVX2 static void narrow_to_halves(Shorts& to, const Floats& x) { asm("vcvtps2ph $0, %1, %0" : "=x"(to) : "x"(x)); }
  template <class V> KOHORT_AVX2 static void stream(void* to, const V& x) { asm("vmovntps %1, %0" : "=m"(Operand<bytes>::at(to)) : "x"(x)); }
  // clang-format on

  /// A release store does not order non-temporal stores.
  static void end_streaming() { asm volatile("sfence" ::: "memory"); }

  template <class V>
  KOHORT_AVX2 static bool any_nan(const V& a, const V& b, const V& c, const V& d) {
    Ints ab;
    Ints cd;
    if constexpr (sizeof(a[0]) == sizeof(float)) {
      asm("vcmpunordps %2, %1, %0" : "=x"(ab) : "x"(a), "x"(b));
      asm("vcmpunordps %2, %1, %0" : "=x"(cd) : "x"(c), "x"(d));
    } else {
      asm("vcmpunordpd %2, %1, %0" : "=x"(ab) : "x"(a), "x"(b));
      asm("vcmpunordpd %2, %1, %0" : "=x"(cd) : "x"(c), "x"(d));
    }
    int found;
    asm("vmovmskps %1, %0" : "=r"(found) : "x"(ab | cd));
    return found != 0;
  }

  KOHORT_AVX2 static void multiply(Floats& to, const Floats& a, const Floats& b) {
    Floats product = a * b;
    asm("" : "+x"(product));
    to = product;
  }

  KOHORT_AVX2 static float total(const Floats& values) {
    Floats x = values;
    Floats other;
    asm("vextractf128 $1, %0, %x1; vaddps %x1, %x0, %x0; vmovhlps %x0, %x0, %x1; vaddps %x1, %x0, %x0;"
        "vmovshdup %x0, %x1; vaddss %x1, %x0, %x0"
        : "+x"(x), "=x"(other));
    return x[0];
  }

  KOHORT_AVX2 static std::int32_t largest(const Ints& values) {
    Ints x = values;
    Ints other;
    asm("vpermq $0x4E, %0, %1; vpmaxsd %1, %0, %0; vpshufd $0x4E, %0, %1; vpmaxsd %1, %0, %0;"
        "vpshufd $0xB1, %0, %1; vpmaxsd %1, %0, %0"
        : "+x"(x), "=x"(other));
    return x[0];
  }

  // Packing works within each 16 bytes, so a permutation follows it.
  KOHORT_AVX2 static void store_int16(std::byte* to, const Ints& a, const Ints& b) {
    Ints x;
    asm("vpackssdw %2, %1, %0; vpermq $0xD8, %0, %0" : "=x"(x) : "x"(a), "x"(b));
    reinterpret_cast<Unaligned<Ints>*>(to)->value = x;
  }
  KOHORT_AVX2 static void store_int8(std::byte* to, const Ints& a, const Ints& b, const Ints& c, const Ints& d) {
    Ints x;
    Ints y;
    asm("vpackssdw %2, %1, %0" : "=x"(x) : "x"(a), "x"(b));
    asm("vpackssdw %2, %1, %0" : "=x"(y) : "x"(c), "x"(d));
    asm("vpacksswb %1, %0, %0" : "+x"(x) : "x"(y));
    asm("vpermd %0, %1, %0" : "+x"(x) : "x"(Ints{0, 4, 1, 5, 2, 6, 3, 7}));
    reinterpret_cast<Unaligned<Ints>*>(to)->value = x;
  }

  KOHORT_AVX2 static void store_looked_up(std::byte* to, const std::int8_t* table, const Ints& indices) {
    Ints x;
    asm("vbroadcasti128 %1, %0" : "=x"(x) : "m"(Operand<16>::at(table)));
    asm("vpshufb %1, %0, %0" : "+x"(x) : "x"(indices));
    reinterpret_cast<Unaligned<Ints>*>(to)->value = x;
  }
};

/// The F, BW, DQ and VL parts.
struct Avx512 {
  static constexpr std::size_t bytes = 64;
  using Floats = Vector<float, 16>;
  using Ints = Vector<std::int32_t, 16>;
  using Shorts = Vector<std::int16_t, 16>;

  // clang-format off
  template <class V, class T> KOHORT_AVX512 static void splat(V& to, T value) { to = value - V{}; }
  template <class V, class W> KOHORT_AVX512 static void if_less(W& to, const V& a, const V& b, const W& x, const W& y) { to = a < b ? x : y; }
  template <class V, class W> KOHORT_AVX512 static void if_equal(W& to, const V& a, const V& b, const W& x, const W& y) { to = a == b ? x : y; }
  template <class V> KOHORT_AVX512 static void lesser(V& to, const V& first, const V& second) { const V a = first, b = second; to = b < a ? b : a; }
  template <class V> KOHORT_AVX512 static void greater(V& to, const V& first, const V& second) { const V a = first, b = second; to = a < b ? b : a; }

  KOHORT_AVX512 static void add_product(Floats& sum, const Floats& a, const Floats& b) { asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b)); }
  KOHORT_AVX512 static void add_pair_products(Ints& sum, const Ints& a, const Ints& b) { Ints x; asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sum), "=&v"(x) : "v"(a), "v"(b)); }
  KOHORT_AVX512 static void divide(Floats& to, const Floats& a, const Floats& b) { asm("vdivps %2, %1, %0" : "=v"(to) : "v"(a), "v"(b)); }
  template <class V> KOHORT_AVX512 static void settle(V& x) { asm volatile("" : "+v"(x)); }
  KOHORT_AVX512 static void round(Ints& to, const Floats& x) { asm("vcvtps2dq %1, %0" : "=v"(to) : "v"(x)); }
  KOHORT_AVX512 static void load_int8(Shorts& to, const std::byte* from) { asm("vpmovsxbw %1, %0" : "=v"(to) : "m"(Operand<16>::at(from))); }
  KOHORT_AVX512 static void load_int8(Ints& to, const std::byte* from) { asm("vpmovsxbd %1, %0" : "=v"(to) : "m"(Operand<16>::at(from))); }
  KOHORT_AVX512 static void load_uint16(Ints& to, const std::byte* from) { asm("vpmovzxwd %1, %0" : "=v"(to) : "m"(Operand<32>::at(from))); }
  KOHORT_AVX512 static void widen_halves(Floats& to, const Shorts& halves) { asm("vcvtph2ps %1, %0" : "=v"(to) : "v"(halves)); }
  KOHORT_AVX512 static void narrow_to_halves(Shorts& to, const Floats& x) { asm("vcvtps2ph $0, %1, %0" : "=v"(to) : "v"(x)); }
  template <class V> KOHORT_AVX512 static void stream(void* to, const V& x) { asm("vmovntps %1, %0" : "=m"(Operand<bytes>::at(to)) : "v"(x)); }
  // clang-format on

  static void end_streaming() { Avx2::end_streaming(); }

  KOHORT_AVX512 static bool any_nan(const Floats& a, const Floats& b, const Floats& c, const Floats& d) {
    std::uint32_t found;
    asm("vcmpunordps %2, %1, %%k1; vcmpunordps %4, %3, %%k2; korw %%k1, %%k2, %%k1; kmovw %%k1, %0"
        : "=r"(found)
        : "v"(a), "v"(b), "v"(c), "v"(d)
        : "k1", "k2");
    return found != 0;
  }

  KOHORT_AVX512 static void multiply(Floats& to, const Floats& a, const Floats& b) {
    Floats product = a * b;
    asm("" : "+v"(product));
    to = product;
  }

  // clang misspells the low half of a register past the sixteenth, which "x" rules out.
  KOHORT_AVX512 static float total(const Floats& values) {
    Avx2::Floats half;
    asm("vextractf64x4 $1, %1, %0; vaddps %t1, %0, %0" : "=&v"(half) : "x"(values));
    return Avx2::total(half);
  }

  KOHORT_AVX512 static std::int32_t largest(const Ints& values) {
    Avx2::Ints half;
    asm("vextracti64x4 $1, %1, %0; vpmaxsd %t1, %0, %0" : "=&v"(half) : "x"(values));
    return Avx2::largest(half);
  }

  KOHORT_AVX512 static void store_int16(std::byte* to, const Ints& a, const Ints& b) {
    Ints x;
    asm("vpackssdw %2, %1, %0" : "=v"(x) : "v"(a), "v"(b));
    asm("vpermd %0, %1, %0" : "+v"(x) : "v"(Ints{0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15}));
    reinterpret_cast<Unaligned<Ints>*>(to)->value = x;
  }
  KOHORT_AVX512 static void store_int8(std::byte* to, const Ints& a, const Ints& b, const Ints& c, const Ints& d) {
    Ints x;
    Ints y;
    asm("vpackssdw %2, %1, %0" : "=v"(x) : "v"(a), "v"(b));
    asm("vpackssdw %2, %1, %0" : "=v"(y) : "v"(c), "v"(d));
    asm("vpacksswb %1, %0, %0" : "+v"(x) : "v"(y));
    asm("vpermd %0, %1, %0" : "+v"(x) : "v"(Ints{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15}));
    reinterpret_cast<Unaligned<Ints>*>(to)->value = x;
  }

  KOHORT_AVX512 static void store_looked_up(std::byte* to, const std::int8_t* table, const Ints& indices) {
    Ints x;
    asm("vbroadcasti32x4 %1, %0" : "=v"(x) : "m"(Operand<16>::at(table)));
    asm("vpshufb %1, %0, %0" : "+v"(x) : "v"(indices));
    reinterpret_cast<Unaligned<Ints>*>(to)->value = x;
  }
};

}  // namespace kohort::detail::isa

#else
#define KOHORT_X86 0
#endif
