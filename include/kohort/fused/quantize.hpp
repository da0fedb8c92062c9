#pragma once

// `quantize` and `dequantize`. Neither is collective.

#include <kohort/core/status.hpp>
#include <kohort/engine/thread_group.hpp>
#include <kohort/fused/group_quantizer.hpp>
#include <kohort/host/gpu_launch.hpp>
#include <kohort/observe/report.hpp>

namespace kohort {
namespace detail {

template <bool Quantizes, View Floats, View Codes, View Scales>
class Conversion {
 public:
  static_assert(QuantizedTypes<Codes, Scales, Floats>::valid);
  static_assert(Quantizes ? !std::is_const_v<AccessOf<Codes>> && !std::is_const_v<AccessOf<Scales>>
                          : !std::is_const_v<AccessOf<Floats>>,
                "kohort: the output must not be const");

  KOKKOS_FUNCTION Conversion(const Floats& floats, const Codes& codes, const Scales& scales) {
    describe(groups_.floats, floats);
    describe(groups_.codes, codes);
    describe(groups_.scales, scales);
    const Shape input = Quantizes ? Shape::of(floats) : Shape::of(codes);
    refusal_ = expect_shape(Role::output, Quantizes ? Shape::of(codes) : Shape::of(floats), input);
    if (!refusal_) refusal_ = check_scales(input, Shape::of(scales), std::same_as<ElementOf<Scales>, Float8E8M0>);
    if (!refusal_ && (overlap(groups_.codes, groups_.floats) || overlap(groups_.scales, groups_.floats)))
      refusal_ = {Cause::overlap};
  }

  template <ExecutionSpace Space>
  void run(const Space& space) {
    const char* name = Quantizes ? "quantize" : "dequantize";
    if (refusal_) throw Error(ErrorCode::invalid_argument, fmt::format("{}: {}", name, describe_refusal(refusal_)));
    batch_ = host_accessible<typename Space::memory_space> ? 64 : 1;
    const std::size_t batches = divide_up(groups_.scales.size, batch_);
    if constexpr (GpuSpace<Space>) launch_range(space, name, batches, *this);
    else Kokkos::parallel_for(name, Kokkos::RangePolicy<Space>(space, 0, batches), *this);
  }

  template <TeamMember Member>
  KOKKOS_FUNCTION Status run(const Member& team) {
    if (refusal_) return Status(ErrorCode::invalid_argument);
    const ThreadGroup threads(team, nullptr);
    threads.sync();
    batch_ = divide_up<std::size_t>(groups_.scales.size, threads.size());
    (*this)(threads.rank());
    threads.sync();
    return {};
  }

  KOKKOS_FUNCTION void operator()(std::size_t batch) const {
    const std::size_t end = lesser((batch + 1) * batch_, groups_.scales.size);
    if constexpr (Quantizes) groups_.quantize(batch * batch_, end);
    else groups_.dequantize(batch * batch_, end);
  }

 private:
  GroupQuantizer<ElementOf<Codes>, ElementOf<Scales>, ElementOf<Floats>> groups_;
  ArgumentError refusal_;
  std::size_t batch_ = 1;
};

}  // namespace detail

/// Fills `codes` and `scales` from `x`. The group size follows from the extents. It is queued on `space`.
template <detail::ExecutionSpace Space, detail::View X, detail::View Codes, detail::View Scales>
void quantize(const Space& space, const X& x, const Codes& codes, const Scales& scales) {
  detail::Conversion<true, X, Codes, Scales>(x, codes, scales).run(space);
}

/// `out = cast(float(codes) * float(scales))`.
template <detail::ExecutionSpace Space, detail::View Codes, detail::View Scales, detail::View Out>
void dequantize(const Space& space, const Codes& codes, const Scales& scales, const Out& out) {
  detail::Conversion<false, Out, Codes, Scales>(out, codes, scales).run(space);
}

/// On the default instance of the Views' execution space.
template <detail::View X, detail::View Codes, detail::View Scales>
void quantize(const X& x, const Codes& codes, const Scales& scales) {
  quantize(typename X::execution_space(), x, codes, scales);
}

template <detail::View Codes, detail::View Scales, detail::View Out>
void dequantize(const Codes& codes, const Scales& scales, const Out& out) {
  dequantize(typename Out::execution_space(), codes, scales, out);
}

/// By a whole team, between team barriers.
template <detail::TeamMember Member, detail::View X, detail::View Codes, detail::View Scales>
[[nodiscard]] KOKKOS_FUNCTION Status quantize(const Member& team, const X& x, const Codes& codes,
                                              const Scales& scales) {
  return detail::Conversion<true, X, Codes, Scales>(x, codes, scales).run(team);
}

template <detail::TeamMember Member, detail::View Codes, detail::View Scales, detail::View Out>
[[nodiscard]] KOKKOS_FUNCTION Status dequantize(const Member& team, const Codes& codes, const Scales& scales,
                                                const Out& out) {
  return detail::Conversion<false, Out, Codes, Scales>(out, codes, scales).run(team);
}

}  // namespace kohort
