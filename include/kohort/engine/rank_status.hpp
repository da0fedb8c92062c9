#pragma once

// What a rank shows its local peers. They read it only after a long wait, so writing it costs no line transfer.

#include <cstdint>
#include <kohort/core/fault.hpp>
#include <kohort/engine/connection.hpp>
#include <kohort/engine/history.hpp>

namespace kohort::detail {

/// A rank's state in a communicator. All zeros is a healthy rank.
class alignas(2 * cache_line) RankStatus {
 public:
  /// On a GPU the two relaxed loads cross the bus together.
  [[nodiscard]] KOHORT_INLINE bool failed() const {
    if ((load_relaxed(failed_[by_host]) | load_relaxed(failed_[by_kernel])) == 0) [[likely]]
      return false;
    return load_acquire(failed_[by_host]) != 0 || load_acquire(failed_[by_kernel]) != 0;
  }
  /// Valid once failed(). If the host and a kernel failed at the same moment, it is the fault of either.
  [[nodiscard]] KOHORT_INLINE const Fault& fault() const {
    return faults_[load_acquire(failed_[by_kernel]) != 0 ? by_kernel : by_host];
  }

  /// The first fault stays. Any thread of the host may call this.
  __attribute__((noinline)) void fail(const Fault& fault) { record(by_host, host_claim_, fault); }
  /// The same for any thread of a kernel. They share `claim`, a word of device memory that starts as zero.
  KOHORT_INLINE void fail_in_kernel(const Incident& fault, std::uint32_t& claim) { record(by_kernel, claim, fault); }

  std::uint64_t left;  ///< When it destroyed its communicator.
  std::uint32_t suspended;
  std::uint32_t unmapped;         ///< It has let go of its local peers' device memory.
  std::uint32_t refused_message;  ///< The host has refused a send or a receive.
  std::uint64_t set_ups;          ///< How many calls that set something up it has got through.

  /// Survivors meet here to shrink, since their links may hold the remains of a failed call. No survivor is more than
  /// one round ahead of another, so two notes are enough.
  static constexpr std::size_t shrink_bytes = 512;
  enum class Shrinking : std::uint8_t { no, convening, begun };
  Shrinking shrinking;
  std::uint32_t shrink_round;
  std::byte shrink_notes[2][shrink_bytes];

 private:
  // A rank status is pinned for kernels, and over PCIe a GPU's compare-and-swap is not atomic with the host's. So each
  // side has a flag and a fault of its own, and chooses their one writer in its own memory.
  static constexpr int by_host = 0, by_kernel = 1;

  template <std::derived_from<Incident> F>
  KOHORT_INLINE void record(int side, std::uint32_t& claim, const F& fault) {
    if (!failed() && compare_and_set(claim, 0U, 1U)) {
      static_cast<F&>(faults_[side]) = fault;
      store_release(failed_[side], 1U);
    }
    while (!failed()) {
    }
  }

  alignas(cache_line) std::uint32_t failed_[2];
  std::uint32_t host_claim_;
  Fault faults_[2];
};

}  // namespace kohort::detail
