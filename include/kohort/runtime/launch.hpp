#pragma once

// Host calls that run as kernels.

#include <kohort/runtime/communicator.hpp>
#include <memory>

namespace kohort::detail {

#ifdef KOHORT_HOST_AS_DEVICE
inline constexpr bool host_as_device = true;
#else
inline constexpr bool host_as_device = false;
#endif

/// Whether a host call on these buffers must run as a kernel.
template <class Space, class... Buffers>
inline constexpr bool launches = (... || (View<Buffers> && (host_as_device || !on_host<std::remove_cvref_t<Buffers>>)));

template <class Space, class Body>
struct Launched {
  Port<Space> port;
  Body body;

  KOKKOS_FUNCTION void operator()(const typename Port<Space>::Team& team) const { body(port(team), team); }
};

/// Collective. Queues `body(port(team), team)` for each team of the communicator's own port, with no fence.
template <class Space, class Body>
void launch(Communicator<Space>& comm, const char* label, const Body& body) {
  std::shared_ptr<void>& own = Access::state(comm).own_port;
  if (!own) own = std::make_shared<Port<Space>>(comm.open_port({.teams = 2}));
  const auto& port = *static_cast<const Port<Space>*>(own.get());
  Kokkos::parallel_for(label, port.policy(), Launched<Space, Body>{port, body});
}

}  // namespace kohort::detail
