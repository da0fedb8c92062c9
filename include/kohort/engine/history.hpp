#pragma once

// What a channel shows of its calls, so that a long wait can be explained.

#include <cstdint>
#include <kohort/core/fault.hpp>
#include <kohort/platform/atomic.hpp>
#include <kohort/platform/simd.hpp>

namespace kohort::detail {

/// The last calls on a channel. All zeros is a channel that has made none.
class alignas(2 * cache_line) History {
 public:
  /// The number of the call that is about to begin, or that has begun and not finished.
  [[nodiscard]] KOHORT_INLINE std::uint64_t present_call() const { return load_diagnostic(phase_) / 2 + 1; }

  KOHORT_INLINE void begin(std::uint64_t call, const Signature& signature) {
    store_diagnostic(entries_[call % depth].words[0], signature.words[0]);
    store_diagnostic(entries_[call % depth].words[1], signature.words[1]);
    store_diagnostic(phase_, 2 * call - 1);
  }
  /// Returns the call's number.
  KOHORT_INLINE std::uint64_t begin(const Signature& signature) {
    const std::uint64_t call = started() + 1;
    begin(call, signature);
    return call;
  }
  KOHORT_INLINE void finish(std::uint64_t call) { store_diagnostic(phase_, 2 * call); }

  [[nodiscard]] KOHORT_INLINE std::uint64_t started() const { return (load_diagnostic(phase_) + 1) / 2; }
  [[nodiscard]] KOHORT_INLINE std::uint64_t finished() const { return load_diagnostic(phase_) / 2; }

  /// False if the call has not begun, or is too long ago.
  KOHORT_INLINE bool recall(std::uint64_t call, Signature& signature) const {
    if (call == 0 || started() < call) return false;
    signature.words[0] = load_diagnostic(entries_[call % depth].words[0]);
    signature.words[1] = load_diagnostic(entries_[call % depth].words[1]);
    // If either load saw a later call's entry, it also acquired the phase that came before that call.
    return started() - call < depth - 1;
  }

  /// Counts calls in which this channel had no part.
  KOHORT_OUTLINE void pass(std::uint64_t calls, Signature signature) {
    if (calls > depth) finish(started() + calls - depth);
    KOHORT_ROLLED_ON_DEVICE
    for (std::uint64_t i = 0; i < lesser(calls, +depth); ++i) finish(begin(signature));
  }

  KOHORT_INLINE void copy_from(const History& other) {
    const std::uint64_t phase = load_diagnostic(other.phase_);
    KOHORT_ROLLED_ON_DEVICE
    for (std::uint64_t i = 0; i < 2 * depth; ++i)
      store_diagnostic(entries_[i / 2].words[i % 2], load_diagnostic(other.entries_[i / 2].words[i % 2]));
    store_diagnostic(phase_, phase);
  }

 private:
  static constexpr std::uint64_t depth = 16;
  std::uint64_t phase_;
  Signature entries_[depth];
};

/// A long wait of a team on a device, in that device's time.
struct Wait {
  std::uint64_t began = 0;
  std::uint64_t waited = 0;
  std::uint64_t call = 0;
  int peer = 0;
};

/// What a team tells the host while kernels may run. For a GPU it is pinned, so a prompt call leaves it alone. All
/// zeros is a team that has told nothing.
class alignas(2 * cache_line) KernelReport {
 public:
  /// A launched kernel has ended.
  KOHORT_INLINE void land(std::uint64_t ticket) { store_release(ticket_, ticket); }
  [[nodiscard]] bool has_landed(std::uint64_t ticket) const { return load_acquire(ticket_) >= ticket; }

  /// The version is odd while the wait is being written.
  KOHORT_INLINE void show_wait(const Wait& wait) {
    const std::uint64_t version = round_up<std::uint64_t>(wait_version_, 2);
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

  /// Only the first is kept until the host has taken it.
  KOHORT_INLINE void show_refusal(const Incident& refusal) {
    if (load_acquire(refusals_taken_) != refusals_) return;
    refusal_ = refusal;
    store_release(refusals_, refusals_ + 1);
  }

  /// Its cause is none if there is none.
  [[nodiscard]] Incident take_refusal() {
    if (load_acquire(refusals_) == refusals_taken_) return {};
    const Incident refusal = refusal_;
    store_release(refusals_taken_, refusals_taken_ + 1);
    return refusal;
  }

 private:
  std::uint64_t ticket_;
  std::uint64_t wait_version_;
  Wait wait_;
  std::uint32_t refusals_;
  std::uint32_t refusals_taken_;  ///< The one word that the host writes.
  Incident refusal_;
};

}  // namespace kohort::detail
