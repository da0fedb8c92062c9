#pragma once

#include <functional>
#include <kohort/core/fault.hpp>
#include <kohort/engine/relay/queue.hpp>
#include <memory>
#include <span>

namespace kohort::detail {

/// The notice that a rank has destroyed a communicator that had not failed. Its `call` is the first that it did not
/// make.
inline bool is_farewell(const Fault& notice) { return notice.cause == Cause::left && notice.peer == notice.rank; }

/// What a communicator needs of MPI, so that the rest of the library does not include it.
class Network {
 public:
  virtual ~Network() = default;

  /// A relay whose tags are shifted by `first_tag`. It keeps the network alive.
  virtual std::unique_ptr<Relay> relay(int first_tag) = 0;
  /// Collective. A separate network of the ranks with this colour. MPI's wait for the others has no bound, so `meet`
  /// runs just before it, and must throw unless all have come.
  virtual std::shared_ptr<Network> split(int colour, int key, const std::function<void()>& meet) = 0;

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

}  // namespace kohort::detail
