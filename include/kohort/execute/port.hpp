#pragma once

#include <kohort/call/access.hpp>
#include <kohort/call/channel.hpp>
#include <kohort/core/error.hpp>
#include <kohort/core/status.hpp>
#include <kohort/execute/kokkos_runtime.hpp>

namespace kohort {

template <class Space>
class Communicator;

/// A team's way into a port: the first argument of a call in a kernel.
template <class Member>
class TeamPort {
 public:
  [[nodiscard]] KOKKOS_FUNCTION int rank() const { return channel->endpoint.rank; }
  [[nodiscard]] KOKKOS_FUNCTION int size() const { return channel->endpoint.size; }

  /// The outcome of this team's last call.
  [[nodiscard]] KOKKOS_FUNCTION Status status() const {
    return Status(stray_of > 0 ? ErrorCode::invalid_argument : channel->team.last);
  }

 private:
  template <class Space>
  friend class Port;
  template <class>
  friend class LeaguePort;
  friend struct detail::Access;

  KOKKOS_FUNCTION TeamPort(const Member& member, detail::Channel* own, int teams)
      : team(member), channel(own), stray_of(teams) {}

  const Member& team;
  detail::Channel* channel;
  int stray_of;  ///< If the league is larger than the port, the port's number of teams.
};

/// A communicator for use in kernels. Team t talks to team t of the other ranks. It is a handle: copy it into
/// a kernel, and keep the communicator alive.
template <class Space = Kokkos::DefaultExecutionSpace>
class Port {
 public:
  using TeamPolicy = Kokkos::TeamPolicy<Space>;
  using Team = typename TeamPolicy::member_type;

  [[nodiscard]] KOKKOS_FUNCTION int rank() const { return rank_; }
  [[nodiscard]] KOKKOS_FUNCTION int size() const { return size_; }
  [[nodiscard]] KOKKOS_FUNCTION int teams() const { return teams_; }

  /// One team for each of the port's, on the communicator's instance, under a static schedule.
  [[nodiscard]] TeamPolicy policy() const {
    const Space& space = instance_->running();
    return team_size_ > 0 ? TeamPolicy(space, teams_, team_size_) : TeamPolicy(space, teams_, Kokkos::AUTO);
  }

  [[nodiscard]] KOHORT_INLINE TeamPort<Team> operator()(const Team& team) const {
    const bool stray = team.league_rank() >= teams_;
    return {team, channels_[stray ? 0 : team.league_rank()], stray ? teams_ : 0};
  }

  template <std::integral Index>
  KOHORT_INLINE TeamPort<Team> operator()(Index /*index*/) const {
    static_assert(!std::integral<Index>,
                  "kohort: a RangePolicy's kernel can make no call; launch on port.policy(), and pass port(team)");
    __builtin_unreachable();
  }

 private:
  friend class Communicator<Space>;
  Port() = default;

  detail::Channel* const* channels_ = nullptr;
  const detail::InstanceOf<Space>* instance_ = nullptr;
  int rank_ = 0;
  int size_ = 0;
  int teams_ = 0;
  int team_size_ = 0;
};

}  // namespace kohort
