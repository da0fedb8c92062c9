#pragma once

#include <kohort/fused/deferred_op.hpp>
#include <kohort/fused/summing_layers.hpp>

namespace kohort {
namespace detail {

template <class Partial, class Finish, class Op, class P>
struct AddNormOp {
  using Engine = EngineOf<P>;
  static constexpr OpCode op_code = OpCode::add_norm;

  RowsRef<const ElementOf<Partial>> partial;
  Finish finish;
  Op op;
  P policy;

  KOKKOS_FUNCTION void operator()(CallContext& context) const {
    constexpr bool in_place = std::same_as<ElementOf<Partial>, float> && axes_of<Partial> == 2;
    context.label(op_code, partial.rows, partial.columns, Finish::fan_in);
    ArgumentError wrong = finish.check(partial.rows, partial.columns);
    if (!wrong && finish.straddles(partial)) wrong = {Cause::overlap};
    if (!wrong && in_place && !partial.is_matrix()) wrong = {Cause::axes, 2, 3};  // a plan's substitute
    if (context.accept(wrong)) sum_and_finish<false, in_place>(context, partial, finish, 0, 0, op, policy);
  }

  template <class Visit>
  void for_each_rows(const Visit& visit) {
    visit(partial), finish.for_each_rows(visit);
  }
};

template <class T>
concept AddNormOption = LayerOption<T> && !TileProduct<T> && kind_of_option<T> != static_cast<int>(Role::gathered);

}  // namespace detail

/// `y` is the sum of the ranks' `partial`, in `float`, finished in the same pass as a layer's options say. `partial`
/// may be `y` or the norm's output itself.
KOHORT_ANY_CALLEE
template <LayerCaller C, detail::FloatRows Partial, detail::OutputRows Y, detail::AddNormOption... Options>
KOHORT_INLINE detail::ResultOf<C> all_reduce_add_norm(C&& caller, const Partial& partial, const Y& y,
                                                      Options... options) {
  using namespace detail;
  static_assert(((count_of_kind<Options, Options...> == 1) && ...),
                "kohort: a linear layer takes each kind of option once");
  auto finish = epilogue_of(y, options...);
  auto op = pick(Sum{}, options...);
  auto policy = pick(Policy<>{}, options...);
  const AddNormOp<Partial, decltype(finish), decltype(op), decltype(policy)> fused_op{rows_in(partial).as_const(),
                                                                                      finish, op, policy};
  return submit_fused(caller, fused_op, y, partial, options...);
}

/// `y = all_reduce(partial) + residual`, and `out = gamma * y / sqrt(mean(y^2) + epsilon)` for each row, in one pass.
/// Each of `partial` and `residual` may be `y` or `out` itself.
KOHORT_ANY_CALLEE
template <LayerCaller C, detail::FloatRows Partial, detail::FloatRows Residual, detail::FloatView<1> Gamma,
          detail::OutputRows Y, detail::OutputRows Out, detail::LayerSum Op = detail::Sum, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> all_reduce_add_norm(C&& caller, const Partial& partial, const Residual& residual,
                                                      const Gamma& gamma, float epsilon, const Y& y, const Out& out,
                                                      Op op = {}, P policy = {}) {
  return all_reduce_add_norm(caller, partial, y, kohort::residual(residual), rms_norm(gamma, epsilon, out), op, policy);
}

}  // namespace kohort
