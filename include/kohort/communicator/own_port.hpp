#pragma once

// The last step of connecting: the port on which a communicator launches its host calls.

#include <atomic>
#include <cstdio>
#include <functional>
#include <kohort/communicator/ports.hpp>
#include <map>

namespace kohort::detail {

/// Where a rank's kernels run.
struct DeviceUse {
  std::uint64_t host = 0;
  int pid = 0;
  DeviceId device;
  bool meant_to_share = false;

  [[nodiscard]] auto gpu() const { return std::pair(host, std::string_view(device.bus)); }
};

/// Ranks that share a GPU by mistake are correct and very slow. Rank 0 says so, once in a process's life.
KOHORT_LAZY
void warn_of_shared_gpu(std::span<const DeviceUse> uses, int rank) {
  static std::atomic<bool> known{false};
  std::map<decltype(uses[0].gpu()), std::size_t> first_user;
  for (std::size_t other = 0; other < uses.size(); ++other) {
    const auto [first, alone] = first_user.try_emplace(uses[other].gpu(), other);
    if (alone || uses[other].meant_to_share) continue;
    // The other processes take note too, since they are rank 0 of communicators that are split from this one.
    if (rank != 0 && uses[rank].host == uses[0].host && uses[rank].pid == uses[0].pid) return;
    if (!known.exchange(true) && rank == 0)
      fmt::print(
          stderr,
          "kohort: rank {} and rank {} share the GPU at {}, and will wait for each other's turn on it. Give each "
          "rank a GPU of its own, or set KOHORT_SHARE_GPU=1 if this is meant.\n",
          first->second, other, uses[other].device.bus);
    return;
  }
}

KOHORT_LAZY
void open_own_port(State& state, int teams) {
  const PortWish wish{.options = {.teams = teams}, .threads = teams, .sharers = state.device_sharers, .own = true};
  std::unique_ptr<ChannelSet<>> port;
  set_up(state, OpCode::open_port, 0,
         [&](const Exchange& exchange) { port = PortOpening(state, exchange, wish).run(); });
  state.own_port = std::move(port);
  refresh_settings(*state.host, state, state.on_gpu);
}

KOHORT_LAZY
void prepare_host_threads(State& state) {
  const int teams = state.settings.options.teams;
  if (teams < 2) return;
  state.least_share = std::size_t{128} << 10;
  open_own_port(state, teams);
}

KOHORT_LAZY
void take_device(State& state, const Exchange& exchange,
                 const std::function<std::unique_ptr<Platform>()>& make_platform) {
  std::unique_ptr<Platform> platform;
  std::unique_ptr<DeviceTables<>> tables;
  attempt_together(exchange, state.size, "the device", [&] {
    platform = make_platform();
    tables = std::make_unique<DeviceTables<>>(*platform, state.locals, state.tiers, state.settings.machine(),
                                              state.channel_set->window());
  });
  const DeviceUse mine{host_key(), getpid(), platform->device(), state.settings.shares_gpu};
  state.device = mine.device.ordinal;
  state.platform = std::move(platform);
  state.device_tables = std::move(tables);

  const std::vector<DeviceUse> uses = exchange_all(exchange, state.size, mine);
  warn_of_shared_gpu(uses, state.rank);
  // Processes take turns on a GPU, but one process's kernels run side by side, and must leave each other room.
  state.device_sharers = static_cast<int>(std::count_if(
      uses.begin(), uses.end(), [&](const DeviceUse& use) { return use.gpu() == mine.gpu() && use.pid == mine.pid; }));
}

KOHORT_LAZY
void prepare_device(State& state, const std::function<std::unique_ptr<Platform>()>& make_platform) {
  constexpr int usual_teams = 16;
  const int teams = state.settings.options.teams > 0 ? state.settings.options.teams : usual_teams;
  state.on_gpu = true;
  state.least_share = std::size_t{8} << 10;
  try {
    set_up(state, OpCode::open_port, 0, [&](const Exchange& exchange) { take_device(state, exchange, make_platform); });
    open_own_port(state, teams);
  } catch (const Error& error) {
    // Calls on host memory still work, so this is reported to whoever needs the device.
    if (error.code() != ErrorCode::unavailable) throw;
    state.device_problem = std::current_exception();
  }
}

}  // namespace kohort::detail
