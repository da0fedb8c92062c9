#pragma once

#include <kohort/bootstrap/windows.hpp>
#include <kohort/engine/proxy/proxy.hpp>
#include <kohort/engine/watchdog.hpp>
#include <kohort/execute/execution.hpp>
#include <kohort/execute/pair_call.hpp>
#include <kohort/state/staging_layout.hpp>

namespace kohort::detail {

/// The memory of a set of channels: the host's one, or a port's.
KOHORT_LAZY
class ChannelSet {
 public:
  /// `relay` may be null if every rank is a local peer and shares data. Only a device has `device_windows`.
  ChannelSet(const StagingLayout& layout, Windows windows, std::unique_ptr<Relay> relay, Windows device_windows = {})
      : layout_(layout),
        windows_(std::move(windows)),
        device_windows_(std::move(device_windows)),
        relay_(std::move(relay)) {
    Platform& platform = *layout.platform;
    Arenas measure;
    carve(measure);
    const std::size_t count = layout.channels;
    local_ = platform.allocate(Residence::local, (measure.local.used() + 2 * cache_line) * count);
    Arenas arenas{Arena(local_->data()), Arena(), Arena()};
    if (measure.pinned.used() != 0)
      arenas.pinned = Arena((pinned_ = platform.allocate(Residence::pinned, measure.pinned.used() * count))->data());
    if (measure.rings.used() != 0) {
      rings_ = platform.allocate(layout.relays_from_device ? Residence::device : Residence::pinned,
                                 measure.rings.used() * count);
      arenas.rings = Arena(rings_->data());
    }
    if (layout.as_device())
      for (const auto& window : windows_.of_local_peer) pins_.push_back(platform.pin(window, window->size()));

    table_ = arenas.local.template take<Channel*>(count);
    std::vector<Endpoint> endpoints;
    for (int index = 0; index < layout.channels; ++index) {
      channels_.push_back(table_[index] = carve(arenas));
      wire(*channels_.back(), index);
      endpoints.push_back(channels_.back()->endpoint);
      histories_.push_back(endpoints.back().history);
    }
    if (layout.in_kernel) provide_workspace(team_workspace_bytes);
    if (relay_ && layout.relays_from_device) relay_->before_delivery = [&platform] { platform.flush_remote_writes(); };
    if (relay_ && layout.in_kernel) proxy_ = std::make_unique<Proxy<>>(*relay_, endpoints);
    if (layout.as_device()) watchdog_ = std::make_unique<Watchdog<>>(std::move(endpoints));
  }

  ChannelSet(const ChannelSet&) = delete;
  ChannelSet& operator=(const ChannelSet&) = delete;

  ~ChannelSet() {
    stop();
    // A transport that cannot give up a transfer may still touch the rings.
    if (relay_ && !relay_->cancel())
      static_cast<void>(new std::shared_ptr<Block>(rings_));  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks)
  }

  [[nodiscard]] std::span<Channel* const> channels() const { return channels_; }
  [[nodiscard]] Channel& front() const { return *channels_.front(); }
  /// The same list, where kernels can read it.
  [[nodiscard]] Channel* const* table() const { return table_; }
  /// The host reads these without disturbing a device.
  [[nodiscard]] std::span<History* const> histories() const { return histories_; }
  [[nodiscard]] const Windows& windows() const { return windows_; }
  [[nodiscard]] Windows& device_windows() { return device_windows_; }

  /// Whether a team has refused a call since this was last asked.
  [[nodiscard]] bool has_new_refusal(std::size_t team) {
    const std::uint64_t refusals = load_acquire(histories_[team]->refusals);
    return std::exchange(refusals_seen_[team], refusals) != refusals;
  }

  void provide_workspace(std::size_t bytes_each) {
    workspace_ = layout_.platform->allocate(Residence::scratch, bytes_each * channels_.size());
    for (std::size_t i = 0; i < channels_.size(); ++i)
      channels_[i]->memory.workspace = workspace_->data() + i * bytes_each;
  }

  /// Ends its threads, which must not be in MPI when the application finalizes it.
  void stop() {
    proxy_.reset();
    watchdog_.reset();
  }

  /// Returns the pages of the collectives' slots and scratch. No collective may be under way on any rank.
  void discard_staging() const {
    if (layout_.as_device()) return;
    if (workspace_) Segment::discard(workspace_->data(), workspace_->size());
    for (const Channel* channel : channels_) {
      const Endpoint& endpoint = channel->endpoint;
      Segment::discard(channel->memory.scratch, channel->memory.scratch_bytes);
      if (endpoint.spillway != nullptr) endpoint.spillway->discard();
      for (int lane = 0; lane < schedule_lanes; ++lane)
        for (int peer = 0; peer < endpoint.size; ++peer)
          for (unsigned slot = 0; slot < ring_depth; ++slot)
            Segment::discard(endpoint.connection(lane, peer).out.buffer(slot), endpoint.slot_bytes);
    }
  }

 private:
  struct Arenas {
    Arena local;
    Arena pinned;
    Arena rings;
  };

  [[nodiscard]] const LocalPeers& locals() const { return *layout_.model.endpoint.locals; }

  Channel* carve(Arenas& arenas) {
    const auto ranks = static_cast<std::size_t>(layout_.model.endpoint.size);
    const auto local_peers = static_cast<std::size_t>(locals().local_peer_count);
    Channel s = layout_.model;
    Endpoint& endpoint = s.endpoint;
    endpoint.slot_bytes = layout_.sizes.slot_bytes;
    s.memory.scratch_bytes = layout_.sizes.scratch_bytes;
    Arena& arena = arenas.local;
    auto* channel = arena.take<Channel>(1);
    endpoint.connections = arena.take<Connection>(lanes * ranks);
    endpoint.local_histories = arena.take<const History*>(local_peers);
    endpoint.sources = arena.take<const std::byte*>(lanes * ranks);
    endpoint.holds = arena.take<std::uint64_t>(local_peers * lanes * ring_depth);
    endpoint.waited = arena.take<Nanoseconds>(ranks);
    const bool spills = layout_.spillway_bytes() != 0 && reads_take_lines();
    endpoint.spillway = spills ? arena.take<Spillway>(1) : nullptr;
    s.memory.tables = arena.take<std::size_t>(4 * ranks);
    s.memory.steps = arena.take<RecordedStep>(std::size_t{schedule_lanes} * Channel::window);
    unpacked_ = arena.take<Header>(layout_.as_device() ? layout_.rings() : 0);
    endpoint.temporary = arena.take<std::byte>(endpoint.slot_bytes);
    s.memory.scratch = arena.take<std::byte>(s.memory.scratch_bytes);
    const std::size_t relayed_rings = (layout_.shares_data ? ranks - local_peers : ranks) * 2 * lanes;
    endpoint.proxy_queue = relay_ ? arenas.pinned.template take<ProxyQueue>(1) : nullptr;
    counters_ = arenas.pinned.template take<std::uint32_t>(relayed_rings);
    private_rings_ = arenas.rings.template take<std::byte>(relayed_rings * SlotRing::footprint(endpoint.slot_bytes));
    return channel != nullptr ? new (channel) Channel(s) : nullptr;
  }

  void wire(Channel& channel, int index) {
    Endpoint& endpoint = channel.endpoint;
    endpoint.team = layout_.in_kernel ? index : -1;
    endpoint.first_tag = index * lanes;
    endpoint.relay = layout_.in_kernel ? nullptr : relay_.get();
    endpoint.rank_status = locals().rank_status;
    channel.execute = [](Channel& s, const Operation& op, ThreadGroup& threads, ErasedWork work) {
      const Attempt attempt = threads.size() == 1 && !has_work(work) ? try_two_shots(s, op) : Attempt::declined;
      if (attempt != Attempt::declined) return attempt == Attempt::done;
      return execute(s, op, threads, erased_hooks(s, op), ErasedSchedule{op}, work);
    };
    const int own = locals().local_index_of_rank[endpoint.rank];
    const auto part_of = [&](int local_peer) {
      return windows_.of_local_peer[local_peer]->data() + sizeof(RankStatus) + index * layout_.channel_bytes();
    };
    if (layout_.host != nullptr) {
      endpoint.history = layout_.host->endpoint.history;
      endpoint.local_histories = layout_.host->endpoint.local_histories;
    } else {
      endpoint.history = reinterpret_cast<History*>(part_of(own));
      for (int n = 0; n < locals().local_peer_count; ++n)
        const_cast<const History**>(endpoint.local_histories)[n] = reinterpret_cast<const History*>(part_of(n));
    }

    const std::size_t footprint = SlotRing::footprint(endpoint.slot_bytes);
    const auto private_ring = [&] {
      return SlotRing(std::exchange(private_rings_, private_rings_ + footprint), endpoint.slot_bytes, counters_++);
    };
    const auto rings_of = [&](int local_peer) {
      return layout_.as_device()
                 ? device_windows_.of_local_peer[local_peer]->data() + index * layout_.device_channel_bytes()
                 : part_of(local_peer) + sizeof(History);
    };
    if (endpoint.spillway != nullptr)
      new (endpoint.spillway) Spillway(rings_of(own) + layout_.ring_bytes(), layout_.spillway_bytes());
    for (int lane = 0; lane < lanes; ++lane) {
      const auto place = [&](int other) { return static_cast<std::size_t>(lane) * locals().local_peer_count + other; };
      const auto ring = [&](int from, int to) {
        return SlotRing(rings_of(from) + footprint * place(to), endpoint.slot_bytes);
      };
      const auto packets = [&](int from, int to) {
        return reinterpret_cast<Packets*>(rings_of(to) + layout_.ring_bytes()) + place(from) * ring_depth;
      };
      for (int peer = 0; peer < endpoint.size; ++peer) {
        const int n = layout_.shares_data ? locals().local_index_of_rank[peer] : -1;
        Connection& link = endpoint.connection(lane, peer);
        link = n >= 0 ? Connection{.out = ring(own, n), .in = ring(n, own)}
                      : Connection{.out = private_ring(), .in = private_ring(), .relayed = true};
        link.indirect = link.relayed || layout_.as_device();
        if (n < 0 || !layout_.as_device()) continue;
        link.packets_out = packets(own, n);
        link.packets_in = packets(n, own);
        link.unpacked = unpacked_++;
      }
    }
  }

  StagingLayout layout_;
  Windows windows_;
  Windows device_windows_;
  std::vector<std::shared_ptr<void>> pins_;
  std::shared_ptr<Block> local_;
  std::shared_ptr<Block> pinned_;
  std::shared_ptr<Block> rings_;
  std::shared_ptr<Block> workspace_;
  // What `carve` leaves for `wire`.
  std::byte* private_rings_ = nullptr;
  std::uint32_t* counters_ = nullptr;
  Header* unpacked_ = nullptr;

  Channel** table_ = nullptr;
  std::vector<Channel*> channels_;
  std::vector<History*> histories_;
  std::vector<std::uint64_t> refusals_seen_ = std::vector<std::uint64_t>(layout_.channels);
  std::unique_ptr<Relay> relay_;
  std::unique_ptr<Proxy<>> proxy_;
  std::unique_ptr<Watchdog<>> watchdog_;
};

}  // namespace kohort::detail
