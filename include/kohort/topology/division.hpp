#pragma once

#include <kohort/topology/group.hpp>

namespace kohort::detail {

/// A group divided by its next tier. `inner` is this rank's domain. The members that have the same rank in
/// their domains form a rail across domains; there are as many rails as the smallest domain has members.
class Division {
 public:
  KOKKOS_FUNCTION static constexpr bool possible(const Group& group) {
    const Mapping& m = group.mapping;
    if (m.tiers == nullptr || !m.whole || m.level >= m.tiers->depth) return false;
    return m.tiers->tier[m.level].domains > 1;
  }

  KOKKOS_FUNCTION explicit Division(const Group& group)
      : group_(group), tier_(&group.mapping.tiers->tier[group.mapping.level]) {
    position_ = position_of(group.rank);
    domain_ = tier_->domain_of(position_);
  }

  [[nodiscard]] KOKKOS_FUNCTION const Tier& tier() const { return *tier_; }
  [[nodiscard]] KOKKOS_FUNCTION int rails() const { return tier_->smallest; }
  [[nodiscard]] KOKKOS_FUNCTION int domain() const { return domain_; }

  /// Members in the order of their domains; null if they are in that order.
  [[nodiscard]] KOKKOS_FUNCTION const std::size_t* order() const {
    return group_.mapping.sorted ? nullptr : group_.mapping.tiers->order;
  }
  [[nodiscard]] KOKKOS_FUNCTION int position_of(int member) const {
    return order() != nullptr ? static_cast<int>(group_.mapping.tiers->position[member]) : member;
  }

  [[nodiscard]] KOHORT_OUTLINE Group inner() const {
    Group group = group_;
    group.mapping.first = tier_->start(domain_);
    group.mapping.sorted = true;
    group.mapping.whole = false;
    group.rank = position_ - group.mapping.first;
    group.size = tier_->size(domain_);
    return group;
  }

  /// This rank's rail, which exists if its inner rank is below rails().
  [[nodiscard]] KOHORT_OUTLINE Group outer() const {
    Group group = group_;
    group.mapping.rail[group.mapping.level++] = position_ - tier_->start(domain_);
    group.mapping.sorted = true;
    group.rank = domain_;
    group.size = tier_->domains;
    return group;
  }

 private:
  Group group_;
  const Tier* tier_;
  int position_;
  int domain_;
};

}  // namespace kohort::detail
