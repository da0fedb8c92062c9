#pragma once

// How a call that is made of other calls runs as a request. Its code is written to block, so it is run again from the
// top each time that one of its calls has ended. It passes over those that have, with the work before and during them,
// starts the next, and returns as it would from a failure. Its state lies in the workspace, which is laid out alike on
// each pass.

#include <kohort/core/status.hpp>
#include <kohort/host/deferred_call.hpp>

namespace kohort::detail {

/// One of those calls.
template <class A>
class InnerCall final : public DeferredCollective<> {
 public:
  InnerCall(State& state, Channel& channel, const A& a, const Label& label)
      : DeferredCollective(state, channel),
        reducer_(a.reducer()),
        policy_(a.policy),
        tables_(A::form.uneven ? 4 * static_cast<std::size_t>(state.size) : 0, pool()) {
    prepare(op_, channel, a, reducer_, policy_, tables_.data());
    locate<A>(op_, tables_.data());
    label.apply(op_.signature);
  }

 private:
  Attempt try_inline(const Operation& /*op*/) override { return Attempt::declined; }

  typename A::Reducer reducer_;
  typename A::Policy policy_;
  std::pmr::vector<std::size_t> tables_;  ///< A blocking call fills the channel's before it waits for requests.
};

class Resumption {
 public:
  /// With `only_checks`, a pass ends once the arguments have been checked.
  explicit Resumption(bool only_checks) : only_checks_(only_checks) {}

  [[nodiscard]] bool is_catching_up() const { return passed_ < ended_; }
  /// Only that one may start kernels on the communicator's instance.
  [[nodiscard]] bool is_on_own_thread() const { return std::this_thread::get_id() == thread_; }
  [[nodiscard]] const ArgumentError& refusal() const { return refusal_; }
  /// Null once the last has ended.
  [[nodiscard]] DeferredCall* under_way() const { return call_.get(); }

  [[nodiscard]] bool accept(const ArgumentError& refusal) {
    refusal_ = refusal;
    return !only_checks_ && !refusal;
  }

  template <class A>
  Status call(State& state, const A& a, const Label& label, ErasedWork work) {
    if (is_catching_up()) return ++passed_, Status();
    Channel& channel = channel_for<typename A::Engine>(state, refusal_);
    const auto next = make_pooled<InnerCall<A>>(state, channel, a, label);
    if (!refusal_ && accept(next->operation().refusal)) {
      call_ = next;
      start(work);
    }
    return Status(ErrorCode::aborted);
  }

  /// Moves the call that is under way. Once that is `done`, the next pass is due.
  Signal advance() {
    const Signal signal = has_ended() ? Signal{last_} : call_->advance();
    if (signal.outcome != Outcome::done) return signal;
    std::exchange(call_, nullptr)->conclude(true);
    ++ended_;
    passed_ = 0;
    return signal;
  }

 private:
  [[nodiscard]] bool has_ended() const { return last_ == Outcome::done || last_ == Outcome::failed; }

  void start(ErasedWork work) {
    call_->begin();
    last_ = Outcome::blocked;
    const auto poll = [&] {
      while (!has_ended() && (last_ = call_->advance().outcome) != Outcome::blocked) {
      }
    };
    poll();
    work(Progress::of(poll));
  }

  std::shared_ptr<DeferredCall> call_;
  std::size_t ended_ = 0;
  std::size_t passed_ = 0;
  std::thread::id thread_ = std::this_thread::get_id();
  ArgumentError refusal_;
  Outcome last_ = Outcome::blocked;
  bool only_checks_;
};

}  // namespace kohort::detail
