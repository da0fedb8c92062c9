#pragma once

#include <cstdint>
#include <functional>
#include <kohort/engine/slot_ring.hpp>
#include <kohort/platform/atomic.hpp>

namespace kohort::detail {

class Relay;

/// Asks the relay to carry one slot, and then to store `sequence` in `carried`. Those with one count end in order.
struct ProxyOp {
  Header* slot = nullptr;
  std::uint32_t* carried = nullptr;
  std::uint32_t sequence = 0;
  std::uint32_t bytes = 0;  ///< From the start of the header: how many to send, or how many fit.
  int peer = 0;
  int tag = 0;
  bool sending = false;

  template <std::derived_from<Relay> R>
  KOHORT_HOST_INLINE void start(R& relay) const {
    if (sending) relay.send(*slot, bytes, peer, tag, *carried, sequence);
    else relay.receive(*slot, bytes, peer, tag, *carried, sequence);
  }
};

/// Between one channel and its relay: operations go one way, and batches of new slots the other. It needs only loads
/// and stores, so the channel can be a GPU kernel's. All zeros is an empty queue.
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

  /// The batch with this number, counted from 1. Until the relay has supplied it, this asks for it and gives null.
  [[nodiscard]] KOHORT_INLINE std::byte* batch(std::uint32_t number) {
    if (load_acquire(batches_supplied_) == number) return batch_;
    store_release(batches_wanted_, number);
    return nullptr;
  }

  [[nodiscard]] bool wants_batch() const { return load_acquire(batches_wanted_) > batches_supplied_; }
  void supply(std::byte* batch) {
    batch_ = batch;
    store_release(batches_supplied_, batches_supplied_ + 1);
  }

 private:
  static constexpr std::uint32_t capacity = 64;
  alignas(cache_line) std::uint32_t pushed_;
  std::uint32_t batches_wanted_;
  alignas(cache_line) std::uint32_t popped_;
  std::uint32_t batches_supplied_;
  std::byte* batch_;
  alignas(cache_line) ProxyOp proxy_queue_[capacity];
};

class LongMessages;

/// Carries slots between ranks that share no memory.
class Relay {
 public:
  virtual ~Relay() = default;
  /// These start the two kinds of ProxyOp. A thread that drives the relay itself has no need of the queue.
  virtual void send(Header& slot, std::uint32_t bytes, int peer, int tag, std::uint32_t& carried,
                    std::uint32_t sequence) = 0;
  virtual void receive(Header& slot, std::uint32_t bytes, int peer, int tag, std::uint32_t& carried,
                       std::uint32_t sequence) = 0;
  /// Starts the operations in a queue, and supplies the slots that it asks for. True if there were any.
  virtual bool accept(ProxyQueue& queue) = 0;
  /// True if an operation ended.
  virtual bool advance() = 0;
  /// Abandons all operations. False if their slots must never be freed.
  virtual bool cancel() = 0;
  /// Null if its transport takes nothing longer than a slot.
  [[nodiscard]] virtual LongMessages* long_messages() { return nullptr; }

  std::function<std::byte*()> make_batch;
  /// If set, it runs when a piece has arrived, before the channel is told.
  std::function<void()> before_delivery;
};

}  // namespace kohort::detail
