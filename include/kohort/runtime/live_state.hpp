#pragma once

#include <kohort/runtime/host_call.hpp>
#include <kohort/runtime/observer.hpp>
#include <kohort/runtime/report.hpp>
#include <kohort/runtime/state.hpp>
#include <mutex>

namespace kohort::detail {

/// A communicator's behaviour: blocking calls, failures, and what it does while it waits.
KOHORT_LAZY
class LiveState final : public State {
 public:
  LiveState() { agenda = std::make_shared<Agenda<>>(); }
  LiveState(const LiveState&) = delete;
  LiveState& operator=(const LiveState&) = delete;

  ~LiveState() override {
    if (host == nullptr) return;
    if (const std::lock_guard lock(agenda->mutex); agenda->has_tasks()) abort();
    agenda->abandon_all();
    // Ranks on other hosts are told only of an untimely end.
    if (roster.board->failed()) tell_failure();
    else if (std::uncaught_exceptions() > exceptions_at_birth_)
      notify(host->channel.fault(Cause::left, {host->channel.history->finished() + 1, {}}, rank));
    store_release(roster.board->left, now());
    ports.clear();  // their proxies use the rest
  }

  void start_observing() {
    observer_ = std::make_unique<Observer<>>(settings.options);
    observed = observer_->active();
  }

  [[nodiscard]] Error error(const Fault& fault) const override { return error_of(fault, settings.options.name); }

  Error failure() override {
    tell_failure();
    return error(roster.board->fault());
  }

  void throw_failure() override {
    for (const auto& port : ports)
      if (port) port->stop();
    throw failure();
  }

  void throw_refusal(const Signature& signature, const Refusal& refusal) override {
    const auto turn = take_turn(signature);
    const Fault fault = refuse(host->channel, signature, refusal);
    if (fault.call != 0) notify(fault);
    throw error(fault);
  }

  void run(Station& station, const Operation& op, ErasedWork work) override {
    if (op.refusal) throw_refusal(op.signature, op.refusal);
    guard(op.signature, [&](Crew& alone) { return station.execute(station, op, alone, work); });
  }

  void deliver(Station& station, std::span<Letter> letters, Refusal refusal, ErasedWork work) override {
    const int count = static_cast<int>(letters.size());
    if (!refusal) refusal = check_letters(letters.data(), count, rank, size);
    if (refusal) throw_refusal(signature_of(Verb::message), refusal);
    guard(signature_of(Verb::message),
          [&](Crew& alone) { return detail::deliver(station, letters.data(), count, alone, work); });
  }

  void provide_workspace() override { fabric->provide_workspace(host_workspace_bytes); }

  bool listen(const Channel& channel) override {
    Fault notice;
    if (!network || !network->poll(channel.team >= 0, notice)) return false;
    const std::lock_guard lock(notices_mutex_);
    // A refusal matters only while its call does.
    std::erase_if(notices_, [&](const Fault& f) {
      return is_refusal(f) && f.team < 0 && f.call < host->channel.history->started();
    });
    notices_.push_back(notice);
    return true;
  }

  bool idle(const Channel& channel) override {
    if (listen(channel)) return true;
    return channel.team < 0 && ((agenda->has_tasks() && agenda->advance()) || Agenda<>::advance_all());
  }

  void abort() override {
    roster.board->fail(host->channel.fault(Cause::aborted, {}, rank));
    // Any thread may be here. Where that rules out MPI, the next call or the destructor tells the other hosts.
    if (network && network->safe_at_any_time()) tell_failure();
  }

  bool diagnose(const Channel& channel, const Stamp& stamp, int peer, Nanoseconds waited, Fault& fault) override {
    const Diagnosis diagnosis(channel, stamp, peer, waited);
    const std::lock_guard lock(notices_mutex_);
    return diagnosis.finds(notices_, fault);
  }

  void observe(const Channel& channel, const Stamp& stamp, const char* algorithm, Nanoseconds began) override {
    observer_->record(channel, stamp, algorithm, began);
  }

 private:
  /// A collective comes after the collective requests that were started before it. While the lock is held,
  /// other threads leave this communicator's requests alone.
  std::unique_lock<std::recursive_mutex> take_turn(const Signature& signature) {
    const auto verb = static_cast<Verb>(signature.get(Signature::verb()));
    if (host->occupied && !roster.board->failed()) throw rejection(signature, {Cause::nested});
    std::unique_lock<std::recursive_mutex> lock;
    if (agenda->has_tasks()) {
      lock = std::unique_lock(agenda->mutex);
      if (verb != Verb::message) agenda->advance_until([&] { return !agenda->has_collectives(); });
    }
    if (roster.board->failed()) throw_failure();
    if (host->suspended && verb != Verb::resume) throw rejection(signature, {Cause::suspended});
    return lock;
  }

  template <class Call>
  void guard(const Signature& signature, Call&& call) {
    const Region region(profiled ? verb_name(signature) : nullptr);
    const auto turn = take_turn(signature);
    Crew alone;
    if (!aborting_on_throw(*this, [&] { return call(alone); })) throw_failure();
  }

  void tell_failure() {
    if (roster.board->fault().rank == rank && compare_and_set(failure_told_, 0U, 1U)) notify(roster.board->fault());
  }

  std::unique_ptr<Observer<>> observer_;
  std::uint32_t failure_told_ = 0;
  int exceptions_at_birth_ = std::uncaught_exceptions();
  std::mutex notices_mutex_;
  std::vector<Fault> notices_;
};

}  // namespace kohort::detail
