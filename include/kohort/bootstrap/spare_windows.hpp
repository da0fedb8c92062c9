#pragma once

#include <array>
#include <kohort/platform/block.hpp>
#include <kohort/platform/lazy.hpp>
#include <memory>
#include <mutex>
#include <utility>

namespace kohort::detail {

/// Tells a window from all others, in every process that has mapped it.
struct WindowId {
  std::uint64_t number = 0;  ///< 0 for none.
  std::size_t bytes = 0;
  std::size_t ranks = 0;

  bool operator==(const WindowId&) const = default;
};

/// The windows of the last few communicators that were split from one connection and have ended. Making a window and
/// faulting its pages in costs many times more than all the rest of a split. One can serve again once every rank that
/// used it has it here, since none of them is then reading it.
KOHORT_LAZY
class SpareWindows : public std::enable_shared_from_this<SpareWindows<>> {
 public:
  static constexpr std::size_t most = 2;

  struct Spare {
    WindowId id;
    std::shared_ptr<Block> block;
  };
  /// The newest comes first.
  using Spares = std::array<Spare, most>;

  /// While a split considers them, another thread's cannot.
  Spares take() {
    const std::lock_guard lock(mutex_);
    return std::exchange(spares_, {});
  }

  void keep(Spare spare) {
    if (!spare.block) return;
    const std::lock_guard lock(mutex_);
    for (Spare& place : spares_) std::swap(place, spare);
  }

  /// The same memory, which comes here when its last user lets go.
  std::shared_ptr<Block> lease(Spare window) {
    Block* const block = window.block.get();
    return {block, [owner = this->weak_from_this(), window = std::move(window)](Block*) mutable {
              Spare ended = std::move(window);
              if (const auto spares = owner.lock()) spares->keep(std::move(ended));
            }};
  }

 private:
  std::mutex mutex_;
  Spares spares_;
};

}  // namespace kohort::detail
