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
class Pump final : public Relay {
 public:
  explicit Pump(T transport) : transport_(std::move(transport)) { flights_.reserve(4 * ring_depth); }

  bool accept(ErrandQueue& queue) override {
    bool any = false;
    for (Errand errand; queue.pop(errand); any = true) {
      // The flag stays behind: a transport writes in any order, so the receiver goes by the count of errands that
      // ended.
      constexpr std::size_t skipped = offsetof(Header, envelope);
      const std::span wire(reinterpret_cast<std::byte*>(&errand.ring.slot(errand.sequence)) + skipped,
                           errand.bytes - skipped);
      flights_.push_back({errand,
                          errand.sending ? transport_.send(errand.peer, errand.tag, wire)
                                         : transport_.receive(errand.peer, errand.tag, wire),
                          false});
    }
    return any;
  }

  bool advance() override {
    for (Flight& flight : flights_) {
      // On a relayed ring, `taken` counts the errands that ended. They end in order.
      const Errand& errand = flight.errand;
      if (errand.ring.taken() + 1 != errand.sequence || !transport_.done(flight.ticket)) continue;
      if (!errand.sending && before_delivery) before_delivery();
      store_release(errand.ring.taken(), errand.sequence);
      flight.ended = true;
    }
    return std::erase_if(flights_, [](const Flight& flight) { return flight.ended; }) > 0;
  }

  bool cancel() override {
    for (Flight& flight : flights_) released_ = (flight.ended || transport_.cancel(flight.ticket)) && released_;
    flights_.clear();
    return released_;
  }

 private:
  struct Flight {
    Errand errand;
    typename T::Ticket ticket;
    bool ended;
  };

  T transport_;
  std::vector<Flight> flights_;
  bool released_ = true;
};

}  // namespace kohort::detail
