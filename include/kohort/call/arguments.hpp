#pragma once

// A collective call's arguments, while they still have their types.

#include <kohort/call/misuse.hpp>
#include <kohort/call/operation.hpp>
#include <kohort/call/policy.hpp>
#include <kohort/core/buffer.hpp>

namespace kohort {
namespace detail {

template <class T>
concept Integers = Buffer<T> && Integer<ElementOf<T>>;

template <class CountBuffer, class DisplacementBuffer>
struct Displaced {
  const CountBuffer& counts;
  const DisplacementBuffer& displacements;
};
template <class T>
inline constexpr bool is_displaced = false;
template <class C, class D>
inline constexpr bool is_displaced<Displaced<C, D>> = true;

/// This rank's row or column of a matrix whose entry (i, j) is what rank i sends to rank j.
template <class Matrix>
struct MatrixCounts {
  const Matrix& matrix;
  bool received;
};

struct NoCounts {};

template <class C, class D>
inline constexpr int reach_of<Displaced<C, D>> = reach_of_all<C, D>;
template <class Matrix>
inline constexpr int reach_of<MatrixCounts<Matrix>> = reach_of_all<Matrix>;

}  // namespace detail

/// The counts of a `_v` call: a buffer of integers, one for each rank, or `displaced(counts, displacements)`.
template <class T>
concept Counts = detail::Integers<T> || detail::is_displaced<std::remove_cvref_t<T>>;

/// Counts whose blocks start at the given elements, and not one after another.
template <detail::Integers C, detail::Integers D>
KOKKOS_FUNCTION detail::Displaced<C, D> displaced(const C& counts, const D& displacements) {
  return {counts, displacements};
}

namespace detail {

/// Copies `n` integers, from the `first` on, `stride` apart. A negative one becomes too large for any buffer.
template <Integers B, class Threads>
KOHORT_INLINE ArgumentError read_integers(const Threads& threads, const B& buffer, std::size_t expected,
                                          std::size_t* to, std::size_t n, std::size_t first = 0,
                                          std::size_t stride = 1) {
  if (size_of(buffer) != expected) return {Cause::counts_size, expected, size_of(buffer)};
  BasicMemory<axes_needed<B>> memory;
  describe(memory, buffer);
  KOHORT_ROLLED_ON_DEVICE
  for (std::size_t i = threads.rank(); i < n; i += threads.size())
    to[i] = static_cast<std::size_t>(
        *reinterpret_cast<const ElementOf<B>*>(memory.address((first + i * stride) * memory.element_bytes)));
  threads.sync();
  return {};
}

template <class C, class Threads>
KOHORT_INLINE ArgumentError read_table(const Threads& threads, const C& counts, const Table& table, std::size_t rank,
                                       std::size_t ranks) {
  ArgumentError refusal;
  if constexpr (is_displaced<C>) {
    refusal = read_integers(threads, counts.counts, ranks, table.counts, ranks);
    return refusal ? refusal : read_integers(threads, counts.displacements, ranks, table.starts, ranks);
  } else {
    if constexpr (Integers<C>) refusal = read_integers(threads, counts, ranks, table.counts, ranks);
    else
      refusal = read_integers(threads, counts.matrix, ranks * ranks, table.counts, ranks,
                              counts.received ? rank : rank * ranks, counts.received ? ranks : 1);
    KOHORT_ROLLED_ON_DEVICE
    for (std::size_t r = 0, start = 0; !refusal && threads.leads() && r < ranks; start += table.counts[r++])
      table.starts[r] = start;
    threads.sync();
    return refusal;
  }
}

template <class Op>
concept IsCompressed = requires { typename Op::Wire; };

/// Takes the place of the input in an in-place form, whose one buffer is the output.
struct InPlace {};

template <class TagType, class InType, class OutType, class Op, class PolicyType, class InCountsType = NoCounts,
          class OutCountsType = NoCounts>
struct Arguments {
  using Tag = TagType;
  using Policy = PolicyType;
  using Algorithm = typename Policy::Algorithm;
  using Engine = typename Policy::Engine;
  static constexpr bool in_place = std::same_as<InType, InPlace>;
  using Out = std::remove_reference_t<OutType>;
  using In = std::conditional_t<in_place, Out, InType>;
  using Element = ElementOf<Out>;
  static constexpr bool has_along = AlongAnAxis<In> || AlongAnAxis<Out>;
  /// Cutting a peer axis into blocks makes two axes of it.
  using Memory =
      BasicMemory<greater(axes_needed<std::remove_cv_t<In>>, axes_needed<std::remove_cv_t<Out>>) + (has_along ? 1 : 0)>;
  static constexpr Form form = form_of(Tag::id);
  static constexpr bool ordered = is_ordered<Op>;
  static constexpr bool coded = false;
  static constexpr bool counts_on_host = on_host<InCountsType> && on_host<OutCountsType>;
  using Side = std::nullptr_t;  ///< A coded call's third buffer.
  using Binary = BinaryOf<Op>;
  using Reducer = detail::Reducer<std::conditional_t<form.reduces, Element, std::byte>, Binary>;
  using PlainReducer = Reducer;

  // Each misuse is one sentence. The rest of the call is compiled only if there is none.
  static constexpr bool meant = ElementCheck<Element>::meant && ElementCheck<ElementOf<const In>>::meant;
  static constexpr bool same_type = std::same_as<ElementOf<const In>, Element>;
  static_assert(!meant || same_type, "kohort: the input and the output must have the same element type");
  static constexpr bool writable = !std::is_const_v<AccessOf<Out>>;
  static_assert(writable, "kohort: the output must not be const");
  static constexpr bool movable = Transferable<Element> && alignof(Element) <= cache_line;
  static_assert(!meant || movable, "kohort: elements must be trivially copyable, and aligned to at most 64 bytes");
  static constexpr bool uncompressed = !IsCompressed<Op>;
  static_assert(uncompressed,
                "kohort: only all_reduce, reduce_scatter, all_gather and all_to_all on buffers can be compressed");
  static constexpr bool reducible = !uncompressed || !form.reduces || Reduces<Binary, Element>;
  static_assert(!meant || reducible, "kohort: the reduction cannot combine two elements of this type");
  static constexpr bool scannable = !OneOf<Tag, InclusiveScan, ExclusiveScan> || !std::same_as<Binary, Average>;
  static_assert(scannable, "kohort: a scan has no average; scan the sum and divide");
  static constexpr bool served = serves<Algorithm, Tag>;
  static_assert(served, "kohort: the policy's algorithm does not implement this collective");
  static constexpr bool in_order = !served || !ordered || serves<Algorithm, Tag, true>;
  static_assert(in_order, "kohort: an ordered reduction needs an algorithm that folds in rank order, such as Direct");
  static constexpr bool along_blocks =
      in_place ? !has_along || form.in_blocks || form.out_blocks
               : (!AlongAnAxis<In> || form.in_blocks) && (!AlongAnAxis<Out> || form.out_blocks);
  static_assert(along_blocks, "kohort: along is for a collective's buffer that has a block for each rank");
  static constexpr bool few_axes = Memory::max_axes <= most_axes;
  static_assert(few_axes, "kohort: a call with along takes Views of at most seven axes");
  static constexpr bool sliced_alike = !has_along || !form.uneven || axes_of<In> == axes_of<Out>;
  static_assert(sliced_alike, "kohort: with along and counts, both buffers must have the same number of axes");
  static constexpr bool valid = meant && same_type && writable && movable && uncompressed && reducible && scannable &&
                                served && in_order && along_blocks && few_axes && sliced_alike;

  const In& in;
  Out& out;
  Op op;
  int root;
  Policy policy;
  const InCountsType* in_counts = nullptr;
  const OutCountsType* out_counts = nullptr;

  KOHORT_ANY_CALLEE
  [[nodiscard]] KOHORT_INLINE Reducer reducer() const { return {binary_of(op)}; }

  /// All but the fields that depend on sizes and on the selector.
  KOHORT_INLINE static constexpr Signature signature() {
    Signature s;
    s.set(Signature::op_code(), Tag::id);
    if (!std::same_as<Tag, Barrier>)
      s.set(Signature::type_kind(), kind_of<Element>()).set(Signature::type_bytes(), sizeof(Element));
    return s.set(Signature::reduction(), Reducer::kind).set(Signature::ordered(), ordered);
  }
};

}  // namespace detail
}  // namespace kohort
