#pragma once

// Runs an algorithm on symbols, for all ranks in one thread. It needs neither Kokkos's run time nor a communicator.

#include <kohort/core/error.hpp>
#include <kohort/schedule/algorithm.hpp>
#include <kohort/schedule/check/simulation.hpp>
#include <kohort/topology/placement.hpp>

namespace kohort {

struct CheckOptions {
  int root = 0;
  /// Of one block, or of the whole buffer if the collective has no blocks. By default it is a size that
  /// divides badly, and is long enough to be pipelined.
  std::optional<std::size_t> bytes{};
  /// With a flat topology, whether each rank is on a host of its own. Groups always are.
  bool networked = false;
  MachineModel machine{};
  /// Follow only sizes and times, not data. Deadlocks and unmatched transfers are still found.
  bool timing_only = false;
};

namespace detail {

struct Subject {
  EmitFunction emit;
  Needs needs;
  bool ordered = false;
};

inline CheckReport check_erased(Collective collective, const Tiers& tiers, const CheckOptions& options,
                                const std::function<Subject(const Query&)>& choose) {
  if (tiers.ranks < 1)
    throw Error(ErrorCode::invalid_argument, "check: the topology has no ranks, or its sizes do not divide them");
  if (options.root < 0 || options.root >= tiers.ranks)
    throw Error(ErrorCode::invalid_argument,
                fmt::format("check: the root is {}, and there are {} ranks", options.root, tiers.ranks));
  const Form form = form_of(collective);
  const bool blocked = form.in_blocks || form.out_blocks;
  const std::size_t awkward = blocked ? 3 : 2 * static_cast<std::size_t>(tiers.ranks) + 3;
  const std::size_t usual_bytes = awkward * ((blocked ? 48 : 200 << 10) / awkward + 1);
  const std::size_t bytes = collective == Collective::barrier ? 0 : options.bytes.value_or(usual_bytes);
  const Conditions conditions{.networked = options.networked || tiers.depth > 0};
  const Subject subject =
      choose(query_of(collective, form.uneven ? 0 : bytes, Group{0, tiers.ranks, {.tiers = &tiers}}, conditions));

  CheckReport report;
  const auto simulate = [&](std::size_t count, bool symbolic, bool in_place) {
    const std::size_t unit_bytes = count > 0 ? bytes / count : 1;
    Scenario scenario(collective, tiers, options.root, count, in_place);
    for (int rank = 0; rank < tiers.ranks; ++rank) {
      Scenario::Buffers& buffers = scenario.buffers(rank);
      buffers.call.context.unit_bytes = unit_bytes;
      buffers.call.context.conditions = conditions;
      buffers.size[static_cast<int>(Store::scratch)] = buffers.call.width() * subject.needs.scratch;
    }
    Timing timing(options.machine, tiers, options.networked, unit_bytes);
    try {
      Simulation(scenario, subject.emit, timing, symbolic).run(subject.ordered);
      if (!in_place) timing.summarise(report = {});
    } catch (Finding& finding) {
      if (in_place) finding.detail += " (in place)";
      report = {.finding = std::move(finding)};
    }
    return report.ok();
  };
  // Symbols stand for a few large elements. Times come from the size as given.
  const std::size_t symbols = lesser(bytes, awkward);
  const bool two_buffers = collective != Collective::broadcast && collective != Collective::barrier;
  if (!options.timing_only && (!simulate(symbols, true, false) || (two_buffers && !simulate(symbols, true, true))))
    return report;
  if (options.timing_only || options.bytes) simulate(bytes, false, false);
  return report;
}

}  // namespace detail

/// Checks one collective, out of place and in place, on `Tiers::grid(...)` or a placement's `tiers()`.
template <Algorithm A, CollectiveTag Tag>
  requires detail::serves<A, Tag>
[[nodiscard]] CheckReport check(const A& algorithm, Tag, const Tiers& tiers, const CheckOptions& options = {}) {
  return detail::check_erased(Tag::id, tiers, options, [&](const Query& query) {
    detail::Subject subject;
    const bool served = detail::resolve<Tag>(algorithm, query, [&]<class Chosen>(const Chosen& chosen) {
      subject = {[chosen](const Call& call, Steps& steps) { detail::EmitSteps<Tag>{call, steps}(chosen); },
                 detail::needs_of<Tag>(chosen, query), detail::KeepsOrder<Chosen>};
    });
    if (!served)
      throw Error(ErrorCode::invalid_argument, "check: the selector chose an algorithm that lacks this collective");
    return subject;
  });
}

template <Algorithm A, CollectiveTag Tag>
  requires detail::serves<A, Tag>
[[nodiscard]] CheckReport check(const A& algorithm, Tag tag, int ranks, const CheckOptions& options = {}) {
  return check(algorithm, tag, Tiers::flat(ranks), options);
}

}  // namespace kohort
