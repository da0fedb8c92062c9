#pragma once

#include <cstdint>
#include <functional>
#include <kohort/engine/connection.hpp>

namespace kohort::detail {

/// Asks the relay to carry one slot of a ring.
struct ProxyOp {
  SlotRing ring;
  std::uint32_t sequence = 0;
  std::uint32_t bytes = 0;  ///< From the start of the header: how many to send, or how many fit.
  int peer = 0;
  int tag = 0;
  bool sending = false;
};

/// From one channel to its relay. It needs only loads and stores, so the producer can be a GPU kernel.
/// All zeros is an empty queue.
class ProxyQueue {
 public:
  [[nodiscard]] KOHORT_INLINE bool has_room() const { return pushed_ - load_acquire(popped_) < capacity; }

  KOHORT_INLINE void push(const ProxyOp& proxy_op) {
    proxy_queue_[pushed_ % capacity] = proxy_op;
    store_release(pushed_, pushed_ + 1);
  }

  bool pop(ProxyOp& proxy_op) {
    if (load_acquire(pushed_) == popped_) return false;
    proxy_op = proxy_queue_[popped_ % capacity];
    store_release(popped_, popped_ + 1);
    return true;
  }

 private:
  static constexpr std::uint32_t capacity = 64;
  alignas(cache_line) std::uint32_t pushed_;
  alignas(cache_line) std::uint32_t popped_;
  alignas(cache_line) ProxyOp proxy_queue_[capacity];
};

/// Carries slots between ranks that share no memory. To a channel it looks like the peer: it takes the slots
/// of the outgoing ring and fills those of the incoming one.
class Relay {
 public:
  virtual ~Relay() = default;
  /// Starts the operations in a queue. True if there were any.
  virtual bool accept(ProxyQueue& queue) = 0;
  /// True if an operation ended.
  virtual bool advance() = 0;
  /// Abandons all operations. False if their rings must never be freed.
  virtual bool cancel() = 0;

  /// If set, it runs when a piece has arrived, before the channel is told.
  std::function<void()> before_delivery;
};

}  // namespace kohort::detail
