#pragma once

#include <kohort/bootstrap/settings.hpp>
#include <kohort/bootstrap/spare_windows.hpp>
#include <kohort/bootstrap/windows.hpp>
#include <kohort/platform/whereabouts.hpp>
#include <numeric>

namespace kohort::detail {

/// What a rank tells the others when they connect.
struct PeerInfo {
  Whereabouts where;
  bool multithreaded = false;
  bool progress_thread = false;
  std::uint64_t new_window = 0;  ///< The number that a window would have which this rank made.
  std::uint64_t spare_windows[SpareWindows<>::most] = {};
  ErrorText<200> problem;

  /// The settings that must match, or their hashes.
  static constexpr const char* shared_names[] = {"staging_bytes (KOHORT_STAGING_BYTES)",
                                                 "ordered (KOHORT_ORDERED)",
                                                 "check (KOHORT_CHECK)",
                                                 "engine (KOHORT_ENGINE)",
                                                 "algorithm (KOHORT_ALGORITHM)",
                                                 "tuning (KOHORT_TUNING): their tables differ",
                                                 "hosts (KOHORT_HOSTS)",
                                                 "pods (KOHORT_PODS)",
                                                 "teams (KOHORT_TEAMS)",
                                                 "machine (KOHORT_MACHINE)",
                                                 "refusals_take_turns (KOHORT_REFUSALS_TAKE_TURNS)"};
  std::uint64_t shared[std::size(shared_names)] = {};

  template <class S>
  void describe(const S& settings) {
    const Options& o = settings.options;
    const auto hash = [](const auto& range) {
      return std::accumulate(range.begin(), range.end(), std::uint32_t{}, mix);
    };
    const std::span requested(reinterpret_cast<const unsigned char*>(settings.requested.data()),
                              sizeof settings.requested);
    const std::uint64_t values[] = {o.staging_bytes.value_or(0),
                                    o.ordered,
                                    o.check,
                                    static_cast<std::uint64_t>(o.engine),
                                    hash(requested),
                                    settings.tuning.rules().empty() ? 0 : hash(settings.tuning.to_string()),
                                    hash(o.hosts),
                                    hash(o.pods),
                                    static_cast<std::uint64_t>(o.teams),
                                    hash_of_machine(o.machine.value_or(MachineModel{})),
                                    o.refusals_take_turns.value_or(false)};
    std::copy(std::begin(values), std::end(values), shared);
  }
};
static_assert(std::is_trivially_copyable_v<PeerInfo> && sizeof(PeerInfo) <= 512,
              "every rank gets each rank's, as bytes");

}  // namespace kohort::detail
