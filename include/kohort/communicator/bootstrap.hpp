#pragma once

// Makes a communicator out of any way to exchange a few bytes.

#include <kohort/communicator/live_state.hpp>
#include <kohort/communicator/placing.hpp>
#include <map>

namespace kohort::detail {

/// Every rank throws the same error, or none does. It takes three exchanges, or one if no memory is shared.
KOHORT_LAZY
class Bootstrap {
 public:
  /// `parent` is the communicator that this one is split from, if any.
  Bootstrap(int rank, int size, const Exchange& exchange, std::shared_ptr<Network> network,
            const State* parent = nullptr)
      : exchange_(exchange), parent_(parent) {
    state_->rank = rank;
    state_->size = size;
    state_->votes.resize(size);
    state_->network = std::move(network);
  }

  /// `renumbered` says that these are not all the parent's ranks in their order.
  std::unique_ptr<State> run(const Options& options, bool renumbered = false) {
    State& s = *state_;
    meet(options);
    place_ranks(s, infos_, parent_);
    const EngineChoice engine = s.settings.options.engine;
    if (engine == EngineChoice::mpi && !s.network)
      throw Error(ErrorCode::unavailable,
                  "the engine is set to mpi, and the communicator does not come from kohort::mpi::connect");

    Windows windows;
    if (engine != EngineChoice::mpi) {
      find_local_peers(true);
      const std::size_t bytes = layout().window_bytes();
      windows = Windows::share(exchange_, s.size, s.local_peers, s.host_platform,
                               [&] { return Segment::make_shared(bytes); });
      if (windows.problem.empty() && !s.remote_peers.empty() && (engine == EngineChoice::shared || !s.network))
        throw Error(ErrorCode::unavailable,
                    fmt::format("rank {} and rank {} are on different hosts, and {}", s.rank, s.remote_peers.front(),
                                s.network ? "the engine is set to shared" : "there is no MPI between them"));
      if (!windows.problem.empty() && (engine == EngineChoice::shared || !s.network)) give_up(windows, renumbered);
      s.fallback = windows.problem;
    }
    if (windows.of_local_peer.empty()) {
      find_local_peers(false);
      windows.of_local_peer = {Segment::make_private(layout().window_bytes())};
    }
    for (int r = 0; r < s.size && !s.remote_peers.empty(); ++r)
      if (infos_[r].progress_thread && !infos_[r].multithreaded)
        throw Error(
            ErrorCode::unavailable,
            fmt::format("rank {} asks for a progress thread, which between hosts needs MPI_THREAD_MULTIPLE", r));
    build(std::move(windows));
    return std::move(state_);
  }

 private:
  void meet(const Options& options) {
    State& s = *state_;
    PeerInfo info{.where = parent_ != nullptr ? parent_->where : Whereabouts::find(), .problem = {}};
    s.where = info.where;
    info.multithreaded = s.network && s.network->multithreaded();
    try {
      s.settings = Settings<>(options, s.size, parent_ != nullptr ? &parent_->settings : nullptr);
      info.describe(s.settings);
      info.progress_thread = s.settings.options.progress_thread.value_or(false);
      state_->start_observing();
    } catch (const Error& error) {
      info.problem.set(error.what());
      own_problem_ = std::current_exception();
    }
    infos_ = exchange_all(exchange_, s.size, info);
    if (own_problem_) std::rethrow_exception(own_problem_);
    for (int r = 0; r < s.size; ++r)
      if (infos_[r].problem)
        throw Error(ErrorCode::invalid_setting, fmt::format("on rank {}, {}", r, infos_[r].problem.text));
    for (int r = 1; r < s.size; ++r)
      for (std::size_t i = 0; i < std::size(info.shared); ++i)
        if (infos_[r].shared[i] != infos_[0].shared[i])
          throw Error(ErrorCode::mismatch,
                      fmt::format("rank 0 and rank {} disagree on the setting {}", r, PeerInfo::shared_names[i]));
    s.multithreaded = std::all_of(infos_.begin(), infos_.end(), [](const PeerInfo& c) { return c.multithreaded; });
  }

  /// The problem names a rank by its new number. A parent's vote names it by the one that the caller knows.
  [[noreturn]] void give_up(const Windows& windows, bool renumbered) const {
    if (renumbered && windows.own_problem) std::rethrow_exception(windows.own_problem);
    if (renumbered) exchange_(nullptr, nullptr, 0);
    throw Error(ErrorCode::unavailable, windows.problem);
  }

  /// Without MPI, declared hosts shape only the topology.
  void find_local_peers(bool sharing) {
    State& s = *state_;
    const auto key = [&](int r) { return !sharing ? r : s.network ? s.placement->host_of(r) : infos_[r].where.host; };
    std::map<std::uint64_t, int> crowds;
    s.local_peers.clear();
    s.remote_peers.clear();
    s.local_index_of_rank.assign(s.size, -1);
    s.crowd = 1;
    for (int r = 0; r < s.size; ++r) {
      s.crowd = greater(s.crowd, ++crowds[key(r)]);
      if (key(r) == key(s.rank)) {
        s.local_index_of_rank[r] = static_cast<int>(s.local_peers.size());
        s.local_peers.push_back({r, infos_[r].where.process});
      } else {
        s.remote_peers.push_back(r);
      }
    }
    s.locals = {.local_peers = s.local_peers.data(),
                .local_peer_count = static_cast<int>(s.local_peers.size()),
                .local_index_of_rank = s.local_index_of_rank.data(),
                .registered = {},
                .timeout = s.settings.timeout,
                .services = &s};
    sharing_ = sharing;
  }

  [[nodiscard]] StagingLayout layout() const {
    State& s = *state_;
    const Options& o = s.settings.options;
    const bool networked = !s.remote_peers.empty();
    return {.model = model_channel(s, {.networked = networked, .groups_networked = networked && !sharing_},
                                   s.cores_each > 0),
            .sizes = StagingSizes::divide(o.staging_bytes, 1, s.crowd),
            .platform = &s.host_platform,
            .locals = &s.locals};
  }

  void build(Windows windows) {
    State& s = *state_;
    for (std::size_t n = 0; n < s.local_peers.size(); ++n)
      s.local_peers[n].rank_status = reinterpret_cast<RankStatus*>(windows.of_local_peer[n]->data());
    s.locals.rank_status = s.local_peers[s.local_index_of_rank[s.rank]].rank_status;
    s.channel_set = std::make_unique<ChannelSet<>>(layout(), std::move(windows),
                                                   s.remote_peers.empty() ? nullptr : s.network->relay(0));
    s.host = &s.channel_set->front();
    s.idle(s.host->endpoint);  // a process's first takes memory, which a later wait may not have
    s.profiled = tools.loaded != nullptr && tools.loaded();
    refresh_settings(*s.host, s, s.on_gpu);
    if (s.network && !s.network->multithreaded()) s.progress_queue->confine_to(std::this_thread::get_id());
    if (infos_[s.rank].progress_thread)
      s.progress_thread = std::make_unique<ProgressThread<>>(*s.progress_queue, !infos_[s.rank].multithreaded);
  }

  const Exchange& exchange_;
  const State* parent_;
  std::unique_ptr<LiveState<>> state_ = std::make_unique<LiveState<>>();
  std::vector<PeerInfo> infos_;
  std::exception_ptr own_problem_;
  bool sharing_ = false;
};

}  // namespace kohort::detail
