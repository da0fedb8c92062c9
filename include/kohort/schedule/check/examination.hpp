#pragma once

#include <kohort/core/error.hpp>
#include <kohort/schedule/algorithm.hpp>
#include <kohort/schedule/check/diagram.hpp>
#include <kohort/schedule/check/simulation.hpp>

namespace kohort::detail {

/// One collective of one algorithm, on made-up buffers.
class Examination {
 public:
  template <class A, class Tag>
  Examination(const A& algorithm, Tag, const Tiers& tiers, const CheckOptions& options)
      : Examination(Tag::id, tiers, options) {
    const Query query =
        query_of(Tag::id, form_of(Tag::id).uneven ? 0 : bytes_, Group{0, tiers.ranks, {.tiers = &tiers}}, conditions_);
    const bool served = resolve<Tag>(algorithm, query, [&]<class Chosen>(const Chosen& chosen) {
      emit_ = [chosen](const Call& call, Steps& steps) { EmitSteps<Tag>{call, steps}(chosen); };
      needs_ = needs_of<Tag>(chosen, query);
      ordered_ = KeepsOrder<Chosen>;
    });
    if (!served)
      throw Error(ErrorCode::invalid_argument, "check: the selector chose an algorithm that lacks this collective");
  }

  [[nodiscard]] CheckReport check() const {
    CheckReport report;
    const auto simulate = [&](std::size_t count, bool symbolic, bool in_place) {
      Scenario scenario = scenario_of(count, in_place, symbolic ? 1 : cache_line);
      Timing timing(options_.machine, tiers_, options_.networked, unit_bytes(count));
      LineCounter lines(options_.domains, unit_bytes(count));
      try {
        Simulation(scenario, emit_, timing, lines, symbolic).run(ordered_);
        if (!in_place) timing.summarise(report = {.finding = {}, .lines = lines.counts()});
      } catch (Finding& finding) {
        if (in_place) finding.detail += " (in place)";
        report = {.finding = std::move(finding)};
      }
      return report.ok();
    };
    // Symbols stand for a few large elements. Times and counts come from the size as given, cut at lines as a call is.
    const bool two_buffers = collective_ != Collective::broadcast && collective_ != Collective::barrier;
    if (!options_.timing_only && (!simulate(symbols_, true, false) || (two_buffers && !simulate(symbols_, true, true))))
      return report;
    if (options_.timing_only || options_.bytes) simulate(bytes_, false, false);
    return report;
  }

  [[nodiscard]] std::string draw() const {
    Scenario scenario = scenario_of(options_.bytes ? bytes_ : symbols_, false, 1);
    return Diagram(scenario, emit_).to_string();
  }

 private:
  Examination(Collective collective, const Tiers& tiers, const CheckOptions& options)
      : collective_(collective),
        tiers_(tiers),
        options_(options),
        conditions_{.networked = options.networked || has_hosts(tiers)} {
    if (tiers.ranks < 1)
      throw Error(ErrorCode::invalid_argument, "check: the topology has no ranks, or its sizes do not divide them");
    if (options.root < 0 || options.root >= tiers.ranks)
      throw Error(ErrorCode::invalid_argument,
                  fmt::format("check: the root is {}, and there are {} ranks", options.root, tiers.ranks));
    if (options.domains != nullptr && options.domains->size() != tiers.ranks)
      throw Error(ErrorCode::invalid_argument, fmt::format("check: the domain map has {} ranks, and the topology {}",
                                                           options.domains->size(), tiers.ranks));
    const bool blocked = form_of(collective).in_blocks || form_of(collective).out_blocks;
    const std::size_t awkward = blocked ? 3 : 2 * static_cast<std::size_t>(tiers.ranks) + 3;
    const std::size_t usual_bytes = awkward * ((blocked ? 48 : 200 << 10) / awkward + 1);
    bytes_ = collective == Collective::barrier ? 0 : options.bytes.value_or(usual_bytes);
    symbols_ = lesser(bytes_, awkward);
  }

  [[nodiscard]] std::size_t unit_bytes(std::size_t count) const { return count > 0 ? bytes_ / count : 1; }

  [[nodiscard]] Scenario scenario_of(std::size_t count, bool in_place, std::size_t granule) const {
    Scenario scenario(collective_, tiers_, options_.root, count, in_place);
    for (int rank = 0; rank < tiers_.ranks; ++rank) {
      Scenario::Buffers& buffers = scenario.buffers(rank);
      buffers.call.context.unit_bytes = unit_bytes(count);
      buffers.call.context.granule = granule;
      buffers.call.context.conditions = conditions_;
      buffers.size[static_cast<int>(Store::scratch)] = buffers.call.width() * needs_.scratch;
    }
    return scenario;
  }

  Collective collective_;
  const Tiers& tiers_;
  const CheckOptions& options_;
  Conditions conditions_;
  std::size_t bytes_ = 0;
  std::size_t symbols_ = 0;
  EmitFunction emit_;
  Needs needs_;
  bool ordered_ = false;
};

}  // namespace kohort::detail
