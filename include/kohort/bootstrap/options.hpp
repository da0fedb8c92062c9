#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <kohort/schedule/machine.hpp>
#include <optional>
#include <string>
#include <vector>

namespace kohort {

enum class EngineChoice : std::uint8_t { automatic, shared, mpi };

/// A communicator's settings. Where one is left unset, its environment variable applies, then its default.
/// docs/reference.md lists them.
struct Options {
  std::string name{};
  /// For each wait; zero for never. KOHORT_TIMEOUT.
  std::optional<std::chrono::duration<double>> timeout{};
  /// Each rank's fixed memory for messages of any size. KOHORT_STAGING_BYTES.
  std::optional<std::size_t> staging_bytes{};
  /// Every reduction is `ordered`. KOHORT_ORDERED.
  bool ordered = false;
  /// A disagreement fails the call itself on every rank, at the cost of two barriers. KOHORT_CHECK.
  bool check = false;
  /// KOHORT_ENGINE.
  EngineChoice engine = EngineChoice::automatic;
  /// Overrides the automatic choice in host calls. KOHORT_ALGORITHM.
  std::string algorithm{};
  /// A table from `kohort-tune`, which steers the automatic choice in host calls. KOHORT_TUNING.
  std::string tuning{};
  /// A label for each rank. Ranks with different labels are treated as on different hosts. KOHORT_HOSTS.
  std::vector<int> hosts{};
  /// A label for each rank, which groups hosts. KOHORT_PODS.
  std::vector<int> pods{};
  /// The most teams that a host call launches. On a device 0 means 16. On the host, 2 or more lets large blocking calls
  /// use that many threads. KOHORT_TEAMS.
  int teams = 0;
  /// Whether MPI takes device pointers; by default, if it says so. KOHORT_DEVICE_MPI.
  std::optional<bool> device_mpi{};

  /// Prints each call to standard error. KOHORT_LOG.
  std::optional<bool> log{};
  /// The file to which a timeline is added. KOHORT_TRACE.
  std::string trace{};

  /// The figures by which the automatic choice prices algorithms. KOHORT_MACHINE.
  std::optional<MachineModel> machine{};
  /// A thread advances requests while the program is outside Kohort. KOHORT_PROGRESS_THREAD.
  std::optional<bool> progress_thread{};
  /// A refused send or receive takes its turn, as a refused collective does. KOHORT_REFUSALS_TAKE_TURNS.
  std::optional<bool> refusals_take_turns{};
};

struct PortOptions {
  int teams = 1;
  int team_size = 0;  ///< 0 for Kokkos::AUTO. It may differ between ranks.
  /// For all the teams together; by default as much again as the communicator has.
  std::optional<std::size_t> staging_bytes{};
};

/// Both may differ between ranks.
struct LeagueOptions {
  int teams = 0;      ///< 0 for as many as are sure to run at once.
  int team_size = 0;  ///< Threads, vector lanes included. 0 for 256 on a GPU, and 1 on the host.
};

}  // namespace kohort
