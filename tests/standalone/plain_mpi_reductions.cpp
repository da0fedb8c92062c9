// Every reduction is compared with a loop, since released MPIs get some of them wrong.

#include <algorithm>
#include <complex>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <vector>

#include "plain_mpi.hpp"

namespace {

__extension__ using Int128 = __int128;

/// An element type without its C++ type, so that the calls are compiled once.
struct Elements {
  std::size_t extent;
  void (*give)(void* element, int seed);
  void (*fold)(MPI_Op op, void* total, const void* next);
  bool (*equal)(const void* a, const void* b);
};

template <class Value, class Index>
struct Located {
  Value value;
  Index index;
  bool operator==(const Located&) const = default;
};
template <class T>
constexpr bool is_located = requires(T x) { x.index; };

/// Fortran's, as gfortran has them.
template <class T>
struct Logical {
  T truth;
  bool operator==(const Logical&) const = default;
};
template <class T>
constexpr bool is_logical = requires(T x) { x.truth; };

/// x -> scale * x + shift. Its datatype skips `gap`, and composing two does not commute.
struct Affine {
  std::uint32_t scale, gap, shift;
  bool operator==(const Affine&) const = default;
};

/// Small enough that sums and products of floats are exact, with zeros, ties and negative numbers.
template <class T>
T given(int seed) {
  const int n = seed % 23 - 11;
  if constexpr (is_located<T>) return {given<decltype(T::value)>(seed % 3), given<decltype(T::index)>(seed)};
  else if constexpr (is_logical<T>) return {seed % 3 == 0};
  else if constexpr (std::same_as<T, Affine>)
    return {static_cast<std::uint32_t>(n), 7, static_cast<std::uint32_t>(seed)};
  else if constexpr (requires(T x) { x.imag(); }) return T(n, seed % 5);
  else if constexpr (std::integral<T>) return static_cast<T>(seed % 4 == 0 ? 0 : 11 * n);  // narrow ones overflow
  else return static_cast<T>(n);
}

template <class T>
T folded(MPI_Op op, T a, T b) {
  if constexpr (is_located<T>) {
    if (a.value == b.value) return a.index < b.index ? a : b;
    return (a.value < b.value) == (op == MPI_MINLOC) ? a : b;
  } else if constexpr (is_logical<T>) {
    return {folded(op, a.truth, b.truth)};
  } else if constexpr (std::same_as<T, Affine>) {
    return {a.scale * b.scale, b.gap, a.shift * b.scale + b.shift};
  } else {
    if constexpr (std::integral<T> || std::same_as<T, Int128>) {
      const auto x = static_cast<Int128>(a), y = static_cast<Int128>(b);  // NOLINT(bugprone-signed-char-misuse)
      if (op == MPI_PROD)
        return static_cast<T>(static_cast<std::uintmax_t>(x) * static_cast<std::uintmax_t>(y) +
                              (sizeof(T) > 8 && x * y < 0 ? -(Int128{1} << 64) : 0));
      if (op == MPI_BAND || op == MPI_BOR) return static_cast<T>(op == MPI_BAND ? x & y : x | y);
      if (op == MPI_LAND || op == MPI_LOR) return op == MPI_LAND ? x != 0 && y != 0 : x != 0 || y != 0;
      if (op == MPI_BXOR || op == MPI_LXOR) return static_cast<T>(op == MPI_BXOR ? x ^ y : (x != 0) != (y != 0));
    } else {
      if (op == MPI_PROD) return a * b;
    }
    if constexpr (requires { a < b; })
      if (op == MPI_MIN || op == MPI_MAX) return (a < b) == (op == MPI_MIN) ? a : b;
    return static_cast<T>(a + b);
  }
}

template <class T>
constexpr Elements elements{
    sizeof(T), [](void* element, int seed) { *static_cast<T*>(element) = given<T>(seed); },
    [](MPI_Op op, void* total, const void* next) {
      *static_cast<T*>(total) = folded(op, *static_cast<T*>(total), *static_cast<const T*>(next));
    },
    [](const void* a, const void* b) { return *static_cast<const T*>(a) == *static_cast<const T*>(b); }};

struct Reduction {
  const Ranks& g;
  const Elements& e;
  MPI_Datatype type;
  MPI_Op op;
  std::string name;

  [[nodiscard]] std::vector<char> input(int rank, int first, int length) const {
    std::vector<char> data(length * e.extent);
    for (int i = 0; i < length; ++i) e.give(&data[i * e.extent], (first + i) * 7 + rank * 13);
    return data;
  }

  /// The result is `count` of the `length` elements, from the `first` on, over so many ranks. All else stays.
  template <std::invocable<void*, void*> Call>
  void check(const char* call_name, int length, int first, int count, int operands, bool in_place,
             const Call& call) const {
    std::vector<char> in = input(g.rank, 0, length + 1);
    std::vector<char> out = input(in_place ? g.rank : 99, 0, length + 1);
    std::vector<char> expected = out;
    call(in_place ? MPI_IN_PLACE : in.data(), out.data());
    for (int rank = 0; rank < operands; ++rank) {
      const std::vector<char> operand = input(rank, first, count);
      if (rank == 0) std::copy(operand.begin(), operand.end(), expected.begin());
      for (int i = 0; i < count && rank > 0; ++i) e.fold(op, &expected[i * e.extent], &operand[i * e.extent]);
    }
    bool right = true;
    for (int i = 0; i <= length; ++i) right = right && e.equal(&out[i * e.extent], &expected[i * e.extent]);
    expect(right, name + ", " + call_name + " of " + std::to_string(length) + (in_place ? ", in place" : ""));
  }

  void all_reduce(int n, bool in_place) const {
    check("Allreduce", n, 0, n, g.size, in_place,
          [&](void* in, void* out) { EITHER_WAY(g, Allreduce, allreduce, in, out, n, type, op); });
  }

  void every_call(int n, bool in_place) const {
    const int root = g.size - 1;
    std::vector<int> counts(g.size);
    for (int rank = 0; rank < g.size; ++rank) counts[rank] = n * ((rank + 1) % 3);
    const auto before = [&](int rank) { return std::accumulate(counts.begin(), counts.begin() + rank, 0); };
    all_reduce(n, in_place);
    check("Reduce", n, 0, n, g.rank == root ? g.size : 0, in_place && g.rank == root, [&](void* in, void* out) {
      EITHER_WAY(g, Reduce, reduce, in, g.rank == root ? out : nullptr, n, type, op, root);
    });
    check("Scan", n, 0, n, g.rank + 1, in_place,
          [&](void* in, void* out) { EITHER_WAY(g, Scan, scan, in, out, n, type, op); });
    check("Exscan", n, 0, n, g.rank, in_place,
          [&](void* in, void* out) { EITHER_WAY(g, Exscan, exscan, in, out, n, type, op); });
    check("Reduce_scatter_block", n * g.size, n * g.rank, n, g.size, in_place, [&](void* in, void* out) {
      EITHER_WAY(g, Reduce_scatter_block, reduce_scatter_block, in, out, n, type, op);
    });
    if (g.by_requests) return;
    ++to_serve;
    check("Reduce_scatter", before(g.size), before(g.rank), counts[g.rank], g.size, in_place,
          [&](void* in, void* out) { MPI_Reduce_scatter(in, out, counts.data(), type, op, g.comm); });
  }

  void thoroughly() const {
    for (const int n : {0, 1, 40, 5000})
      for (const bool in_place : {false, true}) every_call(n, in_place);
  }
};

void reduce_type(const Ranks& g, const Elements& e, const std::vector<MPI_Op>& ops,
                 std::initializer_list<MPI_Datatype> types) {
  for (MPI_Datatype type : types) {
    if (type == MPI_DATATYPE_NULL) continue;  // an MPI that was built without it
    char name[MPI_MAX_OBJECT_NAME] = {};
    int length = 0;
    MPI_Type_get_name(type, name, &length);
    for (std::size_t k = 0; k < ops.size(); ++k) {
      const Reduction reduction{g, e, type, ops[k], std::string(name) + ", operator " + std::to_string(k)};
      reduction.all_reduce(k % 2 == 0 ? 3 : 1, false);
      reduction.all_reduce(301, true);
    }
  }
}

void reduce_predefined(const Ranks& g) {
  const std::vector<MPI_Op> complex{MPI_SUM, MPI_PROD}, located{MPI_MINLOC, MPI_MAXLOC};
  const std::vector<MPI_Op> logical{MPI_LAND, MPI_LOR, MPI_LXOR}, bits{MPI_BAND, MPI_BOR, MPI_BXOR};
  const std::vector<MPI_Op> real{MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX};
  std::vector<MPI_Op> fortran = real;
  fortran.insert(fortran.end(), bits.begin(), bits.end());
  std::vector<MPI_Op> integer = fortran;
  integer.insert(integer.end(), logical.begin(), logical.end());

  reduce_type(g, elements<std::int8_t>, integer, {MPI_SIGNED_CHAR, MPI_INT8_T});
  reduce_type(g, elements<std::int16_t>, integer, {MPI_SHORT, MPI_INT16_T});
  reduce_type(g, elements<std::int32_t>, integer, {MPI_INT, MPI_INT32_T});
  reduce_type(g, elements<std::int64_t>, integer, {MPI_LONG, MPI_LONG_LONG, MPI_INT64_T});
  reduce_type(g, elements<std::uint8_t>, integer, {MPI_UNSIGNED_CHAR, MPI_UINT8_T});
  reduce_type(g, elements<std::uint16_t>, integer, {MPI_UNSIGNED_SHORT, MPI_UINT16_T});
  reduce_type(g, elements<std::uint32_t>, integer, {MPI_UNSIGNED, MPI_UINT32_T});
  reduce_type(g, elements<std::uint64_t>, integer, {MPI_UNSIGNED_LONG, MPI_UNSIGNED_LONG_LONG, MPI_UINT64_T});
  reduce_type(g, elements<std::uint8_t>, bits, {MPI_BYTE});
  reduce_type(g, elements<std::int8_t>, fortran, {MPI_INTEGER1});
  reduce_type(g, elements<std::int16_t>, fortran, {MPI_INTEGER2});
  reduce_type(g, elements<std::int32_t>, fortran, {MPI_INTEGER, MPI_INTEGER4});
  reduce_type(g, elements<std::int64_t>, fortran, {MPI_INTEGER8, MPI_AINT, MPI_OFFSET, MPI_COUNT});
#ifdef MPI_INTEGER16
  reduce_type(g, elements<Int128>, fortran, {MPI_INTEGER16});
#endif
  reduce_type(g, elements<float>, real, {MPI_FLOAT, MPI_REAL, MPI_REAL4});
  reduce_type(g, elements<double>, real, {MPI_DOUBLE, MPI_DOUBLE_PRECISION, MPI_REAL8});
  reduce_type(g, elements<long double>, real, {MPI_LONG_DOUBLE});
  reduce_type(g, elements<std::complex<float>>, complex,
              {MPI_C_FLOAT_COMPLEX, MPI_CXX_FLOAT_COMPLEX, MPI_COMPLEX, MPI_COMPLEX8});
  reduce_type(g, elements<std::complex<double>>, complex,
              {MPI_C_DOUBLE_COMPLEX, MPI_CXX_DOUBLE_COMPLEX, MPI_DOUBLE_COMPLEX, MPI_COMPLEX16});
  reduce_type(g, elements<std::complex<long double>>, complex,
              {MPI_C_LONG_DOUBLE_COMPLEX, MPI_CXX_LONG_DOUBLE_COMPLEX});
  reduce_type(g, elements<Logical<std::int8_t>>, logical, {MPI_C_BOOL, MPI_CXX_BOOL});
  reduce_type(g, elements<Logical<std::int32_t>>, logical, {MPI_LOGICAL});
  reduce_type(g, elements<Located<float, int>>, located, {MPI_FLOAT_INT});
  reduce_type(g, elements<Located<double, int>>, located, {MPI_DOUBLE_INT});
  reduce_type(g, elements<Located<long double, int>>, located, {MPI_LONG_DOUBLE_INT});
  reduce_type(g, elements<Located<short, int>>, located, {MPI_SHORT_INT});
  reduce_type(g, elements<Located<int, int>>, located, {MPI_2INT, MPI_2INTEGER});
  reduce_type(g, elements<Located<long, int>>, located, {MPI_LONG_INT});
  reduce_type(g, elements<Located<float, float>>, located, {MPI_2REAL});
  reduce_type(g, elements<Located<double, double>>, located, {MPI_2DOUBLE_PRECISION});

  for (const Ranks& way : {g, Ranks(g.comm, true)}) {
    Reduction{way, elements<double>, MPI_DOUBLE, MPI_SUM, "a sum of doubles"}.thoroughly();
    Reduction{way, elements<std::uint8_t>, MPI_UINT8_T, MPI_MIN, "a minimum of bytes"}.thoroughly();
    Reduction{way, elements<std::complex<float>>, MPI_COMPLEX, MPI_SUM, "a complex sum"}.thoroughly();
    Reduction{way, elements<Located<double, int>>, MPI_DOUBLE_INT, MPI_MAXLOC, "a located maximum"}.thoroughly();
  }
}

template <class T>
void users_function(void* in, void* in_out, int* count, MPI_Datatype* /*type*/) {
  auto* const right = static_cast<T*>(in_out);
  for (int i = 0; i < *count; ++i) right[i] = folded(MPI_SUM, static_cast<T*>(in)[i], right[i]);
}

void reduce_by_own_operators(const Ranks& g) {
  MPI_Op add = MPI_OP_NULL, compose = MPI_OP_NULL;
  MPI_Op_create(users_function<std::int64_t>, 1, &add);
  MPI_Op_create(users_function<Affine>, 0, &compose);
  MPI_Datatype with_gap = MPI_DATATYPE_NULL, whole = MPI_DATATYPE_NULL, huge = MPI_DATATYPE_NULL;
  MPI_Type_vector(2, 1, 2, MPI_UINT32_T, &with_gap);
  MPI_Type_contiguous(3, MPI_UINT32_T, &whole);
  MPI_Type_contiguous(1 << 14, MPI_INT64_T, &huge);
  for (MPI_Datatype* type : {&with_gap, &whole, &huge}) MPI_Type_commit(type);
  Reduction{g, elements<std::int64_t>, MPI_INT64_T, add, "a user's sum"}.thoroughly();
  Reduction{g, elements<Affine>, whole, compose, "a composition"}.thoroughly();
  Reduction{g, elements<Affine>, with_gap, compose, "a composition with gaps"}.thoroughly();

  // No slot holds this element, of which the function adds only the first number.
  std::vector<std::int64_t> ones(1 << 14, 1);
  MPI_Allreduce(MPI_IN_PLACE, ones.data(), 1, huge, add, g.comm);
  ++to_forward;
  expect(ones[0] == g.size, "an element of 128 KiB");
  for (MPI_Datatype* type : {&with_gap, &whole, &huge}) MPI_Type_free(type);
  for (MPI_Op* op : {&add, &compose}) MPI_Op_free(op);
}

}  // namespace

void reduce_everything(const Ranks& world) {
  reduce_predefined(world);
  reduce_by_own_operators(world);
}
