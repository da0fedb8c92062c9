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

  /// `members` are ranks of a parent whose ranks are all local peers, and `windows` hold those ranks' statuses.
  Ancestry(const Ancestry& parents, std::span<const std::shared_ptr<Block>> windows, std::span<const int> members) {
    const auto add = [&](const auto& all) {
      Ancestor& ancestor = ancestors_.emplace_back();
      for (const int rank : members) ancestor.emplace_back(all[rank]);
    };
    for (const Ancestor& ancestor : parents.ancestors_)
      if (!ancestor.front().expired()) add(ancestor);
    add(windows);
  }

  /// Whether `peer` has called `shrink` on one of them, and `rank` has not.
  [[nodiscard]] bool is_awaited_in_shrink(int rank, int peer) const {
    const auto round_of = [](const std::shared_ptr<Block>& window) {
      return load_acquire(reinterpret_cast<const RankStatus*>(window->data())->shrink_round);
    };
    for (const Ancestor& ancestor : ancestors_)
      if (const auto own = ancestor[rank].lock(), other = ancestor[peer].lock(); own && other)
        if (round_of(other) > round_of(own)) return true;
    return false;
  }

 private:
  using Ancestor = std::vector<std::weak_ptr<Block>>;  ///< By this communicator's ranks.
  std::vector<Ancestor> ancestors_;
};

}  // namespace kohort::detail
