#pragma once

// Host calls that run as kernels, on a port of the communicator's own.

#include <cstring>
#include <kohort/execute/team_call.hpp>
#include <kohort/host/gpu_launch.hpp>
#include <kohort/state/state.hpp>

namespace kohort::detail {

/// Stands for any execution space of the host, where one kernel with no types serves all calls.
struct HostTeams {};

inline constexpr int device_team_size = 256;

template <class Body>
struct Launched {
  LaunchTicket launch_ticket;
  Body body;

  KOKKOS_FUNCTION void run(int team, ThreadGroup threads) const {
    Channel& channel = launch_ticket.enter(team, threads);
    threads.attach(channel.team.mailbox);
    body(channel, threads, Part{team, launch_ticket.teams});
    launch_ticket.leave(channel, threads);
  }

  KOKKOS_FUNCTION void operator()(int block) const { run(block, ThreadGroup::of_block()); }
};

template <GpuSpace Space, std::invocable<int> Functor>
void queue_on_device(State& state, const char* label, int teams, int team_size, const Functor& functor) {
  const auto* instance = static_cast<const InstanceOf<Space>*>(state.instance.get());
  launch_blocks<device_team_size>(*instance->space, label, teams, team_size, functor);
}

/// Has each of the launch's teams run `body(channel, threads, part)`. On a device it returns at once.
template <class Space, class Body>
void launch(State& state, const char* label, const LaunchTicket& launch_ticket, const Body& body,
            [[maybe_unused]] int team_size = device_team_size) {
  const Launched<Body> kernel{launch_ticket, body};
  if constexpr (std::same_as<Space, HostTeams>) {
    const auto team = [&](int index, const ThreadGroup& threads) { kernel.run(index, threads); };
    state.run_teams(label, launch_ticket.teams, TeamBody::of(team));
  } else if constexpr (GpuSpace<Space>) {
    queue_on_device<Space>(state, label, launch_ticket.teams, team_size, kernel);
  } else {
    throw Error(ErrorCode::unavailable, "Kohort has no platform for this execution space");
  }
}

enum class Destination : std::uint8_t { tables, workspace };

/// Bytes that travel as a kernel's argument, which needs no allocation and can be captured in a graph.
struct Upload {
  Channel* const* channels;
  Destination destination;
  std::size_t offset;
  std::size_t bytes;
  alignas(Quad) std::byte data[3072];

  KOKKOS_FUNCTION void run(int team, const ThreadGroup& threads) const {
    const Channel& channel = *channels[team];
    std::byte* const to = (destination == Destination::tables ? reinterpret_cast<std::byte*>(channel.memory.tables)
                                                              : channel.memory.workspace) +
                          offset;
    for (const std::size_t i : threads.spread(bytes)) to[i] = data[i];
  }

  KOKKOS_FUNCTION void operator()(int block) const { run(block, ThreadGroup::of_block()); }
};

template <class Space>
void upload(State& state, int teams, Destination destination, std::span<const std::byte> bytes) {
  Upload part{state.own_port->table(), destination, 0, 0, {}};
  for (; part.offset < bytes.size(); part.offset += part.bytes) {
    part.bytes = lesser(sizeof part.data, bytes.size() - part.offset);
    std::memcpy(part.data, bytes.data() + part.offset, part.bytes);
    if constexpr (std::same_as<Space, HostTeams>)
      for (int team = 0; team < teams; ++team) part.run(team, ThreadGroup());
    else if constexpr (GpuSpace<Space>) queue_on_device<Space>(state, "kohort::upload", teams, device_team_size, part);
  }
}

}  // namespace kohort::detail
