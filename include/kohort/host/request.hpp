#pragma once

#include <iterator>
#include <kohort/call/access.hpp>
#include <kohort/host/deferred_call.hpp>

namespace kohort {
namespace detail {

/// Runs calls one after another, without blocking.
KOHORT_LAZY
class Sequence final : public Task {
 public:
  Sequence(State& state, std::span<const std::shared_ptr<DeferredCall>> calls)
      : state_(state), calls_(calls.begin(), calls.end(), pool()), in_capture_(state.is_capturing()) {
    // Messages take their places in line now, so that later ones cannot overtake them.
    const std::lock_guard lock(state.progress_queue->mutex);
    for (const auto& deferred : calls)
      if (!deferred->collective && !deferred->queues()) deferred->begin();
    // A list of kernels is queued at once, unless it must follow earlier calls that are not queued yet.
    if (!state.progress_queue->has_collectives())
      for (; begun_ < calls.size() && calls[begun_]->queues(); ++begun_) calls[begun_]->begin();
    // Kernels keep their order, messages too, or the order of an instance's queue would depend on timing.
    collective = std::any_of(calls.begin() + begun_, calls.end(),
                             [](const auto& deferred) { return deferred->collective || deferred->queues(); });
  }

  Outcome advance() override {
    try {
      return step();
    } catch (...) {
      if (running_) state_.abort();  // a user's functor or engine threw, and the call is half done
      error = std::current_exception();
      return Outcome::failed;
    }
  }

  [[nodiscard]] bool has_message_in(const Footprint& range) const override {
    return std::any_of(calls_.begin(), calls_.end(),
                       [&](const auto& deferred) { return deferred->has_message_in(range); });
  }

  void abandon() override {
    error = std::make_exception_ptr(
        Error(ErrorCode::invalid_state, "the communicator was destroyed before the request ended"));
  }

 private:
  Outcome step() {
    for (bool moved = false;; moved = true) {
      if (next_ == calls_.size()) return Outcome::done;
      if (state_.locals.rank_status->failed()) return fail();
      DeferredCall& deferred = *calls_[next_];
      if (!running_ && next_ >= begun_ && (deferred.collective || deferred.queues())) begin(deferred);
      running_ = true;
      const Signal signal = deferred.advance();
      if (signal.outcome == Outcome::failed) return fail();
      if (signal.outcome == Outcome::blocked) {
        if (deferred.is_launched()) {
          state_.listen(deferred.endpoint());
          return moved ? Outcome::moved : Outcome::blocked;
        }
        if (!waiter_.watch(deferred.endpoint(), deferred.call_id(), signal.peer)) return fail();
        if (waiter_.waited() > 20 * microsecond) state_.listen(deferred.endpoint());
        return moved ? Outcome::moved : Outcome::blocked;
      }
      waiter_.reset(deferred.endpoint());
      if (signal.outcome != Outcome::done) continue;
      running_ = false;
      deferred.conclude(true);  // which throws a refusal that all ranks have agreed on
      ++next_;
    }
  }

  /// A kernel that is queued late must not slip into a graph, or out of one.
  void begin(DeferredCall& deferred) {
    if (deferred.queues() && state_.is_capturing() != in_capture_) {
      state_.abort();
      throw Error(ErrorCode::invalid_state,
                  "a capture began or ended while a request on device Views waited behind one on host buffers");
    }
    deferred.begin();
  }

  Outcome fail() {
    if (std::exchange(running_, false)) calls_[next_]->conclude(false);
    error = std::make_exception_ptr(state_.failure());
    return Outcome::failed;
  }

  State& state_;
  std::pmr::vector<std::shared_ptr<DeferredCall>> calls_;
  bool in_capture_;
  std::size_t next_ = 0;
  std::size_t begun_ = 0;  ///< How many were queued at the start.
  bool running_ = false;
  Waiter waiter_;
};

}  // namespace detail

/// A call in progress. It keeps its Views alive. It advances whenever this process tests or waits for any
/// request, or waits in any host call. Dropping it does not stop the call.
class Request {
 public:
  Request() = default;

  /// True once the call has ended. Throws if it failed.
  KOHORT_LAZY
  [[nodiscard]] bool test() {
    if (!task_) return true;
    if (!ended())
      if (const auto progress_queue = task_->progress_queue.lock(); progress_queue && !progress_queue->advance())
        detail::ProgressQueue<>::advance_all();
    if (!ended()) return false;
    if (const std::exception_ptr error = std::exchange(task_, nullptr)->error) std::rethrow_exception(error);
    return true;
  }

  KOHORT_LAZY
  void wait() {
    if (const auto progress_queue = task_ ? task_->progress_queue.lock() : nullptr)
      progress_queue->advance_until([&] { return ended(); });
    static_cast<void>(test());
  }

 private:
  friend struct detail::Access;

  KOHORT_LAZY
  Request(detail::State& state, std::span<const std::shared_ptr<detail::DeferredCall>> calls) {
    if (state.locals.rank_status->failed()) state.throw_failure();
    if (state.host->occupied)
      throw Error(ErrorCode::invalid_state, "a request cannot start inside the work of another call");
    if (state.host->suspended)
      throw Error(ErrorCode::invalid_state, "a request cannot start while the communicator is suspended");
    task_ = detail::make_pooled<detail::Sequence<>>(state, calls);
    state.progress_queue->add(task_);
  }

  [[nodiscard]] bool ended() const { return detail::load_acquire(task_->ended) != 0; }

  std::shared_ptr<detail::Task> task_;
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
  const detail::Task* pending = nullptr;
  Request* ended = nullptr;
  std::size_t index = 0;
  const auto is_settled = [&] {
    index = 0;
    for (Request& request : requests) {
      if (const detail::Task* task = detail::Access::task(request).get()) {
        if (detail::load_acquire(task->ended) != 0) return ended = &request, true;
        pending = task;
      }
      ++index;
    }
    return pending == nullptr;
  };
  // A wait on one communicator advances the others' requests too. One that is gone has ended its own.
  while (!is_settled())
    if (const auto progress_queue = pending->progress_queue.lock()) progress_queue->advance_until(is_settled);
  if (ended == nullptr) return std::nullopt;
  ended->wait();
  return index;
}

}  // namespace kohort
