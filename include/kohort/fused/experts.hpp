#pragma once

// The two exchanges of a mixture-of-experts layer.

#include <kohort/fused/combine.hpp>
#include <kohort/fused/layer_options.hpp>

namespace kohort {
namespace detail {

template <class V>
concept ExpertChoices = MatrixView<V> && Integer<ElementOf<V>>;

KOHORT_ANY_CALLEE
template <class... Views, class C, class T, class I, class X, class S, class P>
KOHORT_INLINE ResultOf<C> dispatch_rows(C& caller, const Routes& routes, const MatrixRef<const T>& tokens,
                                        const MatrixRef<const I>& chosen, const MatrixRef<X>& received,
                                        const MatrixRef<S>& scales, P policy) {
  const DispatchOp<T, X, S, P> fused_op{routes, tokens, received, scales, policy};
  ArgumentError refusal = expect_shape(Role::input, tokens, lesser(tokens.rows, routes.most_tokens), tokens.columns);
  if (!refusal) refusal = expect_shape(Role::experts, chosen, tokens.rows, routes.top_k);
  if (!refusal) refusal = expect_shape(Role::output, received, received.rows, tokens.columns);
  if (!refusal && fused_op.quantizes)
    refusal = check_scales(Shape::of(received), Shape::of(scales), std::same_as<S, Float8E8M0>);
  if (!refusal && (share_memory(received, tokens) || share_memory(scales, tokens) || share_memory(scales, received)))
    refusal = {Cause::overlap};
  const std::uint32_t format =
      mix(mix(mix(static_cast<std::uint32_t>(kind_of<X>()), static_cast<std::uint32_t>(kind_of<S>())), scales.columns),
          tokens.columns);
  const RouteOp<I, P> route{routes, chosen, received.rows, fused_op.pitch(), format, refusal, policy};
  if constexpr (KernelCaller<C>) {
    if (const Status status = run_fused<Views...>(caller, route); !status) return status;
  } else {
    run_fused<Views...>(caller, route);
  }
  return run_fused<Views...>(caller, fused_op);
}

}  // namespace detail

/// Sends row t of `tokens` to the rank of each expert in row t of `chosen`. Rows arrive in `received` by expert, then
/// by rank, then by token; `routing.starts()` says where. An index of -1, in a signed type, is padding, and
/// nothing is sent for it. If any other index names no expert, or any rank would get more rows than it has room for,
/// all refuse the call.
KOHORT_ANY_CALLEE
template <ImmediateCaller C, class M, detail::MatrixView Tokens, detail::ExpertChoices Chosen,
          detail::MatrixView Received, AnyPolicy P = Policy<>>
  requires std::same_as<detail::ElementOf<Tokens>, detail::AccessOf<Received>>
KOHORT_INLINE detail::ResultOf<C> dispatch(C&& caller, const Routing<M>& routing, const Tokens& tokens,
                                           const Chosen& chosen, const Received& received, P policy = {}) {
  using namespace detail;
  return dispatch_rows<Tokens, Chosen, Received, Routing<M>>(caller, Access::routes(routing),
                                                             matrix_of(tokens).as_const(), matrix_of(chosen).as_const(),
                                                             matrix_of(received), MatrixRef<float>{}, policy);
}

/// Tokens travel and arrive as `quantize` would leave them. `scales` has a row for each of `codes`, or one value.
KOHORT_ANY_CALLEE
template <ImmediateCaller C, class M, detail::FloatView<2> Tokens, detail::ExpertChoices Chosen,
          detail::MatrixView Codes, detail::View Scales, AnyPolicy P = Policy<>>
  requires detail::ScaledBy<detail::AccessOf<Codes>, detail::AccessOf<Scales>> &&
           (detail::axes_of<Scales> == 1 || detail::axes_of<Scales> == 2)
KOHORT_INLINE detail::ResultOf<C> dispatch(C&& caller, const Routing<M>& routing, const Tokens& tokens,
                                           const Chosen& chosen, const Codes& codes, const Scales& scales,
                                           P policy = {}) {
  using namespace detail;
  return dispatch_rows<Tokens, Chosen, Codes, Scales, Routing<M>>(
      caller, Access::routes(routing), matrix_of(tokens).as_const(), matrix_of(chosen).as_const(), matrix_of(codes),
      axes_of<Scales> == 1 ? matrix_of(scales).transposed() : matrix_of(scales), policy);
}

/// `results` has a row for each that the last `dispatch` received. Row t of `out` becomes the sum over k of
/// `weights(t, k)` times the result of that token's k-th expert. Padding and its weight are left out, so a token with
/// nothing else gets zeros.
KOHORT_ANY_CALLEE
template <ImmediateCaller C, class M, detail::FloatView<2> Results, detail::FloatView<2> Weights,
          detail::FloatOutput Out, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> combine(C&& caller, const Routing<M>& routing, const Results& results,
                                          const Weights& weights, const Out& out, P policy = {}) {
  using namespace detail;
  return run_fused<Out, Results, Weights, Routing<M>>(
      caller, CombineOp<ElementOf<Results>, ElementOf<Weights>, ElementOf<Out>, P>{
                  Access::routes(routing), matrix_of(results).as_const(), matrix_of(weights).as_const(), matrix_of(out),
                  policy});
}

}  // namespace kohort
