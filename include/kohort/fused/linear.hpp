#pragma once

// Tensor-parallel linear layers. `x` is M by K, or batch by seq by K, and the weight K by N. After `y` may come, in any
// order: what layer_options.hpp has, a sum that is `ordered` or `compressed`, a `TileProduct`, and a policy.

#include <kohort/fused/deferred_op.hpp>
#include <kohort/fused/device_layers.hpp>
#include <kohort/fused/exchanging_layers.hpp>
#include <kohort/fused/prepack.hpp>

namespace kohort {
namespace detail {

template <OpCode V, class L>
struct LayerOp {
  using Engine = typename L::Engine;
  static constexpr OpCode op_code = V;
  static constexpr bool scatters = V == OpCode::linear_reduce_scatter, gathers = V == OpCode::all_gather_linear;
  static constexpr bool queues_tiles = V == OpCode::linear_all_reduce || scatters || gathers;
  L layer;

  KOKKOS_FUNCTION void operator()(CallContext& context) const {
    if constexpr (gathers) gather_and_multiply(context, layer);
    else if constexpr (V == OpCode::linear_all_to_all) multiply_and_exchange(context, layer);
    else if constexpr (V == OpCode::all_to_all_linear) exchange_and_multiply(context, layer);
    else multiply_and_sum<scatters>(context, layer, V);
  }
  KOKKOS_FUNCTION void operator()(CallContext& gathering, CallContext& scattering) const {
    gather_and_scatter(gathering, scattering, layer);
  }

  template <GpuSpace Space>
  void queue(State& state) const {
    if constexpr (gathers) device_layer<Space>(state, layer).queue_gather(state);
    else device_layer<Space>(state, layer).template queue_sum<scatters>(state);
  }

  template <class Visit>
  void for_each_rows(const Visit& visit) {
    layer.for_each_rows(visit);
  }
};

KOHORT_ANY_CALLEE
template <OpCode V, class X, class W, class Y, class... Options>
KOHORT_INLINE auto layer_op(const X& x, const W& w, const Y& y, const Options&... options) {
  auto layer = layer_of(x, weight_of(w), y, options...);
  return LayerOp<V, decltype(layer)>{layer};
}

KOHORT_ANY_CALLEE
template <OpCode V, class C, class X, class W, class Y, class... Options>
KOHORT_INLINE ResultOf<C> call_layer([[maybe_unused]] C& caller, [[maybe_unused]] const X& x,
                                     [[maybe_unused]] const W& w, [[maybe_unused]] const Y& y,
                                     [[maybe_unused]] const Options&... options) {
  if constexpr (valid_layer<V, X, W, Options...>)
    return submit_fused(caller, layer_op<V>(x, w, y, options...), y, x, w, options...);
  else return ResultOf<C>();
}

}  // namespace detail

/// `y` is the sum over ranks of `x w`. Ranks may differ in K.
template <LayerCaller C, detail::LayerInput X, detail::LayerWeight W, detail::OutputRows Y,
          detail::LayerOption... Options>
KOHORT_INLINE detail::ResultOf<C> linear_all_reduce(C&& caller, const X& x, const W& w, const Y& y,
                                                    Options... options) {
  return detail::call_layer<detail::OpCode::linear_all_reduce>(caller, x, w, y, options...);
}

/// `y` is this rank's `share_of` the rows of that sum.
template <LayerCaller C, detail::LayerInput X, detail::LayerWeight W, detail::OutputRows Y,
          detail::LayerOption... Options>
KOHORT_INLINE detail::ResultOf<C> linear_reduce_scatter(C&& caller, const X& x, const W& w, const Y& y,
                                                        Options... options) {
  return detail::call_layer<detail::OpCode::linear_reduce_scatter>(caller, x, w, y, options...);
}

/// `y` is all ranks' rows of `x`, times this rank's `w`. Each rank has its `share_of` the rows. Ranks may differ in N.
template <LayerCaller C, detail::LayerInput X, detail::LayerWeight W, detail::OutputRows Y,
          detail::LayerOption... Options>
KOHORT_INLINE detail::ResultOf<C> all_gather_linear(C&& caller, const X& x, const W& w, const Y& y,
                                                    Options... options) {
  return detail::call_layer<detail::OpCode::all_gather_linear>(caller, x, w, y, options...);
}

/// Each rank has its `share_of` the rows of `x`, and multiplies them by all N columns. `y` is all rows of this rank's
/// `share_of` those columns.
template <LayerCaller C, detail::LayerInput X, detail::LayerWeight W, detail::OutputRows Y,
          detail::LayerOption... Options>
KOHORT_INLINE detail::ResultOf<C> linear_all_to_all(C&& caller, const X& x, const W& w, const Y& y,
                                                    Options... options) {
  return detail::call_layer<detail::OpCode::linear_all_to_all>(caller, x, w, y, options...);
}

/// Each rank has all rows of its `share_of` the K columns of `x`. `y` is this rank's `share_of` the rows, times `w`.
template <LayerCaller C, detail::LayerInput X, detail::LayerWeight W, detail::OutputRows Y,
          detail::LayerOption... Options>
KOHORT_INLINE detail::ResultOf<C> all_to_all_linear(C&& caller, const X& x, const W& w, const Y& y,
                                                    Options... options) {
  return detail::call_layer<detail::OpCode::all_to_all_linear>(caller, x, w, y, options...);
}

/// On a grid whose axes are two communicators, or two ports: gathers equally many rows from each rank along one,
/// multiplies, and reduce-scatters along the other.
KOHORT_ANY_CALLEE
template <ImmediateCaller C, ImmediateCaller D, detail::LayerInput X, detail::LayerWeight W, detail::OutputRows Y,
          detail::LayerOption... Options>
  requires std::same_as<std::remove_cvref_t<C>, std::remove_cvref_t<D>>
KOHORT_INLINE detail::ResultOf<C> all_gather_linear_reduce_scatter(C&& gather_axis, D&& scatter_axis, const X& x,
                                                                   const W& w, const Y& y, Options... options) {
  constexpr auto op_code = detail::OpCode::all_gather_linear_reduce_scatter;
  if constexpr (detail::valid_layer<op_code, X, W, Options...>)
    return detail::run_fused<Y, X, W, Options...>(gather_axis, detail::layer_op<op_code>(x, w, y, options...),
                                                  scatter_axis);
  else return detail::ResultOf<C>();
}

}  // namespace kohort
