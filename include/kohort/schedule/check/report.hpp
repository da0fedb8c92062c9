#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <kohort/schedule/machine.hpp>
#include <kohort/topology/domain_map.hpp>
#include <optional>
#include <string>

namespace kohort {

struct CheckOptions {
  int root = 0;
  /// Of one block, or of the whole buffer if the collective has no blocks. By default it is a size that
  /// divides badly, and is long enough to be pipelined.
  std::optional<std::size_t> bytes{};
  /// With a flat topology, whether each rank is on a host of its own. Groups are, unless they are domains.
  bool networked = false;
  MachineModel machine{};
  /// Follow only sizes and times, not data. Deadlocks and unmatched transfers are still found.
  bool timing_only = false;
  /// Where the ranks run, for the counts of lines. The algorithm knows of it only if it is checked on its `tiers()`.
  const DomainMap* domains = nullptr;
};

/// The cache lines in the messages of all ranks. A message is at least one line, for each of its receivers.
struct LineCounts {
  std::size_t between_ranks = 0;
  std::size_t between_caches = 0;  ///< These two need `CheckOptions::domains`.
  std::size_t between_nodes = 0;
};

enum class Flaw : std::uint8_t {
  bad_step,  ///< A peer outside the group, or chunks outside a buffer or the declared scratch.
  deadlock,
  unmatched,
  wrong_size,
  unwritten_read,
  in_place_hazard,
  race,  ///< Between the two sides of `together`.
  missing_contribution,
  doubled_contribution,
  wrong_data,  ///< An element that belongs elsewhere, or none.
  fold_order,
};

struct Finding {
  Flaw flaw;
  int rank = 0;
  int step = -1;  ///< From 0 on each side of `together`; for a wrong result, the step that stored it, if any.
  int chunk = -1;
  std::string detail;
};

struct CheckReport {
  /// The first flaw; others tend to follow from it.
  std::optional<Finding> finding;
  int steps = 0;               ///< The most that any rank has with peers.
  std::size_t bytes_sent = 0;  ///< The most that any rank sends.
  double seconds = 0;          ///< Under the machine model.
  LineCounts lines{};

  [[nodiscard]] bool ok() const { return !finding; }

  [[nodiscard]] std::string to_string() const {
    if (!finding) {
      std::string text =
          fmt::format("correct: {} steps, {} bytes sent, {:.3g} s predicted", steps, bytes_sent, seconds);
      if (lines.between_caches + lines.between_nodes > 0)
        text += fmt::format(", {} lines counted between caches and {} between NUMA nodes", lines.between_caches,
                            lines.between_nodes);
      return text;
    }
    static constexpr const char* names[] = {
        "bad step",        "deadlock", "unmatched transfer",   "mis-sized transfer",   "read of an unwritten chunk",
        "in-place hazard", "race",     "missing contribution", "doubled contribution", "wrong data",
        "fold order"};
    return fmt::format("{}: rank {}{}{}: {}", names[static_cast<int>(finding->flaw)], finding->rank,
                       finding->step >= 0 ? fmt::format(", step {}", finding->step) : "",
                       finding->chunk >= 0 ? fmt::format(", chunk {}", finding->chunk) : "", finding->detail);
  }
};

}  // namespace kohort
