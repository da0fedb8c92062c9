#pragma once

// `linear` and `grouped_linear`. Neither is collective. They take a layer's options, but for a sum and a policy.

#include <kohort/fused/local_layer.hpp>
#include <kohort/fused/prepack.hpp>

namespace kohort {
namespace detail {

template <class T>
concept LocalOption = AnyExtra<T> || TileProduct<T>;

template <View V>
  requires(axes_of<V> == 3)
KOKKOS_FUNCTION Weight<ElementOf<V>> weight_in(const V& all, std::size_t group) {
  admit_without_blocks<V>();
  return {{all.data() + group * all.stride(0), all.extent(1), all.extent(2), all.stride(1), all.stride(2)}};
}

template <class V>
  requires(axes_of<V> == 3)
KOKKOS_FUNCTION Weight<ElementOf<V>> weight_in(const Transposed<V>& all, std::size_t group) {
  return {weight_in(all.view, group).values.transposed(), true};
}

KOHORT_ANY_CALLEE
template <class List>
  requires(!View<List> && LayerWeight<typename List::value_type>)
KOKKOS_FUNCTION auto weight_in(const List& all, std::size_t group) {
  return weight_of(all[group]);
}

/// A View of three axes, perhaps `transposed`, or a list of any one kind of weight.
template <class W>
concept GroupWeights = requires(const W& weights) { weight_in(weights, 0); };

KOHORT_ANY_CALLEE
template <GroupWeights W>
KOKKOS_FUNCTION std::size_t count_of_weights(const W& all) {
  if constexpr (is_transposed<W>) return all.view.extent(0);
  else if constexpr (View<W>) return all.extent(0);
  else return all.size();
}

KOHORT_ANY_CALLEE
template <GroupWeights W>
KOKKOS_FUNCTION auto handle_of(const W& all) {
  if constexpr (Range<const W>) return std::span(all);
  else return all;
}

template <Range List>
auto keep_list(const List& all) {
  return make_pooled<std::pmr::vector<typename List::value_type>>(std::begin(all), std::end(all));
}

/// Group g is rows [starts(g), starts(g + 1)), with a weight of its own.
template <class I, GroupWeights W>
struct RowGroups {
  MatrixRef<const I> starts;
  W weights;

  [[nodiscard]] KOHORT_INLINE std::size_t count() const { return count_of_weights(weights); }

  [[nodiscard]] KOKKOS_FUNCTION ArgumentError check_starts(std::size_t rows) const {
    for (std::size_t g = 0; g <= count(); ++g)
      if (start(g) > rows || (g > 0 && start(g) < start(g - 1))) return {Cause::bad_starts, rows, start(g)};
    return {};
  }

  template <class L>
  [[nodiscard]] KOKKOS_FUNCTION ArgumentError check(const L& layer, bool sees_memory) const {
    if (starts.columns != count() + 1)
      return expect_shape(Role::starts, Shape{1, {starts.columns}}, Shape{1, {count() + 1}});
    for (std::size_t g = 0; g < count(); ++g) {
      L one = layer;
      one.w = weight_in(weights, g);
      if (const ArgumentError wrong = one.check(layer.x.values.rows, one.columns(), layer.x.values.columns, count()))
        return wrong;
    }
    return sees_memory ? check_starts(layer.x.values.rows) : ArgumentError{};
  }

  /// Those of groups [first, end).
  template <class L>
  [[nodiscard]] KOHORT_INLINE Share rows(const L& /*layer*/, std::size_t first, std::size_t end) const {
    return {start(first), start(end) - start(first)};
  }

  template <class L>
  [[nodiscard]] KOKKOS_FUNCTION L narrow(L layer, std::size_t group) const {
    layer.w = weight_in(weights, group);
    if (layer.finish.bias_axes == 2) layer.finish.bias = layer.finish.bias.part({group, 1});
    return layer;
  }

 private:
  [[nodiscard]] KOHORT_INLINE std::size_t start(std::size_t group) const {
    return static_cast<std::size_t>(starts(0, group));
  }
};

template <class V>
concept Starts = View<V> && axes_of<V> == 1 && Integer<ElementOf<V>>;

}  // namespace detail

/// `y = x w`. The first argument is an execution-space instance, on which it is queued; a team or `league(team)`, whose
/// threads share the work between barriers; or a plan or `comm.async()`.
KOHORT_ANY_CALLEE
template <detail::LocalCaller C, detail::LayerInput X, detail::LayerWeight W, detail::OutputRows Y,
          detail::LocalOption... Options>
KOHORT_INLINE detail::LocalResultOf<C> linear([[maybe_unused]] C&& where, const X& x, const W& w, const Y& y,
                                              Options... options) {
  using namespace detail;
  if constexpr (valid_layer<OpCode::linear, X, W, Options...>) {
    auto layer = layer_of(x, weight_of(w), y, options...);
    return run_local(where, LocalLayer<decltype(layer)>{layer}, y, x, w, options...);
  } else {
    return LocalResultOf<C>();
  }
}

/// On the default instance of `y`'s execution space.
template <detail::LayerInput X, detail::LayerWeight W, detail::OutputRows Y, detail::LocalOption... Options>
void linear(const X& x, const W& w, const Y& y, Options... options) {
  linear(typename Y::execution_space(), x, w, y, options...);
}

/// Rows [starts(g), starts(g + 1)) of `y` are those of `x` times weight g, as between `dispatch` and `combine`. Other
/// rows are left alone. The first argument is as for `linear`.
KOHORT_ANY_CALLEE
template <detail::LocalCaller C, detail::Starts S, detail::LayerInput X, detail::GroupWeights W, detail::OutputRows Y,
          detail::LocalOption... Options>
KOHORT_INLINE detail::LocalResultOf<C> grouped_linear([[maybe_unused]] C&& where, const S& starts, const X& x,
                                                      const W& weights, const Y& y, Options... options) {
  using namespace detail;
  using One = decltype(weight_in(weights, 0));
  if constexpr (LayerTypes<OpCode::linear, decltype(input_of(x)), One, Options...>::valid) {
    auto layer = layer_of(x, count_of_weights(weights) > 0 ? weight_in(weights, 0) : One{}, y, options...);
    const auto run = [&](const auto& list, const auto& kept) {
      using Groups = RowGroups<ElementOf<S>, std::remove_cvref_t<decltype(list)>>;
      return run_local(where, LocalLayer<decltype(layer), Groups>{layer, {matrix_of(starts).as_const(), list}}, y,
                       starts, x, kept, options...);
    };
    if constexpr (DeferringCaller<C> && Range<const W>) {
      static_assert(on_host<Y>, "kohort: a GPU cannot read a list of the host's; give its weights as a Kokkos::Array");
      const auto kept = keep_list(weights);
      return run(handle_of(*kept), kept);
    } else {
      return run(handle_of(weights), handle_of(weights));
    }
  } else {
    return LocalResultOf<C>();
  }
}

template <detail::Starts S, detail::LayerInput X, detail::GroupWeights W, detail::OutputRows Y,
          detail::LocalOption... Options>
void grouped_linear(const S& starts, const X& x, const W& weights, const Y& y, Options... options) {
  grouped_linear(typename Y::execution_space(), starts, x, weights, y, options...);
}

}  // namespace kohort
