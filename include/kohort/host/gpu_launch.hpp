#pragma once

// How Kohort's own kernels reach a GPU. Kokkos's first launch from each source file copies to a symbol on the legacy
// stream, which waits for other streams and spoils their captures. So the vendor launches these itself.

#include <concepts>
#include <cstdint>
#include <kohort/core/error.hpp>
#include <kohort/engine/thread_group.hpp>
#include <optional>

namespace kohort::detail {

/// The most bytes of arguments that every vendor's kernels take.
inline constexpr std::size_t kernel_argument_bytes = 4096;

/// Lets Kokkos launch a functor that is too large to be an argument, as a user's reduction may make it.
template <class Functor>
struct AsTeamFunctor {
  Functor functor;

  template <class Member>
  KOKKOS_FUNCTION void operator()(const Member& team) const {
    functor(team.league_rank());
  }
};

template <GpuSpace Space>
using StreamOf = typename VendorOf<Space>::Type::Stream;

/// Queues `functor(block)` for each thread of some blocks, and returns at once. Kokkos's tools see a parallel_for. A
/// `stream` of the same device takes the instance's place, for a functor that fits a kernel's arguments.
template <int MostThreads, GpuSpace Space, std::invocable<int> Functor>
void launch_blocks(const Space& space, const char* label, int blocks, int threads, const Functor& functor,
                   [[maybe_unused]] std::optional<StreamOf<Space>> stream = {}) try {
  using Vendor = typename VendorOf<Space>::Type;
  const DeviceGuard<Vendor> guard(device_of(space));
  if constexpr (sizeof(Functor) > kernel_argument_bytes) {
    using Teams = Kokkos::TeamPolicy<Space, Kokkos::LaunchBounds<MostThreads, 1>>;
    Kokkos::parallel_for(label, Teams(space, blocks, threads), AsTeamFunctor<Functor>{functor});
  } else {
    const bool profiled = Kokkos::Tools::profileLibraryLoaded();
    std::uint64_t kernel = 0;
    if (profiled) Kokkos::Tools::beginParallelFor(label, Kokkos::Tools::Experimental::device_id(space), &kernel);
    const auto code =
        Vendor::template launch<MostThreads>(stream.value_or(Vendor::stream_of(space)), blocks, threads, functor);
    if (profiled) Kokkos::Tools::endParallelFor(kernel);
    check_vendor<Vendor>(code, "launch a kernel");
  }
} catch (const std::runtime_error& error) {
  throw Error(ErrorCode::unavailable, error.what());
}

template <class Functor>
struct OverRange {
  Functor functor;
  std::size_t count;
  std::size_t threads;  ///< Of all blocks.

  KOKKOS_FUNCTION void operator()(int block) const {
    const ThreadGroup group = ThreadGroup::of_block();
    for (std::size_t i = static_cast<std::size_t>(block) * group.size() + group.rank(); i < count; i += threads)
      functor(i);
  }
};

/// Queues `functor(i)` for each i below `count`.
template <GpuSpace Space, std::invocable<std::size_t> Functor>
void launch_range(const Space& space, const char* label, std::size_t count, const Functor& functor,
                  std::optional<StreamOf<Space>> stream = {}) {
  constexpr std::size_t threads = 128, most_blocks = std::size_t{1} << 20;
  const std::size_t blocks = lesser(divide_up(count, threads), most_blocks);
  if (blocks == 0) return;
  launch_blocks<threads>(space, label, static_cast<int>(blocks), threads,
                         OverRange<Functor>{functor, count, blocks * threads}, stream);
}

}  // namespace kohort::detail
