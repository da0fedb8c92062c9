#pragma once

#include <kohort/fused/linear.hpp>

namespace kohort {
namespace detail {

template <class T, class Finish, class Op, class P>
struct AddNormOp {
  using Engine = EngineOf<P>;
  static constexpr OpCode op_code = OpCode::add_norm;

  MatrixRef<const T> partial;
  Finish finish;
  Op op;
  P policy;

  KOKKOS_FUNCTION void operator()(CallContext& context) const {
    context.label(op_code, partial.rows, partial.columns);
    ArgumentError wrong = finish.check(partial.rows, partial.columns);
    if (!wrong && finish.straddles(partial)) wrong = {Cause::overlap};
    if (!context.accept(wrong)) return;
    Tiler tiler{partial.rows, partial.columns, 1};
    // Between hosts a tile costs a round trip.
    const std::size_t area = (context.networked() ? most_summed_bytes(context) : usual_tile_bytes / 2) / sizeof(float);
    tiler.aim(lesser(area, greater<std::size_t>(
                               divide_up<std::size_t>(partial.rows, context.part().count) * partial.columns, 1)),
              1);
    const auto consume = [&](const Tile<const float>& tile) { finish(context.threads(), tile, tile.row, tile.column); };
    if constexpr (std::same_as<T, float>) {
      all_reduce_tiles<float>(context, tiler, true, partial, consume, op, policy);
    } else {
      const auto widen = [&](const Tile<float>& tile) {
        const MatrixRef<const T> part = partial.block(tile.row, tile.column, tile.rows, tile.columns);
        with_best_vectors([&](auto vectors) KOHORT_INLINED {
          for (const std::size_t i : context.threads().spread(tile.rows)) {
            if (part.column_stride == 1) to_floats<decltype(vectors)>(&tile(i, 0), &part(i, 0), tile.columns);
            else
              for (std::size_t j = 0; j < tile.columns; ++j) tile(i, j) = part(i, j);
          }
        });
      };
      all_reduce_tiles<float>(context, tiler, true, widen, consume, op, policy);
    }
  }
};

}  // namespace detail

/// `y = all_reduce(partial) + residual`, and `out = gamma * y / sqrt(mean(y^2) + epsilon)` for each row, in one pass.
/// The sum is in `float`. Each of `partial` and `residual` may be `y` or `out` itself.
KOHORT_ANY_CALLEE
template <ImmediateCaller C, detail::FloatView<2> Partial, detail::FloatView<2> Residual, detail::FloatView<1> Gamma,
          detail::FloatOutput Y, detail::FloatOutput Out, detail::LayerSum Op = detail::Sum, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> all_reduce_add_norm(C&& caller, const Partial& partial, const Residual& residual,
                                                      const Gamma& gamma, float epsilon, const Y& y, const Out& out,
                                                      Op op = {}, P policy = {}) {
  auto finish = detail::epilogue_of(y, detail::Extra<detail::Role::bias>{}, kohort::residual(residual),
                                    rms_norm(gamma, epsilon, out));
  return detail::run_fused<Y, Partial, Residual, Gamma, Out>(
      caller, detail::AddNormOp<detail::ElementOf<Partial>, decltype(finish), Op, P>{
                  detail::matrix_of(partial).as_const(), finish, op, policy});
}

}  // namespace kohort
