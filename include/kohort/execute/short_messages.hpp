#pragma once

// The inline path for a few short messages. It takes a batch only if nothing is wrong with it and no send can
// block, so sending first and then receiving in order cannot deadlock.

#include <kohort/execute/messages.hpp>
#include <kohort/execute/short_call.hpp>
#include <span>
#include <utility>

namespace kohort::detail {

struct ShortMessage {
  std::byte* data;
  std::size_t bytes;  ///< Too many if the buffer is not flat.
  int to;
  int from;
  Signature signature;

  template <class B>
  KOHORT_INLINE static ShortMessage of(const B& buffer, int to, int from) {
    using Element = ElementOf<const B>;
    return {static_cast<std::byte*>(const_cast<void*>(static_cast<const void*>(data_of(buffer)))),
            is_flat(buffer) ? size_of(buffer) * sizeof(Element) : ~std::size_t{0}, to, from,
            message_signature<Element>(size_of(buffer))};
  }
};

inline constexpr int most_short_messages = ring_depth / 2;

KOHORT_INLINE bool is_other_rank_or_none(const Endpoint& endpoint, int peer) {
  return peer == no_rank || (peer >= 0 && peer < endpoint.size && peer != endpoint.rank);
}

/// Longer messages, if there is at most one each way.
inline __attribute__((noinline)) Attempt try_pair_of_messages(Endpoint& endpoint,
                                                              std::span<const ShortMessage> messages) {
  PairTransfer transfer(endpoint, message_lane);
  std::size_t bytes = 0;
  for (const ShortMessage& a : messages) {
    for (const auto& [peer, flow] : {std::pair(a.to, &transfer.out), std::pair(a.from, &transfer.in)}) {
      if (peer == no_rank) continue;
      if (flow->peer >= 0 || a.bytes >= endpoint.pair_below || !is_other_rank_or_none(endpoint, peer))
        return Attempt::declined;
      *flow = {peer, a.signature, a.data, a.bytes};
    }
    if (a.to != no_rank || a.from != no_rank) bytes += a.bytes;
  }
  const bool one_buffer = bytes == transfer.in.length && bytes == transfer.out.length;
  if (!one_buffer &&
      Footprint::of(transfer.in.data, transfer.in.length).meets(Footprint::of(transfer.out.data, transfer.out.length)))
    return Attempt::declined;
  if (endpoint.inline_below == 0 || endpoint.rank_status->failed() || transfer.could_lend()) return Attempt::declined;
  transfer.streaming = is_past_the_cache(transfer.in.length);
  count_up(endpoint.bytes, bytes);
  count_up(endpoint.messages, 1);
  return transfer.run() ? Attempt::done : Attempt::failed;
}

/// The calling thread may be `alone`, or lead a team.
KOHORT_OUTLINE Attempt try_short_messages(Endpoint& endpoint, const ShortMessage* messages, int count,
                                          [[maybe_unused]] bool alone) {
  std::uint64_t sends = 0;
  for (int i = 0; i < count; ++i) {
    const ShortMessage& a = messages[i];
#if !KOHORT_DEVICE_PASS
    if (a.bytes >= endpoint.inline_below && alone) return try_pair_of_messages(endpoint, {messages, messages + count});
#endif
    if (a.bytes >= endpoint.inline_below || !is_other_rank_or_none(endpoint, a.to) ||
        !is_other_rank_or_none(endpoint, a.from))
      return Attempt::declined;
    if (a.to != no_rank) {
      Connection& link = endpoint.connection(message_lane, a.to);
      if (link.sent + ++sends > ring_depth && !link.has_taken(link.sent + sends - ring_depth)) return Attempt::declined;
    }
    for (int j = 0; a.from != no_rank && j < count; ++j)
      if (j != i && Footprint::of(a.data, a.bytes).meets(Footprint::of(messages[j].data, messages[j].bytes)))
        return Attempt::declined;
  }
  // A relay might hold a send back until a receive that comes later in the batch.
  if (endpoint.proxy_queue != nullptr || endpoint.rank_status->failed()) return Attempt::declined;

  for (const ShortMessage* a = messages; a != messages + count; ++a) {
    if (a->to != no_rank &&
        !ShortLink(endpoint, message_lane, a->to).send({0, a->signature}, a->data, a->bytes, a->bytes))
      return Attempt::failed;
    if (a->to != no_rank || a->from != no_rank) count_up(endpoint.bytes, a->bytes);
  }
  count_up(endpoint.messages, 1);
  for (const ShortMessage* a = messages; a != messages + count; ++a) {
    if (a->from == no_rank) continue;
    const ShortLink link(endpoint, message_lane, a->from);
    const std::byte* message = link.receive({0, a->signature}, a->bytes, a->bytes);
    if (message == nullptr) return Attempt::failed;
    copy_few_bytes(a->data, message, a->bytes);
    link.release();
  }
  return Attempt::done;
}

}  // namespace kohort::detail
