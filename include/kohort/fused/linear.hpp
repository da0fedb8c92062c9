#pragma once

// Tensor-parallel linear layers. `x` is M by K, and the weight K by N. After `y` may come, in any order: `bias`,
// `residual`, `rms_norm`, a sum that is `ordered` or `compressed`, a `TileProduct`, and a policy.

#include <kohort/fused/layer.hpp>

namespace kohort {
namespace detail {

template <class Op>
concept LayerSum =
    OneOf<Op, Sum, Ordered<Sum>> || (IsCompressed<Op> && OneOf<typename Op::Op, Sum, Ordered<Sum>> && !Op::feeds_back);

template <class T>
concept LayerOption = AnyExtra<T> || LayerSum<T> || TileProduct<T> || AnyPolicy<T>;

/// Options of one kind have the same number, and those with a role have the role's.
template <LayerOption T>
inline constexpr int kind_of_option = [] {
  if constexpr (AnyExtra<T>) return static_cast<int>(T::role);
  else return LayerSum<T> ? -1 : TileProduct<T> ? -2 : -3;
}();

template <class Kind, class... Options>
inline constexpr int count_of_kind = (0 + ... + (kind_of_option<Options> == kind_of_option<Kind> ? 1 : 0));

template <class Fallback>
KOHORT_INLINE Fallback pick(const Fallback& fallback) {
  return fallback;
}

/// The option of `fallback`'s kind, or else `fallback`.
template <class Fallback, class First, class... Rest>
KOHORT_INLINE auto pick([[maybe_unused]] const Fallback& fallback, [[maybe_unused]] const First& first,
                        [[maybe_unused]] const Rest&... rest) {
  if constexpr (kind_of_option<First> == kind_of_option<Fallback>) return first;
  else return pick(fallback, rest...);
}

/// Each misuse is one sentence.
template <OpCode V, class In, class W, class... Options>
struct LayerTypes {
  static constexpr bool typed =
      (LayerFloat<typename In::Element> && (LayerFloat<typename W::Element> || W::coded)) || (In::coded && W::coded);
  static_assert(typed,
                "kohort: a linear layer multiplies float, Half or BFloat16 by one of those or int8, or int8 by int8");
  static constexpr bool distinct = ((count_of_kind<Options, Options...> == 1) && ...);
  static_assert(distinct, "kohort: a linear layer takes each kind of option once");
  static constexpr bool fitting = V == OpCode::all_gather_linear
                                      ? count_of_kind<Sum, Options...> == 0
                                      : count_of_kind<Extra<Role::gathered>, Options...> == 0;
  static_assert(fitting, "kohort: all_gather_linear takes no sum, and only it takes keep_gathered");
  static constexpr bool valid = typed && distinct && fitting;
};

template <OpCode V, class L>
struct LayerOp {
  using Engine = EngineOf<decltype(L::policy)>;
  static constexpr OpCode op_code = V;
  L layer;

  KOKKOS_FUNCTION void operator()(CallContext& context) const {
    if constexpr (V == OpCode::all_gather_linear) layer.gather(context);
    else layer.template reduce<V == OpCode::linear_reduce_scatter>(context, V);
  }
  KOKKOS_FUNCTION void operator()(CallContext& gathering, CallContext& scattering) const {
    layer.gather_and_scatter(gathering, scattering);
  }
};

KOHORT_ANY_CALLEE
template <OpCode V, class X, class W, class Y, class... Options>
KOHORT_INLINE auto layer_op(const X& x, const W& w, const Y& y, const Options&... options) {
  const auto input = input_of(x);
  const auto weight = weight_of(w);
  const auto finish = epilogue_of(y, pick(Extra<Role::bias>{}, options...), pick(Extra<Role::residual>{}, options...),
                                  pick(Extra<Role::gamma>{}, options...));
  using Element = typename decltype(input)::Element;
  using NotKept = Extra<Role::gathered, MatrixRef<Element>>;
  const auto kept = pick(NotKept{}, options...);
  static_assert(std::same_as<ElementOf<decltype(kept.first)>, Element>,
                "kohort: the gathered rows have the input's element type");
  ArgumentError refusal;
  if constexpr (View<decltype(kept.first)>)
    refusal = expect_shape(Role::gathered, kept.first, y.extent(0), input.values.columns);
  if constexpr (View<decltype(kept.second)>) {
    static_assert(decltype(input)::coded, "kohort: only an int8 input has scales to keep");
    if (!refusal) refusal = expect_shape(Role::row_scales, kept.second, y.extent(0));
  }
  const auto op = pick(Sum{}, options...);
  const auto multiplier = pick(gemm::Automatic{}, options...);
  const auto policy = pick(Policy<>{}, options...);
  using L = Layer<std::remove_const_t<decltype(input)>, std::remove_const_t<decltype(weight)>,
                  std::remove_const_t<decltype(finish)>, std::remove_const_t<decltype(op)>,
                  std::remove_const_t<decltype(multiplier)>, std::remove_const_t<decltype(policy)>>;
  return LayerOp<V, L>{
      {input, weight, finish, matrix_of(kept.first), matrix_of(kept.second), refusal, op, multiplier, policy}};
}

template <OpCode V, class X, class W, class... Options>
inline constexpr bool valid_layer =
    LayerTypes<V, decltype(input_of(std::declval<X>())), decltype(weight_of(std::declval<W>())), Options...>::valid;

KOHORT_ANY_CALLEE
template <OpCode V, class C, class X, class W, class Y, class... Options>
KOHORT_INLINE ResultOf<C> call_layer([[maybe_unused]] C& caller, [[maybe_unused]] const X& x,
                                     [[maybe_unused]] const W& w, [[maybe_unused]] const Y& y,
                                     [[maybe_unused]] const Options&... options) {
  if constexpr (valid_layer<V, X, W, Options...>)
    return run_fused<Y, X, W, Options...>(caller, layer_op<V>(x, w, y, options...));
  else return ResultOf<C>();
}

}  // namespace detail

/// `y` is the sum over ranks of `x w`. Ranks may differ in K.
template <ImmediateCaller C, detail::LayerInput X, detail::LayerWeight W, detail::FloatOutput Y,
          detail::LayerOption... Options>
KOHORT_INLINE detail::ResultOf<C> linear_all_reduce(C&& caller, const X& x, const W& w, const Y& y,
                                                    Options... options) {
  return detail::call_layer<detail::OpCode::linear_all_reduce>(caller, x, w, y, options...);
}

/// `y` is this rank's `share_of` the rows of that sum.
template <ImmediateCaller C, detail::LayerInput X, detail::LayerWeight W, detail::FloatOutput Y,
          detail::LayerOption... Options>
KOHORT_INLINE detail::ResultOf<C> linear_reduce_scatter(C&& caller, const X& x, const W& w, const Y& y,
                                                        Options... options) {
  return detail::call_layer<detail::OpCode::linear_reduce_scatter>(caller, x, w, y, options...);
}

/// `y` is all ranks' rows of `x`, times this rank's `w`. Each rank has its `share_of` the rows. Ranks may differ in N.
template <ImmediateCaller C, detail::LayerInput X, detail::LayerWeight W, detail::FloatOutput Y,
          detail::LayerOption... Options>
KOHORT_INLINE detail::ResultOf<C> all_gather_linear(C&& caller, const X& x, const W& w, const Y& y,
                                                    Options... options) {
  return detail::call_layer<detail::OpCode::all_gather_linear>(caller, x, w, y, options...);
}

/// On a grid whose axes are two communicators, or two ports: gathers equally many rows from each rank along one,
/// multiplies, and reduce-scatters along the other.
KOHORT_ANY_CALLEE
template <ImmediateCaller C, ImmediateCaller D, detail::LayerInput X, detail::LayerWeight W, detail::FloatOutput Y,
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
