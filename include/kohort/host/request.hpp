#pragma once

#include <iterator>
#include <kohort/call/access.hpp>
#include <kohort/host/tasks.hpp>

namespace kohort {
namespace detail {

/// Held by each request on a range. If an exception destroys the last while the call is under way, the range is
/// probably next, so the call is stopped by failing its communicator.
class RangeGuard {
 public:
  RangeGuard() = default;
  RangeGuard(State& state, const std::shared_ptr<Task>& task) : state_(&state), task_(task) { ++task->handles; }
  RangeGuard(const RangeGuard& other) : state_(other.state_), task_(other.task_) {
    if (const auto task = task_.lock()) ++task->handles;
  }
  RangeGuard(RangeGuard&&) noexcept = default;
  RangeGuard& operator=(RangeGuard other) noexcept {
    std::swap(state_, other.state_);
    task_.swap(other.task_);
    return *this;
  }

  ~RangeGuard() {
    const auto task = task_.lock();
    if (!task || --task->handles > 0 || load_acquire(task->ended) != 0 || std::uncaught_exceptions() <= exceptions_)
      return;
    if (const auto queue = task->progress_queue.lock()) {
      // No other thread is then in the middle of a poll, and each later poll begins by looking for a failure.
      const std::lock_guard lock(queue->mutex);
      if (task->ended == 0) state_->abandon_call();
    }
  }

 private:
  State* state_ = nullptr;  ///< It outlives its tasks that have not ended.
  std::weak_ptr<Task> task_;
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace detail

/// A call in progress. It keeps its Views alive. It advances whenever this process tests or waits for any
/// request, or waits in any host call, and on a progress thread if there is one. Dropping it does not stop the call,
/// unless an exception does that while the call uses a range.
class Request {
 public:
  Request() = default;

  /// True once the call has ended. Throws if it failed.
  KOHORT_LAZY
  [[nodiscard]] bool test() {
    if (!task_) return true;
    if (!ended())
      if (const auto progress_queue = task_->progress_queue.lock();
          progress_queue && !progress_queue->advance({&task_}))
        detail::ProgressQueue<>::advance_all();
    if (!ended()) return false;
    if (const std::exception_ptr error = std::exchange(task_, nullptr)->error) std::rethrow_exception(error);
    return true;
  }

  KOHORT_LAZY
  void wait() {
    if (const auto progress_queue = task_ && !ended() ? task_->progress_queue.lock() : nullptr)
      progress_queue->advance_until({&task_}, [&] { return ended(); });
    static_cast<void>(test());
  }

 private:
  friend struct detail::Access;

  KOHORT_LAZY
  Request(detail::State& state, std::span<const std::shared_ptr<detail::DeferredCall>> calls)
      : Request(state, std::ranges::any_of(calls, &detail::DeferredCall::borrows),
                std::type_identity<detail::Sequence<>>(), calls) {}

  template <std::derived_from<detail::Task> T, class... Args>
  Request(detail::State& state, bool borrows, std::type_identity<T> /*task*/, const Args&... args) {
    if (state.locals.rank_status->failed()) state.throw_failure();
    if (state.host->occupied || state.progress_queue->is_polling())
      throw Error(ErrorCode::invalid_state, "a request cannot start inside the work of another call");
    if (state.host->suspended)
      throw Error(ErrorCode::invalid_state, "a request cannot start while the communicator is suspended");
    auto& queue = *state.progress_queue;
    const std::lock_guard lock(queue.mutex);
    const bool was_idle = !queue.has_tasks();
    task_ = detail::make_pooled<T>(state, args...);
    queue.add(task_);
    if (borrows && !ended()) guard_ = detail::RangeGuard(state, task_);
    if (state.progress_thread && was_idle && queue.has_tasks()) state.progress_thread->wake();
  }

  [[nodiscard]] bool ended() const { return detail::load_acquire(task_->ended) != 0; }

  std::shared_ptr<detail::Task> task_;
  detail::RangeGuard guard_;
};

/// A range of requests that can be gone through more than once.
template <class R>
concept Requests = requires(R& requests) {
  { std::begin(requests) } -> std::forward_iterator;
  { *std::begin(requests) } -> std::same_as<Request&>;
  std::end(requests);
};

/// Waits for every request, even if some fail, and then throws the error of the first that did.
template <Requests R>
void wait_all(R&& requests) {
  std::exception_ptr first_error;
  for (Request& request : requests) {
    try {
      request.wait();
    } catch (...) {
      if (!first_error) first_error = std::current_exception();
    }
  }
  if (first_error) std::rethrow_exception(first_error);
}

/// Waits until one request has ended, and returns its index or throws its error. It passes over those whose end has
/// been reported, by any wait or test, and returns nothing once all have been.
template <Requests R>
std::optional<std::size_t> wait_any(R&& requests) {
  std::shared_ptr<detail::Task> pending;
  Request* ended = nullptr;
  std::size_t index = 0;
  const auto is_settled = [&] {
    index = 0;
    for (Request& request : requests) {
      if (const auto& task = detail::Access::task(request)) {
        if (detail::load_acquire(task->ended) != 0) return ended = &request, true;
        if (!pending) pending = task;
      }
      ++index;
    }
    return pending == nullptr;
  };
  // Any one request bounds the wait. A wait on one communicator advances the others' requests too. One that is gone has
  // ended its own.
  while (!is_settled())
    if (const auto progress_queue = pending->progress_queue.lock())
      progress_queue->advance_until({&pending}, is_settled);
  if (ended == nullptr) return std::nullopt;
  ended->wait();
  return index;
}

}  // namespace kohort
