#pragma once

// The work behind a request.

#include <kohort/execute/flat_messages.hpp>
#include <kohort/host/deferred_call.hpp>

namespace kohort::detail {

/// Bounds the wait for a task.
class TaskWaiter {
 public:
  /// Call after each fruitless poll while it is awaited. False once the communicator has failed. A message that is
  /// `in_line` is not waiting for its peer as long as those before it move.
  bool watch(State& state, const Endpoint& endpoint, const CallId& call_id, int peer, bool in_line) {
    if (const std::uint64_t moves = state.progress_queue->moves(); in_line && std::exchange(moves_, moves) != moves)
      reset(endpoint);
    if (++polls_ <= eager_polls) return true;
    if (!waiter_.watch(endpoint, call_id, peer)) return false;
    if (waiter_.waited() > 20 * microsecond) state.listen(endpoint);
    return true;
  }

  void reset(const Endpoint& endpoint) {
    if (std::exchange(polls_, 0) > eager_polls) waiter_.reset(endpoint);
  }

 private:
  static constexpr unsigned eager_polls = 2;

  Waiter waiter_;
  std::uint64_t moves_ = 0;
  std::uint64_t polls_ = 0;
};

/// Runs calls one after another, without blocking.
KOHORT_LAZY
class Sequence final : public Task {
 public:
  Sequence(State& state, std::span<const std::shared_ptr<DeferredCall>> calls)
      : state_(state), calls_(calls.begin(), calls.end(), pool()), in_capture_(state.is_capturing()) {
    // Messages take their places in line now, so that later ones cannot overtake them.
    for (const auto& deferred : calls)
      if (!deferred->collective && !deferred->queues()) deferred->begin();
    // A list of kernels is queued at once, unless it must follow earlier calls that are not queued yet.
    if (!state.progress_queue->has_collectives())
      for (; begun_ < calls.size() && calls[begun_]->queues(); ++begun_) calls[begun_]->begin();
    // Kernels keep their order, messages too, or the order of an instance's queue would depend on timing.
    collective = std::any_of(calls.begin() + begun_, calls.end(),
                             [](const auto& deferred) { return deferred->collective || deferred->queues(); });
    uses_relay = std::any_of(calls.begin(), calls.end(),
                             [](const auto& deferred) { return deferred->endpoint().relay != nullptr; });
  }

  Outcome advance(bool awaited) override {
    try {
      return step(awaited);
    } catch (...) {
      if (running_) state_.abandon_call();  // a user's functor or engine threw, and the call is half done
      error = std::current_exception();
      return Outcome::failed;
    }
  }

  [[nodiscard]] bool has_message_in(const Footprint& range) const override {
    return std::any_of(calls_.begin(), calls_.end(),
                       [&](const auto& deferred) { return deferred->has_message_in(range); });
  }

  void list_turns(std::vector<MessageTurn>& turns) const override {
    if (const MessageBatch* batch = lone_batch())
      batch->for_each_ticket(
          [&](const std::uint32_t& served, std::uint32_t ticket) { turns.push_back({&served, ticket}); });
  }

  [[nodiscard]] bool is_in_line() const override { return lone_batch() != nullptr && lone_batch()->is_in_line(); }

 private:
  [[nodiscard]] const MessageBatch* lone_batch() const {
    return calls_.size() == 1 ? calls_[0]->message_batch() : nullptr;
  }

  Outcome step(bool awaited) {
    for (bool moved = false;; moved = true) {
      if (next_ == calls_.size()) return Outcome::done;
      if (state_.locals.rank_status->failed()) return fail();
      DeferredCall& deferred = *calls_[next_];
      if (!running_ && next_ >= begun_ && (deferred.collective || deferred.queues())) begin(deferred);
      running_ = true;
      const Signal signal = deferred.advance();
      if (signal.outcome == Outcome::failed) return fail();
      if (signal.outcome == Outcome::blocked) {
        if (awaited && deferred.is_launched()) state_.listen(deferred.endpoint());
        else if (awaited && !waiter_.watch(state_, deferred.endpoint(), deferred.call_id(), signal.peer, is_in_line()))
          return fail();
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
  TaskWaiter waiter_;
};

/// A send or a receive of one piece on a flat buffer of the host. Programs start these by the thousand, so it is one
/// small allocation. On the wire it is like any other message.
KOHORT_LAZY
class ShortMessage : public Task {
 public:
  /// Whether a message is such a one, with nothing wrong with it.
  static bool takes(const State& state, const FlatMessage& message) {
    const int peer = greater(message.to, message.from);
    return (message.to == no_rank) != (message.from == no_rank) && peer >= 0 && peer < state.size &&
           peer != state.rank && message.bytes <= short_message_bytes &&
           message.bytes < state.host->settings.short_below;
  }

  ShortMessage(State& state, const FlatMessage& message)
      : state_(state), message_(message), line_(endpoint().tickets[peer()]), ticket_(line_.issued[side()]++) {
    uses_relay = endpoint().relay != nullptr;
    count_up(endpoint().bytes, message.bytes);
    count_up(endpoint().messages, 1);
  }

  Outcome advance(bool awaited) override try {
    if (endpoint().rank_status->failed()) return fail();
    in_line_ = line_.served[side()] != ticket_;
    if (!in_line_ && move()) {
      ++line_.served[side()];
      waiter_.reset(endpoint());
      return Outcome::done;
    }
    if (!in_line_ && link().pump()) return Outcome::moved;
    return !awaited || waiter_.watch(state_, endpoint(), {0, message_.signature}, peer(), in_line_) ? Outcome::blocked
                                                                                                    : fail();
  } catch (...) {
    state_.abandon_call();  // MPI has reported an error
    error = std::current_exception();
    return Outcome::failed;
  }

  [[nodiscard]] bool has_message_in(const Footprint& range) const override { return message_.footprint().meets(range); }
  void list_turns(std::vector<MessageTurn>& turns) const override { turns.push_back({&line_.served[side()], ticket_}); }
  [[nodiscard]] bool is_in_line() const override { return in_line_; }

 private:
  [[nodiscard]] Endpoint& endpoint() const { return state_.host->endpoint; }
  [[nodiscard]] NativeLink link() const { return {endpoint(), message_lane}; }
  [[nodiscard]] int side() const { return message_.to != no_rank ? 0 : 1; }
  [[nodiscard]] int peer() const { return greater(message_.to, message_.from); }

  /// True once the message has gone, or come.
  bool move() {
    const std::size_t bytes = message_.bytes;
    const Piece piece{
        Envelope::of({0, message_.signature}, bytes), bytes, 0, bytes, {.is_short = true, .plain_copy = true}};
    if (side() == 1) {
      const Slot slot = receive_checked(link(), endpoint(), 0, peer(), piece);
      if (slot) copy_few_bytes(message_.data, slot.data, bytes);
      return slot && link().release(peer(), piece);
    }
    if (!posted_) {
      const Slot slot = link().acquire(peer(), piece);
      if (!slot) return false;
      link().fill(peer(), piece, slot.data, message_.data);
      link().post(peer(), piece);
      posted_ = true;
    }
    return link().settled(peer());
  }

  Outcome fail() {
    error = std::make_exception_ptr(state_.failure());
    return Outcome::failed;
  }

  State& state_;
  FlatMessage message_;
  MessageTickets& line_;
  std::uint32_t ticket_;
  bool in_line_ = false;
  bool posted_ = false;
  TaskWaiter waiter_;
};

/// The same, with what keeps its buffer alive.
template <class Kept>
class KeptShortMessage final : public ShortMessage<> {
 public:
  KeptShortMessage(State& state, const FlatMessage& message, const Kept& kept)
      : ShortMessage(state, message), kept_(kept) {}

 private:
  Kept kept_;
};

}  // namespace kohort::detail
