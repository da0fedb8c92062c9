#pragma once

// Point-to-point messages. Each is a step of its own on the message lane, and all those of a batch progress
// independently, so their order cannot deadlock.

#include <kohort/call/misuse.hpp>
#include <kohort/core/buffer.hpp>
#include <kohort/execute/execution.hpp>
#include <span>

namespace kohort {

/// A peer to which nothing is sent and from which nothing is received, for the edges of a domain.
inline constexpr int no_rank = -0x7FFFFFFF;

namespace detail {

template <class Element>
KOHORT_INLINE Signature message_signature(std::size_t count) {
  static_assert(!is_meant<Element> || Transferable<Element>, "kohort: elements must be trivially copyable");
  return signature_of(OpCode::message)
      .set(Signature::count(), count)
      .set(Signature::type_kind(), kind_of<Element>())
      .set(Signature::type_bytes(), sizeof(Element));
}

/// A send, a receive, or both on one buffer.
struct Message {
  Memory sent;
  Memory received;
  int to = no_rank;
  int from = no_rank;
  Signature signature;

  void (*launch)(State&, std::span<const Message>) = nullptr;  ///< Set if the buffer is on a device.

  /// What is known of the whole batch: whether a buffer that it receives into overlaps another.
  enum class Overlap : std::uint8_t { unknown, none, found } overlap = Overlap::unknown;

  enum class Stage : std::uint8_t { waiting, running, done } stage = Stage::waiting;
  int following = 0;  ///< The next message of the batch that has other peers and has not ended.
  std::uint32_t tickets[2] = {};
  Step step;
  Transfer transfer;

  template <class B>
  KOKKOS_FUNCTION void address(const B& buffer, int to_rank, int from_rank) {
    admit_without_blocks<B>();
    describe(sent, buffer);
    received = sent;
    to = to_rank;
    from = from_rank;
    signature = message_signature<ElementOf<const B>>(sent.size);
  }

  [[nodiscard]] KOHORT_INLINE bool has_peers_of(const Message& other) const {
    return to == other.to && from == other.from;
  }
};

/// It tries every pair, which suits the few parts that one call's arguments can list.
KOKKOS_INLINE_FUNCTION bool some_pair_overlaps(const Message* messages, int count) {
  for (int i = 0; i < count; ++i)
    for (int j = 0; messages[i].from != no_rank && j < count; ++j) {
      const Message& other = messages[j];
      const bool tried = j == i || (j < i && other.from != no_rank);
      if (!tried && (other.to != no_rank || other.from != no_rank) && overlap(messages[i].received, other.sent))
        return true;
    }
  return false;
}

/// Checks a batch, and turns each pair of a send to this rank and its receive into one local copy. Parts with keys
/// must be sorted.
KOHORT_OUTLINE ArgumentError check_messages(Message* messages, int count, int rank, int ranks) {
  for (int i = 0; i < count; ++i) {
    const Message& a = messages[i];
    const int peers[] = {a.to, a.from};
    for (const int peer : peers)
      if (peer != no_rank && (peer < 0 || peer >= ranks))
        return {Cause::bad_peer, static_cast<std::uint64_t>(ranks), static_cast<std::uint64_t>(std::int64_t{peer})};
    if (a.from != no_rank && repeats_elements(a.received)) return {Cause::repeated_element};
    const int peer = greater(a.to, a.from);
    const std::int64_t key = key_in(a.signature);
    if (key != no_key && peer != no_rank && i > 0 && a.has_peers_of(messages[i - 1]) &&
        key == key_in(messages[i - 1].signature))
      return {Cause::repeated_key, static_cast<std::uint64_t>(peer), static_cast<std::uint64_t>(key)};
  }
  if (count > 0 && (messages[0].overlap == Message::Overlap::unknown ? some_pair_overlaps(messages, count)
                                                                     : messages[0].overlap == Message::Overlap::found))
    return {Cause::overlap};
  for (int i = 0, j = 0; i < count; ++i) {
    Message& a = messages[i];
    if (a.to != rank || a.from != no_rank) continue;
    while (j < count && (messages[j].from != rank || messages[j].to != no_rank)) ++j;
    if (j == count || !(a.signature == messages[j].signature)) return {Cause::unmatched_self};
    a.received = messages[j].received;
    a.from = rank;
    messages[j].from = no_rank;
  }
  for (int i = 0; i < count; ++i)
    if ((messages[i].to == rank) != (messages[i].from == rank)) return {Cause::unmatched_self};
  return {};
}

/// Makes of a refused batch the one that takes its turn: an empty message for each part, which matches only another
/// such.
KOHORT_OUTLINE void mark_refused(Message* messages, int count, int rank, int ranks) {
  const auto other_or_none = [&](int peer) { return peer >= 0 && peer < ranks && peer != rank ? peer : no_rank; };
  for (Message* message = messages; message != messages + count; ++message) {
    message->sent.set_flat(nullptr, 0, 1);
    message->received.set_flat(nullptr, 0, 1);
    message->to = other_or_none(message->to);
    message->from = other_or_none(message->from);
    message->signature = signature_of(OpCode::message).set(Signature::refused(), 1);
    message->launch = messages[0].launch;
    message->overlap = Message::Overlap::none;
  }
}

/// Runs a checked batch without blocking. Adjacent messages with the same peers go one after another, so a poll looks
/// only at the first of them that has not ended. Every thread of a group has a copy of it and of the messages.
class MessageBatch {
 public:
  /// Takes the messages' places in line behind earlier messages to and from the same peers.
  KOHORT_OUTLINE MessageBatch(Channel& channel, Message* messages, int count, ThreadGroup& threads)
      : channel_(&channel), messages_(messages), count_(count) {
    Endpoint& endpoint = channel.endpoint;
    call_id_.signature.set(Signature::op_code(), OpCode::message);
    if (channel.settings.observed) began_ = now();
    for (int i = 0; i < count; ++i) {
      Message& message = messages[i];
      message.stage = message.to == no_rank && message.from == no_rank ? Message::Stage::done : Message::Stage::waiting;
      if (message.stage == Message::Stage::done || !threads.leads()) continue;
      for (int side = 0; side < 2; ++side)
        if (MessageTickets* line = line_of(message, side)) message.tickets[side] = line->issued[side]++;
      count_up(endpoint.bytes, message.sent.bytes());
    }
    if (threads.leads()) count_up(endpoint.messages, 1);
    for (int i = count - 1, following = count; i >= 0; --i) {
      if (i + 1 < count && !messages[i].has_peers_of(messages[i + 1])) following = i + 1;
      messages[i].following = following;
    }
  }

  [[nodiscard]] KOKKOS_FUNCTION const CallId& call_id() const { return call_id_; }

  /// Visits `(served, ticket)` for each place that its messages have in a line.
  template <std::invocable<const std::uint32_t&, std::uint32_t> Visit>
  void for_each_ticket(const Visit& visit) const {
    for (const Message& message : std::span(messages_, count_))
      for (int side = 0; side < 2; ++side)
        if (const MessageTickets* line = line_of(message, side)) visit(line->served[side], message.tickets[side]);
  }

  /// Whether the last poll left no message under way.
  [[nodiscard]] bool is_in_line() const { return in_line_; }

  KOHORT_OUTLINE Signal advance(ThreadGroup& threads) {
    in_line_ = true;
    Signal result;
    bool moved = false;
    for (int* link = &first_; *link != count_;) {
      Message& message = messages_[*link];
      if (message.stage != Message::Stage::done) {
        const Signal signal = advance(threads, message);
        if (signal.outcome == Outcome::failed) return signal;
        moved = moved || signal.outcome != Outcome::blocked;
        if (signal.outcome != Outcome::done) {
          if (result.outcome == Outcome::done) result = {Outcome::blocked, signal.peer};
          in_line_ = in_line_ && message.stage == Message::Stage::waiting;
          link = &message.following;
          continue;
        }
      }
      const int next = *link + 1;
      if (next < count_ && messages_[next].has_peers_of(message)) {
        messages_[next].following = message.following;
        *link = next;
      } else {
        *link = message.following;
      }
    }
    return {result.outcome == Outcome::blocked && moved ? Outcome::moved : result.outcome, result.peer};
  }

  KOKKOS_FUNCTION void conclude() const {
#if !KOHORT_DEVICE_PASS
    const Endpoint& endpoint = channel_->endpoint;
    if (channel_->settings.observed)
      endpoint.locals->services->observe(endpoint, count_ > 0 ? CallId{0, messages_[0].signature} : call_id_, "direct",
                                         began_);
#endif
  }

 private:
  [[nodiscard]] KOKKOS_FUNCTION MessageTickets* line_of(const Message& message, int side) const {
    const int peer = side == 0 ? message.to : message.from;
    return peer == no_rank || peer == channel_->endpoint.rank ? nullptr : &channel_->endpoint.tickets[peer];
  }

  KOKKOS_FUNCTION Signal advance(ThreadGroup& threads, Message& message) {
    const Endpoint& endpoint = channel_->endpoint;
    const TypedHooks<Reducer<std::byte, NoReduction>> hooks{{&message.sent, &message.received}, {}};
    if (message.stage == Message::Stage::waiting) {
      const Signal turn = threads.agree([&]() -> Signal {
        for (int side = 0; side < 2; ++side)
          if (const MessageTickets* line = line_of(message, side);
              line != nullptr && line->served[side] != message.tickets[side])
            return {Outcome::blocked, side == 0 ? message.to : message.from};
        return {};
      });
      if (turn.outcome == Outcome::blocked) return turn;
      write_step(message);
      message.transfer.start(endpoint, message_lane, {0, message.signature}, message.step, hooks);
      message.stage = Message::Stage::running;
    }
    const Signal signal = message.transfer.advance(threads, hooks);
    if (signal.outcome != Outcome::done) return signal;
    message.stage = Message::Stage::done;
    for (int side = 0; side < 2 && threads.leads(); ++side)
      if (MessageTickets* line = line_of(message, side)) ++line->served[side];
    return signal;
  }

  KOKKOS_FUNCTION void write_step(Message& message) const {
    const Group g{channel_->endpoint.rank, channel_->endpoint.size};
    Step& step = message.step;
    step.to = message.to != no_rank ? g.peer(message.to) : Peers{};
    step.from = message.from != no_rank ? g.peer(message.from) : Peers{};
    step.send = blocks(Store::in, 1, message.sent.bytes());
    step.with = message.to == g.rank ? step.send : Chunks{};
    step.into = message.from != no_rank ? blocks(Store::out, 1, message.received.bytes()) : Chunks{};
  }

  Channel* channel_;
  Message* messages_;
  int count_;
  int first_ = 0;  ///< The head of the list that `following` continues.
  bool in_line_ = false;
  CallId call_id_;
  Nanoseconds began_ = 0;
};

template <class W>
KOHORT_OUTLINE bool deliver(Channel& channel, Message* messages, int count, ThreadGroup& threads, const W& work) {
  MessageBatch message_batch(channel, messages, count, threads);
  const bool succeeded = drive(
      threads, channel.endpoint, [&] { return message_batch.advance(threads); },
      [&] { return message_batch.call_id(); }, work);
  if (threads.leads()) message_batch.conclude();
  return succeeded;
}

}  // namespace detail
}  // namespace kohort
