#pragma once

#include <kohort/engine/rank_status.hpp>
#include <kohort/platform/block.hpp>
#include <memory>
#include <span>
#include <vector>

namespace kohort::detail {

/// What a communicator can see of those that it was split from, for as long as they exist. A death may fail one of them
/// on only some ranks, which then wait in `shrink` for ranks that wait for them here.
class Ancestry {
 public:
  Ancestry() = default;

  /// `members` are ranks of a parent whose ranks are all local peers, and `window` starts with their statuses.
  Ancestry(const Ancestry& parents, const std::shared_ptr<Block>& window, std::span<const int> members) {
    for (const Ancestor& older : parents.ancestors_) {
      if (older.window.expired()) continue;
      Ancestor& ancestor = ancestors_.emplace_back(Ancestor{older.window, {}});
      for (const int rank : members) ancestor.ranks.push_back(older.ranks[rank]);
    }
    ancestors_.push_back({window, {members.begin(), members.end()}});
  }

  /// Whether `peer` has called `shrink` on one of them, and `rank` has not.
  [[nodiscard]] bool is_awaited_in_shrink(int rank, int peer) const {
    for (const Ancestor& ancestor : ancestors_) {
      const std::shared_ptr<Block> window = ancestor.window.lock();
      if (!window) continue;
      const auto* const statuses = reinterpret_cast<const RankStatus*>(window->data());
      if (load_acquire(statuses[ancestor.ranks[peer]].shrink_round) >
          load_acquire(statuses[ancestor.ranks[rank]].shrink_round))
        return true;
    }
    return false;
  }

 private:
  struct Ancestor {
    std::weak_ptr<Block> window;
    std::vector<int> ranks;  ///< Its numbers for this communicator's.
  };
  std::vector<Ancestor> ancestors_;
};

}  // namespace kohort::detail
