#pragma once

// `compressed<Wire>(...)`: a reduction, or a move, with a wire format.

#include <kohort/core/buffer.hpp>
#include <kohort/core/codec.hpp>
#include <kohort/core/reducer.hpp>
#include <span>

namespace kohort {

/// `std::int8_t`, `Float8E4M3`, `Float8E5M2`, `HiFloat8`, `Half`, `BFloat16`, `Int4`, `MxFloat4`, or a `Codec`.
template <class W>
concept WireFormat = detail::BuiltInWire<W> || Codec<W>;

namespace detail {

struct NoFeedback {};
struct Everywhere {};
struct BetweenHosts {};

template <class Op>
concept Compressible = OneOf<Op, Sum, Average, Ordered<Sum>, Ordered<Average>>;

template <class W>
struct FormatOf {
  using Type = UserCodec<W>;
};
template <BuiltInWire W>
struct FormatOf<W> {
  using Type = BuiltInCodec<W>;
};

template <class WireType, class OpType, class ResidualType = NoFeedback, class Where = Everywhere>
struct Compressed {
  using Wire = WireType;
  using Op = OpType;
  using Residual = ResidualType;
  using Format = typename FormatOf<Wire>::Type;
  static constexpr bool everywhere = std::same_as<Where, Everywhere>;
  static constexpr bool feeds_back = !std::same_as<Residual, NoFeedback>;

  Op op;
  Format format;
  Residual residual{};

  /// Adds `lost` to the input before encoding it, and leaves there what the encoding lost. It has a `float` for each
  /// element of the input, and starts as zeros.
  KOHORT_ANY_CALLEE
  template <Buffer B>
    requires std::same_as<AccessOf<B>, float> && (View<B> || std::ranges::borrowed_range<B>)
  [[nodiscard]] KOKKOS_FUNCTION auto with_feedback(B&& lost) const {
    static_assert(everywhere, "kohort: error feedback cannot be combined with between_hosts");
    if constexpr (View<B>) return Compressed<Wire, Op, std::remove_cvref_t<B>>{op, format, lost};
    else return Compressed<Wire, Op, std::span<float>>{op, format, lost};
  }

  /// Compresses only what crosses between the topology's groups, which by default are hosts.
  KOHORT_ANY_CALLEE
  [[nodiscard]] KOKKOS_FUNCTION auto between_hosts() const {
    static_assert(!feeds_back, "kohort: error feedback cannot be combined with between_hosts");
    return Compressed<Wire, Op, NoFeedback, BetweenHosts>{op, format};
  }
};

}  // namespace detail

/// For `all_reduce` and `reduce_scatter`: `sum` or `average`, perhaps `ordered`, with data sent as `Wire`.
template <WireFormat Wire, detail::Compressible Op>
KOKKOS_FUNCTION constexpr detail::Compressed<Wire, Op> compressed(Op op) {
  return {op, {}};
}

/// For `all_gather` and `all_to_all`.
template <WireFormat Wire>
KOKKOS_FUNCTION constexpr detail::Compressed<Wire, detail::NoReduction> compressed() {
  return {};
}

/// With a codec that has settings, which must be the same on all ranks.
KOHORT_ANY_CALLEE
template <Codec C, detail::Compressible Op>
KOKKOS_FUNCTION constexpr detail::Compressed<C, Op> compressed(Op op, const C& codec) {
  return {op, {codec}};
}

KOHORT_ANY_CALLEE
template <Codec C>
KOKKOS_FUNCTION constexpr detail::Compressed<C, detail::NoReduction> compressed(const C& codec) {
  return {{}, {codec}};
}

/// The same as `compressed<Wire>(ordered(op))`.
KOHORT_ANY_CALLEE
template <class Wire, detail::OneOf<detail::Sum, detail::Average> Op, class Residual, class Where>
KOKKOS_FUNCTION constexpr auto ordered(detail::Compressed<Wire, Op, Residual, Where> how) {
  return detail::Compressed<Wire, detail::Ordered<Op>, Residual, Where>{{how.op}, how.format, how.residual};
}

}  // namespace kohort
