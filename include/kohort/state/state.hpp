#pragma once

#include <algorithm>
#include <kohort/bootstrap/settings.hpp>
#include <kohort/engine/network.hpp>
#include <kohort/execute/kokkos_runtime.hpp>
#include <kohort/execute/messages.hpp>
#include <kohort/state/channel_set.hpp>
#include <kohort/state/device_tables.hpp>
#include <kohort/state/launch_ticket.hpp>
#include <kohort/state/progress_queue.hpp>
#include <kohort/topology/placement.hpp>
#include <memory>
#include <optional>
#include <vector>

namespace kohort::detail {

/// One address for each type, with no need for RTTI.
template <class T>
inline constexpr char type_key = 0;

/// Everything that a communicator owns. It never moves, because kernels hold pointers into it. What does not
/// depend on a call's types is virtual, and so is compiled only in the file that connects.
class State : public Services {
 public:
  struct Allocation {
    Windows windows;
    std::vector<std::byte*> bases;
  };
  struct Pinned {
    const void* key;  ///< The engine's type_key.
    std::unique_ptr<ChannelSet<>> channel_set;
  };

  int rank = 0;
  int size = 1;
  Channel* host = nullptr;
  std::shared_ptr<ProgressQueue<>> progress_queue;

  Settings<> settings;
  std::optional<Placement> placement;
  Tiers tiers;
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
  std::shared_ptr<Instance> instance;

  HostPlatform<> host_platform;
  /// That of ports and of `allocate`.
  std::shared_ptr<Platform> platform{std::shared_ptr<Platform>(), &host_platform};
  std::unique_ptr<DeviceTables<>> device_tables;  ///< Null unless that is a device.
  std::exception_ptr device_problem;
  bool on_gpu = false;
  int device = -1;              ///< The GPU that holds its memory.
  std::size_t least_share = 0;  ///< The fewest bytes that are worth a team of a launched call.

  std::vector<Allocation> allocations;
  std::vector<RegisteredBuffers::Entry> registered;

  std::unique_ptr<ChannelSet<>> channel_set;
  std::vector<Pinned> pinned;
  std::vector<std::unique_ptr<ChannelSet<>>> ports;  ///< Null where one was closed.
  std::unique_ptr<ChannelSet<>> own_port;            ///< For host calls that run as kernels.

  [[nodiscard]] virtual Error error(const Fault& fault) const = 0;
  /// The communicator's failure, which ranks on other hosts now hear of.
  virtual Error failure() = 0;
  virtual void throw_failure() = 0;
  /// Refuses a call, which still takes its turn, and throws.
  virtual void throw_refusal(const Signature& signature, const ArgumentError& refusal) = 0;
  /// Gives MPI a turn. True if a notice came.
  virtual bool listen(const Endpoint& endpoint) = 0;

  /// Blocking host calls.
  virtual void run(Channel& channel, const Operation& op, ErasedWork work) = 0;
  virtual void deliver(Channel& channel, std::span<Message> messages, ArgumentError refusal, ErasedWork work) = 0;

  virtual void provide_workspace() = 0;

  /// Whether a host call becomes a kernel. If so, `launch` queues it and returns its ticket.
  [[nodiscard]] virtual bool launches(const Channel& channel, const Operation& op) const = 0;
  virtual std::uint64_t launch(const Operation& op) = 0;
  virtual std::uint64_t launch(std::span<const Message> messages) = 0;
  /// Runs `queue`, which launches a kernel, as a blocking host call.
  virtual void launch_in_turn(const Signature& signature, ErasedWork queue) = 0;
  /// Takes the host's turn for a kernel that is about to be launched.
  virtual LaunchTicket depart(const Signature& signature, int teams) = 0;
  virtual void run_teams(const char* label, int teams, TeamBody body) = 0;
  /// Throws what went wrong in kernels: the communicator's failure, or else the first refusal, once.
  virtual void report_kernels(bool only_own) = 0;

  template <std::invocable Queue>
  void launch_alone(const Signature& signature, const Queue& queue) {
    const auto work = [&](Progress) { queue(); };
    launch_in_turn(signature, ErasedWork::of(work));
  }

  /// The fewest bytes of a block for which the host's threads share a call.
  [[nodiscard]] std::size_t least_for_threads() const { return 2 * least_share; }

  [[nodiscard]] int own_teams() const {
    require_platform();
    if (!own_port)
      throw Error(ErrorCode::unavailable,
                  "a call on device Views needs a communicator of that device's execution space");
    return static_cast<int>(own_port->channels().size());
  }

  [[nodiscard]] bool has_landed(std::uint64_t ticket, int teams) const {
    for (int team = 0; team < teams; ++team)
      if (!own_port->histories()[team]->has_landed(ticket)) return false;
    return true;
  }

  [[nodiscard]] bool has_threads_as_ranks() const {
    const int pid = local_peers[local_index_of_rank[rank]].process.pid;
    return std::count_if(local_peers.begin(), local_peers.end(),
                         [&](const LocalPeer& n) { return n.process.pid == pid; }) > 1;
  }

  [[nodiscard]] bool is_capturing() const { return on_gpu && instance && instance->capturing(); }

  void require_platform() const {
    if (device_problem) std::rethrow_exception(device_problem);
  }

  virtual void abort() = 0;

  /// Tells the ranks that cannot read this one's status and history.
  void notify(const Fault& fault) const {
    if (network && !remote_peers.empty()) network->notify(remote_peers, fault);
  }

  /// A refusal that takes no turn, because nothing was started.
  [[nodiscard]] Error rejection(const Signature& signature, const ArgumentError& refusal) const {
    return error({.cause = refusal.cause,
                  .rank = rank,
                  .mine = signature,
                  .expected = refusal.expected,
                  .found = refusal.found});
  }

  template <class Visit>
  void for_each_channel(Visit&& visit) const {
    visit(*host);
    for (const auto& entry : pinned) visit(entry.channel_set->front());
    for (Channel* channel : own_port ? own_port->channels() : std::span<Channel* const>()) visit(*channel);
    for (const auto& port : ports)
      for (Channel* channel : port ? port->channels() : std::span<Channel* const>()) visit(*channel);
  }

  /// A channel with the settings that all of this communicator's have.
  [[nodiscard]] Channel model(const Conditions& conditions, bool spins) {
    Channel channel;
    // Spinning lasts some tens of microseconds. Where threads outnumber cores, it only delays the peer.
    channel.endpoint = {.rank = rank, .size = size, .spins = spins ? 768U : 0U, .locals = &locals};
    channel.settings.tiers = &tiers;
    channel.settings.conditions = conditions;
    channel.settings.conditions.ordered = settings.options.ordered;
    channel.settings.conditions.machine = settings.machine();
    channel.settings.check = settings.options.check;
    return channel;
  }

  /// Opens or closes the inline path of a channel, after anything that it depends on has changed.
  void refresh(Channel& channel) const {
    const bool on_host = channel.endpoint.team < 0;
    channel.settings.observed = observed && !channel.endpoint.launched && !(on_gpu && !on_host);
    channel.settings.requested = on_host ? settings.requested.data() : nullptr;
    const bool open = channel.settings.engine == EngineKind::automatic && !channel.settings.check && !observed &&
                      !channel.suspended && !(profiled && on_host);
    channel.endpoint.inline_below = open ? lesser(channel.endpoint.slot_bytes, short_message_bytes) + 1 : 0;
    const bool direct = channel.endpoint.proxy_queue == nullptr && !channel.endpoint.as_device;
    const bool uses_threads = on_host && own_port && !on_gpu;
    channel.endpoint.pair_below = !direct ? 0 : uses_threads ? least_for_threads() : ~std::size_t{0};
    // A table is measured on host buffers, with ranks of a host sharing memory.
    const bool tuned = on_host && !on_gpu && channel.settings.engine == EngineKind::automatic &&
                       !channel.settings.conditions.groups_networked;
    channel.settings.tuning = tuned ? settings.tuning.for_layout(size, placement->hosts()) : Tuning{};
    const bool networked = channel.settings.conditions.networked;
    const std::size_t usual = is_obvious(size, networked) ? algorithm::Direct::one_shot_below(size, networked) : 0;
    for (int c = 0; c < collective_count; ++c) {
      const int asked = on_host ? settings.requested[c].call : -1;
      channel.settings.obvious_below[c] =
          asked < 0    ? channel.settings.tuning.first_candidate_below(static_cast<Collective>(c), usual)
          : asked == 0 ? ~std::size_t{0}
                       : 0;
    }
  }
};

}  // namespace kohort::detail
