#pragma once

#include <algorithm>
#include <atomic>
#include <deque>
#include <exception>
#include <kohort/core/error.hpp>
#include <kohort/core/memory.hpp>
#include <kohort/core/progress.hpp>
#include <kohort/engine/thread_group.hpp>
#include <kohort/platform/atomic.hpp>
#include <kohort/platform/clock.hpp>
#include <memory>
#include <memory_resource>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <utility>
#include <vector>

namespace kohort::detail {

/// Requests and plans take their memory from here, so that they allocate nothing once warm. It is never
/// destroyed, because a static object may hold a request. An allocation searches a pool's chunks, so they may be long.
KOHORT_LAZY
std::pmr::memory_resource* pool() {
  static auto* resource = new std::pmr::synchronized_pool_resource(
      {.max_blocks_per_chunk = 1 << 15, .largest_required_pool_block = 1 << 20});
  return resource;
}

template <class T, class... Args>
std::shared_ptr<T> make_pooled(Args&&... args) {
  return std::allocate_shared<T>(std::pmr::polymorphic_allocator<T>(pool()), std::forward<Args>(args)...);
}

KOHORT_LAZY
class ProgressQueue;

/// A message's place among those to or from one peer. Its turn has come once `served` has reached it.
struct MessageTurn {
  const std::uint32_t* served;
  std::uint32_t ticket;

  [[nodiscard]] bool has_come() const { return static_cast<std::int32_t>(*served - ticket) >= 0; }
};

/// Non-blocking work on one communicator.
class Task {
 public:
  virtual ~Task() = default;
  /// `blocked` if it could do nothing. The first call takes its turn. Only while it is `awaited` does it read the clock
  /// and look for trouble, so only then can it time out.
  virtual Outcome advance(bool awaited) = 0;
  [[nodiscard]] virtual bool has_message_in(const Footprint& range) const = 0;
  /// The turns of its messages, if it has nothing but messages.
  virtual void list_turns(std::vector<MessageTurn>& turns) const = 0;
  /// Whether it was last blocked only by those turns. It is then left alone until one comes.
  [[nodiscard]] virtual bool is_in_line() const = 0;

  bool collective = false;  ///< It runs after all earlier collective tasks.
  bool uses_relay = false;  ///< It may call MPI or a user's transport.
  bool active = false;      ///< It is among those that each poll advances.
  bool expendable = false;  ///< It uses no buffer, and nobody waits for it, so its communicator may end first.
  std::uint32_t ended = 0;
  std::atomic<int> handles = 0;  ///< Its requests, if it uses a range.
  std::exception_ptr error;
  std::shared_ptr<const void> kept_range;  ///< An input that was given as a temporary.
  std::weak_ptr<ProgressQueue<>> progress_queue;
};

/// What the thread that advances a queue is there for.
struct Interest {
  const std::shared_ptr<Task>* task = nullptr;
  bool collectives = false;  ///< It waits for all of them to end.
  bool avoids_relays = false;
};

/// The progress queues of the process that have had a task.
struct QueueList {
  std::mutex mutex;
  std::vector<std::weak_ptr<ProgressQueue<>>> queues;
  std::uint32_t any = 0;
};
KOHORT_PROCESS_WIDE inline QueueList& all_queues() {
  static auto* list = new QueueList;
  return *list;
}

/// A host call whose work this thread is running. Whatever waits inside that work keeps the call moving, since the peer
/// that it waits for may be waiting for that call.
class EnclosingCall {
 public:
  explicit EnclosingCall(Progress progress) : progress_(progress), outer_(std::exchange(innermost(), this)) {}
  EnclosingCall(const EnclosingCall&) = delete;
  EnclosingCall& operator=(const EnclosingCall&) = delete;
  ~EnclosingCall() { innermost() = outer_; }

  static void advance_all() {
    for (EnclosingCall* call = innermost(); call != nullptr; call = call->outer_) {
      const Progress progress = std::exchange(call->progress_, {});  // its reduction might wait too
      progress();
      call->progress_ = progress;
    }
  }

 private:
  KOHORT_PROCESS_WIDE static EnclosingCall*& innermost() {
    thread_local EnclosingCall* call = nullptr;
    return call;
  }

  Progress progress_;
  EnclosingCall* outer_;
};

/// A call's work, run as an EnclosingCall's.
struct Enclosed {
  ErasedWork work;

  void operator()(Progress progress) const {
    const EnclosingCall call(progress);
    work(progress);
  }
  [[nodiscard]] ErasedWork erased() const { return has_work(work) ? ErasedWork::of(*this) : work; }
};

/// A communicator's tasks. A poll looks only at the first collective, and at the messages whose turn it is, so its cost
/// does not depend on how many wait behind those. Whichever thread waits advances every progress queue of the process
/// that no other thread is using, so the order in which requests are awaited does not matter.
template <class>
class ProgressQueue : public std::enable_shared_from_this<ProgressQueue<>> {
 public:
  /// Held while a thread is in a host call on a communicator that has tasks.
  std::recursive_mutex mutex;

  /// Only the communicator's own thread makes these true, so it can read false without the lock.
  [[nodiscard]] bool has_tasks() const { return load_acquire(tasks_left_) != 0; }
  [[nodiscard]] bool has_collectives() const { return load_acquire(collectives_left_) != 0; }

  /// Whether this thread is inside one of the tasks, and so in a user's reduction or epilogue.
  [[nodiscard]] bool is_polling() const {
    return poller_.load(std::memory_order_relaxed) == std::this_thread::get_id();
  }

  /// How many polls have moved something. It needs the lock.
  [[nodiscard]] std::uint64_t moves() const { return moves_; }

  /// It advances the new task alone. The caller holds the lock, since the task took its tickets.
  void add(const std::shared_ptr<Task>& task) {
    if (!std::exchange(listed_, true)) {
      const std::lock_guard list_lock(all_queues().mutex);
      std::erase_if(all_queues().queues, [](const auto& entry) { return entry.expired(); });
      all_queues().queues.push_back(this->weak_from_this());
      store_release(all_queues().any, 1U);
    }
    task->progress_queue = this->weak_from_this();
    store_release(tasks_left_, tasks_left_ + 1);
    if (task->collective) {
      collectives_.push_back(task);
      store_release(collectives_left_, collectives_left_ + 1);
      if (collectives_.size() == 1) advance_collectives({});
      return;
    }
    if (poll(*task, false) == Outcome::done) return;
    turns_.clear();
    task->list_turns(turns_);
    for (const MessageTurn& turn : turns_)
      if (!turn.has_come()) wake_at(turn, task);
    // One of several turns may have come during that poll, and then has no entry.
    if (!task->is_in_line() || turns_.size() > 1) activate(task);
  }

  /// True if anything moved.
  bool advance(const Interest& interest = {}) {
    const std::unique_lock lock(mutex, std::try_to_lock);
    if (!lock || !has_tasks() || is_polling()) return false;
    const Task* const awaited = interest.task != nullptr ? interest.task->get() : nullptr;
    if (awaited != nullptr && !awaited->collective) activate(*interest.task);
    bool moved = !collectives_.empty() && advance_collectives(interest);
    std::erase_if(busy_lines_, [&](Line* line) {
      for (; !line->empty() && line->front().turn.has_come(); line->pop_front()) activate(line->front().task);
      return line->empty();
    });
    std::erase_if(active_, [&](const std::shared_ptr<Task>& task) {
      if (interest.avoids_relays && task->uses_relay) return false;
      const Outcome outcome = poll(*task, task.get() == awaited);
      moved = moved || outcome != Outcome::blocked;
      task->active = outcome != Outcome::done && !task->is_in_line();
      return !task->active;
    });
    if (!has_tasks()) {  // tasks that ended before their entries were reached must let go of their Views
      for (Line* line : busy_lines_) line->clear();
      busy_lines_.clear();
    }
    moves_ += moved ? 1 : 0;
    return moved;
  }

  /// The awaited task bounds the wait.
  template <std::predicate Done>
  void advance_until(const Interest& interest, const Done& done) {
    if (is_polling())
      throw Error(ErrorCode::invalid_state,
                  "a request was awaited inside the reduction of a request on the same communicator");
    constexpr unsigned quick_polls = 16;
    Nanoseconds since = 0;
    for (unsigned polls = 0; !done();) {
      polls = advance(interest) ? 0 : lesser(polls + 1, quick_polls + 1);
      if (polls == quick_polls) since = now();
      if (polls >= quick_polls && !advance_all()) stand_aside(now() - since);
    }
  }

  [[nodiscard]] bool has_message_in(const Footprint& range) {
    const std::lock_guard lock(mutex);
    bool found = false;
    for_each_task([&](const Task& task) { found = found || task.has_message_in(range); });
    return found;
  }

  /// Whether some task is not expendable. It needs the lock.
  [[nodiscard]] bool has_needed_tasks() {
    bool found = false;
    for_each_task([&](const Task& task) { found = found || !task.expendable; });
    return found;
  }

  /// Ends all tasks without running them further.
  void abandon_all(const std::exception_ptr& reason) {
    const std::lock_guard lock(mutex);
    for_each_task([&](Task& task) {
      task.error = reason;
      store_release(task.ended, 1U);
    });
    collectives_.clear();
    active_.clear();
    busy_lines_.clear();
    lines_.clear();
    store_release(collectives_left_, 0U);
    store_release(tasks_left_, 0U);
  }

  /// Whether any thread may advance the tasks; MPI's thread level can forbid that.
  void confine_to(std::thread::id thread) { thread_ = thread; }

  static bool advance_all() {
    EnclosingCall::advance_all();
    if (load_acquire(all_queues().any) == 0) return false;
    bool moved = false;
    for (std::size_t i = 0;; ++i) {
      std::shared_ptr<ProgressQueue> progress_queue;
      {
        const std::lock_guard lock(all_queues().mutex);
        if (i >= all_queues().queues.size()) return moved;
        progress_queue = all_queues().queues[i].lock();
      }
      if (progress_queue && progress_queue->has_tasks() &&
          (progress_queue->thread_ == std::thread::id() || progress_queue->thread_ == std::this_thread::get_id()))
        moved = progress_queue->advance() || moved;
    }
  }

 private:
  struct Waiting {
    MessageTurn turn;
    std::shared_ptr<Task> task;
  };
  using Line = std::pmr::deque<Waiting>;

  /// `done` for a task that has ended in either way.
  Outcome poll(Task& task, bool awaited) {
    poller_.store(std::this_thread::get_id(), std::memory_order_relaxed);
    const Outcome outcome = task.advance(awaited);
    poller_.store({}, std::memory_order_relaxed);
    if (outcome != Outcome::done && outcome != Outcome::failed) return outcome;
    // The counts come first: who sees the end may at once make a call that takes no lock if they are zero.
    if (task.collective) store_release(collectives_left_, collectives_left_ - 1);
    store_release(tasks_left_, tasks_left_ - 1);
    store_release(task.ended, 1U);
    return Outcome::done;
  }

  /// Who waits for a collective also waits for those before it.
  bool advance_collectives(const Interest& interest) {
    const Task* const task = interest.task != nullptr ? interest.task->get() : nullptr;
    bool moved = false;
    for (; !collectives_.empty(); collectives_.pop_front(), moved = true) {
      if (interest.avoids_relays && collectives_.front()->uses_relay) break;
      const bool awaited = interest.collectives || (task != nullptr && task->collective && task->ended == 0);
      if (const Outcome outcome = poll(*collectives_.front(), awaited); outcome != Outcome::done)
        return moved || outcome != Outcome::blocked;
    }
    return moved;
  }

  void activate(const std::shared_ptr<Task>& task) {
    if (task->ended == 0 && !std::exchange(task->active, true)) active_.push_back(task);
  }

  void wake_at(const MessageTurn& turn, const std::shared_ptr<Task>& task) {
    Line& line = lines_[turn.served];
    if (line.empty()) busy_lines_.push_back(&line);
    line.push_back({turn, task});
  }

  /// Those that have not ended, some more than once.
  template <std::invocable<Task&> Visit>
  void for_each_task(const Visit& visit) {
    for (const auto& task : collectives_) visit(*task);
    for (const auto& task : active_) visit(*task);
    for (const Line* line : busy_lines_)
      for (const Waiting& waiting : *line)
        if (waiting.task->ended == 0) visit(*waiting.task);
  }

  std::pmr::deque<std::shared_ptr<Task>> collectives_{pool()};
  std::vector<std::shared_ptr<Task>> active_;
  std::pmr::unordered_map<const std::uint32_t*, Line> lines_{pool()};
  std::vector<Line*> busy_lines_;
  std::vector<MessageTurn> turns_;
  std::uint64_t moves_ = 0;
  std::uint32_t tasks_left_ = 0;
  std::uint32_t collectives_left_ = 0;
  std::thread::id thread_;
  std::atomic<std::thread::id> poller_;
  bool listed_ = false;
};

}  // namespace kohort::detail
