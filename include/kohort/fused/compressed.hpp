#pragma once

// The collectives that can compress their data on the way.

#include <kohort/collective/caller.hpp>
#include <kohort/core/shape.hpp>
#include <kohort/fused/block_coder.hpp>
#include <kohort/fused/compression.hpp>

namespace kohort {
namespace detail {

/// Never 0, which a call without compression has.
template <class How>
KOHORT_INLINE constexpr std::uint32_t wire_signature() {
  return mix(mix(mix(wire_id<typename How::Wire>(), How::Format::block), How::Format::bytes), How::everywhere) | 1U;
}

template <class Tag, class In, class Out, class How, class P>
struct CompressedArguments : Arguments<Tag, In, Out, typename How::Op, P> {
  using Base = Arguments<Tag, In, Out, typename How::Op, P>;
  using Element = typename Base::Element;
  using Side = typename How::Residual;

  static constexpr bool convertible = Convertible<Element>;
  static_assert(convertible, "kohort: only float, double, Half and BFloat16 elements can be compressed");
  static constexpr bool routed = How::everywhere || !std::same_as<Tag, AllToAll>;
  static_assert(routed, "kohort: all_to_all has no levels, so it cannot be compressed between hosts alone");
  static constexpr bool valid = Base::valid && convertible && routed;

  static constexpr bool coded = true;
  using Reducer = CodedReducer<typename Base::Reducer,
                               BlockCoder<typename How::Format, std::conditional_t<convertible, Element, float>>, Side>;

  How how;

  KOHORT_ANY_CALLEE
  [[nodiscard]] KOHORT_INLINE Reducer reducer() const { return {Base::reducer(), {how.format}, how.residual}; }

  KOKKOS_FUNCTION ArgumentError lay_out_coded(Operation& operation, const Endpoint& endpoint,
                                              std::size_t* tables) const {
    Coding& coding = operation.coding;
    coding.where = How::everywhere ? Coded::everywhere : Coded::across_groups;
    coding.block = How::Format::block;
    coding.wire_bytes = How::Format::bytes;
    operation.signature.set(Signature::counts(), wire_signature<How>());
    coding.side.set_flat(nullptr, 0, sizeof(float));
    if (const ArgumentError refusal = lay_out(operation, endpoint, static_cast<const Base&>(*this), tables))
      return refusal;
    if constexpr (How::feeds_back) {
      describe(coding.side, how.residual);
      const Shape expected{1, {operation.in.size}};
      if (const ArgumentError refusal = expect_shape(Role::residual, Shape{1, {coding.side.size}}, expected))
        return refusal;
      return check_side(operation);
    }
    return {};
  }
};

KOHORT_ANY_CALLEE
template <class Tag, class InOrInPlace, class C, class In, class Out, class How, class P>
KOHORT_INLINE ResultOf<C> call_compressed(C& caller, const In& in, Out& out, const How& how, P policy) {
  return submit(caller, CompressedArguments<Tag, InOrInPlace, Out, How, PolicyOf<P>>{
                            {in, out, how.op, 0, as_policy(policy)}, how});
}

}  // namespace detail

template <Caller C, Buffer In, Buffer Out, class W, detail::Compressible Op, class R, class L, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> all_reduce(C&& caller, const In& in, Out&& out, detail::Compressed<W, Op, R, L> how,
                                             P policy = {}) {
  return detail::call_compressed<AllReduce, In>(caller, in, out, how, policy);
}

template <Caller C, Buffer Data, class W, detail::Compressible Op, class R, class L, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> all_reduce(C&& caller, Data&& data, detail::Compressed<W, Op, R, L> how,
                                             P policy = {}) {
  return detail::call_compressed<AllReduce, detail::InPlace>(caller, data, data, how, policy);
}

template <Caller C, Buffer In, Buffer Out, class W, detail::Compressible Op, class R, class L, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> reduce_scatter(C&& caller, const In& in, Out&& out,
                                                 detail::Compressed<W, Op, R, L> how, P policy = {}) {
  return detail::call_compressed<ReduceScatter, In>(caller, in, out, how, policy);
}

template <Caller C, Buffer Data, class W, detail::Compressible Op, class R, class L, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> reduce_scatter(C&& caller, Data&& data, detail::Compressed<W, Op, R, L> how,
                                                 P policy = {}) {
  return detail::call_compressed<ReduceScatter, detail::InPlace>(caller, data, data, how, policy);
}

/// A rank's own block is encoded and decoded too, so that all ranks hold the same bits.
template <Caller C, Buffer In, Buffer Out, class W, class R, class L, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> all_gather(C&& caller, const In& mine, Out&& everyone,
                                             detail::Compressed<W, detail::NoReduction, R, L> how, P policy = {}) {
  return detail::call_compressed<AllGather, In>(caller, mine, everyone, how, policy);
}

template <Caller C, Buffer Data, class W, class R, class L, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> all_gather(C&& caller, Data&& everyone,
                                             detail::Compressed<W, detail::NoReduction, R, L> how, P policy = {}) {
  return detail::call_compressed<AllGather, detail::InPlace>(caller, everyone, everyone, how, policy);
}

template <Caller C, Buffer In, Buffer Out, class W, class R, class L, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> all_to_all(C&& caller, const In& in, Out&& out,
                                             detail::Compressed<W, detail::NoReduction, R, L> how, P policy = {}) {
  return detail::call_compressed<AllToAll, In>(caller, in, out, how, policy);
}

template <Caller C, Buffer Data, class W, class R, class L, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> all_to_all(C&& caller, Data&& data,
                                             detail::Compressed<W, detail::NoReduction, R, L> how, P policy = {}) {
  return detail::call_compressed<AllToAll, detail::InPlace>(caller, data, data, how, policy);
}

}  // namespace kohort
