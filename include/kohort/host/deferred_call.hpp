#pragma once

// Calls that are kept for later, by a request or a plan.

#include <kohort/host/host_call.hpp>
#include <kohort/host/overlap_search.hpp>
#include <optional>
#include <span>
#include <thread>
#include <tuple>

namespace kohort::detail {

/// Another buffer to use in place of a recorded one.
struct Replacement {
  Memory recorded;
  Memory substitute;

  [[nodiscard]] bool names(const Memory& memory) const {
    return memory.size == recorded.size && memory.element_bytes == recorded.element_bytes &&
           memory.data == recorded.data && aliases(memory, recorded, 0);
  }
};
using Replacements = std::span<const Replacement>;

KOHORT_LAZY
ArgumentError substitute(Memory& memory, Replacements replacements, Cause wrong_size) {
  for (const Replacement& r : replacements) {
    if (!r.names(memory)) continue;
    if (r.substitute.size != memory.size) return {wrong_size, memory.size, r.substitute.size};
    if (const ArgumentError refusal = check_shapes(memory, r.substitute, true, 0)) return refusal;
    memory = r.substitute;
    break;
  }
  return {};
}

/// A buffer of a call with `along` as it was given, which is how a replacement names it.
struct GivenBuffer {
  Memory memory;
  Rearrangement rearrange;

  /// `arranged` is the call's form of it.
  KOHORT_LAZY
  ArgumentError replace(Memory& arranged, Replacements replacements, Cause wrong_size) const {
    if (arranged.data == nullptr) return {};
    arranged = memory;
    if (const ArgumentError refusal = substitute(arranged, replacements, wrong_size)) return refusal;
    if (memory.axes < 2) return {};
    if (arranged.axes != memory.axes)
      return {Cause::axes, static_cast<std::uint64_t>(memory.axes), static_cast<std::uint64_t>(arranged.axes)};
    rearrange(arranged);
    return {};
  }
};

/// One call, ready to run any number of times.
class DeferredCall {
 public:
  DeferredCall(State& state, Channel& channel, bool is_collective)
      : collective(is_collective), state_(state), channel_(channel) {}
  DeferredCall(const DeferredCall&) = delete;
  DeferredCall& operator=(const DeferredCall&) = delete;
  virtual ~DeferredCall() = default;

  [[nodiscard]] virtual bool uses(const Replacement& replacement) const = 0;
  [[nodiscard]] virtual bool has_message_in(const Footprint& /*range*/) const { return false; }
  /// Null unless it is messages that have begun on the host.
  [[nodiscard]] virtual const MessageBatch* message_batch() const { return nullptr; }

  /// Blocks.
  virtual void run(Replacements replacements) = 0;

  /// Whether `begin` launches a kernel, which keeps its own order among others.
  [[nodiscard]] virtual bool queues() const = 0;
  /// Takes its turn. Then `advance` until it ends, and `conclude`.
  virtual void begin() = 0;
  virtual Signal advance() = 0;
  virtual void conclude(bool succeeded) = 0;
  [[nodiscard]] virtual const CallId& call_id() const = 0;

  [[nodiscard]] const Endpoint& endpoint() const { return channel_.endpoint; }

  const bool collective;
  std::shared_ptr<const void> kept_range;  ///< A plan's input that was given as a temporary.
  bool borrows = false;                    ///< It uses a range, which it cannot keep alive.

  /// Its waits are a kernel's, which bounds them.
  [[nodiscard]] bool is_launched() const { return ticket_ != 0; }

 protected:
  /// A kernel that goes into a graph runs when the graph does, so there is nothing to wait for.
  void await_kernel(std::uint64_t ticket) {
    ticket_ = ticket;
    captured_ = state_.is_capturing();
    starter_ = std::this_thread::get_id();
    asked_at_ = now();
  }

  [[nodiscard]] Signal landing(int teams) {
    if (captured_ || state_.has_landed(ticket_, teams))
      return {state_.locals.rank_status->failed() ? Outcome::failed : Outcome::done};
    // A kernel that the device has given up on never lands. Another thread's question could meet a capture.
    if (state_.on_gpu && std::this_thread::get_id() == starter_ && now() - asked_at_ > second) {
      asked_at_ = now();
      if (!state_.is_capturing()) static_cast<void>(state_.instance->idle());
    }
    return {Outcome::blocked};
  }
  State& state_;
  Channel& channel_;
  ThreadGroup alone_;

 private:
  std::uint64_t ticket_ = 0;
  Nanoseconds asked_at_ = 0;
  std::thread::id starter_;
  bool captured_ = false;
};

KOHORT_LAZY
class DeferredCollective : public DeferredCall {
 public:
  DeferredCollective(State& state, Channel& channel) : DeferredCall(state, channel, true) {}

  [[nodiscard]] const Operation& operation() const { return op_; }
  [[nodiscard]] bool uses(const Replacement& r) const override {
    return r.names(given_ ? given_->in.memory : op_.in) || r.names(given_ ? given_->out.memory : op_.out) ||
           (has_side_ && r.names(op_.coding.side));
  }

  void run(Replacements replacements) override {
    if (replacements.empty()) return run(op_);
    Operation op = op_;
    op.refusal = given_ ? given_->in.replace(op.in, replacements, Cause::input_size)
                        : substitute(op.in, replacements, Cause::input_size);
    if (!op.refusal)
      op.refusal = given_ ? given_->out.replace(op.out, replacements, Cause::output_size)
                          : substitute(op.out, replacements, Cause::output_size);
    if (!op.refusal && has_side_) op.refusal = substitute(op.coding.side, replacements, Cause::input_size);
    if (!op.refusal && has_side_) op.refusal = check_side(op);
    if (!op.refusal && !in_place_ && op.coding.where != Coded::inputs)
      op.refusal = op.collective == Collective::all_to_all_v && overlap(op.in, op.out) && !overlap(op_.in, op_.out)
                       ? ArgumentError{Cause::overlap}
                       : check_overlap(op);
    run(op);
  }

  /// Threads of the host take only blocking calls.
  [[nodiscard]] bool queues() const override { return op_.launch != nullptr; }
  void begin() override {
    if (queues()) await_kernel(state_.launch(op_, true));
    else execution_.emplace(channel_, op_, alone_);
  }
  Signal advance() override {
    if (is_launched()) return landing(state_.own_teams());
    return execution_->advance(alone_, erased_hooks(channel_, op_), ErasedSchedule{op_});
  }
  void conclude(bool succeeded) override {
    if (execution_) execution_->conclude(succeeded);
  }
  [[nodiscard]] const CallId& call_id() const override { return execution_->call_id(); }

 protected:
  virtual Attempt try_inline(const Operation& op) = 0;

  struct Given {
    GivenBuffer in;
    GivenBuffer out;
  };

  Operation op_;
  std::optional<Given> given_;  ///< Only for a call with `along`.
  bool in_place_ = false;
  bool has_side_ = false;

 private:
  void run(const Operation& op) {
    const Attempt attempt = op.refusal || op.launch != nullptr || state_.progress_queue->has_tasks()
                                ? Attempt::declined
                                : aborting_on_throw(state_, [&] { return try_inline(op); });
    if (attempt == Attempt::failed) state_.throw_failure();
    if (attempt == Attempt::declined) state_.run(channel_, op, {});
  }

  std::optional<Execution> execution_;
};

/// A View is kept alive. A range is the caller's to keep.
template <class B>
auto keep([[maybe_unused]] const B& buffer) {
  if constexpr (View<B>) return buffer;
  else return nullptr;
}

template <class A>
class TypedDeferredCall final : public DeferredCollective<> {
 public:
  TypedDeferredCall(State& state, Channel& channel, const A& a, const ArgumentError& no_engine)
      : DeferredCollective(state, channel),
        in_(keep(a.in)),
        out_(keep(a.out)),
        reducer_(a.reducer()),
        policy_(a.policy),
        tables_(A::form.uneven ? 4 * static_cast<std::size_t>(state.size) : 0, pool()) {
    prepare(op_, channel, a, reducer_, policy_, tables_.data());
    locate<A>(op_, tables_.data());
    if (!op_.refusal) op_.refusal = check_launch(state, op_);
    if (no_engine) op_.refusal = no_engine;
    in_place_ = A::in_place;
    if constexpr (AlongAnAxis<typename A::In> || AlongAnAxis<typename A::Out>) {
      const PeerAxes axes(a, static_cast<std::size_t>(state.size));
      given_ = Given{{{}, axes.in}, {{}, axes.out}};
      describe(given_->in.memory, a.in);
      describe(given_->out.memory, a.out);
    }
    has_side_ = A::coded && !op_.refusal && op_.coding.side.size > 0;
  }

 private:
  Attempt try_inline([[maybe_unused]] const Operation& op) override {
    if constexpr (MayBeShort<A> && MayBeOneShot<typename A::Algorithm>) {
      if (op.is_one_shot && op.in.contiguous() && op.out.contiguous())
        return run_short<A>(channel_, op, reducer_, algorithm::OneShot{}, ~std::size_t{0});
    }
    return Attempt::declined;
  }

  decltype(keep(std::declval<const typename A::In&>())) in_;
  decltype(keep(std::declval<const typename A::Out&>())) out_;
  typename A::Reducer reducer_;
  typename A::Policy policy_;
  std::pmr::vector<std::size_t> tables_;
};

KOHORT_LAZY
class DeferredMessages final : public DeferredCall {
 public:
  DeferredMessages(State& state, Channel& channel, std::span<const Message> messages, std::shared_ptr<void> views,
                   const ArgumentError& no_engine)
      : DeferredCall(state, channel, false),
        addressed_(messages.begin(), messages.end(), pool()),
        messages_(addressed_, pool()),
        views_(std::move(views)),
        refusal(no_engine ? no_engine : check_messages(messages_.data(), count(), state.rank, state.size)) {
    if (!refusal) refusal = check_launch(messages_);
    if (!refusal && !addressed_.empty()) addressed_[0].overlap = Message::Overlap::none;
  }

  [[nodiscard]] bool uses(const Replacement& r) const override {
    return std::any_of(addressed_.begin(), addressed_.end(),
                       [&](const Message& message) { return r.names(message.sent); });
  }

  void run(Replacements replacements) override {
    std::pmr::vector<Message> messages(addressed_, pool());
    ArgumentError wrong;
    if (std::any_of(replacements.begin(), replacements.end(), [&](const Replacement& r) { return uses(r); })) {
      for (Message& message : messages) {
        if (!wrong)
          wrong =
              substitute(message.sent, replacements, message.to != no_rank ? Cause::input_size : Cause::output_size);
        message.received = message.sent;
      }
      messages[0].overlap = overlap_among(messages);
    }
    state_.deliver(channel_, messages, wrong, {});
  }

  [[nodiscard]] bool has_message_in(const Footprint& range) const override {
    return std::any_of(addressed_.begin(), addressed_.end(),
                       [&](const Message& message) { return message.sent.footprint().meets(range); });
  }

  [[nodiscard]] const MessageBatch* message_batch() const override { return batch_ ? &*batch_ : nullptr; }

  [[nodiscard]] bool queues() const override { return on_device(messages_); }
  void begin() override {
    if (queues()) await_kernel(state_.launch(messages_));
    else batch_.emplace(channel_, messages_.data(), count(), alone_);
  }
  Signal advance() override { return is_launched() ? landing(1) : batch_->advance(alone_); }
  void conclude(bool /*succeeded*/) override {
    if (batch_) batch_->conclude();
  }
  [[nodiscard]] const CallId& call_id() const override { return batch_->call_id(); }

 private:
  [[nodiscard]] int count() const { return static_cast<int>(addressed_.size()); }

  std::pmr::vector<Message> addressed_;
  std::pmr::vector<Message> messages_;
  std::shared_ptr<void> views_;
  std::optional<MessageBatch> batch_;

 public:
  ArgumentError refusal;
};

}  // namespace kohort::detail
