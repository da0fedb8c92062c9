#pragma once

#include <condition_variable>
#include <functional>
#include <kohort/engine/endpoint.hpp>
#include <kohort/platform/lazy.hpp>
#include <kohort/platform/process.hpp>
#include <mutex>
#include <thread>
#include <vector>

namespace kohort::detail {

/// A kernel on a device cannot ask why a peer keeps it waiting. It shows the wait in its report, and this thread asks.
KOHORT_LAZY
class Watchdog {
 public:
  /// The endpoints are copies, because the originals are in the device's memory. The thread ends with `on_failure()` if
  /// the communicator has failed.
  Watchdog(std::vector<Endpoint> endpoints, std::function<void()> on_failure)
      : endpoints_(std::move(endpoints)),
        cases_(endpoints_.size()),
        on_failure_(std::move(on_failure)),
        thread_([this] { run(); }) {}
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  ~Watchdog() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    wake_.notify_one();
    thread_.join();
  }

 private:
  struct Case {
    Wait wait;
    Cause cause = Cause::none;
    int strikes = 0;
  };

  void run() {
    use_cores_of_process();
    std::unique_lock lock(mutex_);
    while (!wake_.wait_for(lock, std::chrono::milliseconds(5), [&] { return stopping_; }) &&
           !endpoints_.front().rank_status->failed())
      for (std::size_t i = 0; i < endpoints_.size(); ++i) examine(endpoints_[i], cases_[i]);
    if (endpoints_.front().rank_status->failed()) on_failure_();
  }

  /// A peer may have sent what is awaited just before it gave cause. The team has polled since the first verdict only
  /// once it has shown the same wait twice more.
  static void examine(const Endpoint& endpoint, Case& known) {
    Wait wait;
    if (!endpoint.report->read_wait(wait) || (wait.began == known.wait.began && wait.waited == known.wait.waited))
      return;
    CallId call_id{wait.call, signature_of(OpCode::message)};
    if (wait.call != 0 && !endpoint.history->recall(wait.call, call_id.signature)) return;
    Fault fault;
    const bool found = endpoint.locals->services->diagnose(endpoint, call_id, wait.peer, wait.waited, fault);
    const bool same = wait.began == known.wait.began && wait.peer == known.wait.peer && fault.cause == known.cause;
    known = {wait, fault.cause, !found ? 0 : same ? known.strikes + 1 : 1};
    if (known.strikes >= 3) endpoint.rank_status->fail(fault);
  }

  std::vector<Endpoint> endpoints_;
  std::vector<Case> cases_;
  std::function<void()> on_failure_;
  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace kohort::detail
