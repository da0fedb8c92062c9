#pragma once

// Opening a league: a port for the teams that carry its traffic, and the memory in which all its teams meet.

#include <kohort/communicator/ports.hpp>
#include <kohort/execute/league.hpp>

namespace kohort::detail {

struct LeagueShape {
  int teams = 0;
  int team_size = 0;
  int most_teams = 0;  ///< Of that size, that are sure to run at once.
};

/// `threads` is the concurrency of the instance. What the options leave open fills it.
KOHORT_LAZY
LeagueShape shape_of_league(State& state, const LeagueOptions& options, int threads) {
  constexpr int largest_host_team = 64;  // Kokkos's limit
  const int team_size = options.team_size != 0 ? options.team_size : state.on_gpu ? device_team_size : 1;
  if (team_size < 0 || options.teams < 0) return {options.teams, team_size, 0};
  const int most = state.on_gpu ? greater(state.platform->resident_teams(team_size) / state.device_sharers, 1)
                   : team_size <= largest_host_team ? threads / team_size
                                                    : 0;
  return {options.teams != 0 ? options.teams : greater(most, 1), team_size, most};
}

/// Returns how many teams of each rank carry traffic, or throws if any rank's shape cannot run.
KOHORT_LAZY
int count_sharers(std::span<const LeagueShape> shapes) {
  constexpr int most_sharers = 16;
  int sharers = most_sharers;
  for (std::size_t rank = 0; rank < shapes.size(); ++rank) {
    const auto [teams, team_size, most_teams] = shapes[rank];
    if (teams < 0 || team_size < 0)
      throw Error(ErrorCode::invalid_argument,
                  fmt::format("open_league: rank {} asks for {} teams of {} threads, and neither may be negative", rank,
                              teams, team_size));
    if (teams > most_teams)
      throw Error(ErrorCode::invalid_argument,
                  fmt::format("open_league: rank {} asks for {} teams of {} threads, and only {} run at once there",
                              rank, teams, team_size, most_teams));
    sharers = lesser(sharers, teams);
  }
  return sharers;
}

/// Collective. Returns the handle, and the size of a team.
KOHORT_LAZY
std::pair<LeagueHandle, int> open_league(State& state, const LeagueOptions& options, EngineChoice choice, int threads) {
  require_engine(state, OpCode::open_league, choice);
  LeagueShape own;
  int sharers = 0;
  std::shared_ptr<Block> memory;
  Channel* const* const channels = add_port(state, OpCode::open_league, 0, [&](const Exchange& exchange) {
    own = shape_of_league(state, options, threads);
    sharers = count_sharers(exchange_all(exchange, state.size, own));
    attempt_together(exchange, state.size, "open_league",
                     [&] { memory = state.platform->allocate(Residence::device, LeagueMemory::bytes_for(own.teams)); });
    const PortWish wish{
        .options = {.teams = sharers + 1}, .choice = choice, .threads = own.teams * own.team_size, .league = true};
    return PortOpening(state, exchange, wish).run();
  });
  state.ports.back()->keep(memory);
  const int largest_team = state.on_gpu ? INT_MAX : threads / own.teams;
  return {{reinterpret_cast<LeagueMemory*>(memory->data()), channels, own.teams, sharers, largest_team, state.rank,
           state.size},
          own.team_size};
}

}  // namespace kohort::detail
