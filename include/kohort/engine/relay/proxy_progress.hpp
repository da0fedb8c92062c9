#pragma once

#include <cstddef>
#include <kohort/engine/relay/carried_messages.hpp>
#include <utility>
#include <vector>

namespace kohort::detail {

/// A relay over any transport. Sizes are never more than a slot and order comes from the transport, so neither
/// 32-bit counts nor a limit on tags can be reached.
template <Transport T>
class ProxyProgress : public Relay {
 public:
  explicit ProxyProgress(T transport) : transport_(std::move(transport)) {
    in_flight_.reserve(RelaySlots::batch_slots);
  }

  void send(Header& slot, std::uint32_t bytes, int peer, int tag, std::uint32_t& carried,
            std::uint32_t sequence) final {
    in_flight_.emplace_back(transport_.send(peer, tag, wire(slot, bytes)), &carried, sequence, true);
  }
  void receive(Header& slot, std::uint32_t bytes, int peer, int tag, std::uint32_t& carried,
               std::uint32_t sequence) final {
    in_flight_.emplace_back(transport_.receive(peer, tag, wire(slot, bytes)), &carried, sequence, false);
  }

  bool accept(ProxyQueue& queue) final {
    bool any = queue.wants_batch();
    if (any) queue.supply(make_batch());
    for (ProxyOp op; queue.pop(op); any = true) op.start(*this);
    return any;
  }

  bool advance() override {
    bool any = false;
    for (InFlightOp& op : in_flight_) {
      if (*op.carried + 1 != op.sequence || !transport_.done(op.ticket)) continue;
      if (!op.sending && before_delivery) before_delivery();
      store_release(*op.carried, op.sequence);
      any = op.ended = true;
    }
    if (any) std::erase_if(in_flight_, [](const InFlightOp& op) { return op.ended; });
    return any;
  }

  bool cancel() override {
    for (InFlightOp& in_flight : in_flight_)
      released_ = (in_flight.ended || transport_.cancel(in_flight.ticket)) && released_;
    in_flight_.clear();
    return released_;
  }

 protected:
  [[nodiscard]] T& transport() { return transport_; }

 private:
  struct InFlightOp {
    InFlightOp(typename T::Ticket&& started, std::uint32_t* count, std::uint32_t number, bool is_send)
        : ticket(std::move(started)), carried(count), sequence(number), sending(is_send) {}

    typename T::Ticket ticket;
    std::uint32_t* carried;
    std::uint32_t sequence;
    bool sending;
    bool ended = false;
  };

  /// The flag stays behind: a transport writes in any order, so the receiver goes by the count of operations that
  /// ended.
  static std::span<std::byte> wire(Header& slot, std::uint32_t bytes) {
    constexpr std::size_t skipped = offsetof(Header, head);
    return {reinterpret_cast<std::byte*>(&slot) + skipped, bytes - skipped};
  }

  T transport_;
  std::vector<InFlightOp> in_flight_;
  bool released_ = true;
};

/// The same for the host's calls, with long messages besides. It uses `tags` tags.
template <LongTransport T>
class LongRelay final : public ProxyProgress<T> {
 public:
  static constexpr int tags = 2 * lanes;

  explicit LongRelay(T transport) : ProxyProgress<T>(std::move(transport)), messages_(this->transport(), lanes) {}

  bool advance() override {
    const bool moved = ProxyProgress<T>::advance();
    return messages_.advance() || moved;
  }

  bool cancel() override {
    messages_.cancel();
    return ProxyProgress<T>::cancel();
  }

  [[nodiscard]] LongMessages* long_messages() override { return &messages_; }

 private:
  CarriedMessages<T> messages_;
};

}  // namespace kohort::detail
