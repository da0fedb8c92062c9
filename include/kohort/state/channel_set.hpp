#pragma once

#include <kohort/engine/proxy/proxy.hpp>
#include <kohort/engine/watchdog.hpp>
#include <kohort/execute/host_inline.hpp>
#include <kohort/state/channel_windows.hpp>
#include <kohort/state/kernel_memory.hpp>
#include <span>

namespace kohort::detail {

/// What one channel has counted.
struct ChannelCounts {
  std::uint64_t collectives = 0;
  std::uint64_t messages = 0;
  std::uint64_t bytes = 0;
  std::span<const Nanoseconds> waited;
};

/// The memory of a set of channels: the host's one, or a port's.
KOHORT_LAZY
class ChannelSet {
 public:
  /// `relay` may be null if every rank is a local peer and shares data. A pinned engine has no `window`, and
  /// only a device has `device_windows`.
  KOHORT_SET_UP ChannelSet(const StagingLayout& layout, std::shared_ptr<Block> window, std::unique_ptr<Relay> relay,
                           Windows device_windows = {})
      : layout_(layout),
        window_(std::move(window)),
        device_windows_(std::move(device_windows)),
        relay_(std::move(relay)),
        workspaces_(layout.channels) {
    Platform& platform = *layout.platform;
    Arenas arenas = allocate();
    if (layout.as_device && !layout.has_device_window())  // then the histories are there
      pin_ = platform.pin(window_, window_->size());
    if (relay_) relay_->make_batch = [this] { return make_batch(); };

    table_ = arenas.state.template take<Channel*>(layout.channels);
    std::vector<Endpoint> endpoints;
    for (int index = 0; index < layout.channels; ++index) {
      Carved carved = carve(arenas);
      state_.in_image(table_)[index] = carved.address;
      channels_.push_back(&(*state_.in_image(carved.address) = carved.channel));
      wire(*channels_.back(), index, carved);
      if (layout.in_kernel) endpoints.push_back(seen_from_host(channels_.back()->endpoint, index));
    }
    if (relay_ && layout.as_device) reserve_batches();
    if (relay_ && layout.relays_from_device) relay_->before_delivery = [&platform] { platform.flush_remote_writes(); };
    if (relay_ && layout.in_kernel) proxy_ = std::make_unique<Proxy<>>(*relay_, endpoints);
    if (layout.as_device) watchdog_ = std::make_unique<Watchdog<>>(std::move(endpoints), [this] { mark_failed(); });
  }

  ChannelSet(const ChannelSet&) = delete;
  ChannelSet& operator=(const ChannelSet&) = delete;

  ~ChannelSet() {
    stop();
    // A transport that cannot give up a transfer may still touch the slots.
    if (relay_ && !relay_->cancel())
      static_cast<void>(new std::vector(std::move(batches_)));  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks)
  }

  /// For a device these are the host's images, whose pointers are the device's.
  [[nodiscard]] std::span<Channel* const> channels() const { return channels_; }
  [[nodiscard]] Channel& front() const { return *channels_.front(); }
  /// The channels themselves, where kernels can read the list.
  [[nodiscard]] Channel* const* table() const { return table_; }
  [[nodiscard]] KernelReport& report(std::size_t team) const { return *channels_[team]->endpoint.report; }
  [[nodiscard]] const std::shared_ptr<Block>& window() const { return window_; }
  [[nodiscard]] Windows& device_windows() { return device_windows_; }

  /// Gives a device the images, before its first kernel.
  void upload() const { state_.upload(); }

  /// Gives a device one channel's settings again. No kernel may be in a call.
  void upload_settings(const Channel& channel) const {
    state_.upload(&channel.settings);
    state_.upload(&channel.suspended);
  }

  /// It waits for no kernel.
  [[nodiscard]] ChannelCounts counts(std::size_t team) const {
    Endpoint& endpoint = channels_[team]->endpoint;
    Nanoseconds* const waited = state_.in_image(endpoint.waited);
    state_.download(&endpoint.bytes);
    state_.download(&endpoint.messages);
    state_.download(waited, endpoint.size);
    History copy{};
    if (layout_.has_device_window()) layout_.platform->copy(&copy, endpoint.history, sizeof copy);
    return {(layout_.has_device_window() ? copy : *endpoint.history).started(),
            load_acquire(endpoint.messages),
            load_acquire(endpoint.bytes),
            {waited, static_cast<std::size_t>(endpoint.size)}};
  }

  /// Whether the launched kernel with this ticket has ended, even if nobody asked it to report that.
  [[nodiscard]] bool has_run(std::size_t team, std::uint64_t ticket) const {
    state_.download(&channels_[team]->team.landed);
    return channels_[team]->team.landed >= ticket;
  }

  /// For the first `count` channels, unless they have one.
  void provide_workspace(std::size_t bytes_each, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) {
      if (workspaces_[i]) continue;
      const std::shared_ptr<Block> block = layout_.platform->allocate(Residence::scratch, bytes_each);
      channels_[i]->memory.workspace = block->data();
      state_.upload(&channels_[i]->memory.workspace);
      workspaces_[i] = block;
    }
  }

  /// Memory that kernels use with these channels, and that ends with them.
  void keep(std::shared_ptr<void> memory) { kept_ = std::move(memory); }

  /// Ends its threads, which must not be in MPI when the application finalizes it.
  void stop() {
    proxy_.reset();
    watchdog_.reset();
  }

  /// Returns the pages of the collectives' slots and scratch. No collective may be under way on any rank.
  void discard_staging() const {
    if (layout_.as_device) return;
    for (const auto& workspace : workspaces_)
      if (workspace) Segment::discard(workspace->data(), workspace->size());
    for (const Channel* channel : channels_) {
      const Endpoint& endpoint = channel->endpoint;
      Segment::discard(channel->memory.scratch, channel->memory.scratch_bytes);
      if (endpoint.spillway != nullptr) endpoint.spillway->discard();
      if (endpoint.pool != nullptr) endpoint.pool->discard();
      if (endpoint.long_messages != nullptr) endpoint.long_messages->discard();
      if (relay_)
        endpoint.relay_slots->free_slots().for_each(
            [&](Header& slot) { Segment::discard(slot.adjacent(), endpoint.slot_bytes); });
      for (int lane = 0; lane < schedule_lanes; ++lane)
        for (int peer = 0; peer < endpoint.size; ++peer)
          if (!endpoint.is_relayed(peer) && (endpoint.pool == nullptr || peer == endpoint.rank))
            Segment::discard(endpoint.connection(lane, peer).out.buffer(0),
                             SlotRing::buffers_footprint(endpoint.slot_bytes));
    }
  }

 private:
  struct Arenas {
    Arena state;    ///< What the host sets up for calls.
    Arena scratch;  ///< What only calls touch.
    Arena pinned;   ///< What the host and kernels use at once.
  };

  /// A channel whose pointers have been set, and the place for it.
  struct Carved {
    Channel* address;
    Channel channel;
    SlotPool::Entry* pool_entries;
  };

  /// Allocating while a kernel waits for it is a last resort: a driver may hold it up behind a call that waits for that
  /// kernel. So a device has enough from the start for one team to have a piece under way to and from each of 256
  /// peers.
  void reserve_batches() {
    const auto remote = static_cast<std::size_t>(layout_.model.endpoint.size - layout_.near_peers());
    const std::size_t slots =
        2 * lesser<std::size_t>(remote, 256) + static_cast<std::size_t>(RelaySlots::Urgency::spare);
    while (batches_.size() < batches_given_ + (slots - 1) / RelaySlots::batch_slots) add_batch();
  }

  void add_batch() {
    const std::size_t bytes = RelaySlots::batch_slots * RelaySlots::pitch(layout_.sizes.slot_bytes);
    batches_.push_back(
        layout_.platform->allocate(layout_.relays_from_device ? Residence::scratch : Residence::pinned, bytes));
  }

  std::byte* make_batch() {
    if (batches_given_ == batches_.size()) add_batch();
    return batches_[batches_given_++]->data();
  }

  Arenas allocate() {
    Platform& platform = *layout_.platform;
    Arenas one;
    static_cast<void>(carve(one));
    const auto arena = [&](std::shared_ptr<Block>& block, Residence residence, const Arena& measured) {
      if (measured.used() == 0) return Arena();
      block = platform.allocate(residence, measured.used() * layout_.channels);
      return Arena(block->data());
    };
    state_ = KernelMemory(platform, (one.state.used() + 2 * cache_line) * layout_.channels, layout_.as_device);
    return {Arena(state_.data()), arena(scratch_, Residence::scratch, one.scratch),
            arena(pinned_, Residence::pinned, one.pinned)};
  }

  [[nodiscard]] Carved carve(Arenas& arenas) const {
    const auto ranks = static_cast<std::size_t>(layout_.model.endpoint.size);
    const auto local_peers = static_cast<std::size_t>(layout_.locals->local_peer_count);
    Arena& state = arenas.state;
    Arena& scratch = arenas.scratch;
    Arena& pinned = arenas.pinned;
    Carved carved{state.take<Channel>(1), {}, nullptr};
    carved.channel.settings = layout_.model.settings;
    carved.channel.suspended = layout_.model.suspended;
    Endpoint& endpoint = carved.channel.endpoint = layout_.model.endpoint;
    endpoint.slot_bytes = layout_.sizes.slot_bytes;
    endpoint.packet_pitch = PacketLink::pitch(endpoint.slot_bytes);
    endpoint.near_peers = layout_.near_peers();
    endpoint.connections = state.take<Connection>(layout_.rings());
    endpoint.tickets = state.take<MessageTickets>(ranks);
    endpoint.local_histories = state.take<const History*>(local_peers);
    endpoint.slots = scratch.take<Slot>(2 * ranks);
    endpoint.sources = state.take<const std::byte*>(lanes * ranks);
    endpoint.holds = scratch.take<std::uint64_t>(layout_.as_device ? 0 : local_peers * schedule_lanes * ring_depth);
    endpoint.waited = state.take<Nanoseconds>(ranks);
    if (layout_.spillway_bytes() != 0 && reads_take_lines()) endpoint.spillway = state.take<Spillway>(1);
    if (layout_.has_pool()) {
      endpoint.pool = state.take<SlotPool>(1);
      carved.pool_entries = scratch.take<SlotPool::Entry>(StagingSizes::buffers_in_pool(endpoint.near_peers));
    }
    CallMemory& memory = carved.channel.memory;
    memory.tables = scratch.take<std::size_t>(4 * ranks);
    memory.window = CallMemory::window_for(endpoint.size, layout_.as_device);
    memory.steps = scratch.take<RecordedStep>(std::size_t{schedule_lanes} * memory.window);
    endpoint.temporary = scratch.take<std::byte>(endpoint.slot_bytes);
    memory.scratch_bytes = layout_.sizes.scratch_bytes;
    memory.scratch = scratch.take<std::byte>(memory.scratch_bytes);
    if (layout_.in_kernel) endpoint.report = pinned.take<KernelReport>(1);
    if (layout_.has_device_window()) endpoint.history_copies = pinned.take<History>(local_peers);
    if (relay_) {
      endpoint.near_index = state.take<int>(ranks);
      endpoint.remote_connections = state.take<RemoteConnection>(lanes * ranks);
      endpoint.relay_slots = state.take<RelaySlots>(1);
      endpoint.proxy_queue = pinned.take<ProxyQueue>(1);
      endpoint.carried = pinned.take<std::uint32_t>(2 * (lanes * ranks));
    }
    return carved;
  }

  KOHORT_SET_UP void wire(Channel& channel, int index, const Carved& carved) {
    const LocalPeers& locals = *layout_.locals;
    const ChannelWindows windows(layout_, window_.get(), device_windows_, index);
    Endpoint& endpoint = channel.endpoint;
    endpoint.team = layout_.in_kernel ? index : -1;
    endpoint.first_tag = index * lanes;
    endpoint.relay = layout_.in_kernel ? nullptr : relay_.get();
    endpoint.rank_status = locals.rank_status;
    channel.execute = &execute_on_host<>;
    if (layout_.host != nullptr) {
      endpoint.history = layout_.host->endpoint.history;
      endpoint.local_histories = layout_.host->endpoint.local_histories;
    } else {
      endpoint.history = windows.history(windows.own());
      for (int n = 0; n < locals.local_peer_count; ++n)
        state_.in_image(const_cast<const History**>(endpoint.local_histories))[n] = windows.history(n);
    }
    if (endpoint.spillway != nullptr) new (endpoint.spillway) Spillway(windows.spillway(), layout_.spillway_bytes());
    if (endpoint.pool != nullptr)
      new (endpoint.pool) SlotPool(windows.pool(), endpoint.slot_bytes, layout_.pool_group_pitch(),
                                   SlotPool::spares_among(endpoint.near_peers), carved.pool_entries);
    for (int lane = 0; lane < lanes; ++lane)
      for (int n = 0; n < endpoint.near_peers; ++n)
        state_.in_image(endpoint.connections)[lane * endpoint.near_peers + n] = windows.connection(lane, n);
    if (!relay_) return;
    int* const near_index = state_.in_image(const_cast<int*>(endpoint.near_index));
    for (int peer = 0; peer < endpoint.size; ++peer)
      near_index[peer] = layout_.shares_data ? locals.local_index_of_rank[peer] : -1;
    endpoint.proxy_queue->supply(make_batch());
    if (endpoint.relay != nullptr) endpoint.long_messages = relay_->long_messages();
  }

  /// An endpoint for the host's threads, with which they can diagnose a wait and fail the communicator.
  Endpoint seen_from_host(Endpoint endpoint, int index) {
    if (!layout_.as_device) return endpoint;
    const ChannelWindows windows(layout_, window_.get(), device_windows_, index);
    const auto history = [&](int n) {
      return layout_.has_device_window() ? endpoint.history_copies + n : windows.history(n);
    };
    std::vector<const History*>& histories = host_histories_.emplace_back();
    for (int n = 0; n < layout_.locals->local_peer_count; ++n) histories.push_back(history(n));
    endpoint.history = history(windows.own());
    endpoint.local_histories = histories.data();
    endpoint.near_index = state_.in_image(endpoint.near_index);
    endpoint.locals = layout_.locals;
    return endpoint;
  }

  /// The watchdog's last act. A kernel whose peers keep answering would not otherwise look at the rank's status.
  void mark_failed() const noexcept {
    try {
      layout_.platform->bind_thread();
      for (Channel* channel : channels_) state_.upload(&(channel->failed = 1));
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the device has failed, and runs nothing
    }
  }

  StagingLayout layout_;
  std::shared_ptr<Block> window_;
  Windows device_windows_;
  std::unique_ptr<Relay> relay_;
  std::shared_ptr<void> pin_;
  KernelMemory state_;
  std::shared_ptr<Block> scratch_;
  std::shared_ptr<Block> pinned_;
  std::vector<std::shared_ptr<Block>> batches_;  ///< Of the relay's slots.
  std::size_t batches_given_ = 0;
  std::vector<std::shared_ptr<Block>> workspaces_;
  std::shared_ptr<void> kept_;
  Channel** table_ = nullptr;
  std::vector<Channel*> channels_;
  std::vector<std::vector<const History*>> host_histories_;
  std::unique_ptr<Proxy<>> proxy_;
  std::unique_ptr<Watchdog<>> watchdog_;
};

}  // namespace kohort::detail
