#pragma once

#include <kohort/call/channel.hpp>
#include <kohort/engine/transfer.hpp>
#include <kohort/engine/waiter.hpp>
#include <kohort/schedule/encoding.hpp>

namespace kohort::detail {

/// Runs an operation without blocking: tile by tile, a transfer for each lane at a time.
/// Every thread of a group has a copy, and they stay in step.
class Execution {
 public:
  KOHORT_OUTLINE Execution(Channel& channel, const Operation& op, ThreadGroup& threads)
      : channel_(&channel), op_(&op), column_(op.first_column) {
    Endpoint& endpoint = channel.endpoint;
    call_id_.signature = op.signature;
    if (threads.leads()) {
      call_id_.call = endpoint.history->begin(op.signature);
      count_up(endpoint.bytes, greater(op.in.bytes(), op.out.bytes()));
      if (channel.settings.observed) began_ = now();
    }
  }

  [[nodiscard]] KOKKOS_FUNCTION const CallId& call_id() const { return call_id_; }

  /// `schedule(call, steps)` emits the algorithm's steps.
  template <Hooks H, class Schedule>
  KOHORT_OUTLINE Signal advance(ThreadGroup& threads, const H& hooks, const Schedule& schedule) {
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
      if (++lane.next < lane.total && lane.next % Channel::window == 0) record(threads, schedule, index);
    }
    if (lanes_[0].next < lanes_[0].total || lanes_[1].next < lanes_[1].total) return result;
    tile_open_ = false;
    column_ += op_->tile;
    return {column_ < op_->end_column ? Outcome::moved : Outcome::done};
  }

  /// For the leader, once advance() has ended one way or the other.
  KOKKOS_FUNCTION void conclude(bool succeeded) const {
    const Endpoint& endpoint = channel_->endpoint;
    if (succeeded) endpoint.history->finish(call_id_.call);
#if !KOHORT_DEVICE_PASS
    if (channel_->settings.observed)
      endpoint.locals->services->observe(endpoint, call_id_, op_->algorithm_name, began_);
#endif
  }

 private:
  struct Lane {
    Transfer transfer;
    int next = 0;
    int total = 0;
    bool running = false;
  };

  [[nodiscard]] KOHORT_INLINE const RecordedStep& next_step(int index) const {
    return channel_->memory.steps[index * Channel::window + lanes_[index].next % Channel::window];
  }

  template <class H>
  KOHORT_OUTLINE bool start(int index, const H& hooks) {
    Lane& lane = lanes_[index];
    const Lane& other = lanes_[1 - index];
    if (lane.next == lane.total) return false;
    const RecordedStep& step = next_step(index);
    if (other.next < other.total && next_step(1 - index).epoch < step.epoch) return false;
    const int ranks = channel_->endpoint.size;
    const auto& own = hooks_for(hooks, step);
    const std::size_t piece =
        static_cast<std::uint32_t>(channel_->endpoint.slot_bytes) / static_cast<std::uint32_t>(own.unit_bytes);
    lane.transfer.start(Courier(channel_->endpoint, index, call_id_), step.step, own, piece);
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
          windows[index] = {channel_->memory.steps + index * Channel::window, Channel::window, lanes_[index].next};
      Steps steps(windows);
      const std::size_t width = lesser(op_->tile, op_->end_column - column_);
      if (width >= op_->call.width()) emit_tile(op_->call, schedule, steps);
      else emit_tile(op_->call.columns(column_, width), schedule, steps);
      for (int index = 0; index < schedule_lanes; ++index) channel_->team.step_totals[index] = windows[index].seen;
    }
    threads.sync();
    for (int index = 0; index < schedule_lanes; ++index) lanes_[index].total = channel_->team.step_totals[index];
    tile_open_ = true;
  }

  template <class Schedule>
  KOHORT_INLINE void emit_tile(const Call& call, const Schedule& schedule, Steps& steps) const {
    // Under the checking option each rank hears from all before it writes, and again before it returns.
    const auto roll_call = [&] { steps({.to = call.group.all(), .from = call.group.all()}); };
    if (channel_->settings.check && column_ == op_->first_column) roll_call();
    if (op_->coding && op_->coding.at_top) {
      const Encoding encoding(op_->collective, call, op_->coding.decodes_last, steps);
      schedule(encoding.call(), steps);
      encoding.finish();
    } else {
      schedule(call, steps);
    }
    if (op_->finish_after || op_->fills_identity)
      steps.record({.with = op_->finish_after ? call.out : Chunks{}, .into = call.out}, true);
    if (channel_->settings.check && column_ + op_->tile >= op_->end_column) roll_call();
  }

  Channel* channel_;
  const Operation* op_;
  CallId call_id_;
  Nanoseconds began_ = 0;

  std::size_t column_;
  bool tile_open_ = false;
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
