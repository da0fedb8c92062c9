#pragma once

// Sums of tensors that are quantized already.

#include <kohort/collective/caller.hpp>
#include <kohort/core/share.hpp>
#include <kohort/fused/quantized_tensor.hpp>

namespace kohort {
namespace detail {

/// A unit is a run of codes from one group, behind that group's scale.
template <class X, class S, class T>
struct QuantizedCoder {
  static constexpr std::size_t usual_run = usual_group(std::same_as<S, Float8E8M0>);
  KOHORT_OUTLINE void encode(const Coding& coding, const BlockedBuffer& from, Extent units, std::size_t origin,
                             std::byte* wire) const {
    if (units.length == 0) return;
    const std::size_t runs_in_group = coding.part_units / coding.side.size;
    const std::byte* codes = from.memory->data;
    const auto* scales = reinterpret_cast<const S*>(coding.side.data);
    const std::size_t end = units.begin + units.length;
    std::byte* packed = wire + (units.begin - origin) * coding.wire_bytes;
    if (coding.block == usual_run && runs_in_group == 1 && from.memory->contiguous() && coding.side.contiguous())
      return with_best_vectors([=](auto) KOHORT_INLINED {
        std::byte* to = packed;
        for (std::size_t unit = units.begin; unit < end; ++unit, to += sizeof(S) + usual_run) {
          if (unit + lines_ahead / usual_run < end) claim_lines(to + lines_ahead, sizeof(S) + usual_run);
          write_unaligned(to, scales[unit]);
          __builtin_memcpy(to + sizeof(S), codes + unit * usual_run, usual_run);
        }
      });
    for (std::size_t unit = units.begin; unit < end; ++unit, packed += coding.wire_bytes) {
      write_unaligned(packed, scale_at<S>(coding.side, unit / runs_in_group));
      from.memory->transfer<true>(unit * coding.block, coding.block, packed + sizeof(S));
    }
  }

  KOHORT_OUTLINE void decode(const Coding& coding, const BlockedBuffer& to, Extent units, std::size_t origin,
                             const Operands& operands) const {
    const StandardFloats standard;
    with_best_vectors([&](auto vectors) KOHORT_INLINED {
      using Isa = decltype(vectors);
      const std::size_t run = coding.block;
      const int count = operands.size();
      if (count == 2 && run == usual_run && to.memory->contiguous()) {
        const std::size_t skipped = (units.begin - origin) * (sizeof(S) + usual_run);
        return sum_pair<Isa>(reinterpret_cast<T*>(to.memory->data) + units.begin * usual_run,
                             operands.at<std::byte>(0) + skipped, operands.at<std::byte>(1) + skipped, units.length);
      }
      const auto term = [&](int k, std::size_t unit) {
        return unpack(unit_of(operands.at<std::byte>(k), unit - origin, coding.wire_bytes));
      };
      for (std::size_t unit = units.begin; unit < units.begin + units.length; ++unit) {
        float sum[longest_run];
        sum_scaled<Isa, X, false>(sum, nullptr, {term(0, unit)}, run);
        for (int k = 1; k < count; ++k) sum_scaled<Isa, X, true>(sum, sum, {term(k, unit)}, run);
        write_floats<Isa, T>(*to.memory, unit * run, run, sum);
      }
    });
  }

  /// The direct algorithms fold only into the output.
  KOKKOS_FUNCTION void fold(Extent, std::byte*, const Operands&) const {}

 private:
  KOHORT_INLINE static Scaled unpack(const std::byte* unit) {
    return {unit + sizeof(S), static_cast<float>(read_unaligned<S>(unit))};
  }

  template <InstructionSet Isa>
  KOHORT_INLINE static void sum_pair(T* out, const std::byte* a, const std::byte* b, std::size_t units) {
    constexpr std::size_t bytes = sizeof(S) + usual_run;
    for (; units > 0; --units, out += usual_run, a += bytes, b += bytes) {
      fetch_lines(a + lines_ahead, usual_run);
      fetch_lines(b + lines_ahead, usual_run);
      const Scaled terms[] = {unpack(a), unpack(b)};
      if (std::same_as<X, std::int8_t> &&
          greater(magnitude_bits(terms[0].scale), magnitude_bits(terms[1].scale)) < (127U + 100) << 23)
        sum_scaled<Isa, X, false, true>(out, nullptr, terms, usual_run);
      else sum_scaled<Isa, X, false>(out, nullptr, terms, usual_run);
    }
  }
};

template <class TagType, class Codes, class Scales, class Result, class PolicyType>
struct QuantizedArguments {
  using Tag = TagType;
  using Policy = PolicyType;
  using Algorithm = typename Policy::Algorithm;
  using Engine = typename Policy::Engine;
  using In = Codes;
  using Side = Scales;
  using Out = Result;
  using Element = ElementOf<Out>;
  using Binary = Sum;
  using PlainReducer = detail::Reducer<float, Sum>;  // no plain step folds
  using Reducer = CodedReducer<PlainReducer, QuantizedCoder<ElementOf<In>, ElementOf<Scales>, Element>, Scales>;
  static constexpr Form form = form_of(Tag::id);
  static constexpr bool in_place = false;
  static constexpr bool ordered = true;
  static constexpr bool coded = true;
  static constexpr bool counts_on_host = true;
  static constexpr bool scatters = form.uneven;

  static constexpr bool writable = !std::is_const_v<AccessOf<Out>>;
  static_assert(writable, "kohort: the output must not be const");
  static constexpr bool direct =
      OneOf<Algorithm, algorithm::Automatic, algorithm::Direct, algorithm::OneShot, algorithm::TwoShot> &&
      serves<Algorithm, Tag>;
  static_assert(direct, "kohort: a quantized sum rounds once, which only the direct algorithms can do");
  static constexpr bool valid = QuantizedTypes<Codes, Scales, Out>::valid && writable && direct;

  const In& in;
  const Scales& scales;
  const Out& out;
  Policy policy;

  [[nodiscard]] KOHORT_INLINE Reducer reducer() const { return {{}, {}, scales}; }

  KOHORT_INLINE static constexpr Signature signature() {
    return signature_of(scatters ? OpCode::quantized_reduce_scatter : OpCode::quantized_all_reduce)
        .set(Signature::type_kind(), kind_of<ElementOf<In>>())
        .set(Signature::type_bytes(), 1)
        .set(Signature::reduction(), ReductionKind::sum);
  }

  KOKKOS_FUNCTION ArgumentError lay_out_coded(Operation& op, const Endpoint& endpoint, std::size_t* tables) const {
    using S = ElementOf<Scales>;
    const Shape shape = Shape::of(in);
    const std::size_t width = shape.extent[shape.axes - 1];
    std::size_t rows = 1;
    for (int axis = 0; axis + 1 < shape.axes; ++axis) rows *= shape.extent[axis];
    op.signature.set(Signature::count(), op.in.size);
    if (const ArgumentError refusal = check_scales(shape, Shape::of(scales), std::same_as<S, Float8E8M0>))
      return refusal;
    const Share mine = share_of(rows, endpoint.rank, endpoint.size);
    Shape found = Shape::of(out);
    if (scatters && found.axes == 3 && found.extent[0] * found.extent[1] == mine.count)
      found = {2, {mine.count, found.extent[2]}};
    if (const ArgumentError refusal =
            expect_shape(Role::output, found, scatters ? Shape{2, {mine.count, width}} : shape))
      return refusal;

    Coding& coding = op.coding;
    coding.where = Coded::inputs;
    describe(coding.side, scales);
    const std::size_t group = coding.side.size == 0 ? 1 : op.in.size / coding.side.size;
    for (coding.block = lesser(group, std::size_t{longest_run}); group % coding.block != 0;) --coding.block;
    coding.wire_bytes = sizeof(S) + coding.block;
    coding.part_length = op.in.size;
    coding.part_units = op.in.size / coding.block;
    const auto types = static_cast<std::uint32_t>(kind_of<S>()) << 8 | static_cast<std::uint32_t>(kind_of<Element>());
    op.signature.set(Signature::counts(), mix(mix(types, group), width));

    op.own_first = 0;
    op.call = even_call(Tag::id, Group{endpoint.rank, endpoint.size}, coding.part_units, 0);
    if (scatters) divide_rows(op.call, rows, width / coding.block, tables);
    return check_side(op);
  }

 private:
  KOKKOS_FUNCTION static void divide_rows(Call& call, std::size_t rows, std::size_t row_units, std::size_t* tables) {
    const int ranks = call.group.size;
    const Table table{tables, tables + ranks};
    for (int rank = 0; rank < ranks; ++rank) {
      table.starts[rank] = share_of(rows, rank, ranks).first;
      table.counts[rank] = share_of(rows, rank, ranks).count;
    }
    call.in = uneven_blocks(Store::in, ranks, table.starts, table.counts, row_units, table.counts[0]);
    call.out = blocks(Store::out, 1, table.counts[call.group.rank] * row_units);
    call.out.cut.width = call.in.width();
  }
};

}  // namespace detail

/// `out = cast(sum over ranks, in order, of float(x) * float(scale))`, with each product rounded to `float`.
/// `scales` has one entry for each group of adjacent elements of a row.
template <Caller C, detail::View X, detail::View Scales, detail::View Out, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> quantized_all_reduce(C&& caller, const X& x, const Scales& scales, const Out& out,
                                                       P policy = {}) {
  return detail::submit(caller, detail::QuantizedArguments<AllReduce, X, Scales, Out, detail::PolicyOf<P>>{
                                    x, scales, out, detail::as_policy(policy)});
}

/// `out` gets this rank's `share_of` the rows of that sum. All but the last axis of `x` count as rows.
template <Caller C, detail::View X, detail::View Scales, detail::View Out, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> quantized_reduce_scatter(C&& caller, const X& x, const Scales& scales, const Out& out,
                                                           P policy = {}) {
  return detail::submit(caller, detail::QuantizedArguments<ReduceScatterV, X, Scales, Out, detail::PolicyOf<P>>{
                                    x, scales, out, detail::as_policy(policy)});
}

}  // namespace kohort
