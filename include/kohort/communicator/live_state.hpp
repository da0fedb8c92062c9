#pragma once

#include <kohort/execute/flat_messages.hpp>
#include <kohort/host/host_call.hpp>
#include <kohort/host/request.hpp>
#include <kohort/observe/observer.hpp>
#include <kohort/observe/report.hpp>
#include <kohort/state/state.hpp>
#include <mutex>

namespace kohort::detail {

/// A communicator's behaviour: blocking calls, failures, and what it does while it waits.
KOHORT_LAZY
class LiveState final : public State {
 public:
  LiveState() { progress_queue = std::make_shared<ProgressQueue<>>(); }
  LiveState(const LiveState&) = delete;
  LiveState& operator=(const LiveState&) = delete;

  ~LiveState() override {
    if (host == nullptr) return;
    progress_thread.reset();
    if (const std::lock_guard lock(progress_queue->mutex); progress_queue->has_needed_tasks() || has_kernels())
      abandon_call();
    if (progress_queue->has_tasks())
      progress_queue->abandon_all(std::make_exception_ptr(
          Error(ErrorCode::invalid_state, "the communicator was destroyed before the request ended")));
    if (locals.rank_status->failed()) tell_failure();
    else say_farewell();
    store_release(locals.rank_status->left, now());
    if (device_tables) release_device();
    own_port.reset();
    ports.clear();  // their threads use the rest
  }

  void start_observing() {
    observer_ = std::make_unique<Observer<>>(settings.options);
    observed = observer_->active();
  }

  [[nodiscard]] Error error(const Fault& fault) const override { return error_of(fault, settings.options.name); }

  Error failure() override {
    tell_failure();
    recall_buffers();
    return error(locals.rank_status->fault());
  }

  void throw_failure() override {
    for (const auto& port : ports)
      if (port) port->stop();
    if (own_port) own_port->stop();
    throw failure();
  }

  void throw_refusal(const Signature& signature, const ArgumentError& refusal) override {
    throw error(record_refusal(signature, refusal));
  }

  void run(Channel& channel, const Operation& op, ErasedWork work) override {
    if (op.refusal) throw_refusal(op.signature, op.refusal);
    // Threads of the host would leave nobody to do the work meanwhile.
    if (launches(channel, op) && (device_tables || !has_work(work))) {
      if (const ArgumentError refusal = check_launch(*this, op)) throw_refusal(op.signature, refusal);
      launch_alone(op.signature, [&] { launch(op, false); });
      return has_work(work) ? work({}) : void();
    }
    guard(op.signature, true,
          [&](ThreadGroup& alone) { return channel.execute(channel, op, alone, Enclosed{work}.erased()); });
  }

  void deliver(Channel& channel, std::span<Message> messages, ArgumentError refusal, ErasedWork work) override {
    const int count = static_cast<int>(messages.size());
    if (!refusal) refusal = check_messages(messages.data(), count, rank, size);
    if (!refusal) refusal = check_launch(messages);
    if (refusal) refuse_messages(channel, messages, refusal);
    if (on_device(messages)) {
      launch_alone(signature_of(OpCode::message), [&] { launch(messages); });
      return has_work(work) ? work({}) : void();
    }
    if (&channel == host && !has_work(work) && !progress_queue->has_tasks() && takes_inline_messages(channel)) {
      const Attempt attempt = try_one_each_way<Message>(channel, messages);
      if (attempt == Attempt::failed) throw_failure();
      if (attempt == Attempt::done) return;
    }
    guard(signature_of(OpCode::message), false, [&](ThreadGroup& alone) {
      return detail::deliver(channel, messages.data(), count, alone, Enclosed{work}.erased());
    });
  }

  void run_in_turn(const Signature& signature, ErasedWork call) override {
    guard(signature, true, [&](ThreadGroup&) { return call({}), true; });
  }

  void provide_workspace() override { channel_set->provide_workspace(host_workspace_bytes, 1); }

  void provide_launch_workspace(int teams) override try {
    own_port->provide_workspace(team_workspace_bytes, teams);
  } catch (const std::runtime_error& error) {
    abort();  // peers that have their memory are in the call
    throw Error(ErrorCode::unavailable, error.what());
  }

  [[nodiscard]] bool launches(const Channel& channel, const Operation& op) const override {
    if (op.launch != nullptr) return true;
    if (!own_port || on_gpu || &channel != host || op.delegated) return false;
    const OpCode op_code = op_code_in(op.signature);
    const bool users = op_code < OpCode::message || op_code == OpCode::quantized_all_reduce ||
                       op_code == OpCode::quantized_reduce_scatter;
    return users && !form_of(op.collective).private_counts && op.call.bytes() >= least_for_threads();
  }

  std::uint64_t launch(const Operation& op, bool awaited) override {
    const Nanoseconds began = observed ? now() : 0;
    if (op.launch != nullptr) op.launch(*this, op, awaited);
    else launch_operation<HostTeams, ErasedCollective>(*this, op, awaited);
    count_up(host->endpoint.bytes, greater(op.in.bytes(), op.out.bytes()));
    if (observed) observe(host->endpoint, {last_launch_, op.signature}, op.algorithm_name, began);
    return ticket_;
  }

  std::uint64_t launch(std::span<const Message> messages) override {
    messages[0].launch(*this, messages);
    count_up(host->endpoint.messages, 1);
    for (const Message& message : messages)
      count_up(host->endpoint.bytes, message.to != no_rank || message.from != no_rank ? message.sent.bytes() : 0);
    return ticket_;
  }

  void launch_in_turn(const Signature& signature, ErasedWork queue) override {
    static_cast<void>(own_teams());
    run_in_turn(signature, queue);
    if (!on_gpu) report_kernels(true);
  }

  LaunchTicket depart(const Signature& signature, int teams, bool awaited) override {
    LaunchTicket launch_ticket{own_port->table(), last_teams_ = teams, awaited, 0, ++ticket_};
    if (signature == signature_of(OpCode::message)) return launch_ticket;
    const std::uint64_t call =
        host->endpoint.history->begin(Signature(signature).set(Signature::engine(), EngineKind::teams));
    host->endpoint.history->finish(call);
    launch_ticket.skipped = call - std::exchange(last_launch_, call) - 1;
    return launch_ticket;
  }

  /// Teams talk only to their namesakes, so one thread can play them in turn.
  void run_teams(const char* label, int teams, TeamBody body) override {
    const int threads = instance ? instance->threads() : 0;
    if (threads > 0) return instance->run_teams(label, teams, 1, body);
    for (int team = 0; team < teams; ++team) body.run(body.context, team, ThreadGroup());
  }

  void report_kernels(bool only_own) override {
    if (locals.rank_status->failed()) throw_failure();
    Fault first;
    const auto collect = [&](const std::unique_ptr<ChannelSet<>>& port) {
      for (std::size_t team = 0; port && team < port->channels().size(); ++team) {
        const Incident refusal = port->report(team).take_refusal();
        if (first.cause == Cause::none) first = refusal;
        if (refusal.call != 0) notices.tell_refusal(refusal);
      }
    };
    collect(own_port);
    if (!only_own) std::for_each(ports.begin(), ports.end(), collect);
    if (first.cause != Cause::none) throw error(first);
  }

  bool listen(const Endpoint& endpoint) override {
    return notices.listen(endpoint.team >= 0, host->endpoint.history->started());
  }

  bool idle(const Endpoint& endpoint) override {
    if (listen(endpoint)) return true;
    return endpoint.team < 0 &&
           ((progress_queue->has_tasks() && progress_queue->advance()) || ProgressQueue<>::advance_all());
  }

  void abort() override {
    locals.rank_status->fail(host->endpoint.fault(Cause::aborted, {}, rank));
    // Any thread may be here. Where that rules out MPI, the next call or the destructor tells the other hosts.
    if (network && network->safe_at_any_time()) tell_failure();
  }

  void abandon_call() override {
    abort();
    recall_buffers();
  }

  bool diagnose(const Endpoint& endpoint, const CallId& call_id, int peer, Nanoseconds waited, Fault& fault) override {
    if (on_gpu && endpoint.team >= 0) listen(endpoint);
    const Diagnosis diagnosis(endpoint, call_id, peer, waited);
    if (notices.read([&](std::span<const Fault> heard) {
          return (endpoint.launched && call_id.call != 0 && disagrees_on_host(host->endpoint, heard, fault)) ||
                 diagnosis.finds(heard, fault);
        })) {
      if (fault.cause == Cause::timeout && fault.rank == rank && fault.port == endpoint.port)
        fault.found = team_in_call(endpoint, peer) + 1;
      return true;
    }
    fault = endpoint.fault(Cause::in_shrink, call_id, peer);
    return waited >= Diagnosis::overdue && ancestry.is_awaited_in_shrink(rank, peer);
  }

  void observe(const Endpoint& endpoint, const CallId& call_id, const char* algorithm, Nanoseconds began) override {
    observer_->record(endpoint, call_id, algorithm, began);
  }

 private:
  /// A call that is `in_order`, a collective or a kernel, comes after the collective requests that were started before
  /// it. While the lock is held, other threads leave this communicator's requests alone.
  std::unique_lock<std::recursive_mutex> take_turn(const Signature& signature, bool in_order) {
    if ((host->occupied && !locals.rank_status->failed()) || progress_queue->is_polling())
      throw rejection(signature, {Cause::nested});
    std::unique_lock<std::recursive_mutex> lock;
    if (progress_queue->has_tasks()) {
      lock = std::unique_lock(progress_queue->mutex);
      if (in_order)
        progress_queue->advance_until({.collectives = true}, [&] { return !progress_queue->has_collectives(); });
    }
    if (locals.rank_status->failed()) throw_failure();
    if (host->suspended && op_code_in(signature) != OpCode::resume) throw rejection(signature, {Cause::suspended});
    return lock;
  }

  Fault record_refusal(const Signature& signature, const ArgumentError& refusal) {
    const auto turn = take_turn(signature, op_code_in(signature) != OpCode::message);
    const Fault fault = refuse(host->endpoint, signature, refusal);
    if (fault.call != 0) notices.tell_refusal(fault);
    else if (op_code_in(signature) == OpCode::message) store_release(locals.rank_status->refused_message, 1U);
    return fault;
  }

  /// Their turn is taken by a request that nobody waits for, so that the error comes at once.
  [[noreturn]] void refuse_messages(Channel& channel, std::span<Message> messages, const ArgumentError& refusal) {
    const Fault fault = record_refusal(signature_of(OpCode::message), refusal);
    // Without its engine, this rank has no way to the peer.
    if (channel.settings.refusals_take_turns && code_of(refusal.cause) == ErrorCode::invalid_argument) {
      mark_refused(messages.data(), static_cast<int>(messages.size()), rank, size);
      const auto marks = make_pooled<DeferredMessages<>>(*this, channel, messages, nullptr, ArgumentError{});
      const std::shared_ptr<DeferredCall> calls[] = {marks};
      const std::lock_guard lock(progress_queue->mutex);
      if (!marks->refusal) Access::task(Access::make<Request>(*this, std::span(calls)))->expendable = true;
    }
    throw error(fault);
  }

  template <class Call>
  void guard(const Signature& signature, bool in_order, Call&& call) {
    const Region region(profiled ? op_code_name(signature) : nullptr);
    const auto turn = take_turn(signature, in_order);
    ThreadGroup alone;
    if (!aborting_on_throw(*this, [&] { return call(alone); })) throw_failure();
  }

  /// Another team of the peer's port that is in a call which this rank's namesake has not begun, or -1.
  [[nodiscard]] int team_in_call(const Endpoint& endpoint, int peer) const {
    const int local = locals.local_index_of_rank[peer];
    for (const auto& port : ports) {
      if (!port || device_tables || local < 0 || endpoint.team < 0 || port->front().endpoint.port != endpoint.port)
        continue;
      for (const Channel* other : port->channels()) {
        const History& theirs = *other->endpoint.local_histories[local];
        if (theirs.started() > greater(theirs.finished(), other->endpoint.history->started()))
          return other->endpoint.team;
      }
    }
    return -1;
  }

  [[nodiscard]] bool has_kernels() const noexcept {
    try {
      return on_gpu && instance && (ticket_ != 0 || !ports.empty()) && !instance->idle() && kernels_in_calls();
    } catch (const std::exception&) {
      return true;
    }
  }

  /// Kernels of ports cannot be counted.
  [[nodiscard]] bool kernels_in_calls() const {
    for (int team = 0; team < last_teams_; ++team)
      if (!own_port->has_run(team, ticket_)) return true;
    return !ports.empty();
  }

  void release_device() {
    std::vector<std::shared_ptr<Block>> own;
    own.reserve(ports.size() + 1);
    const int index = local_index_of_rank[rank];
    try {
      if (on_gpu && instance && locals.rank_status->failed()) instance->fence();  // an abort ends every wait
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the device has failed, and runs nothing
    }
    ports.push_back(std::move(own_port));
    for (const auto& port : ports)
      if (port) own.push_back(port->device_windows().keep_own(index));
    store_release(locals.rank_status->unmapped, 1U);
    retire_windows(std::move(own), channel_set->window(), local_peers.size());
  }

  void say_farewell() {
    const Endpoint& endpoint = host->endpoint;
    notices.tell_farewell(endpoint.fault(Cause::left, {endpoint.history->finished() + 1, {}}, rank),
                          std::uncaught_exceptions() > exceptions_at_birth_,
                          {endpoint.tickets, static_cast<std::size_t>(size)});
  }

  void tell_failure() { notices.tell_failure(locals.rank_status->fault()); }

  /// MPI may be reading or writing the buffers of a call that has failed.
  void recall_buffers() {
    if (!network) return;
    const std::lock_guard lock(progress_queue->mutex);
    if (network_collectives) network_collectives->recall(locals.timeout);
    for_each_channel_set([&](const ChannelSet<>& set) {
      if (LongMessages* const messages = set.front().endpoint.long_messages) messages->recall(locals.timeout);
    });
  }

  std::unique_ptr<Observer<>> observer_;
  std::uint64_t ticket_ = 0;  ///< That of the last kernel launched.
  int last_teams_ = 0;
  std::uint64_t last_launch_ = 0;  ///< The last host call that was launched.
  int exceptions_at_birth_ = std::uncaught_exceptions();
};

}  // namespace kohort::detail
