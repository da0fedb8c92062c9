#pragma once

#include <kohort/core/fold.hpp>
#include <kohort/engine/waiter.hpp>

namespace kohort::detail {

/// The wait of the inline path. False if the communicator failed.
template <bool ForRoom>
KOHORT_OUTLINE bool await(const Channel& channel, std::uint64_t call, Signature signature, int peer) {
  Link& link = channel.link(0, peer);
  const Stamp stamp{call, signature};
  Waiter waiter;
  while (!(ForRoom ? link.can_send() : link.has_arrived()))
    if (!waiter.pause(channel, stamp, peer)) return false;
  waiter.reset(channel);
  return true;
}

/// Runs a step of a short call at once, on one thread. It speaks Transfer's protocol, so ranks need not
/// agree on which to use, but it takes only one chunk a message, in flat buffers, over shared links. With
/// the schedule inlined around it, what remains is about what one would write by hand.
template <class R>
class InlineSteps {
 public:
  KOHORT_INLINE InlineSteps(const Channel& channel, const Stamp& stamp, const R& reducer, const void* in, void* out, std::size_t length)
      : channel_(channel), stamp_(stamp), reducer_(reducer), in_(static_cast<const std::byte*>(in)),
        out_(static_cast<std::byte*>(out)), length_(length) {}

  [[nodiscard]] KOHORT_INLINE bool failed() const { return failed_; }

  KOHORT_INLINE void operator()(const Step& step) {
    const int rank = channel_.rank;
    for (int i = 0; i < step.to.count; ++i)
      if (step.to[i] != rank && !send(step.to[i], step.send)) return;

    if constexpr (R::kind == ReductionKind::none) {
      if (step.with) {
        std::byte* to = place(step.into, rank);
        if (to != place(step.with, 0)) copy_few_bytes(to, place(step.with, 0), bytes());
      }
      for (int i = 0; i < step.from.count; ++i) {
        if (step.from[i] == rank) continue;
        const std::byte* message = receive(step.from[i]);
        if (message == nullptr) return;
        if (step.into) copy_few_bytes(place(step.into, step.from[i]), message, bytes());
        release(step.from[i]);
      }
    } else if (step.into) {
      fold(step);
    }
  }

 private:
  static constexpr std::size_t unit_bytes = R::kind == ReductionKind::none ? 1 : sizeof(typename R::Element);

  [[nodiscard]] KOHORT_INLINE std::size_t bytes() const { return length_ * unit_bytes; }

  [[nodiscard]] KOHORT_INLINE std::byte* place(const Chunks& chunks, int peer) const {
    const std::size_t chunk = chunks.parts == 1 ? 0 : chunks.per_peer ? peer : chunks.first;
    return (chunks.store == Store::in ? const_cast<std::byte*>(in_) : out_) + chunk * bytes();
  }

  KOHORT_INLINE bool send(int peer, const Chunks& chunks) {
    Link& link = channel_.link(0, peer);
    if (!link.can_send() && !await<true>(channel_, stamp_.call, stamp_.signature, peer)) [[unlikely]] {
      failed_ = true;
      return false;
    }
    if (chunks) copy_few_bytes(link.next_out().data(bytes()), place(chunks, peer), bytes());
    link.publish(stamp_, length_, Carriage::staged);
    return true;
  }

  KOHORT_INLINE const std::byte* receive(int peer) {
    Link& link = channel_.link(0, peer);
    Header& header = link.next_in();
    const auto expected = static_cast<std::uint32_t>(link.received + 1);
    for (unsigned spins = lesser(channel_.spins, 256U); load_acquire(header.sequence) != expected; --spins) {
      if (spins != 0) continue;
      failed_ = !await<false>(channel_, stamp_.call, stamp_.signature, peer);
      if (failed_) return nullptr;
      break;
    }
    if (!header.matches(stamp_, length_)) [[unlikely]] {
      reject(channel_, stamp_, peer, header, length_);
      failed_ = true;
      return nullptr;
    }
    return header.data(bytes());
  }

  KOHORT_INLINE void release(int peer) {
    Link& link = channel_.link(0, peer);
    link.acknowledge(link.next_in().taken);
    link.release();
  }

  /// The peers of a direct fold are the ranks from 0 up, and `with` follows them or lies among them.
  KOHORT_INLINE void fold(const Step& step) {
    const int rank = channel_.rank;
    const std::byte** sources = channel_.sources;
    if (step.with) sources[rank] = place(step.with, 0);
    for (int peer = 0; peer < step.from.count; ++peer)
      if (peer != rank && (sources[peer] = receive(peer)) == nullptr) return;
    const Operands operands{.messages = sources, .message_count = greater(step.from.count, rank + 1)};
    auto* to = reinterpret_cast<typename R::Element*>(place(step.into, 0));
#if !KOHORT_DEVICE_PASS
    if (bytes() > Header::inline_bytes) fold_range<R>(&reducer_, place(step.into, 0), Operands(operands), 0, length_);
    else
#endif
      for (std::size_t i = 0; i < length_; ++i) fold_element(reducer_, to, operands, i);
    for (int peer = 0; peer < step.from.count; ++peer)
      if (peer != rank) release(peer);
  }

  const Channel& channel_;
  Stamp stamp_;
  const R& reducer_;
  const std::byte* in_;
  std::byte* out_;
  std::size_t length_;
  bool failed_ = false;
};

}  // namespace kohort::detail
