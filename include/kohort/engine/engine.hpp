#pragma once

#include <concepts>
#include <cstddef>
#include <kohort/engine/link.hpp>
#include <span>

namespace kohort {
namespace engine {

/// Shared memory where ranks have it, and MPI elsewhere.
struct Automatic {};
/// Loads and stores on peers' memory. Pinning it is an error unless all ranks share memory.
struct Shared {};
/// MPI point-to-point, for host calls.
struct Mpi {};
/// MPI through a host thread, for calls in kernels.
struct Proxy {};

}  // namespace engine

/// An engine of a user's own, for host calls; `comm.attach(engine)` makes it available. It carries messages of
/// a few tens of KiB without blocking. Those between two ranks with one tag must match in the order they were
/// started; a message may be shorter than the buffer that receives it. After `cancel` returns true the
/// engine must leave that buffer alone; if it returns false, the buffer is never reused.
template <class E>
concept Transport = std::movable<E> && requires(E& engine, typename E::Ticket& ticket, int peer, int tag,
                                                std::span<const std::byte> bytes, std::span<std::byte> room) {
  { engine.send(peer, tag, bytes) } -> std::same_as<typename E::Ticket>;
  { engine.receive(peer, tag, room) } -> std::same_as<typename E::Ticket>;
  { engine.done(ticket) } -> std::same_as<bool>;
  { engine.cancel(ticket) } -> std::same_as<bool>;
};

/// How bytes move.
template <class E>
concept Engine = std::same_as<E, engine::Automatic> || std::same_as<E, engine::Shared> ||
                 std::same_as<E, engine::Mpi> || std::same_as<E, engine::Proxy> || Transport<E> || Link<E>;

}  // namespace kohort
