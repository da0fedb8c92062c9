#pragma once

// Opening and closing ports.

#include <kohort/communicator/resources.hpp>
#include <map>

namespace kohort::detail {

struct PortWish {
  PortOptions options;
  EngineChoice choice = EngineChoice::automatic;
  int threads = 1;      ///< How many this rank's kernels run on.
  int sharers = 1;      ///< The ranks whose teams must be resident on this rank's device at once.
  bool own = false;     ///< It is for host calls, which are laid out for the host's slots and scratch.
  bool league = false;  ///< Its channels are a league's, whose teams have been checked. Each has the host's slots too.
};

/// Makes a port's channel set, inside a `set_up`.
KOHORT_LAZY
class PortOpening {
 public:
  PortOpening(State& state, const Exchange& exchange, const PortWish& wish)
      : state_(state),
        wish_(wish),
        exchange_(exchange),
        staging_(wish.options.staging_bytes ? wish.options.staging_bytes : state.settings.options.staging_bytes) {}

  KOHORT_SET_UP std::unique_ptr<ChannelSet<>> run() {
    State& s = state_;
    compare_wishes();
    StagingLayout layout = plan(wish_.choice == EngineChoice::mpi);
    HostWindow window = HostWindow::share(exchange_, s.rank, s.size, s.local_peers, layout.window_bytes());
    if (window.block) place_own_parts(layout, *window.block, s.where);
    Windows device_windows;
    if (!window.problem && layout.has_device_window())
      device_windows = Windows::share(exchange_, s.size, s.local_peers, *s.platform, [&] {
        return make_window(s, *s.platform, layout.channels * layout.device_channel_bytes());
      });
    if (const std::string problem = window.problem.text + device_windows.problem.text; !problem.empty()) {
      if (wish_.choice == EngineChoice::shared || s.settings.options.engine == EngineChoice::shared || !s.multithreaded)
        throw Error(ErrorCode::unavailable, "open_port: " + problem);
      // All fall back on the proxy. Histories that they cannot share stay blank.
      layout = plan(true);
      if (!window.block) window.block = Segment::make_private(layout.window_bytes());
      s.port_fallback = problem;
    }
    const bool relayed = !layout.shares_data || !s.remote_peers.empty();
    std::unique_ptr<Relay> relay =
        relayed
            ? duplicate(*s.network, s.rank, s.size, [&] { exchange_(nullptr, nullptr, 0); })->relay(Network::Use::port)
            : nullptr;
    std::unique_ptr<ChannelSet<>> channel_set;
    const auto build = [&] {
      channel_set =
          std::make_unique<ChannelSet<>>(layout, std::move(window.block), std::move(relay), std::move(device_windows));
      for (Channel* channel : channel_set->channels()) refresh_settings(*channel, s, s.on_gpu);
      channel_set->upload();
      // Nothing says whether a user's kernel will make fused calls. The host's calls ask when they need it, unless
      // another rank's kernel might then be waiting on the same device.
      if (!wish_.own || wish_.sharers > 1 || !layout.as_device)
        channel_set->provide_workspace(team_workspace_bytes, layout.channels);
    };
    // This gives every rank the words of a device's error, which a vote does not carry.
    if (layout.as_device) attempt_together(exchange_, s.size, "open_port", build);
    else build();
    return channel_set;
  }

 private:
  /// An instance's queue, or 0, with what tells its process from all others.
  using Queue = std::array<std::uint64_t, 4>;

  struct Wish {
    std::size_t staging_bytes;
    int by_mpi;
    int resident_teams;
    Queue queue;
  };

  [[nodiscard]] Queue own_queue() const {
    // A forked child has its parent's addresses, and a process in a container may have another's id.
    static const std::uint64_t started = now();
    return {state_.instance ? state_.instance->queue() : 0, host_key(), static_cast<std::uint64_t>(getpid()), started};
  }

  void compare_wishes() {
    const int resident = greater(state_.platform->resident_teams(wish_.options.team_size) / wish_.sharers, 1);
    const Wish mine{staging_.value_or(0), wish_.choice == EngineChoice::mpi, resident, own_queue()};
    const auto wishes = exchange_all(exchange_, state_.size, mine);
    if (!wish_.own) require_instances_apart(wishes);
    for (int rank = 0; rank < state_.size; ++rank) {
      if (wishes[rank].staging_bytes != wishes[0].staging_bytes || wishes[rank].by_mpi != wishes[0].by_mpi)
        throw Error(ErrorCode::mismatch,
                    fmt::format("open_port: rank 0 and rank {} disagree on staging_bytes or the engine", rank));
      const int most = wishes[rank].resident_teams;
      if (wish_.league) continue;
      if (wish_.options.teams > most && !wish_.own)
        throw Error(
            ErrorCode::invalid_argument,
            fmt::format("open_port: {} teams must run side by side, and the device of rank {} is sure to hold only {}",
                        wish_.options.teams, rank, most));
      wish_.options.teams = lesser(wish_.options.teams, most);
    }
  }

  /// A kernel that waits for a peer keeps every other off its instance.
  void require_instances_apart(std::span<const Wish> wishes) const {
    std::map<Queue, int> first_on;
    for (int rank = 0; rank < state_.size; ++rank)
      if (const int first = first_on.try_emplace(wishes[rank].queue, rank).first->second;
          first != rank && wishes[rank].queue[0] != 0)
        throw Error(
            ErrorCode::invalid_argument,
            fmt::format(
                "{}: rank {} and rank {} are threads on one execution-space instance, whose kernels could not run "
                "side by side; give each an instance of its own, in connect or set_space",
                wish_.league ? "open_league" : "open_port", first, rank));
  }

  [[nodiscard]] StagingLayout plan(bool all_relayed) const {
    State& s = state_;
    const int teams = wish_.options.teams;
    const bool relayed = all_relayed || !s.remote_peers.empty();
    if (relayed && !s.multithreaded && !s.fallback.empty())
      throw Error(
          ErrorCode::unavailable,
          "open_port: " + s.fallback + ", and without it calls in kernels need MPI_THREAD_MULTIPLE on every rank");
    if (relayed && !s.multithreaded)
      throw Error(ErrorCode::unavailable,
                  "open_port: calls in kernels reach other hosts through a thread, which needs MPI_THREAD_MULTIPLE on "
                  "every rank");
    if (relayed && teams > s.network->tags() / lanes)
      throw Error(ErrorCode::unavailable,
                  fmt::format("open_port: MPI has tags for only {} teams", s.network->tags() / lanes));
    Conditions conditions = s.host->settings.conditions;
    if (all_relayed) conditions.networked = conditions.groups_networked = s.size > 1;
    // Inside the initialiser below, this makes nvcc 13.0 crash.
    const StagingSizes sizes = wish_.own || wish_.league
                                   ? StagingSizes{s.host->endpoint.slot_bytes, s.host->memory.scratch_bytes, 0,
                                                  s.host->endpoint.pool != nullptr}
                                   : StagingSizes::divide(staging_, teams, s.crowd, s.device_tables != nullptr);
    // Other teams, or a proxy thread, may need the core that a waiting team holds.
    StagingLayout layout{.model = model_channel(s, conditions, s.on_gpu || (!relayed && wish_.threads <= s.cores_each)),
                         .sizes = sizes,
                         .platform = s.platform.get(),
                         .locals = &s.locals,
                         .channels = teams,
                         .in_kernel = true,
                         .as_device = s.device_tables != nullptr,
                         .shares_data = !all_relayed};
    layout.model.endpoint.port = s.host->endpoint.history->started();
    layout.model.endpoint.launched = wish_.own;
    if (s.device_tables) {
      s.device_tables->serve(layout.model);
      layout.relays_from_device =
          relayed && s.settings.options.device_mpi.value_or(s.on_gpu && s.network->takes_device_memory());
    }
    return layout;
  }

  State& state_;
  PortWish wish_;
  const Exchange& exchange_;
  std::optional<std::size_t> staging_;
};

KOHORT_LAZY
void require_engine(State& state, OpCode op_code, EngineChoice choice) {
  if (choice == EngineChoice::mpi && !state.network) state.throw_refusal(signature_of(op_code), {Cause::no_mpi});
  if (choice == EngineChoice::shared && !state.remote_peers.empty())
    state.throw_refusal(signature_of(op_code), {Cause::not_shared});
  state.require_platform();
}

/// Collective. Keeps the channel set that `open` makes, and returns its channels.
template <std::invocable<const Exchange&> Open>
Channel* const* add_port(State& state, OpCode op_code, std::uint64_t detail, const Open& open) {
  std::unique_ptr<ChannelSet<>> channel_set;
  set_up(state, op_code, detail, [&](const Exchange& exchange) {
    channel_set = open(exchange);
    std::erase(state.ports, nullptr);
    state.ports.reserve(state.ports.size() + 1);
  });
  return state.ports.emplace_back(std::move(channel_set))->table();
}

/// Returns the port's channels.
KOHORT_LAZY
Channel* const* open_port(State& state, const PortWish& wish) {
  if (wish.options.teams < 1 || wish.options.team_size < 0)
    state.throw_refusal(signature_of(OpCode::open_port), {Cause::bad_port});
  require_engine(state, OpCode::open_port, wish.choice);
  return add_port(state, OpCode::open_port, wish.options.teams,
                  [&](const Exchange& exchange) { return PortOpening(state, exchange, wish).run(); });
}

KOHORT_LAZY
void close_port(State& state, Channel* const* channels) {
  for (std::unique_ptr<ChannelSet<>>& port : state.ports) {
    if (!port || port->table() != channels) continue;
    confirm(state, OpCode::close_port, port->front().endpoint.port);
    unmap_together(state, OpCode::close_port, port->device_windows());
    port.reset();
    return;
  }
  state.throw_refusal(signature_of(OpCode::close_port), {Cause::bad_port});
}

}  // namespace kohort::detail
