#pragma once

#include <cstddef>
#include <kohort/engine/link.hpp>
#include <kohort/platform/kokkos.hpp>
#include <kohort/platform/simd.hpp>
#include <kohort/platform/wide_copy.hpp>
#include <kohort/schedule/chunks.hpp>

namespace kohort::detail {

enum class Outcome : std::uint8_t { done, moved, blocked, failed };

/// What the leader found out.
struct Signal {
  Outcome outcome = Outcome::done;
  int peer = 0;  ///< Whom we wait for, if blocked.
  Slot slot{};
};

/// One thread's indices below some count.
struct Spread {
  struct Cursor {
    std::size_t index;
    std::size_t step;
    KOHORT_INLINE std::size_t operator*() const { return index; }
    KOHORT_INLINE void operator++() { index += step; }
    KOHORT_INLINE bool operator!=(std::size_t bound) const { return index < bound; }
  };

  Cursor first;
  std::size_t limit;
  [[nodiscard]] KOHORT_INLINE Cursor begin() const { return first; }
  [[nodiscard]] KOHORT_INLINE std::size_t end() const { return limit; }
};

/// One thread that makes a call by itself, where that is known at compile time.
struct Alone {
  static constexpr bool is_alone = true;

  [[nodiscard]] KOHORT_INLINE static constexpr int rank() { return 0; }
  [[nodiscard]] KOHORT_INLINE static constexpr int size() { return 1; }
  [[nodiscard]] KOHORT_INLINE static constexpr bool leads() { return true; }
  [[nodiscard]] KOHORT_INLINE static constexpr bool keeps_records() { return true; }
  [[nodiscard]] KOHORT_INLINE static constexpr int link_rank() { return 0; }
  KOHORT_INLINE static void sync() {}
  [[nodiscard]] KOHORT_INLINE static bool vote(bool yes) { return yes; }
};

#if KOHORT_DEVICE_PASS
/// All the threads of a GPU's block.
struct WholeBlock {
  static constexpr bool is_alone = false;

  [[nodiscard]] KOHORT_INLINE static int rank() { return thread_in_block(); }
  [[nodiscard]] KOHORT_INLINE static int size() { return threads_in_block(); }
  [[nodiscard]] KOHORT_INLINE static bool leads() { return rank() == 0; }
  /// One in the middle writes the history, so that in a short call no warp has two jobs.
  [[nodiscard]] KOHORT_INLINE static bool keeps_records() { return rank() == size() / 2; }
  /// Its place among the threads that look after peers. They count from the end, where threads have the least data.
  [[nodiscard]] KOHORT_INLINE static int link_rank() { return size() - 1 - rank(); }
  KOHORT_INLINE static void sync() { __syncthreads(); }
  /// A barrier. True if all say yes.
  [[nodiscard]] KOHORT_INLINE static bool vote(bool yes) { return __syncthreads_and(yes) != 0; }
};
#endif

/// The threads that make one call: a team, or a host thread alone. All of them follow the same path through
/// the engine and share the copies and folds. Only the leader touches flags and counters; a team barrier
/// separates that from the others' accesses to the slots.
class ThreadGroup {
 public:
  static constexpr bool is_alone = false;

  ThreadGroup() = default;

  /// `mailbox` is two signals in memory that the whole team sees.
  template <class Member>
  KOHORT_INLINE ThreadGroup(const Member& team, Signal* mailbox)
      : rank_(thread_in_team(team)), size_(threads_in_team(team)), mailbox_(mailbox), team_(&team) {
#if !KOHORT_DEVICE_PASS
    barrier_ = [](const void* member) { static_cast<const Member*>(member)->team_barrier(); };
#endif
  }

  /// All the threads of a GPU's block. It has no mailbox yet.
  KOHORT_INLINE static ThreadGroup of_block() {
    ThreadGroup threads;
#if KOHORT_DEVICE_PASS
    threads.rank_ = thread_in_block();
    threads.size_ = threads_in_block();
#endif
    return threads;
  }

  KOHORT_INLINE void attach(Signal* mailbox) { mailbox_ = mailbox; }

  /// Whether neighbouring threads take neighbouring words, as a GPU's should.
  [[nodiscard]] KOHORT_INLINE static constexpr bool interleaves() { return KOHORT_DEVICE_PASS; }
  [[nodiscard]] KOHORT_INLINE int rank() const { return rank_; }
  [[nodiscard]] KOHORT_INLINE int size() const { return size_; }
  [[nodiscard]] KOHORT_INLINE bool leads() const { return rank_ == 0; }

  KOHORT_INLINE void sync() const {
    if (size_ == 1) return;
#if KOHORT_DEVICE_PASS
    __syncthreads();
#else
    barrier_(team_);
#endif
  }

  /// The leader calls `ask`, and all get its answer. The two boxes alternate, so one barrier is enough.
  template <class Ask>
  KOHORT_INLINE Signal agree(Ask&& ask) {
    Signal signal;
    if (leads()) signal = ask();
    if (size_ == 1) return signal;
    box_ ^= 1;
    if (leads()) mailbox_[box_] = signal;
    sync();
    return mailbox_[box_];
  }

  [[nodiscard]] KOHORT_INLINE int link_rank() const { return rank_; }

  /// A barrier. All get the leader's answer, since only that one looks after peers.
  [[nodiscard]] KOHORT_INLINE bool vote(bool yes) {
    return size_ == 1 ? yes
                      : agree([&] { return Signal{yes ? Outcome::done : Outcome::blocked}; }).outcome == Outcome::done;
  }

  /// This thread's part of `n` units. Parts are whole cache lines where units allow.
  [[nodiscard]] KOHORT_INLINE Extent share(std::size_t n, std::size_t unit_bytes = 1) const {
    if (size_ == 1) return {0, n};
    const std::size_t each =
        round_up(divide_up<std::size_t>(n, size_), greater<std::size_t>(cache_line / unit_bytes, 1));
    const std::size_t begin = lesser(n, each * rank_);
    return {begin, lesser(each, n - begin)};
  }

  /// This thread's indices below `n`: a stretch of them on a CPU, and every so many on a GPU.
  [[nodiscard]] KOHORT_INLINE Spread spread(std::size_t n) const {
#if KOHORT_DEVICE_PASS
    return {{static_cast<std::size_t>(rank_), static_cast<std::size_t>(size_)}, n};
#else
    const Extent mine = share(n, cache_line);
    return {{mine.begin, 1}, mine.begin + mine.length};
#endif
  }

  /// This thread's part of a copy between disjoint ranges.
  KOHORT_INLINE void copy(std::byte* to, const std::byte* from, std::size_t bytes) const {
    if (to == from) return;
    if (interleaves()) return copy_interleaved(to, from, bytes, rank_, size_);
    const Extent mine = share(bytes);
    copy_few_bytes(to + mine.begin, from + mine.begin, mine.length);
  }

 private:
  int rank_ = 0;
  int size_ = 1;
  int box_ = 0;
  Signal* mailbox_ = nullptr;
  [[maybe_unused]] const void* team_ = nullptr;
  [[maybe_unused]] void (*barrier_)(const void*) = nullptr;
};

/// A team's threads, as the cheapest type that serves where this code is being compiled for.
#if KOHORT_DEVICE_PASS
using TeamThreads = WholeBlock;
#else
using TeamThreads = ThreadGroup;
#endif

template <class Member>
KOHORT_INLINE TeamThreads threads_of([[maybe_unused]] const Member& team, [[maybe_unused]] Signal* mailbox) {
#if KOHORT_DEVICE_PASS
  return {};
#else
  return {team, mailbox};
#endif
}

}  // namespace kohort::detail
