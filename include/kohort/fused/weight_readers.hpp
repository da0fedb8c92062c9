#pragma once

// How the product's loops read each kind of weight into vectors. A reader takes one step along K at a time, which
// gives `terms` vectors for the same columns, and covers `depth` of K.

#include <algorithm>
#include <kohort/core/float_packs.hpp>
#include <kohort/fused/operands.hpp>
#include <kohort/platform/vector/dispatch.hpp>

namespace kohort::detail {

template <class R>
concept WeightReader = OneOf<typename R::Lane, float, std::int32_t> && R::terms > 0 && R::depth > 0 && R::bytes > 0;

/// One element for each column.
template <class W>
struct Elements {
  using Lane = float;
  static constexpr std::size_t terms = 1, depth = 1, bytes = sizeof(W);

  template <VectorSet Isa>
  KOHORT_INLINE static FloatPack<Isa> load(const std::byte* from, std::size_t /*term*/) {
    return load_widened<W, Isa>(from);
  }
};

struct BFloatPairs {
  using Lane = float;
  static constexpr std::size_t terms = 2, depth = 2, bytes = 4;

  template <VectorSet Isa>
  KOHORT_INLINE static FloatPack<Isa> load(const std::byte* from, std::size_t term) {
    const auto words = Pack<std::uint32_t, Isa>::load(from);
    return (term == 0 ? words << 16 : words & 0xFFFF0000U).template as<float>();
  }
};

/// Signed integers of `Bits` in each column's `Bytes`, the first lowest.
template <std::size_t Bytes, std::size_t Bits>
struct Fields {
  using Lane = float;
  static constexpr std::size_t terms = 8 * Bytes / Bits, depth = terms, bytes = Bytes;

  template <VectorSet Isa>
  KOHORT_INLINE static FloatPack<Isa> load(const std::byte* from, std::size_t term) {
    IntPack<Isa> words;
    if constexpr (Bytes == 1) Isa::load_int8(words.native, from);
    else words = IntPack<Isa>::load(from);
    const auto raised = words.template as<std::uint32_t>() << static_cast<int>(32 - Bits * (term + 1));
    return (raised.template as<std::int32_t>() >> static_cast<int>(32 - Bits)).template to<float>();
  }
};

/// Four int8 for each column, as two pairs of 16-bit integers: first the even ones, and then the odd.
struct BytePairs {
  using Lane = std::int32_t;
  static constexpr std::size_t terms = 2, depth = 4, bytes = 4;

  template <VectorSet Isa>
  KOHORT_INLINE static IntPack<Isa> load(const std::byte* from, std::size_t term) {
    const auto shorts = Pack<std::uint16_t, Isa>::load(from);
    return ((term == 0 ? shorts << 8 : shorts).template as<std::int16_t>() >> 8).template as<std::int32_t>();
  }
};

template <class W, bool Packed, class Sum>
auto choose_reader() {
  if constexpr (std::same_as<W, Int4Pair>) return Fields<(Packed ? 4 : 1), 4>{};
  else if constexpr (!Packed || interleaved<W> == 1) return Elements<W>{};
  else if constexpr (std::same_as<W, BFloat16>) return BFloatPairs{};
  else if constexpr (std::same_as<Sum, float>) return Fields<4, 8>{};
  else return BytePairs{};
}

/// The reader across the columns of a weight.
template <class W, bool Packed, class Sum>
using ReaderOf = decltype(choose_reader<W, Packed, Sum>());

template <VectorSet Isa, std::size_t... Lane>
KOHORT_INLINE FloatPack<Isa> load_nibbles(const std::byte* from, std::index_sequence<Lane...>) {
  std::uint32_t words[divide_up<std::size_t>(sizeof...(Lane), 8)] = {};
  __builtin_memcpy(words, from, sizeof...(Lane) / 2);
  using Words = Pack<std::uint32_t, Isa>;
  Words raised = Words::of(typename Words::Native{words[Lane / 8]...});
  raised.native <<= typename Words::Native{(28 - 4 * (Lane % 8))...};
  return (raised.template as<std::int32_t>() >> 28).template to<float>();
}

/// Adjacent terms along K, from term `k` on.
template <class W, VectorSet Isa>
KOHORT_INLINE FloatPack<Isa> load_terms(const std::byte* column, std::size_t k) {
  if constexpr (std::same_as<W, Int4Pair>)
    return load_nibbles<Isa>(column + k / 2, std::make_index_sequence<FloatPack<Isa>::lanes>{});
  else return load_widened<W, Isa>(column + k * sizeof(W));
}

/// `n` terms, whose elements are `stride` apart, and then zeros up to `padded`.
template <class T>
void widen_run(float* to, const T* from, std::size_t stride, std::size_t n, std::size_t padded) {
  std::size_t done = 0;
  if constexpr (LayerFloat<T> || WeightCode<T>)
    if (stride == 1)
      with_best_vectors([&](auto set) KOHORT_INLINED {
        constexpr std::size_t each = FloatPack<decltype(set)>::lanes;
        float* const floats = to;  // copies, which no store can alias
        const auto* const bytes = reinterpret_cast<const std::byte*>(from);
        const std::size_t whole = done = n - n % each;
        for (std::size_t k = 0; k < whole; k += each) load_terms<T, decltype(set)>(bytes, k).store(floats + k);
      });
  KOHORT_KEEP_ROLLED
  for (; done < n; done += terms_in<T>) {
    const T& element = from[done / terms_in<T> * stride];
    if constexpr (std::same_as<T, Int4Pair>) {
      to[done] = static_cast<float>(element.first());
      to[done + 1] = static_cast<float>(element.second());
    } else {
      to[done] = static_cast<float>(element);
    }
  }
  for (; done < padded; ++done) to[done] = 0;
}

/// A group's scales or offsets for some columns. Returns `to`.
template <class T>
const float* widen_factors(float* to, const Factors<T>& factors, std::size_t group, Share columns) {
  if (factors.table.data == nullptr) std::fill_n(to, columns.count, factors.constant);
  else widen_run(to, &factors.table(group, columns.first), factors.table.column_stride, columns.count, 0);
  return to;
}

}  // namespace kohort::detail
