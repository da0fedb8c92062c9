#pragma once

// A layer's weight, laid out once for the product.

#include <kohort/call/access.hpp>
#include <kohort/fused/operands.hpp>
#include <kohort/observe/report.hpp>

namespace kohort {
namespace detail {

template <class W>
struct MemorySpaceOf : MemorySpaceOf<decltype(W::codes)> {};
template <View V>
struct MemorySpaceOf<V> {
  using Type = typename V::memory_space;
};
template <class V>
struct MemorySpaceOf<Transposed<V>> : MemorySpaceOf<V> {};

template <class W>
concept UnpackedWeight = LayerWeight<W> && (View<W> || is_transposed<W> || requires(const W& w) { w.codes; });

/// Copies a column of a weight, and of its scales and offsets.
template <class From, class To>
struct PackColumn {
  From from;
  To to;

  KOKKOS_FUNCTION void operator()(std::size_t j) const {
    using W = typename From::Element;
    [[maybe_unused]] std::int64_t sum = 0;
    for (std::size_t k = 0; k < from.values.rows; ++k) {
      const_cast<W&>(to.values(k, j)) = from.values(k, j);
      if constexpr (std::same_as<W, std::int8_t>) sum += from.values(k, j);
    }
    if constexpr (To::packed && std::same_as<W, std::int8_t>)
      const_cast<std::int32_t&>(to.values.column_sums[j]) = static_cast<std::int32_t>(sum);
    copy(from.scale, to.scale, j);
    copy(from.offset, to.offset, j);
  }

  template <class A, class B>
  KOKKOS_FUNCTION static void copy(const Factors<A>& given, const Factors<B>& kept, std::size_t j) {
    for (std::size_t group = 0; group < kept.table.rows; ++group)
      const_cast<B&>(kept.table(group, j)) = given.template at<B>(group, j);
  }
};

}  // namespace detail

/// What `prepack` returns. `T` is the weight's element type. It is a handle, like a View.
template <class T, class MemorySpace = Kokkos::DefaultExecutionSpace::memory_space>
  requires detail::LayerFloat<T> || detail::WeightCode<T>
class Prepacked {
 public:
  /// An empty one, to assign to.
  Prepacked() = default;

  /// K.
  [[nodiscard]] KOKKOS_FUNCTION std::size_t depth() const { return contents_.depth(); }
  /// N.
  [[nodiscard]] KOKKOS_FUNCTION std::size_t columns() const { return contents_.values.columns; }

 private:
  friend struct detail::Access;
  static constexpr bool in_panels = !detail::GpuSpace<typename MemorySpace::execution_space>;

  template <class Space, class W>
  Prepacked(const Space& space, const W& given) {
    if (const detail::ArgumentError refusal = given.check(given.depth()))
      throw Error(ErrorCode::invalid_argument, "prepack: " + detail::describe_refusal(refusal));
    const std::size_t rows = given.values.rows, n = given.values.columns;
    if constexpr (in_panels) {
      contents_.values = {nullptr, nullptr, rows, n};
      values_ = decltype(values_)(Kokkos::view_alloc(space, label()), contents_.values.elements());
      if constexpr (std::same_as<T, std::int8_t>)
        column_sums_ = decltype(column_sums_)(Kokkos::view_alloc(space, label()), n);
      contents_.values.column_sums = column_sums_.data();
    } else {
      // Tensor cores read a weight fastest along K, from aligned columns.
      contents_.values = {nullptr, rows, n, 1, detail::round_up<std::size_t>(rows, 16 / sizeof(T))};
      values_ = decltype(values_)(Kokkos::view_alloc(space, label()), n * contents_.values.column_stride);
    }
    contents_.values.data = values_.data();
    contents_.scale = allocate(space, scales_, given.scale, n);
    contents_.offset = allocate(space, offsets_, given.offset, n);
    contents_.zero_point = given.zero_point;
    Kokkos::parallel_for(label(), Kokkos::RangePolicy<Space>(space, 0, n),
                         detail::PackColumn<W, decltype(contents_)>{given, contents_});
    space.fence();
  }

  static std::string label() { return "kohort::prepack"; }

  template <class Space, class F, class Given>
  static detail::Factors<F> allocate(const Space& space, Kokkos::View<F*, MemorySpace>& table,
                                     const detail::Factors<Given>& given, std::size_t n) {
    if (given.table.data == nullptr) return {{}, given.constant};
    table = Kokkos::View<F*, MemorySpace>(Kokkos::view_alloc(space, label()), given.groups() * n);
    return {{table.data(), given.groups(), n, given.groups() == 1 ? 0 : n, 1}};
  }

  /// The offset of a sum of int8 products may be an integer that a `float` cannot hold.
  using Offset = std::conditional_t<std::same_as<T, std::int8_t>, double, float>;

  detail::Weight<T, float, Offset, in_panels> contents_;
  Kokkos::View<T*, MemorySpace> values_;
  Kokkos::View<float*, MemorySpace> scales_;
  Kokkos::View<Offset*, MemorySpace> offsets_;
  Kokkos::View<std::int32_t*, MemorySpace> column_sums_;
};

/// A copy of a weight, with its scales, in the layout that the product reads fastest. It takes what a layer does: a
/// View, `transposed(w)` or `dequantized(...)`. It is queued on `space`, and returns when the copy is whole.
template <detail::ExecutionSpace Space, detail::UnpackedWeight W>
[[nodiscard]] auto prepack(const Space& space, const W& weight) {
  const auto given = detail::weight_of(weight);
  using Result = Prepacked<typename decltype(given)::Element, typename detail::MemorySpaceOf<W>::Type>;
  return detail::Access::make<Result>(space, given);
}

/// On the default instance of the weight's execution space.
template <detail::UnpackedWeight W>
[[nodiscard]] auto prepack(const W& weight) {
  return prepack(typename detail::MemorySpaceOf<W>::Type::execution_space(), weight);
}

namespace detail {
template <class T, class MemorySpace>
inline constexpr int reach_of<Prepacked<T, MemorySpace>> = reach_of_space<MemorySpace>;
}  // namespace detail

}  // namespace kohort
