#pragma once

// All that Kohort asks of hwloc. Without KOHORT_HAVE_HWLOC, no core is in any domain.

#include <sched.h>

#include <cstddef>
#include <memory>

#ifdef KOHORT_HAVE_HWLOC
#include <hwloc.h>
#endif

namespace kohort::detail {

/// The domains that hold all of some cores; -1 where none does, short of the whole host. A domain goes by the number of
/// its first core, on which processes agree even if they are allowed different cores.
struct CoreDomains {
  int cache = -1;        ///< The last-level one.
  int node = -1;         ///< The NUMA node, or the package if no node divides the host.
  int memory_node = -1;  ///< The system's number for the NUMA node.

  bool operator==(const CoreDomains&) const = default;
};

#ifdef KOHORT_HAVE_HWLOC

/// The host's caches, NUMA nodes and packages, or those of HWLOC_SYNTHETIC. If hwloc fails, there are none.
class HostTopology {
 public:
  HostTopology() {
    hwloc_topology_t topology = nullptr;
    if (hwloc_topology_init(&topology) != 0) return;
    topology_.reset(topology);
    // With no I/O objects wanted, no plugin probes a device.
    hwloc_topology_set_all_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    for (const hwloc_obj_type_t type : {HWLOC_OBJ_PACKAGE, HWLOC_OBJ_L2CACHE, HWLOC_OBJ_L3CACHE})
      hwloc_topology_set_type_filter(topology, type, HWLOC_TYPE_FILTER_KEEP_ALL);
    // A NUMA node has the cores of its parent, which under sub-NUMA clustering is a group.
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_GROUP, HWLOC_TYPE_FILTER_KEEP_STRUCTURE);
    // This component would move the calling thread to each core in turn.
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    if (hwloc_topology_load(topology) != 0) topology_.reset();
  }

  [[nodiscard]] CoreDomains domains_of(const cpu_set_t& cores) const {
    const Bitmap set(hwloc_bitmap_alloc());
    if (!topology_ || !set || CPU_COUNT(&cores) == 0) return {};
    for (unsigned core = 0; core < CPU_SETSIZE; ++core)
      if (CPU_ISSET(core, &cores) && hwloc_bitmap_set(set.get(), core) != 0) return {};
    const bool has_l3 = next(HWLOC_OBJ_L3CACHE, nullptr) != nullptr;
    const hwloc_obj* const node = smallest_around(HWLOC_OBJ_NUMANODE, set);
    return {.cache = first_core(smallest_around(has_l3 ? HWLOC_OBJ_L3CACHE : HWLOC_OBJ_L2CACHE, set)),
            .node = first_core(nodes_divide() ? node : smallest_around(HWLOC_OBJ_PACKAGE, set)),
            .memory_node = node != nullptr ? static_cast<int>(node->os_index) : -1};
  }

  /// Pages of the range that are first touched from now on come from that node, while it has room.
  void prefer(int memory_node, std::byte* begin, std::size_t bytes) const noexcept {
    const Bitmap nodes(hwloc_bitmap_alloc());
    if (topology_ && nodes && hwloc_bitmap_only(nodes.get(), static_cast<unsigned>(memory_node)) == 0)
      hwloc_set_area_membind(topology_.get(), begin, bytes, nodes.get(), HWLOC_MEMBIND_BIND, HWLOC_MEMBIND_BYNODESET);
  }

 private:
  struct Release {
    void operator()(hwloc_topology_t topology) const { hwloc_topology_destroy(topology); }
    void operator()(hwloc_bitmap_t bitmap) const { hwloc_bitmap_free(bitmap); }
  };
  using Bitmap = std::unique_ptr<hwloc_bitmap_s, Release>;

  static int first_core(const hwloc_obj* domain) { return domain != nullptr ? hwloc_bitmap_first(domain->cpuset) : -1; }

  [[nodiscard]] hwloc_obj_t next(hwloc_obj_type_t type, hwloc_obj_t previous) const {
    return hwloc_get_next_obj_by_type(topology_.get(), type, previous);
  }

  /// Whether it has some of the host's cores, and not all.
  [[nodiscard]] bool divides(const hwloc_obj& domain) const {
    return hwloc_bitmap_iszero(domain.cpuset) == 0 &&
           hwloc_bitmap_isequal(domain.cpuset, hwloc_topology_get_topology_cpuset(topology_.get())) == 0;
  }

  [[nodiscard]] bool nodes_divide() const {
    for (hwloc_obj_t node = nullptr; (node = next(HWLOC_OBJ_NUMANODE, node)) != nullptr;)
      if (divides(*node)) return true;
    return false;
  }

  /// Nodes of several kinds of memory can have the same cores. The first of equals is the ordinary one.
  [[nodiscard]] const hwloc_obj* smallest_around(hwloc_obj_type_t type, const Bitmap& cores) const {
    const hwloc_obj* best = nullptr;
    for (hwloc_obj_t domain = nullptr; (domain = next(type, domain)) != nullptr;)
      if (divides(*domain) && hwloc_bitmap_isincluded(cores.get(), domain->cpuset) != 0 &&
          (best == nullptr || hwloc_bitmap_weight(domain->cpuset) < hwloc_bitmap_weight(best->cpuset)))
        best = domain;
    return best;
  }

  std::unique_ptr<hwloc_topology, Release> topology_;
};

#else

class HostTopology {
 public:
  [[nodiscard]] CoreDomains domains_of(const cpu_set_t& /*cores*/) const { return {}; }
  void prefer(int /*memory_node*/, std::byte* /*begin*/, std::size_t /*bytes*/) const noexcept {}
};

#endif

/// Loaded once, and never destroyed: a communicator may outlive static objects.
inline const HostTopology& host_topology() {
  static const HostTopology* const loaded = new HostTopology;
  return *loaded;
}

}  // namespace kohort::detail
