#pragma once

// One rank of a job whose other ranks do not exist. It is connected as any rank is, to peers that say what it says.

#include <deque>
#include <kohort/communicator/communicator.hpp>
#include <map>

namespace test {

/// Gives each message back to its sender, as one from `mirror(peer)`. A send ends only when it is received.
class MirrorNetwork final : public kohort::detail::Network {
 public:
  std::function<int(int)> mirror = [](int peer) { return peer; };
  std::size_t messages = 0;
  std::size_t longest = 0;
  std::size_t polls = 0;
  std::size_t most_under_way = 0;
  std::vector<std::pair<int, kohort::detail::Fault>> notices_sent;
  std::deque<kohort::detail::Fault> notices_due;

  std::unique_ptr<kohort::detail::Relay> relay(Use /*use*/) override {
    return std::make_unique<kohort::detail::LongRelay<Carrier>>(Carrier{this});
  }
  std::shared_ptr<Network> split(std::span<const int> /*members*/, int /*rank*/,
                                 const std::function<void()>& /*meet*/) override {
    return std::make_shared<MirrorNetwork>();
  }
  std::unique_ptr<kohort::detail::NetworkCollectives> collectives(const std::function<void()>& /*meet*/) override {
    return nullptr;
  }
  [[nodiscard]] int reserve_tags() override { return -1; }
  [[nodiscard]] std::shared_ptr<Network> borrow(std::span<const int> /*members*/, int /*first_tag*/) override {
    return nullptr;
  }
  [[nodiscard]] bool is_borrowed() const override { return false; }
  [[nodiscard]] bool may_call(bool /*in_kernel*/) const override { return true; }
  [[nodiscard]] bool multithreaded() const override { return true; }
  [[nodiscard]] bool safe_at_any_time() const override { return true; }
  [[nodiscard]] int tags() const override { return 32767; }
  [[nodiscard]] bool takes_device_memory() const override { return false; }

  bool poll(bool /*in_kernel*/, kohort::detail::Fault& notice) override {
    if (notices_due.empty()) return false;
    notice = notices_due.front();
    notices_due.pop_front();
    return true;
  }
  void notify(std::span<const int> ranks, const kohort::detail::Fault& fault) noexcept override {
    for (const int rank : ranks) notices_sent.emplace_back(rank, fault);
  }

 private:
  struct Operation {
    std::span<std::byte> bytes;
    bool sending;
    bool done = false;
  };

  struct Carrier {
    using Ticket = std::shared_ptr<Operation>;
    MirrorNetwork* network;

    [[nodiscard]] Ticket send(int peer, int tag, std::span<const std::byte> bytes) const {
      ++network->messages;
      network->longest = std::max(network->longest, bytes.size());
      return network->start(network->mirror(peer), tag, {{const_cast<std::byte*>(bytes.data()), bytes.size()}, true});
    }
    [[nodiscard]] Ticket receive(int peer, int tag, std::span<std::byte> room) const {
      return network->start(peer, tag, {room, false});
    }
    bool done(Ticket& ticket) const { return ++network->polls, ticket->done; }
    static bool cancel(Ticket& /*ticket*/) { return true; }
    static void withdraw(Ticket& ticket) { ticket->done = true; }
    static bool is_usable() { return true; }
  };

  std::shared_ptr<Operation> start(int source, int tag, const Operation& operation) {
    const auto started = std::make_shared<Operation>(operation);
    const auto [first, last] = unmatched_.equal_range({source, tag});
    if (first == last || first->second->sending == operation.sending) {
      unmatched_.emplace(std::pair(source, tag), started);
      most_under_way = std::max(most_under_way, unmatched_.size());
      return started;
    }
    const Operation& sent = operation.sending ? *started : *first->second;
    const Operation& received = operation.sending ? *first->second : *started;
    if (sent.bytes.size() > received.bytes.size()) throw std::length_error("a message is longer than its receive");
    std::ranges::copy(sent.bytes, received.bytes.begin());
    started->done = first->second->done = true;
    unmatched_.erase(first);
    return started;
  }

  std::multimap<std::pair<int, int>, std::shared_ptr<Operation>> unmatched_;
};

/// Rank 0 of a job with `per_host` ranks on each host.
inline kohort::Communicator<> first_rank_of(int ranks, int per_host, const std::shared_ptr<MirrorNetwork>& network,
                                            kohort::Options options = {}) {
  for (int rank = 0; rank < ranks; ++rank) options.hosts.push_back(rank / per_host);
  const kohort::detail::Exchange exchange = [ranks](const void* mine, void* all, std::size_t bytes) {
    for (int rank = 0; rank < ranks; ++rank) std::memcpy(static_cast<std::byte*>(all) + rank * bytes, mine, bytes);
  };
  return kohort::detail::Access::make<kohort::Communicator<>>(
      kohort::detail::Bootstrap(0, ranks, exchange, network).run(options));
}

}  // namespace test
