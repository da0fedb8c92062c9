#pragma once

// One call of any collective, checked against a serial oracle that shares no code with the library.

#include <kohort/kohort.hpp>
#include <random>

#include "device_memory.hpp"

namespace test {

enum class Element : std::uint8_t { int64, uint8, float32 };
/// Other ways than the host's take only int64.
enum class Way : std::uint8_t { host, kernel, request, plan };

inline constexpr int collective_count = 16;

struct Trial {
  kohort::Collective collective = kohort::Collective::all_reduce;
  std::size_t count = 0;  ///< Of a block. Uneven blocks are up to twice as long, and some are empty.
  int root = 0;
  Element element = Element::int64;
  Way way = Way::host;
  // The rest may differ between ranks, except that all_to_all_v is in place on all or none.
  bool in_place = false;
  int in_stride = 1;
  int out_stride = 1;
  int misalignment = 0;
  bool lendable = false;   ///< The buffers lie in memory from `allocate`.
  bool displaced = false;  ///< Uneven blocks lie in reverse order, with gaps.
  std::uint64_t salt = 0;
};

/// Runs trials on one communicator.
class Trials {
 public:
  /// `largest` bounds the bytes of a trial's buffers with their gaps. `team_size` of 0 opens no port.
  explicit Trials(kohort::Communicator<>& comm, std::size_t largest = std::size_t{8} << 20, int team_size = 0);

  /// Checks the output, and that no other byte around the buffers has changed.
  bool run(const Trial& trial);

  /// Every collective once, with this count.
  void run_all(Trial trial);

  /// The same on all ranks in what must agree. `shared` has the same seed on all, and `own` any.
  [[nodiscard]] Trial random(std::mt19937_64& shared, std::mt19937_64& own, std::size_t longest) const;

 private:
  template <class T>
  bool run_typed(const Trial& trial);

  kohort::Communicator<>& comm_;
  std::optional<kohort::Port<>> port_;
  std::span<std::byte> lendable_;
  Kokkos::View<std::byte*> ordinary_;
  Kokkos::View<std::size_t*> tables_;  ///< The counts of a call in a kernel.
  std::uint64_t serial_ = 0;
};

/// A trial's arguments. Its counts are where the caller can read them.
template <class T, class CountMemory = Kokkos::HostSpace>
struct TrialCall {
  using Data = Kokkos::View<T*, Kokkos::LayoutStride, DeviceMemory, Kokkos::MemoryUnmanaged>;
  using Table = Kokkos::View<const std::size_t*, CountMemory, Kokkos::MemoryUnmanaged>;

  kohort::Collective collective;
  int root;
  bool in_place;
  Data in, out, whole;  ///< An in-place form takes `whole`.
  Table in_counts, in_starts, out_counts, out_starts;

  template <class C, class Policy = kohort::Policy<>>
  KOKKOS_FUNCTION auto operator()(C&& caller, Policy p = {}) const {
    using namespace kohort;
    const auto sent = displaced(in_counts, in_starts);
    const auto received = displaced(out_counts, out_starts);
    // clang-format off
    switch (collective) {
      case Collective::barrier:          return barrier(caller, p);
      case Collective::broadcast:        return broadcast(caller, out, root, p);
      case Collective::reduce:           return in_place ? kohort::reduce(caller, whole, sum, root, p) : kohort::reduce(caller, in, out, sum, root, p);
      case Collective::all_reduce:       return in_place ? all_reduce(caller, whole, sum, p) : all_reduce(caller, in, out, sum, p);
      case Collective::reduce_scatter:   return in_place ? reduce_scatter(caller, whole, sum, p) : reduce_scatter(caller, in, out, sum, p);
      case Collective::gather:           return in_place ? gather(caller, whole, root, p) : gather(caller, in, out, root, p);
      case Collective::scatter:          return in_place ? scatter(caller, whole, root, p) : scatter(caller, in, out, root, p);
      case Collective::all_gather:       return in_place ? all_gather(caller, whole, p) : all_gather(caller, in, out, p);
      case Collective::all_to_all:       return in_place ? all_to_all(caller, whole, p) : all_to_all(caller, in, out, p);
      case Collective::inclusive_scan:   return in_place ? kohort::inclusive_scan(caller, whole, sum, p) : kohort::inclusive_scan(caller, in, out, sum, p);
      case Collective::exclusive_scan:   return in_place ? kohort::exclusive_scan(caller, whole, sum, p) : kohort::exclusive_scan(caller, in, out, sum, p);
      case Collective::reduce_scatter_v: return in_place ? reduce_scatter_v(caller, whole, sent, sum, p) : reduce_scatter_v(caller, in, out, sent, sum, p);
      case Collective::gather_v:         return in_place ? gather_v(caller, whole, received, root, p) : gather_v(caller, in, out, received, root, p);
      case Collective::scatter_v:        return in_place ? scatter_v(caller, whole, sent, root, p) : scatter_v(caller, in, out, sent, root, p);
      case Collective::all_gather_v:     return in_place ? all_gather_v(caller, whole, received, p) : all_gather_v(caller, in, out, received, p);
      default:                           return in_place ? all_to_all_v(caller, whole, sent, p) : all_to_all_v(caller, in, sent, out, received, p);
    }
    // clang-format on
  }
};

// Compiled once, in trial_calls.cpp.
void call_on_host(kohort::Communicator<>& comm, const TrialCall<std::int64_t>& call);
void call_on_host(kohort::Communicator<>& comm, const TrialCall<std::uint8_t>& call);
void call_on_host(kohort::Communicator<>& comm, const TrialCall<float>& call);
void call_in_kernel(const kohort::Port<>& port, const TrialCall<std::int64_t, DeviceMemory>& call);
void call_later(kohort::Communicator<>& comm, Way way, const TrialCall<std::int64_t>& call);

}  // namespace test
