#pragma once

#include <kohort/call/channel.hpp>
#include <kohort/engine/transfer.hpp>
#include <kohort/engine/waiter.hpp>
#include <kohort/execute/delegation.hpp>
#include <kohort/execute/tiles.hpp>
#include <kohort/schedule/encoding.hpp>

namespace kohort::detail {

/// A call's entries in the history, the counters and the log. Only the leader's copy has the call's number.
struct CallRecord {
  CallId call_id;
  Nanoseconds began = 0;

  KOHORT_INLINE CallRecord(Channel& channel, const Operation& op, const ThreadGroup& threads)
      : call_id{0, op.signature} {
    if (!threads.leads()) return;
    call_id.call = channel.endpoint.history->begin(op.signature);
    count_up(channel.endpoint.bytes, greater(op.in.bytes(), op.out.bytes()));
    if (channel.settings.observed) began = now();
  }

  KOHORT_INLINE void conclude(const Channel& channel, [[maybe_unused]] const Operation& op, bool succeeded) const {
    const Endpoint& endpoint = channel.endpoint;
    if (succeeded) endpoint.history->finish(call_id.call);
#if !KOHORT_DEVICE_PASS
    if (channel.settings.observed) endpoint.locals->services->observe(endpoint, call_id, op.algorithm_name, began);
#endif
  }
};

/// The resumable executor. It runs an operation without blocking: tile by tile, a transfer for each lane at a time.
/// Every thread of a group has a copy, and they stay in step.
class Execution {
 public:
  KOHORT_OUTLINE Execution(Channel& channel, const Operation& op, ThreadGroup& threads)
      : channel_(&channel), op_(&op), record_(channel, op, threads), column_(op.first_column) {}

  [[nodiscard]] KOKKOS_FUNCTION const CallId& call_id() const { return record_.call_id; }

  /// `schedule(call, steps)` emits the algorithm's steps.
  template <Hooks H, class Schedule>
  KOHORT_OUTLINE Signal advance(ThreadGroup& threads, const H& hooks, const Schedule& schedule) {
#if !KOHORT_DEVICE_PASS
    if (delegated_) return await_network();
#endif
    if (!tile_open_) record(threads, schedule, -1);
    Signal result{Outcome::blocked};
    for (int index = schedule_lanes - 1; index >= 0; --index) {
      Lane& lane = lanes_[index];
      if (!lane.running && !start(index, hooks)) continue;
      const Signal signal = lane.transfer.advance(threads, hooks_for(hooks, next_step(index)));
      if (signal.outcome == Outcome::failed) return signal;
      if (signal.outcome == Outcome::blocked) result.peer = signal.peer;
      else result.outcome = Outcome::moved;
      if (signal.outcome != Outcome::done) continue;
      lane.running = false;
      if (++lane.next < lane.total && (lane.next & (window() - 1)) == 0) record(threads, schedule, index);
    }
    if (lanes_[0].next < lanes_[0].total || lanes_[1].next < lanes_[1].total) return result;
    tile_open_ = false;
    column_ += op_->tile;
#if !KOHORT_DEVICE_PASS
    if (op_->delegated) return delegate();
#endif
    return {column_ < op_->end_column ? Outcome::moved : Outcome::done};
  }

  /// For the leader, once advance() has ended one way or the other.
  KOKKOS_FUNCTION void conclude(bool succeeded) const { record_.conclude(*channel_, *op_, succeeded); }

 private:
  struct Lane {
    Transfer transfer;
    int next = 0;
    int total = 0;
    bool running = false;
  };

  __attribute__((noinline)) Signal delegate() {
    Delegation(*channel_, *op_).start();
    delegated_ = true;
    return {Outcome::moved};
  }

  /// The wait is put down to a remote peer, since a local one that has finished owes this rank nothing.
  [[nodiscard]] __attribute__((noinline)) Signal await_network() const {
    if (Delegation(*channel_, *op_).finish()) return {};
    int peer = 0;
    while (!channel_->endpoint.is_relayed(peer)) ++peer;
    return {Outcome::blocked, peer};
  }

  [[nodiscard]] KOHORT_INLINE int window() const { return channel_->memory.window; }

  [[nodiscard]] KOHORT_INLINE const RecordedStep& next_step(int index) const {
    return channel_->memory.steps[index * window() + (lanes_[index].next & (window() - 1))];
  }

  template <class H>
  KOHORT_OUTLINE bool start(int index, const H& hooks) {
    Lane& lane = lanes_[index];
    const Lane& other = lanes_[1 - index];
    if (lane.next == lane.total) return false;
    const RecordedStep& step = next_step(index);
    if (other.next < other.total && next_step(1 - index).epoch < step.epoch) return false;
    const int ranks = channel_->endpoint.size;
    lane.transfer.start(channel_->endpoint, index, call_id(), step.step, hooks_for(hooks, step));
    if (skips_empty_blocks(*op_, channel_->settings.check) && !step.finishing) lane.transfer.skip_empty_messages();
    if (step.finishing ||
        (op_->finish_in_fold && lane.transfer.operands() == ranks && !step.step.into.per_peer && step.step.into))
      lane.transfer.finish_for(ranks);
    lane.running = true;
    return true;
  }

  /// Fills the window of one lane, or with -1 those of both for a new tile.
  template <class Schedule>
  KOHORT_OUTLINE void record(ThreadGroup& threads, const Schedule& schedule, int only) {
    if (only < 0) lanes_[0].next = lanes_[1].next = 0;
    threads.sync();  // nobody still reads the steps that are there
    if (threads.leads()) {
      StepWindow windows[schedule_lanes];
      for (int index = 0; index < schedule_lanes; ++index)
        if (only < 0 || only == index)
          windows[index] = {channel_->memory.steps + index * window(), window(), lanes_[index].next};
      Steps steps(windows);
      const auto encoded = [&](const Call& call, Steps& recorder) {
        if (!op_->coding || !op_->coding.at_top) return schedule(call, recorder);
        const Encoding encoding(op_->collective, call, op_->coding.decodes_last, recorder);
        schedule(encoding.call(), recorder);
        encoding.finish();
      };
      emit_tile(op_->call, *op_, column_, channel_->settings.check, encoded, steps);
      for (int index = 0; index < schedule_lanes; ++index) channel_->team.step_totals[index] = windows[index].seen;
    }
    threads.sync();
    for (int index = 0; index < schedule_lanes; ++index) lanes_[index].total = channel_->team.step_totals[index];
    tile_open_ = true;
  }

  Channel* channel_;
  const Operation* op_;
  CallRecord record_;
  std::size_t column_;
  bool tile_open_ = false;
  bool delegated_ = false;
  Lane lanes_[schedule_lanes];
};

/// The blocking call: a loop over `advance`. False if the communicator failed.
template <class Advance, class CallIdOf>
KOHORT_INLINE bool drive(ThreadGroup& threads, const Endpoint& endpoint, Advance&& advance, CallIdOf&& call_id) {
  for (Waiter waiter;;) {
    const Signal signal = advance();
    if (signal.outcome != Outcome::blocked) {
      if (threads.leads()) waiter.reset(endpoint);
      if (signal.outcome != Outcome::moved) return signal.outcome == Outcome::done;
    } else if (threads
                   .agree([&] {
                     return Signal{waiter.pause(endpoint, call_id(), signal.peer) ? Outcome::blocked : Outcome::failed};
                   })
                   .outcome == Outcome::failed) {
      return false;
    }
  }
}

/// The same, but that `work` runs once the call has gone as far as it can without waiting.
template <class Advance, class CallIdOf, class W>
KOHORT_INLINE bool drive(ThreadGroup& threads, const Endpoint& endpoint, Advance&& advance, CallIdOf&& call_id,
                         [[maybe_unused]] const W& work) {
  if constexpr (!std::same_as<W, NoWork>) {
    if (has_work(work)) {
      Outcome last = Outcome::blocked;
      const auto poll = [&] {
        while (last != Outcome::done && last != Outcome::failed && (last = advance().outcome) != Outcome::blocked) {
        }
      };
      poll();
      work(Progress::of(poll));
      if (last != Outcome::blocked) return last == Outcome::done;
    }
  }
  return drive(threads, endpoint, advance, call_id);
}

template <Hooks H, class Schedule, class W>
KOHORT_OUTLINE bool execute(Channel& channel, const Operation& op, ThreadGroup& threads, const H& hooks,
                            const Schedule& schedule, const W& work) {
  Execution execution(channel, op, threads);
  const bool succeeded = drive(
      threads, channel.endpoint, [&] { return execution.advance(threads, hooks, schedule); },
      [&] { return execution.call_id(); }, work);
  if (threads.leads()) execution.conclude(succeeded);
  return succeeded;
}

KOHORT_INLINE PlainBuffers buffers_of(const Channel& channel, const Operation& op) {
  return {&op.in, &op.out, channel.memory.scratch, channel.memory.scratch_bytes, op.call.context.unit_bytes};
}

KOHORT_INLINE HostHooks erased_hooks(const Channel& channel, const Operation& op) {
  return {{buffers_of(channel, op), op.reducer, op.fold}, op.coding ? &op.coding : nullptr, &op.coding.coder};
}

template <class R>
KOHORT_INLINE auto typed_hooks(const Channel& channel, const Operation& op, const R& reducer) {
  if constexpr (requires { reducer.coder; })
    return CodedHooks<TypedHooks<typename R::Plain>, typename R::Coder>{
        {buffers_of(channel, op), reducer}, op.coding ? &op.coding : nullptr, &reducer.coder};
  else return TypedHooks<R>{buffers_of(channel, op), reducer};
}

struct ErasedSchedule {
  const Operation& op;
  KOKKOS_FUNCTION void operator()(const Call& call, Steps& steps) const { op.emit(op, call, steps); }
};

}  // namespace kohort::detail
