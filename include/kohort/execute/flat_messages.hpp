#pragma once

// Sends and receives with the inline executor: short flat ones, or one each way. It takes a batch only if nothing is
// wrong with it and its order cannot deadlock, and leaves all else, refusals included, to messages.hpp.

#include <kohort/engine/device/piece_mover.hpp>
#include <kohort/execute/host_inline.hpp>
#include <kohort/execute/kernel_errors.hpp>
#include <kohort/execute/messages.hpp>
#include <span>

namespace kohort::detail {

struct FlatMessage {
  static constexpr std::size_t not_flat = ~std::size_t{0};

  std::byte* data = nullptr;
  std::size_t bytes = 0;
  int to = no_rank;
  int from = no_rank;
  Signature signature{};

  template <class B>
  KOHORT_INLINE static FlatMessage of(const B& buffer, int to, int from) {
    using Element = ElementOf<const B>;
    return {static_cast<std::byte*>(const_cast<void*>(static_cast<const void*>(data_of(buffer)))),
            is_flat(buffer) ? size_of(buffer) * sizeof(Element) : not_flat, to, from,
            message_signature<Element>(size_of(buffer))};
  }

  [[nodiscard]] KOHORT_INLINE Footprint footprint() const { return Footprint::of(data, bytes); }
};

inline constexpr int most_flat_messages = ring_depth / 2;

/// One thread sends a short message, or receives it. False if the communicator failed.
template <bool Sends>
KOHORT_INLINE bool pass_short(Channel& channel, const FlatMessage& message) {
  using Bytes = Reducer<std::byte, NoReduction>;
  const Endpoint& endpoint = channel.endpoint;
  const Bytes none{};
  using Moves = std::conditional_t<KOHORT_DEVICE_PASS, DeviceMoves<Alone, Bytes>, HostMoves<Bytes>>;
  OnePieceExecutor<Alone, NearLink, Moves> executor({channel, {endpoint, message_lane}, {0, message.signature}},
                                                    {endpoint, none}, message.data, message.data);
  const Group group{endpoint.rank, endpoint.size};
  const Chunks whole = blocks(Store::out, 1, message.bytes);
  if constexpr (Sends) executor({.to = group.peer(message.to), .send = whole});
  else executor({.from = group.peer(message.from), .into = whole});
  return !executor.failed();
}

/// A relay might hold a send back until a receive that comes later in the batch.
KOHORT_INLINE bool takes_inline_messages(const Channel& channel) {
  return channel.settings.short_below != 0 && channel.endpoint.proxy_queue == nullptr && !has_failed(channel);
}

/// One direction of an exchange.
struct OneWay {
  const Memory& memory;
  int peer;
  Signature signature;
};

KOHORT_LAZY
Attempt exchange_inline(Channel& channel, const OneWay& sent, const OneWay& received) {
  Endpoint& endpoint = channel.endpoint;
  const bool in_place = sent.memory.data == received.memory.data;
  count_up(endpoint.bytes, in_place ? greater(sent.memory.bytes(), received.memory.bytes())
                                    : sent.memory.bytes() + received.memory.bytes());
  count_up(endpoint.messages, 1);
  ThreadGroup alone;
  const ErasedHooks hooks{{&sent.memory, &received.memory}};
  const ErasedMover mover(alone, hooks, endpoint);
  InlineExecutor<ThreadGroup, NativeLink, ErasedMover> executor(
      channel, alone, NativeLink(endpoint, message_lane), mover,
      {.sent = sent.signature,
       .received = (received.peer != no_rank ? received : sent).signature,
       .independent = !in_place});
  const Group group{endpoint.rank, endpoint.size};
  const StepSink sink = StepSink::of(executor);
  sink.run(sink.executor,
           {.to = sent.peer != no_rank ? group.peer(sent.peer) : Peers{},
            .send = blocks(Store::in, 1, sent.memory.bytes()),
            .from = received.peer != no_rank ? group.peer(received.peer) : Peers{},
            .into = blocks(Store::out, 1, received.memory.bytes())},
           message_lane, false);
  return executor.failed() ? Attempt::failed : Attempt::done;
}

/// Messages of any length and strides are one step, if there is at most one each way. They must have been checked, and
/// no request may be under way.
template <OneOf<FlatMessage, Message> M>
__attribute__((noinline)) Attempt try_one_each_way(Channel& channel, std::span<const M> messages) {
  const M* sent = nullptr;
  const M* received = nullptr;
  for (const M& a : messages) {
    if ((a.to != no_rank && sent != nullptr) || (a.from != no_rank && received != nullptr) ||
        a.to == channel.endpoint.rank)
      return Attempt::declined;
    if (a.to != no_rank) sent = &a;
    if (a.from != no_rank) received = &a;
  }
  const auto one_way = [](const M* message, int M::* peer, Memory& flat) -> OneWay {
    flat.set_flat(nullptr, 0, 1);
    if (message == nullptr) return {flat, no_rank, {}};
    if constexpr (std::same_as<M, Message>) return {message->sent, message->*peer, message->signature};
    else return flat.set_flat(message->data, message->bytes, 1), OneWay{flat, message->*peer, message->signature};
  };
  Memory in;
  Memory out;
  return exchange_inline(channel, one_way(sent, &M::to, in), one_way(received, &M::from, out));
}

/// The calling thread may be `alone`, or lead a team.
KOHORT_OUTLINE Attempt try_flat_messages(Channel& channel, const FlatMessage* messages, int count, bool alone) {
  Endpoint& endpoint = channel.endpoint;
  if (!takes_inline_messages(channel)) return Attempt::declined;
  const auto is_other_rank_or_none = [&](int peer) {
    return peer == no_rank || (peer >= 0 && peer < endpoint.size && peer != endpoint.rank);
  };
  std::size_t longest = 0;
  for (int i = 0; i < count; ++i) {
    const FlatMessage& a = messages[i];
    if (a.bytes == FlatMessage::not_flat || !is_other_rank_or_none(a.to) || !is_other_rank_or_none(a.from))
      return Attempt::declined;
    longest = greater(longest, a.bytes);
    for (int j = 0; a.from != no_rank && j < count; ++j)
      if (j != i && a.footprint().meets(messages[j].footprint())) return Attempt::declined;
  }
  // The leader of a team takes only what it moves as quickly as the whole team would.
  const std::size_t most = KOHORT_DEVICE_PASS ? 16 * sizeof(Quad) : alone ? longest : short_message_bytes;
  if (longest >= channel.settings.short_below || longest > most) {
#if !KOHORT_DEVICE_PASS
    if (alone) return try_one_each_way<FlatMessage>(channel, {messages, messages + count});
#endif
    return Attempt::declined;
  }
  // If no send can block, sending first and then receiving in order cannot deadlock.
  std::uint64_t sends = 0;
  for (int i = 0; i < count; ++i) {
    if (messages[i].to == no_rank) continue;
    Connection& to = endpoint.connection(message_lane, messages[i].to);
    if (to.sent + ++sends > ring_depth && !to.has_taken(to.sent + sends - ring_depth)) return Attempt::declined;
  }
#if !KOHORT_DEVICE_PASS
  if (endpoint.pool != nullptr && !endpoint.pool->has_spares(sends)) return Attempt::declined;
#endif
  for (const FlatMessage* a = messages; a != messages + count; ++a) {
    if (a->to != no_rank && !pass_short<true>(channel, *a)) return Attempt::failed;
    if (a->to != no_rank || a->from != no_rank) count_up(endpoint.bytes, a->bytes);
  }
  count_up(endpoint.messages, 1);
  for (const FlatMessage* a = messages; a != messages + count; ++a)
    if (a->from != no_rank && !pass_short<false>(channel, *a)) return Attempt::failed;
  return Attempt::done;
}

}  // namespace kohort::detail
