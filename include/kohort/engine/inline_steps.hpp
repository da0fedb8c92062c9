#pragma once

#include <kohort/core/fold.hpp>
#include <kohort/engine/short_link.hpp>

namespace kohort::detail {

/// Runs OneShot's step for a short call on flat buffers. With the schedule inlined around it, what remains is
/// about what one would write by hand. If `Even`, all chunks have one length and lie side by side. If `OneWay`, no
/// call of its kind sends in the other direction.
template <class R, bool Even, bool OneWay>
class InlineSteps {
 public:
  KOHORT_INLINE InlineSteps(const Endpoint& endpoint, const CallId& call_id, const R& reducer, const void* in,
                            void* out)
      : endpoint_(endpoint),
        call_id_(call_id),
        reducer_(reducer),
        in_(static_cast<const std::byte*>(in)),
        out_(static_cast<std::byte*>(out)) {}

  [[nodiscard]] KOHORT_INLINE bool failed() const { return failed_; }

  KOHORT_INLINE void operator()(const Step& step) {
    failed_ = !send(step);
    if (failed_) return;
    if constexpr (R::kind == ReductionKind::none) failed_ = !place(step);
    else if (step.into) failed_ = !fold(step);
    for (int i = 0; endpoint_.proxy_queue != nullptr && !failed_ && i < step.to.count; ++i)
      failed_ = !link(step.to[i]).settle(call_id_);
  }

 private:
  static constexpr std::size_t unit_bytes = sizeof(typename R::Element);

  struct Chunk {
    std::byte* data;
    std::size_t length;
    [[nodiscard]] KOHORT_INLINE std::size_t bytes() const { return length * unit_bytes; }
  };

  [[nodiscard]] KOHORT_INLINE Chunk chunk(const Chunks& chunks, int peer = 0) const {
    std::byte* base = chunks.store == Store::in ? const_cast<std::byte*>(in_) : out_;
    const int index = chunks.parts == 1 ? 0 : chunks.per_peer ? peer : chunks.first;
    const Extent extent = Even ? Extent{index * chunks.cut.full, chunks.cut.full} : chunks.cut[index];
    return {base + extent.begin * unit_bytes, extent.length};
  }

  [[nodiscard]] KOHORT_INLINE ShortLink link(int peer) const { return {endpoint_, 0, peer}; }

  [[nodiscard]] KOHORT_INLINE const std::byte* receive(int peer, const Chunk& to) const {
    const std::byte* const message = link(peer).receive(call_id_, to.length, to.bytes());
    if (OneWay) link(peer).prepare_to_receive();
    return message;
  }

  [[nodiscard]] KOHORT_INLINE bool send(const Step& step) const {
    for (int i = 0; i < step.to.count; ++i) {
      const Chunk message = chunk(step.send, step.to[i]);
      if (step.to[i] == endpoint_.rank) continue;
      if (!link(step.to[i]).send(call_id_, message.data, message.length, message.bytes())) return false;
      if (OneWay) link(step.to[i]).prepare_to_send();
    }
    return true;
  }

  [[nodiscard]] KOHORT_INLINE bool place(const Step& step) const {
    if (step.with) {
      const Chunk own = chunk(step.with);
      if (std::byte* to = chunk(step.into, endpoint_.rank).data; to != own.data)
        copy_few_bytes(to, own.data, own.bytes());
    }
    for (int i = 0; i < step.from.count; ++i) {
      if (step.from[i] == endpoint_.rank) continue;
      const ShortLink peer = link(step.from[i]);
      const Chunk to = chunk(step.into, step.from[i]);
      const std::byte* message = peer.receive(call_id_, to.length, to.bytes());
      if (message == nullptr) return false;
      copy_few_bytes(to.data, message, to.bytes());
      peer.release();
    }
    return true;
  }

  /// The peers of a direct fold are the ranks from 0 up, and `with` follows them or lies among them.
  [[nodiscard]] KOHORT_INLINE bool fold(const Step& step) const {
    const int rank = endpoint_.rank;
    const Chunk to = chunk(step.into);
    auto* elements = reinterpret_cast<typename R::Element*>(to.data);
    const int operands = step.with ? greater(step.from.count, rank + 1) : step.from.count;
    if (operands == 2 && step.with && to.bytes() <= Header::inline_bytes) {
      // Two operands need no list, which saves a trip through memory where it would be felt most.

      const std::byte* mine = chunk(step.with).data;
      const std::byte* theirs = receive(1 - rank, to);
      if (theirs == nullptr) return false;
      const std::byte* pair[] = {rank == 0 ? mine : theirs, rank == 0 ? theirs : mine};
      for (std::size_t i = 0; i < to.length; ++i)
        fold_element(reducer_, elements, {.messages = pair, .message_count = 2}, i);
      link(1 - rank).release();
      return true;
    }
    const std::byte** sources = endpoint_.sources;
    if (step.with) sources[rank] = chunk(step.with).data;
    for (int peer = 0; peer < step.from.count; ++peer)
      if (peer != rank && (sources[peer] = receive(peer, to)) == nullptr) return false;
    fold_alone(reducer_, to.data, {.messages = sources, .message_count = operands}, to.length);
    for (int peer = 0; peer < step.from.count; ++peer)
      if (peer != rank) link(peer).release();
    return true;
  }

  const Endpoint& endpoint_;
  CallId call_id_;
  const R& reducer_;
  const std::byte* in_;
  std::byte* out_;
  bool failed_ = false;
};

}  // namespace kohort::detail
