#pragma once

#include <algorithm>
#include <kohort/bootstrap/settings.hpp>
#include <kohort/bootstrap/setup.hpp>
#include <kohort/engine/endpoint.hpp>
#include <kohort/engine/network.hpp>
#include <kohort/platform/whereabouts.hpp>
#include <kohort/state/ancestry.hpp>
#include <kohort/topology/domain_map.hpp>
#include <kohort/topology/placement.hpp>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace kohort::detail {

/// What connecting finds out: who a communicator's ranks are, what they agreed on, and how each is reached.
struct Membership {
  int rank = 0;
  int size = 1;
  Settings<> settings;
  Whereabouts where;
  std::optional<Placement> placement;
  Tiers tiers;
  std::optional<DomainMap> domains;  ///< If all ranks are on one host, in more than one of its domains.
  Tiers domain_tiers;
  int crowd = 1;               ///< The most ranks that share memory on any host.
  int cores_each = 1;          ///< This host's cores for each of its ranks, rounded down.
  bool multithreaded = false;  ///< Every rank's MPI allows a proxy thread.
  bool profiled = false;       ///< A Kokkos tool is loaded.
  bool observed = false;       ///< There is a log or a trace.
  std::string fallback;        ///< Why MPI carries what shared memory should.
  std::string port_fallback;   ///< The same for a port.
  std::vector<LocalPeer> local_peers;
  std::vector<int> local_index_of_rank;
  std::vector<int> remote_peers;  ///< The ranks that are not local peers.
  LocalPeers locals;
  std::shared_ptr<Network> network;
  Ancestry ancestry;
  std::vector<Vote> votes;  ///< Room for one from each rank, so that a rank with no memory left can still say so.
  /// What outlives the communicator watches this.
  std::shared_ptr<const void> lifetime = std::make_shared<char>();

  [[nodiscard]] bool has_threads_as_ranks() const {
    const int pid = local_peers[local_index_of_rank[rank]].process.pid;
    return std::count_if(local_peers.begin(), local_peers.end(),
                         [&](const LocalPeer& n) { return n.process.pid == pid; }) > 1;
  }
};

}  // namespace kohort::detail
