#pragma once

// What a rank shows its neighbours. They read it only after a long wait, so writing it costs no line transfer.

#include <cstdint>
#include <kohort/core/fault.hpp>
#include <kohort/engine/link.hpp>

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

  /// Not 0 if the station holds a refusal for the host to report.
  std::uint32_t refused;

 private:
  static constexpr std::uint64_t depth = 16;
  std::uint64_t phase_;
  Signature entries_[depth];
  std::uint64_t ticket_;
  std::uint64_t wait_version_;
  Wait wait_;
};

/// A rank's state in a communicator. All zeros is a healthy rank.
class alignas(2 * cache_line) Board {
 public:
  [[nodiscard]] KOHORT_INLINE bool failed() const { return load_acquire(failure_) == recorded; }
  /// Valid once failed().
  [[nodiscard]] KOHORT_INLINE const Fault& fault() const { return fault_; }

  /// The first fault stays. Any thread may call this.
  KOHORT_OUTLINE void fail(const Fault& fault) {
    if (compare_and_set(failure_, 0U, recording)) {
      fault_ = fault;
      store_release(failure_, recorded);
    }
    while (!failed()) {
    }
  }

  std::uint64_t left;  ///< When it destroyed its communicator.
  std::uint32_t suspended;
  std::uint32_t unmapped;  ///< It has let go of its neighbours' device memory.

  /// Survivors meet here to shrink, since their links may hold the remains of a failed call.
  static constexpr int meeting_rounds = 4;
  static constexpr std::size_t meeting_bytes = 512;
  std::uint32_t meeting_round;
  std::byte meeting_notes[meeting_rounds][meeting_bytes];

 private:
  static constexpr std::uint32_t recording = 1, recorded = 2;
  alignas(cache_line) std::uint32_t failure_;
  Fault fault_;
};

}  // namespace kohort::detail
