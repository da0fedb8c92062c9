#pragma once

#include <kohort/platform/host_topology.hpp>
#include <kohort/platform/process.hpp>

namespace kohort::detail {

/// Where a rank runs. It takes system calls to find, so a communicator that is made from another keeps that one's.
struct Whereabouts {
  std::uint64_t host = 0;
  Process process;
  cpu_set_t cores{};
  CoreDomains domains;

  static Whereabouts find() {
    const cpu_set_t own = cores_of_process();
    return {host_key(), Process::self(), own, host_topology().domains_of(own)};
  }
};

/// Asks for whole pages, not yet touched, to be on the rank's NUMA node, whichever process touches them first.
inline void place_near(const Whereabouts& where, std::byte* begin, std::size_t bytes) noexcept {
  if (where.domains.memory_node >= 0) host_topology().prefer(where.domains.memory_node, begin, bytes);
}

}  // namespace kohort::detail
