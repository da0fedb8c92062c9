#pragma once

// Compositions whose all-reduce keeps the links within groups and those across them busy at the same time.
// Their other collectives are LevelByLevel's.

#include <kohort/algorithm/level_by_level.hpp>

namespace kohort::algorithm {

/// While one segment crosses between groups, the next is reduced and the one before is gathered.
template <Algorithm Inner, Algorithm Outer>
struct Pipelined : LevelByLevel<Inner, Outer> {
  static constexpr const char* name = "pipelined";
  std::size_t segment_bytes = std::size_t{512} << 10;  ///< It grows if there would be more than 64.

  using LevelByLevel<Inner, Outer>::schedule;

  KOKKOS_FUNCTION void schedule(AllReduce tag, const Call& c, Steps& step) const {
    if (!detail::Division::possible(c.group)) return this->alone(tag, c, step);
    const detail::Division d(c.group);
    const std::size_t wanted = c.bytes() / detail::greater<std::size_t>(segment_bytes, 1);
    const int segments = static_cast<int>(detail::lesser<std::size_t>(detail::greater<std::size_t>(wanted, 1), 64));
    const std::size_t width = detail::round_up(detail::divide_up<std::size_t>(c.width(), segments), c.context.granule);
    const auto segment = [&](int k) {
      return detail::Shares(c.columns(width * k, width), d.inner(), d.outer(), d.rails());
    };
    for (int k = 0; k < segments + 2; ++k)
      step.together(
          [&] {
            if (k < segments) segment(k).reduce(this->inner, step);
            if (k >= 2) segment(k - 2).gather(this->inner, step);
          },
          [&] {
            if (k >= 1 && k <= segments) segment(k - 1).combine(this->outer, step);
          });
  }
};

/// Part of the data is reduced within groups first, and the rest across groups first, side by side.
/// On unequal groups, where some ranks are on no rail, all of it goes the first way.
template <Algorithm Inner, Algorithm Outer>
struct TwoAxis : LevelByLevel<Inner, Outer> {
  static constexpr const char* name = "two_axis";
  double inner_first = 0.5;  ///< The first part's share, clamped to [0, 1].

  using LevelByLevel<Inner, Outer>::schedule;

  KOKKOS_FUNCTION void schedule(AllReduce tag, const Call& c, Steps& step) const {
    if (!detail::Division::possible(c.group) || !equal_groups(c.group)) {
      LevelByLevel<Inner, Outer>::schedule(tag, c, step);
      return;
    }
    const detail::Division d(c.group);
    const double share = inner_first > 0 ? detail::lesser(inner_first, 1.0) : 0;
    const std::size_t split = detail::first_share(c, static_cast<std::size_t>(share * 1024), 1024);
    Call rest = c.columns(split, c.width());
    const Query query = detail::query_of(AllReduce::id, c.bytes(), c.group, c.context.conditions);
    rest.context.scratch_used += split * (this->needs(tag, query).scratch + c.context.wire_chunks);
    step.together([&] { run(c.columns(0, split), d.inner(), this->inner, d.outer(), this->outer, step); },
                  [&] { run(rest, d.outer(), this->outer, d.inner(), this->inner, step); });
  }

 private:
  KOKKOS_FUNCTION static bool equal_groups(const Group& group) {
    const detail::Division d(group);
    return d.tier().smallest == d.tier().largest;
  }

  template <class First, class Second>
  KOKKOS_FUNCTION static void run(const Call& c, Group first_axis, const First& first, const Group& second_axis,
                                  const Second& second, Steps& step) {
    first_axis.mapping.whole = false;  // its phases get no scratch to divide it further
    const detail::Shares shares(c, first_axis, second_axis, first_axis.size);
    shares.reduce(first, step);
    shares.combine(second, step);
    shares.gather(first, step);
  }
};

}  // namespace kohort::algorithm
