#pragma once

#include <kohort/execute/league_barrier.hpp>
#include <kohort/execute/port.hpp>

namespace kohort {
namespace detail {

template <class Member>
class LeagueCall;

/// What a kernel knows of its league.
struct LeagueHandle {
  LeagueMemory* memory = nullptr;
  /// One for each of the sharers, and then one for calls inside the work of another.
  Channel* const* channels = nullptr;
  int teams = 0;
  int sharers = 0;       ///< How many teams share a long call's traffic. It is the same on all ranks.
  int largest_team = 0;  ///< With more threads in a team, not all teams would run at once.
  int rank = 0;
  int size = 0;
};

KOHORT_COLD void fail_misfit(const Endpoint& endpoint, Cause cause, int expected, int found) {
  Incident fault = endpoint.fault(cause, {0, signature_of(OpCode::open_league)}, endpoint.rank);
  fault.team = -1;
  fault.expected = expected;
  fault.found = found;
  endpoint.fail(fault);
}

}  // namespace detail

/// All of a rank's teams, acting as the rank: the first argument of a call in a kernel.
template <class Member>
class LeaguePort {
 public:
  [[nodiscard]] KOKKOS_FUNCTION int rank() const { return league.rank; }
  [[nodiscard]] KOKKOS_FUNCTION int size() const { return league.size; }

  /// The outcome of the league's last call. All its threads see the same one.
  [[nodiscard]] KOKKOS_FUNCTION Status status() const {
    return Status(fits ? own().last : ErrorCode::invalid_argument);
  }

  /// A barrier over the rank's teams. No other rank takes part.
  // NOLINTNEXTLINE(modernize-use-nodiscard): as for any call, `comm.fence()` throws a failure
  KOHORT_INLINE Status sync() const {
    if (!fits) return status();
    static_cast<void>(barrier().collect(threads(), detail::OpCode::sync));
    return barrier().release(threads(), ErrorCode::none);
  }

 private:
  template <class Space>
  friend class League;
  friend class detail::LeagueCall<Member>;
  friend struct detail::Access;

  KOHORT_INLINE LeaguePort(const Member& member, const detail::LeagueHandle& handle)
      : team(member),
        league(handle),
        fits(member.league_size() == handle.teams && detail::threads_in_team(member) <= handle.largest_team) {
    if (fits || detail::thread_in_team(member) != 0) return;
    const detail::Endpoint& endpoint = handle.channels[0]->endpoint;
    if (member.league_size() != handle.teams)
      detail::fail_misfit(endpoint, detail::Cause::league_size, handle.teams, member.league_size());
    else detail::fail_misfit(endpoint, detail::Cause::team_size, handle.largest_team, member.team_size());
  }

  [[nodiscard]] KOHORT_INLINE detail::LeagueTeam& own() const { return league.memory->team(team.league_rank()); }
  [[nodiscard]] KOHORT_INLINE detail::TeamThreads threads() const { return detail::threads_of(team, own().mailbox); }
  [[nodiscard]] KOHORT_INLINE detail::LeagueBarrier barrier() const {
    return {*league.memory, *league.channels[0], team.league_rank(), league.teams};
  }
  [[nodiscard]] KOHORT_INLINE TeamPort<Member> port(int channel) const { return {team, league.channels[channel], 0}; }

  const Member& team;
  detail::LeagueHandle league;
  bool fits;  ///< Whether the kernel was launched with the league's shape.
};

/// A communicator for kernels whose teams all run at once, and make each call together. It is a handle: copy it into a
/// kernel, and keep the communicator alive.
template <class Space = Kokkos::DefaultExecutionSpace>
class League {
 public:
  using TeamPolicy = Kokkos::TeamPolicy<Space>;
  using Team = typename TeamPolicy::member_type;

  [[nodiscard]] KOKKOS_FUNCTION int rank() const { return handle_.rank; }
  [[nodiscard]] KOKKOS_FUNCTION int size() const { return handle_.size; }
  [[nodiscard]] KOKKOS_FUNCTION int teams() const { return handle_.teams; }
  [[nodiscard]] KOKKOS_FUNCTION int team_size() const { return team_size_; }

  /// The league's teams, on the communicator's instance.
  [[nodiscard]] TeamPolicy policy() const { return TeamPolicy(instance_->running(), teams(), team_size_); }

  [[nodiscard]] KOHORT_INLINE LeaguePort<Team> operator()(const Team& team) const { return {team, handle_}; }

  template <std::integral Index>
  KOHORT_INLINE LeaguePort<Team> operator()(Index /*index*/) const {
    static_assert(!std::integral<Index>,
                  "kohort: a RangePolicy's kernel can make no call; launch on league.policy(), and pass league(team)");
    __builtin_unreachable();
  }

 private:
  friend class Communicator<Space>;
  League() = default;

  detail::LeagueHandle handle_;
  const detail::InstanceOf<Space>* instance_ = nullptr;
  int team_size_ = 0;
};

}  // namespace kohort
