#pragma once

// Makes a communicator out of any way to exchange a few bytes.

#include <kohort/communicator/live_state.hpp>
#include <kohort/communicator/placing.hpp>
#include <map>

namespace kohort::detail {

/// Every rank throws the same error, or none does. It takes three exchanges, or one if no memory is shared. The parts
/// of a split connect in step, so how many it takes must not depend on who the ranks are.
KOHORT_LAZY
class Bootstrap {
 public:
  /// `parent` is the communicator that this one is split from, if any.
  KOHORT_SET_UP Bootstrap(int rank, int size, const Exchange& exchange, std::shared_ptr<Network> network,
                          const State* parent = nullptr)
      : exchange_(exchange), parent_(parent) {
    state_->rank = rank;
    state_->size = size;
    state_->votes.resize(size);
    state_->network = std::move(network);
    state_->spare_windows = parent != nullptr ? parent->spare_windows : std::make_shared<SpareWindows<>>();
    spares_ = state_->spare_windows->take();
  }

  /// `renumbered` says that these are not all the parent's ranks in their order.
  KOHORT_SET_UP std::unique_ptr<State> run(const Options& options, bool renumbered = false) {
    State& s = *state_;
    if (constexpr int most = 1 << Signature::root().bits; s.size > most)
      throw Error(ErrorCode::invalid_argument,
                  fmt::format("there are {} ranks, and a communicator can have {}", s.size, most));
    meet(options);
    place_ranks(s, infos_, parent_);
    const EngineChoice engine = s.settings.options.engine;
    if (engine == EngineChoice::mpi && !s.network)
      throw Error(ErrorCode::unavailable,
                  "the engine is set to mpi, and the communicator does not come from kohort::mpi::connect");

    HostWindow window;
    if (engine != EngineChoice::mpi) {
      find_local_peers(true);
      window = share_window();
      const bool must_share = engine == EngineChoice::shared || !s.network;
      if (must_share && window.problem) give_up(window.problem, renumbered);
      if (must_share && !s.remote_peers.empty())
        throw Error(ErrorCode::unavailable,
                    fmt::format("rank {} and rank {} are on different hosts, and {}", s.rank, s.remote_peers.front(),
                                s.network ? "the engine is set to shared" : "there is no MPI between them"));
      s.fallback = window.problem.text;
    }
    if (!window.block) {
      find_local_peers(false);
      window.block = Segment::make_private(layout().window_bytes());
    }
    for (int r = 0; r < s.size && !s.remote_peers.empty(); ++r)
      if (infos_[r].progress_thread && !infos_[r].multithreaded)
        throw Error(
            ErrorCode::unavailable,
            fmt::format("rank {} asks for a progress thread, which between hosts needs MPI_THREAD_MULTIPLE", r));
    equip_network();
    build(std::move(window.block));
    return std::move(state_);
  }

 private:
  KOHORT_SET_UP void meet(const Options& options) {
    State& s = *state_;
    PeerInfo info{.where = parent_ != nullptr ? parent_->where : Whereabouts::find(), .problem = {}};
    s.where = info.where;
    if (parent_ != nullptr) info.new_window = random_word();
    std::ranges::transform(spares_, info.spare_windows, [](const auto& spare) { return spare.id.number; });
    info.multithreaded = s.network && s.network->multithreaded();
    std::exception_ptr own_problem;
    try {
      s.settings = Settings<>(options, s.size, parent_ != nullptr ? &parent_->settings : nullptr);
      info.describe(s.settings);
      info.progress_thread = s.settings.options.progress_thread.value_or(false);
      state_->start_observing();
    } catch (const Error& error) {
      info.problem.set(error.what());
      own_problem = std::current_exception();
    }
    infos_ = exchange_all(exchange_, s.size, info);
    if (own_problem) std::rethrow_exception(own_problem);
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
  [[noreturn]] void give_up(const SharingProblem& problem, bool renumbered) const {
    if (renumbered && problem.own) std::rethrow_exception(problem.own);
    if (renumbered) exchange_(nullptr, nullptr, 0);
    throw Error(ErrorCode::unavailable, problem.text);
  }

  KOHORT_SET_UP HostWindow share_window() {
    State& s = *state_;
    const StagingLayout staging = layout();
    WindowId id{infos_[s.local_peers.front().rank].new_window, staging.window_bytes(), s.local_peers.size()};
    // Clearing a window touches all its headers, which on a large host would be mostly for nothing.
    const bool reusable = parent_ != nullptr && lanes * staging.lane_bytes() <= (std::size_t{64} << 10);
    const std::shared_ptr<Block> spare = reusable ? choose_spare(id) : nullptr;
    std::for_each(spares_.rbegin(), spares_.rend(), [&](auto& unused) { s.spare_windows->keep(std::move(unused)); });
    if (spare) clear_own_parts(staging, *spare);
    HostWindow window = HostWindow::share(exchange_, s.rank, s.size, s.local_peers, id.bytes, spare);
    if (window.block && !spare) place_own_parts(staging, *window.block, s.where);
    if (window.block && reusable) window.block = s.spare_windows->lease({id, window.block});
    return window;
  }

  /// The first of its maker's that suits `id` and that all local peers have. `id` then becomes that one's.
  std::shared_ptr<Block> choose_spare(WindowId& id) {
    const std::vector<LocalPeer>& peers = state_->local_peers;
    for (const std::uint64_t number : infos_[peers.front().rank].spare_windows) {
      const auto has_it = [&](const LocalPeer& peer) {
        return std::ranges::count(infos_[peer.rank].spare_windows, number) != 0;
      };
      if (!std::ranges::all_of(peers, has_it)) continue;
      for (auto& spare : spares_)
        if (spare.id == WindowId{number, id.bytes, id.ranks}) return id = spare.id, std::move(spare.block);
    }
    return nullptr;
  }

  /// Only ranks with remote peers need more of MPI than a borrowed network, but all vote.
  void equip_network() {
    State& s = *state_;
    const std::function<void()> vote = [&] { exchange_(nullptr, nullptr, 0); };
    if (s.network && s.network->is_borrowed()) {
      if (s.remote_peers.empty()) vote();
      else s.network = duplicate(*s.network, s.rank, s.size, vote);
    }
    if (s.network && s.settings.names_mpi()) {
      if (s.remote_peers.empty()) vote();
      else s.network_collectives = s.network->collectives(vote);
    }
  }

  /// Without MPI, declared hosts shape only the topology.
  KOHORT_SET_UP void find_local_peers(bool sharing) {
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

  KOHORT_SET_UP void build(std::shared_ptr<Block> window) {
    State& s = *state_;
    const std::span statuses = statuses_in(*window, s.local_peers.size());
    for (std::size_t n = 0; n < statuses.size(); ++n) s.local_peers[n].rank_status = &statuses[n];
    s.locals.rank_status = &statuses[s.local_index_of_rank[s.rank]];
    s.notices.open(s.network.get(), s.rank, s.size, s.remote_peers);
    s.channel_set = std::make_unique<ChannelSet<>>(
        layout(), std::move(window), s.remote_peers.empty() ? nullptr : s.network->relay(Network::Use::host));
    s.host = &s.channel_set->front();
    if (parent_ != nullptr) s.host->execute_short = parent_->host->execute_short;
    s.host->endpoint.collectives = s.network_collectives.get();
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
  SpareWindows<>::Spares spares_;
  std::vector<PeerInfo> infos_;
  bool sharing_ = false;
};

}  // namespace kohort::detail
