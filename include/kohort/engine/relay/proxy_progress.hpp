#pragma once

#include <cstddef>
#include <kohort/engine/engine.hpp>
#include <kohort/engine/relay/queue.hpp>
#include <utility>
#include <vector>

namespace kohort::detail {

/// A relay over any transport. Sizes are never more than a slot and order comes from the transport, so neither
/// 32-bit counts nor a limit on tags can be reached.
template <Transport T>
class ProxyProgress final : public Relay {
 public:
  explicit ProxyProgress(T transport) : transport_(std::move(transport)) { in_flight_.reserve(4 * ring_depth); }

  bool accept(ProxyQueue& queue) override {
    bool any = false;
    for (ProxyOp proxy_op; queue.pop(proxy_op); any = true) {
      // The flag stays behind: a transport writes in any order, so the receiver goes by the count of operations that
      // ended.
      constexpr std::size_t skipped = offsetof(Header, head);
      const std::span wire(reinterpret_cast<std::byte*>(&proxy_op.ring.slot(proxy_op.sequence)) + skipped,
                           proxy_op.bytes - skipped);
      in_flight_.push_back({proxy_op,
                            proxy_op.sending ? transport_.send(proxy_op.peer, proxy_op.tag, wire)
                                             : transport_.receive(proxy_op.peer, proxy_op.tag, wire),
                            false});
    }
    return any;
  }

  bool advance() override {
    for (InFlightOp& in_flight : in_flight_) {
      // On a relayed ring, `taken` counts the operations that ended. They end in order.
      const ProxyOp& proxy_op = in_flight.proxy_op;
      if (proxy_op.ring.taken() + 1 != proxy_op.sequence || !transport_.done(in_flight.ticket)) continue;
      if (!proxy_op.sending && before_delivery) before_delivery();
      store_release(proxy_op.ring.taken(), proxy_op.sequence);
      in_flight.ended = true;
    }
    return std::erase_if(in_flight_, [](const InFlightOp& in_flight) { return in_flight.ended; }) > 0;
  }

  bool cancel() override {
    for (InFlightOp& in_flight : in_flight_)
      released_ = (in_flight.ended || transport_.cancel(in_flight.ticket)) && released_;
    in_flight_.clear();
    return released_;
  }

 private:
  struct InFlightOp {
    ProxyOp proxy_op;
    typename T::Ticket ticket;
    bool ended;
  };

  T transport_;
  std::vector<InFlightOp> in_flight_;
  bool released_ = true;
};

}  // namespace kohort::detail
