#pragma once

#include <condition_variable>
#include <kohort/platform/process.hpp>
#include <kohort/state/progress_queue.hpp>

namespace kohort::detail {

/// Advances a communicator's requests while its own thread is elsewhere. It sleeps while there are none, and between
/// polls that find nothing to do, so it needs no core of its own.
KOHORT_LAZY
class ProgressThread {
 public:
  ProgressThread(ProgressQueue<>& queue, bool avoids_relays)
      : queue_(queue), avoids_relays_(avoids_relays), thread_([this] { run(); }) {}
  ProgressThread(const ProgressThread&) = delete;
  ProgressThread& operator=(const ProgressThread&) = delete;

  ~ProgressThread() {
    store_release(stopping_, 1U);
    wake();
    thread_.join();
  }

  /// Call once the queue has got its first task.
  void wake() {
    const std::lock_guard lock(mutex_);
    woken_.notify_one();
  }

 private:
  void run() {
    use_cores_of_process();
    constexpr Nanoseconds eager = 20 * microsecond;  // a peer that keeps pace answers within this
    for (Nanoseconds moved_at = 0; load_acquire(stopping_) == 0;) {
      if (queue_.has_tasks() && queue_.advance({.avoids_relays = avoids_relays_})) moved_at = now();
      const Nanoseconds idle = now() - moved_at;
      if (idle < eager) continue;
      std::unique_lock lock(mutex_);
      if (load_acquire(stopping_) != 0) return;
      if (queue_.has_tasks()) {
        woken_.wait_for(lock, std::chrono::nanoseconds(lesser(idle / 4, Nanoseconds{millisecond})));
      } else {
        woken_.wait(lock);
        moved_at = now();
      }
    }
  }

  ProgressQueue<>& queue_;
  bool avoids_relays_;
  std::mutex mutex_;
  std::condition_variable woken_;
  std::uint32_t stopping_ = 0;
  std::thread thread_;
};

}  // namespace kohort::detail
