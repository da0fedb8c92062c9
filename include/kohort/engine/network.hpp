#pragma once

#include <functional>
#include <kohort/core/fault.hpp>
#include <kohort/engine/network_collectives.hpp>
#include <kohort/engine/relay/queue.hpp>
#include <memory>
#include <numeric>
#include <span>

namespace kohort::detail {

/// The notice that a rank has destroyed a communicator that had not failed. Its `call` is the first that it did not
/// make.
inline bool is_farewell(const Fault& notice) { return notice.cause == Cause::left && notice.peer == notice.rank; }

/// What a communicator needs of MPI, so that the rest of the library does not include it.
class Network {
 public:
  virtual ~Network() = default;

  /// The host's channel and that of a pinned engine share a network. A port has its own.
  enum class Use : std::uint8_t { host, pinned, port };

  /// It keeps the network alive.
  virtual std::unique_ptr<Relay> relay(Use use) = 0;
  /// Collective. A separate network of `members`, among which this is number `rank`; other ranks name other members.
  /// MPI's wait for the others has no bound, so `meet` runs just before it, and must throw unless all have come.
  virtual std::shared_ptr<Network> split(std::span<const int> members, int rank, const std::function<void()>& meet) = 0;

  /// The first of some tags that no rank has had before. Negative if there are none left.
  [[nodiscard]] virtual int reserve_tags() = 0;
  /// A network of `members` on this one's communicator, with tags that one of them has reserved. It takes no message to
  /// make. It is enough for ranks that share memory: it has neither notices nor collectives.
  [[nodiscard]] virtual std::shared_ptr<Network> borrow(std::span<const int> members, int first_tag) = 0;
  [[nodiscard]] virtual bool is_borrowed() const = 0;

  /// Collective, with `meet` as above.
  virtual std::unique_ptr<NetworkCollectives> collectives(const std::function<void()>& meet) = 0;

  /// Whether this thread may call MPI now.
  [[nodiscard]] virtual bool may_call(bool in_kernel) const = 0;
  [[nodiscard]] virtual bool multithreaded() const = 0;
  /// Whether this thread may call MPI whatever the application's other threads are doing.
  [[nodiscard]] virtual bool safe_at_any_time() const = 0;
  [[nodiscard]] virtual int tags() const = 0;
  [[nodiscard]] virtual bool takes_device_memory() const = 0;

  /// Lets the application's own messages progress, and takes in a peer's notice if there is one. It does
  /// nothing on a thread that may not call MPI.
  virtual bool poll(bool in_kernel, Fault& notice) = 0;
  /// Tells ranks that cannot read our status of a refusal, a failure or a farewell. It does not wait.
  virtual void notify(std::span<const int> ranks, const Fault& fault) noexcept = 0;
};

/// Collective. A separate network of the same ranks.
inline std::shared_ptr<Network> duplicate(Network& network, int rank, int size, const std::function<void()>& meet) {
  std::vector<int> all(size);
  std::iota(all.begin(), all.end(), 0);
  return network.split(all, rank, meet);
}

}  // namespace kohort::detail
