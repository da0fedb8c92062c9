#pragma once

// What a rank shows its local peers. They read it only after a long wait, so writing it costs no line transfer.

#include <cstdint>
#include <kohort/core/fault.hpp>
#include <kohort/engine/connection.hpp>

namespace kohort::detail {

/// A long wait of a team on a device, in that device's time.
struct Wait {
  std::uint64_t began = 0;
  std::uint64_t waited = 0;
  std::uint64_t call = 0;
  int peer = 0;
};

/// The last calls on a channel. All zeros is a channel that has made none.
class alignas(2 * cache_line) History {
 public:
  /// Returns the call's number.
  KOHORT_INLINE std::uint64_t begin(const Signature& signature) {
    const std::uint64_t call = next_call();
    store_release(entries_[call % depth].words[0], signature.words[0]);
    store_release(entries_[call % depth].words[1], signature.words[1]);
    store_release(phase_, 2 * call - 1);
    return call;
  }
  KOHORT_INLINE void finish(std::uint64_t call) { store_release(phase_, 2 * call); }

  [[nodiscard]] KOHORT_INLINE std::uint64_t started() const { return (load_acquire(phase_) + 1) / 2; }
  [[nodiscard]] KOHORT_INLINE std::uint64_t finished() const { return load_acquire(phase_) / 2; }
  [[nodiscard]] KOHORT_INLINE std::uint64_t next_call() const { return started() + 1; }

  /// False if the call has not begun, or is too long ago.
  KOKKOS_FUNCTION bool recall(std::uint64_t call, Signature& signature) const {
    if (call == 0 || started() < call) return false;
    signature.words[0] = load_acquire(entries_[call % depth].words[0]);
    signature.words[1] = load_acquire(entries_[call % depth].words[1]);
    // If either load saw a later call's entry, it also acquired the phase that came before that call.
    return started() - call < depth - 1;
  }

  /// Counts calls in which this channel had no part.
  KOHORT_OUTLINE void pass(std::uint64_t calls, const Signature& signature) {
    if (calls > depth) finish(started() + calls - depth);
    for (std::uint64_t i = 0; i < lesser(calls, +depth); ++i) finish(begin(signature));
  }

  /// A launched kernel has ended. One that is replayed from a graph has an old ticket.
  KOHORT_INLINE void land(std::uint64_t ticket) { store_release(ticket_, greater(ticket, ticket_)); }
  [[nodiscard]] bool has_landed(std::uint64_t ticket) const { return load_acquire(ticket_) >= ticket; }

  /// The version is odd while the wait is being written.
  KOKKOS_FUNCTION void show_wait(const Wait& wait) {
    const std::uint64_t version = wait_version_;
    store_release(wait_version_, version + 1);
    store_release(wait_.began, wait.began);
    store_release(wait_.waited, wait.waited);
    store_release(wait_.call, wait.call);
    store_release(wait_.peer, wait.peer);
    store_release(wait_version_, version + 2);
  }

  bool read_wait(Wait& wait) const {
    const std::uint64_t version = load_acquire(wait_version_);
    wait = {load_acquire(wait_.began), load_acquire(wait_.waited), load_acquire(wait_.call), load_acquire(wait_.peer)};
    return version % 2 == 0 && load_acquire(wait_version_) == version;
  }

  /// How many calls its team has refused. When this has changed, the channel holds a refusal for the host to report.
  std::uint64_t refusals;

 private:
  static constexpr std::uint64_t depth = 16;
  std::uint64_t phase_;
  Signature entries_[depth];
  std::uint64_t ticket_;
  std::uint64_t wait_version_;
  Wait wait_;
};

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
  void fail(const Fault& fault) { record(by_host, host_claim_, fault); }
  /// The same for any thread of a kernel. They share `claim`, a word of device memory that starts as zero.
  KOHORT_INLINE void fail_in_kernel(const Fault& fault, std::uint32_t& claim) { record(by_kernel, claim, fault); }

  std::uint64_t left;  ///< When it destroyed its communicator.
  std::uint32_t suspended;
  std::uint32_t unmapped;  ///< It has let go of its local peers' device memory.

  /// Survivors meet here to shrink, since their links may hold the remains of a failed call.
  static constexpr int shrink_rounds = 4;
  static constexpr std::size_t shrink_bytes = 512;
  std::uint32_t shrink_round;
  std::byte shrink_notes[shrink_rounds][shrink_bytes];

 private:
  // A rank status is pinned for kernels, and over PCIe a GPU's compare-and-swap is not atomic with the host's. So each
  // side has a flag and a fault of its own, and chooses their one writer in its own memory.
  static constexpr int by_host = 0, by_kernel = 1;

  KOHORT_OUTLINE void record(int side, std::uint32_t& claim, const Fault& fault) {
    if (!failed() && compare_and_set(claim, 0U, 1U)) {
      faults_[side] = fault;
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
