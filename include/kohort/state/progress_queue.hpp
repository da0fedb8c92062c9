#pragma once

#include <algorithm>
#include <exception>
#include <kohort/core/memory.hpp>
#include <kohort/engine/thread_group.hpp>
#include <kohort/platform/atomic.hpp>
#include <kohort/platform/clock.hpp>
#include <memory>
#include <memory_resource>
#include <mutex>
#include <thread>
#include <vector>

namespace kohort::detail {

/// Requests and plans take their memory from here, so that they allocate nothing once warm. It is never
/// destroyed, because a static object may hold a request.
KOHORT_LAZY
std::pmr::memory_resource* pool() {
  static auto* resource =
      new std::pmr::synchronized_pool_resource({.max_blocks_per_chunk = 16, .largest_required_pool_block = 1 << 20});
  return resource;
}

template <class T, class... Args>
std::shared_ptr<T> make_pooled(Args&&... args) {
  return std::allocate_shared<T>(std::pmr::polymorphic_allocator<T>(pool()), std::forward<Args>(args)...);
}

KOHORT_LAZY
class ProgressQueue;

/// Non-blocking work on one communicator.
class Task {
 public:
  virtual ~Task() = default;

  /// `blocked` if it could do nothing. The first call takes its turn.
  virtual Outcome advance() = 0;
  /// Ends it without running it further, with the reason in `error`.
  virtual void abandon() = 0;

  [[nodiscard]] virtual bool has_message_in(const Footprint& range) const = 0;

  bool collective = false;  ///< It runs after all earlier collective tasks.
  std::uint32_t ended = 0;
  std::exception_ptr error;
  std::weak_ptr<ProgressQueue<>> progress_queue;
};

/// A communicator's tasks, in the order they were started. Whichever thread waits advances every progress queue of the
/// process that no other thread is using, so the order in which requests are awaited does not matter.
template <class>
class ProgressQueue : public std::enable_shared_from_this<ProgressQueue<>> {
 public:
  /// Held while a thread is in a host call on a communicator that has tasks.
  std::recursive_mutex mutex;

  /// Only the communicator's own thread makes these true, so it can read false without the lock.
  [[nodiscard]] bool has_tasks() const { return load_acquire(tasks_left_) != 0; }
  [[nodiscard]] bool has_collectives() const { return load_acquire(collectives_left_) != 0; }

  void add(std::shared_ptr<Task> task) {
    const std::lock_guard lock(mutex);
    if (!std::exchange(listed_, true)) {
      const std::lock_guard list_lock(everyone().mutex);
      std::erase_if(everyone().queues, [](const auto& entry) { return entry.expired(); });
      everyone().queues.push_back(this->weak_from_this());
      store_release(everyone().any, 1U);
    }
    task->progress_queue = this->weak_from_this();
    tasks_.push_back(std::move(task));
    advance();
  }

  /// True if anything moved.
  bool advance() {
    const std::unique_lock lock(mutex, std::try_to_lock);
    if (!lock) return false;
    bool moved = false;
    std::uint32_t collectives = 0;
    for (std::shared_ptr<Task>& task : tasks_) {
      const Outcome outcome = task->collective && collectives > 0 ? Outcome::blocked : task->advance();
      moved = moved || outcome != Outcome::blocked;
      if (outcome == Outcome::done || outcome == Outcome::failed)
        store_release(std::exchange(task, nullptr)->ended, 1U);
      else collectives += task->collective ? 1 : 0;
    }
    std::erase(tasks_, nullptr);
    store_release(collectives_left_, collectives);
    store_release(tasks_left_, static_cast<std::uint32_t>(tasks_.size()));
    return moved;
  }

  /// Each task bounds its own waits.
  template <class Done>
  void advance_until(Done&& done) {
    constexpr unsigned quick_polls = 16;
    Nanoseconds since = 0;
    for (unsigned polls = 0; !done();) {
      polls = advance() ? 0 : lesser(polls + 1, quick_polls + 1);
      if (polls == quick_polls) since = now();
      if (polls >= quick_polls && !advance_all()) stand_aside(now() - since);
    }
  }

  [[nodiscard]] bool has_message_in(const Footprint& range) {
    const std::lock_guard lock(mutex);
    return std::any_of(tasks_.begin(), tasks_.end(), [&](const auto& task) { return task->has_message_in(range); });
  }

  void abandon_all() {
    const std::lock_guard lock(mutex);
    for (const std::shared_ptr<Task>& task : std::exchange(tasks_, {})) {
      task->abandon();
      store_release(task->ended, 1U);
    }
    store_release(collectives_left_, 0U);
    store_release(tasks_left_, 0U);
  }

  /// Whether any thread may advance the tasks; MPI's thread level can forbid that.
  void confine_to(std::thread::id thread) { thread_ = thread; }

  static bool advance_all() {
    if (load_acquire(everyone().any) == 0) return false;
    bool moved = false;
    for (std::size_t i = 0;; ++i) {
      std::shared_ptr<ProgressQueue> progress_queue;
      {
        const std::lock_guard lock(everyone().mutex);
        if (i >= everyone().queues.size()) return moved;
        progress_queue = everyone().queues[i].lock();
      }
      if (progress_queue && progress_queue->has_tasks() &&
          (progress_queue->thread_ == std::thread::id() || progress_queue->thread_ == std::this_thread::get_id()))
        moved = progress_queue->advance() || moved;
    }
  }

 private:
  struct List {
    std::mutex mutex;
    std::vector<std::weak_ptr<ProgressQueue>> queues;
    std::uint32_t any = 0;
  };
  static List& everyone() {
    static List* list = new List;
    return *list;
  }

  std::vector<std::shared_ptr<Task>> tasks_;
  std::uint32_t tasks_left_ = 0;
  std::uint32_t collectives_left_ = 0;
  std::thread::id thread_;
  bool listed_ = false;
};

}  // namespace kohort::detail
