#include "folds.hpp"

#include <complex>

#include "datatype.hpp"

namespace preload {
namespace {

using kohort::detail::Operands;
using kohort::detail::TypeKind;
using Kind = kohort::detail::ReductionKind;

__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;
/// Fortran's REAL*16.
#ifdef __SIZEOF_FLOAT128__
using Quadruple = __float128;
#else
using Quadruple = long double;
#endif

/// An element is `Parts` values of type T, which `Op` combines one by one. `Op` has no state.
template <class T, class Op, std::size_t Parts>
void fold_parts(const void* /*state*/, std::byte* to, const Operands& operands, std::size_t begin, std::size_t end) {
  const kohort::detail::Reducer<T, Op> reducer{};
  kohort::detail::fold_range<kohort::detail::Reducer<T, Op>>(&reducer, to, operands, begin * Parts, end * Parts);
}

template <class T, std::size_t Parts = 1, class Op>
Fold fold_of(Op /*op*/) {
  return {fold_parts<T, Op, Parts>, Parts == 1 ? kohort::detail::kind_of<T>() : TypeKind::other};
}

/// For what has no vectors, and may be less aligned than its type: Fortran and packed pairs promise little.
template <class T, class Op>
void fold_singly(const void* /*state*/, std::byte* to, const Operands& operands, std::size_t begin, std::size_t end) {
  for (std::size_t at = begin * sizeof(T); at < end * sizeof(T); at += sizeof(T)) {
    T total, next;
    __builtin_memcpy(static_cast<void*>(&total), operands.at<std::byte>(0) + at, sizeof(T));
    for (int k = 1; k < operands.size(); ++k) {
      __builtin_memcpy(static_cast<void*>(&next), operands.at<std::byte>(k) + at, sizeof(T));
      total = Op{}(total, next);
    }
    __builtin_memcpy(to + at, &total, sizeof(T));
  }
}

template <class T, class Op>
Fold single_fold_of(Op /*op*/) {
  return {fold_singly<T, Op>};
}

template <class T>
struct Complex {
  T real, imaginary;
  Complex operator+(const Complex& b) const { return {real + b.real, imaginary + b.imaginary}; }
  Complex operator*(const Complex& b) const {
    return {real * b.real - imaginary * b.imaginary, real * b.imaginary + imaginary * b.real};
  }
};

/// Kohort's `min` and `max`, for the types of 16 bytes that it lacks.
template <bool Least>
struct WideExtreme {
  template <class T>
  T operator()(T a, T b) const {
    if (a != a || b != b) return a + b;
    if (a == b) return std::signbit(static_cast<double>(a)) == Least ? a : b;
    return (a < b) == Least ? a : b;
  }
};

template <class Value, class Index>
struct __attribute__((packed)) PackedPair {
  Value value;
  Index index;
};

/// In Fortran's pairs the index has the value's type.
template <bool Least>
struct PairExtreme {
  template <class Value, class Index>
  PackedPair<Value, Index> operator()(const PackedPair<Value, Index>& a, const PackedPair<Value, Index>& b) const {
    struct Pair {
      Value value;
      Index index;
    };
    const Pair chosen = kohort::detail::LocatedExtreme<Least>{}(Pair{a.value, a.index}, Pair{b.value, b.index});
    return {chosen.value, chosen.index};
  }
};

template <std::size_t Bytes>
Fold on_bits(Kind kind) {
  switch (kind) {
    case Kind::bit_and: return fold_of<std::uint8_t, Bytes>(kohort::bit_and);
    case Kind::bit_or: return fold_of<std::uint8_t, Bytes>(kohort::bit_or);
    case Kind::bit_xor: return fold_of<std::uint8_t, Bytes>(kohort::bit_xor);
    default: return {};
  }
}

/// False is zero and true is one pattern, whichever the compiler chose, so bit operators keep to them.
template <std::size_t Bytes>
Fold on_logicals(Kind kind) {
  return on_bits<Bytes>(kind == Kind::logical_and   ? Kind::bit_and
                        : kind == Kind::logical_or  ? Kind::bit_or
                        : kind == Kind::logical_xor ? Kind::bit_xor
                                                    : Kind::none);
}

template <std::integral T>
Fold on_integers(Kind kind) {
  using Bits = std::make_unsigned_t<T>;  // only order depends on the sign
  switch (kind) {
    case Kind::min: return fold_of<T>(kohort::min);
    case Kind::max: return fold_of<T>(kohort::max);
    case Kind::sum: return fold_of<Bits>(kohort::sum);
    case Kind::product: return fold_of<Bits>(kohort::product);
    case Kind::logical_and: return fold_of<Bits>(kohort::logical_and);
    case Kind::logical_or: return fold_of<Bits>(kohort::logical_or);
    case Kind::logical_xor: return fold_of<Bits>(kohort::logical_xor);
    default: return on_bits<sizeof(T)>(kind);
  }
}

template <std::floating_point T>
Fold on_reals(Kind kind) {
  switch (kind) {
    case Kind::min: return fold_of<T>(kohort::min);
    case Kind::max: return fold_of<T>(kohort::max);
    case Kind::sum: return fold_of<T>(kohort::sum);
    case Kind::product: return fold_of<T>(kohort::product);
    default: return {};
  }
}

template <class T, class Wrapping = T>
Fold on_wide_numbers(Kind kind) {
  switch (kind) {
    case Kind::min: return single_fold_of<T>(WideExtreme<true>{});
    case Kind::max: return single_fold_of<T>(WideExtreme<false>{});
    case Kind::sum: return single_fold_of<Wrapping>(std::plus{});
    case Kind::product: return single_fold_of<Wrapping>(std::multiplies{});
    default: return std::same_as<T, Int128> ? on_bits<sizeof(T)>(kind) : Fold{};
  }
}

template <class T>
Fold on_complex(Kind kind) {
  if (kind == Kind::product) return single_fold_of<Complex<T>>(std::multiplies{});
  if (kind != Kind::sum) return {};
  if constexpr (sizeof(T) <= sizeof(double)) return fold_of<T, 2>(kohort::sum);
  else return single_fold_of<Complex<T>>(std::plus{});
}

template <class Value, class Index = int>
Fold on_pairs(Kind kind) {
  using Pair = PackedPair<Value, Index>;
  return kind == Kind::min_loc   ? single_fold_of<Pair>(PairExtreme<true>{})
         : kind == Kind::max_loc ? single_fold_of<Pair>(PairExtreme<false>{})
                                 : Fold{};
}

// The families of types. The size of a Fortran type depends on how MPI was built.
using Family = Fold (*)(std::size_t bytes, Kind kind);

template <class T1, class T2, class T4, class T8>
Fold integers(std::size_t bytes, Kind kind) {
  switch (bytes) {
    case 1: return on_integers<T1>(kind);
    case 2: return on_integers<T2>(kind);
    case 4: return on_integers<T4>(kind);
    case 8: return on_integers<T8>(kind);
    case 16: return on_wide_numbers<Int128, Uint128>(kind);  // only Fortran has them, so they are signed
    default: return {};
  }
}
constexpr Family signed_integers = integers<std::int8_t, std::int16_t, std::int32_t, std::int64_t>;
constexpr Family unsigned_integers = integers<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>;

Fold reals(std::size_t bytes, Kind kind) {
  return bytes == 8 ? on_reals<double>(kind) : bytes == 4 ? on_reals<float>(kind) : Fold{};
}
Fold complex_numbers(std::size_t bytes, Kind kind) {
  return bytes == 16 ? on_complex<double>(kind) : bytes == 8 ? on_complex<float>(kind) : Fold{};
}
Fold logicals(std::size_t bytes, Kind kind) {
  switch (bytes) {
    case 1: return on_logicals<1>(kind);
    case 2: return on_logicals<2>(kind);
    case 4: return on_logicals<4>(kind);
    case 8: return on_logicals<8>(kind);
    case 16: return on_logicals<16>(kind);
    default: return {};
  }
}
Fold real_pairs(std::size_t bytes, Kind kind) {
  return bytes == 16 ? on_pairs<double, double>(kind) : bytes == 8 ? on_pairs<float, float>(kind) : Fold{};
}
template <std::size_t Bytes, Fold (*Only)(Kind)>
Fold only(std::size_t bytes, Kind kind) {
  return bytes == Bytes ? Only(kind) : Fold{};
}
template <class Value>
constexpr Family pairs = only<sizeof(Value) + sizeof(int), on_pairs<Value>>;

Family family_of(MPI_Datatype type) {
  // The commonest come first.
  static const std::pair<MPI_Datatype, Family> named[] = {
      {MPI_DOUBLE, reals},
      {MPI_INT, signed_integers},
      {MPI_FLOAT, reals},
      {MPI_LONG, signed_integers},
      {MPI_DOUBLE_PRECISION, reals},
      {MPI_INTEGER, signed_integers},
      {MPI_REAL, reals},
      {MPI_LONG_LONG, signed_integers},
      {MPI_UNSIGNED, unsigned_integers},
      {MPI_UNSIGNED_LONG, unsigned_integers},
      {MPI_UNSIGNED_LONG_LONG, unsigned_integers},
      {MPI_UNSIGNED_SHORT, unsigned_integers},
      {MPI_UNSIGNED_CHAR, unsigned_integers},
      {MPI_UINT8_T, unsigned_integers},
      {MPI_UINT16_T, unsigned_integers},
      {MPI_UINT32_T, unsigned_integers},
      {MPI_UINT64_T, unsigned_integers},
      {MPI_SHORT, signed_integers},
      {MPI_SIGNED_CHAR, signed_integers},
      {MPI_CHAR, std::is_signed_v<char> ? signed_integers : unsigned_integers},
      {MPI_INT8_T, signed_integers},
      {MPI_INT16_T, signed_integers},
      {MPI_INT32_T, signed_integers},
      {MPI_INT64_T, signed_integers},
      {MPI_AINT, signed_integers},
      {MPI_OFFSET, signed_integers},
      {MPI_COUNT, signed_integers},
      {MPI_BYTE, only<1, on_bits<1>>},
      {MPI_C_BOOL, logicals},
      {MPI_CXX_BOOL, logicals},
      {MPI_LOGICAL, logicals},
      {MPI_LONG_DOUBLE, only<sizeof(long double), on_wide_numbers<long double>>},
      {MPI_C_FLOAT_COMPLEX, complex_numbers},
      {MPI_C_COMPLEX, complex_numbers},
      {MPI_C_DOUBLE_COMPLEX, complex_numbers},
      {MPI_CXX_FLOAT_COMPLEX, complex_numbers},
      {MPI_CXX_DOUBLE_COMPLEX, complex_numbers},
      {MPI_COMPLEX, complex_numbers},
      {MPI_DOUBLE_COMPLEX, complex_numbers},
      {MPI_C_LONG_DOUBLE_COMPLEX, only<2 * sizeof(long double), on_complex<long double>>},
      {MPI_CXX_LONG_DOUBLE_COMPLEX, only<2 * sizeof(long double), on_complex<long double>>},
      {MPI_DOUBLE_INT, pairs<double>},
      {MPI_FLOAT_INT, pairs<float>},
      {MPI_LONG_INT, pairs<long>},
      {MPI_2INT, pairs<int>},
      {MPI_SHORT_INT, pairs<short>},
      {MPI_LONG_DOUBLE_INT, pairs<long double>},
      {MPI_2INTEGER, pairs<int>},
      {MPI_2REAL, real_pairs},
      {MPI_2DOUBLE_PRECISION, real_pairs},
  // An MPI may lack the types that name their size.
#ifdef MPI_INTEGER1
      {MPI_INTEGER1, signed_integers},
#endif
#ifdef MPI_INTEGER2
      {MPI_INTEGER2, signed_integers},
#endif
#ifdef MPI_INTEGER4
      {MPI_INTEGER4, signed_integers},
#endif
#ifdef MPI_INTEGER8
      {MPI_INTEGER8, signed_integers},
#endif
#ifdef MPI_INTEGER16
      {MPI_INTEGER16, signed_integers},
#endif
#ifdef MPI_REAL4
      {MPI_REAL4, reals},
#endif
#ifdef MPI_REAL8
      {MPI_REAL8, reals},
#endif
#ifdef MPI_REAL16
      {MPI_REAL16, only<16, on_wide_numbers<Quadruple>>},
#endif
#ifdef MPI_COMPLEX8
      {MPI_COMPLEX8, complex_numbers},
#endif
#ifdef MPI_COMPLEX16
      {MPI_COMPLEX16, complex_numbers},
#endif
#ifdef MPI_COMPLEX32
      {MPI_COMPLEX32, only<32, on_complex<Quadruple>>},
#endif
#ifdef MPI_LOGICAL1
      {MPI_LOGICAL1, logicals},
#endif
#ifdef MPI_LOGICAL2
      {MPI_LOGICAL2, logicals},
#endif
#ifdef MPI_LOGICAL4
      {MPI_LOGICAL4, logicals},
#endif
#ifdef MPI_LOGICAL8
      {MPI_LOGICAL8, logicals},
#endif
#ifdef MPI_LOGICAL16
      {MPI_LOGICAL16, logicals},
#endif
  };
  for (const auto& [handle, family] : named)
    if (handle == type) return family;
  const int combiner = combiner_of(type);
  return combiner == MPI_COMBINER_F90_INTEGER   ? signed_integers
         : combiner == MPI_COMBINER_F90_REAL    ? reals
         : combiner == MPI_COMBINER_F90_COMPLEX ? complex_numbers
                                                : nullptr;
}

}  // namespace

Kind kind_of(MPI_Op op) {
  static const std::pair<MPI_Op, Kind> predefined[] = {
      {MPI_SUM, Kind::sum},          {MPI_MAX, Kind::max},          {MPI_MIN, Kind::min},
      {MPI_PROD, Kind::product},     {MPI_LAND, Kind::logical_and}, {MPI_LOR, Kind::logical_or},
      {MPI_LXOR, Kind::logical_xor}, {MPI_BAND, Kind::bit_and},     {MPI_BOR, Kind::bit_or},
      {MPI_BXOR, Kind::bit_xor},     {MPI_MINLOC, Kind::min_loc},   {MPI_MAXLOC, Kind::max_loc},
      {MPI_REPLACE, Kind::none},     {MPI_NO_OP, Kind::none},       {MPI_OP_NULL, Kind::none},
      {MPI_Op{}, Kind::none}};
  for (const auto& [handle, kind] : predefined)
    if (handle == op) return kind;
  return Kind::user;
}

Fold predefined_fold(MPI_Datatype type, std::size_t bytes, Kind kind) {
  const Family family = family_of(type);
  Fold fold = family != nullptr ? family(bytes, kind) : Fold{};
  fold.kind = kind;
  return fold;
}

}  // namespace preload
