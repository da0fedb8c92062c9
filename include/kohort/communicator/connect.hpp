#pragma once

#include <kohort/bootstrap/rendezvous.hpp>
#include <kohort/bootstrap/unique_id.hpp>
#include <kohort/communicator/communicator.hpp>

namespace kohort {
namespace detail {

/// A rank table, without the header that reads them.
template <class T>
concept RankDirectory = requires(const T& table, int rank) {
  { table.size() } -> std::convertible_to<int>;
  { table.host_of(rank) } -> std::convertible_to<int>;
  { table.pod_of(rank) } -> std::convertible_to<int>;
  { table.device_of(rank) } -> std::convertible_to<int>;
  { table.id() } -> std::same_as<UniqueId>;
};

KOHORT_LAZY
std::string meeting_place(const UniqueId& id) { return fmt::format("kohort-{}-{}", geteuid(), id.to_string()); }

KOHORT_LAZY
KOHORT_SET_UP std::unique_ptr<State> connect_locally(const UniqueId& id, int rank, int size, const Options& options) {
  if (size < 1 || rank < 0 || rank >= size)
    throw Error(ErrorCode::invalid_argument, fmt::format("connect: there is no rank {} among {}", rank, size));
  if (id == UniqueId())
    throw Error(ErrorCode::invalid_argument, "connect: the id is empty; make one with UniqueId::generate()");
  // With malformed settings a rank still comes to the meeting, briefly, so that the others hear of them.
  Nanoseconds timeout = 5 * second;
  std::exception_ptr malformed;
  try {
    timeout = Settings<>(options, size, nullptr).timeout;
  } catch (const Error&) {
    malformed = std::current_exception();
  }
  try {
    Rendezvous rendezvous(meeting_place(id), rank, size, timeout);
    const Exchange exchange = [&](const void* mine, void* all, std::size_t bytes) {
      rendezvous.exchange(mine, all, bytes);
    };
    std::vector<Vote> votes(size);
    std::unique_ptr<State> state;
    Setup("connect", rank, votes, exchange).run([&](const Exchange& everyone) {
      state = Bootstrap(rank, size, everyone, nullptr).run(options);
    });
    commit(*state, {});
    return state;
  } catch (const Error&) {
    if (malformed) std::rethrow_exception(malformed);
    throw;
  }
}

}  // namespace detail

/// Connects processes or threads of one user on one host, which something else launched. No MPI is needed.
template <class Space = Kokkos::DefaultExecutionSpace>
[[nodiscard]] Communicator<Space> connect(const UniqueId& id, int rank, int size, const Options& options = {}) {
  return detail::Access::make<Communicator<Space>>(detail::connect_locally(id, rank, size, options));
}

/// The same on an execution-space instance, and so on its device. `Space` is always deduced, so that options
/// written as `{}` cannot be taken for an instance.
template <class Named = void, class Space>
  requires Kokkos::is_execution_space<Space>::value && detail::OneOf<Named, void, Space>
[[nodiscard]] Communicator<Space> connect(const UniqueId& id, int rank, int size, const Space& space,
                                          const Options& options = {}) {
  return detail::Access::make<Communicator<Space>>(detail::connect_locally(id, rank, size, options), space);
}

/// The same for the ranks of a table, which must all be on one host.
template <class Space = Kokkos::DefaultExecutionSpace, detail::RankDirectory Table>
[[nodiscard]] Communicator<Space> connect(const Table& table, int rank, const Options& options = {}) {
  for (int other = 1; other < table.size(); ++other)
    if (table.host_of(other) != table.host_of(0))
      throw Error(
          ErrorCode::unavailable,
          fmt::format("connect: the table puts rank 0 and rank {} on different hosts; pass it to kohort::mpi::connect",
                      other));
  return connect<Space>(table.id(), rank, table.size(), options);
}

/// Settings for `Kokkos::initialize` that put a rank on the device which a table gives it. A process that sees one
/// device takes that, since a launcher may have hidden the others.
template <class Space = Kokkos::DefaultExecutionSpace, detail::RankDirectory Table>
[[nodiscard]] detail::KokkosSettings kokkos_settings(const Table& table, int rank) {
  const int device = table.device_of(rank);
  const int devices = detail::device_count<Space>();
  if (devices > 1 && device >= devices)
    throw Error(
        ErrorCode::invalid_setting,
        fmt::format("the rank table gives rank {} device {}, and this process sees {} devices", rank, device, devices));
  return detail::kokkos_settings_of(0, devices > 1 ? device : devices - 1, false);
}

}  // namespace kohort
