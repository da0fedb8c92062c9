#pragma once

#include <fmt/core.h>

#include <kohort/core/error.hpp>
#include <kohort/engine/proxy/proxy.hpp>
#include <kohort/runtime/execution.hpp>
#include <kohort/runtime/windows.hpp>
#include <memory>
#include <new>
#include <optional>
#include <vector>

namespace kohort::detail {

/// How staging memory is divided. All ranks work it out alike.
struct Budget {
  std::size_t slot_bytes = 0;
  std::size_t scratch_bytes = 0;

  /// A quarter is scratch, and the rest rings. `crowd` is the most ranks on any host.
  KOHORT_LAZY
  static Budget divide(std::optional<std::size_t> given, int stations, int crowd) {
    // Larger slots gain nothing, and these fit a core's cache and MPI's eager limits.
    constexpr std::size_t largest_slot = std::size_t{32} << 10;
    constexpr std::size_t usual_smallest_slot = 512;
    const std::size_t total = given.value_or(greater(std::size_t{4} << 20, (std::size_t{512} << 10) * crowd));
    const std::size_t each = lesser(total, std::size_t{1} << 40) / stations;
    const std::size_t ring = each / 4 * 3 / (std::size_t{lanes} * crowd);
    std::size_t slot = (ring - lesser(ring, Ring::footprint(0))) / ring_depth / cache_line * cache_line;
    if (slot == 0 && given)
      throw Error(ErrorCode::invalid_setting,
                  fmt::format("staging_bytes (KOHORT_STAGING_BYTES) is {}, and must be at least {} here", total,
                              (Ring::footprint(cache_line) * lanes * crowd / 3 + 1) * 4 * stations));
    if (!given) slot = greater(slot, usual_smallest_slot);
    return {lesser(slot, largest_slot), greater(each / 4 / cache_line * cache_line, given ? 0 : std::size_t{16} << 10)};
  }
};

/// Hands out zeroed memory from a segment. With no segment it only measures.
class Arena {
 public:
  explicit Arena(std::byte* base = nullptr) : base_(base) {}

  template <class T>
  T* take(std::size_t count) {
    const std::size_t begin = used_;
    used_ += round_up(count * sizeof(T), 2 * cache_line);
    return base_ != nullptr ? reinterpret_cast<T*>(base_ + begin) : nullptr;
  }
  [[nodiscard]] std::size_t used() const { return used_; }

 private:
  std::byte* base_;
  std::size_t used_ = 0;
};

/// What a fabric is made from. A rank's window starts with a board, and holds for each station its history and
/// the rings on which it sends to its neighbours.
struct Blueprint {
  Station model;
  Budget budget;
  int stations = 1;
  bool in_kernel = false;
  bool shares_data = true;        ///< If not, even neighbours' messages go through the relay.
  const Station* host = nullptr;  ///< For a pinned engine, whose calls take their turns among the host's.

  [[nodiscard]] std::size_t station_bytes() const {
    const std::size_t rings = shares_data ? std::size_t{lanes} * model.channel.roster->neighbour_count : 0;
    return sizeof(History) + rings * Ring::footprint(budget.slot_bytes);
  }
  [[nodiscard]] std::size_t window_bytes() const { return sizeof(Board) + stations * station_bytes(); }
};

/// The memory of a set of stations: the host's one, or a port's.
KOHORT_LAZY
class Fabric {
 public:
  /// `relay` may be null if every rank is a neighbour and shares data.
  Fabric(const Blueprint& blueprint, Windows windows, std::unique_ptr<Relay> relay)
      : blueprint_(blueprint), windows_(std::move(windows)), relay_(std::move(relay)) {
    Arena measure;
    carve(measure);
    memory_ = Segment::make_private(measure.used() * blueprint.stations);
    Arena arena(memory_->data());
    std::vector<const Channel*> channels;
    for (int index = 0; index < blueprint.stations; ++index) {
      stations_.push_back(carve(arena));
      wire(*stations_.back(), index);
      channels.push_back(&stations_.back()->channel);
    }
    if (blueprint.in_kernel) provide_workspace(team_workspace_bytes);
    if (relay_ && blueprint.in_kernel) proxy_ = std::make_unique<Proxy<>>(*relay_, std::move(channels));
  }
  Fabric(const Fabric&) = delete;
  Fabric& operator=(const Fabric&) = delete;
  ~Fabric() {
    stop();
    // A transport that cannot give up a transfer may still touch the rings.
    if (relay_ && !relay_->cancel())
      static_cast<void>(new std::shared_ptr<Segment>(memory_));  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks)
  }

  [[nodiscard]] std::span<Station* const> stations() const { return stations_; }
  [[nodiscard]] Station& front() const { return *stations_.front(); }

  void provide_workspace(std::size_t bytes_each) {
    workspace_ = Segment::make_private(bytes_each * stations_.size());
    for (std::size_t i = 0; i < stations_.size(); ++i) stations_[i]->workspace = workspace_->data() + i * bytes_each;
  }

  /// Ends the proxy thread, which must not be in MPI when the application finalizes it.
  void stop() { proxy_.reset(); }

  /// Returns the pages of the collectives' slots and scratch. No collective may be under way on any rank.
  void discard_staging() const {
    if (workspace_) Segment::discard(workspace_->data(), workspace_->size());
    for (const Station* station : stations_) {
      const Channel& channel = station->channel;
      Segment::discard(station->scratch, station->scratch_bytes);
      for (int lane = 0; lane < schedule_lanes; ++lane)
        for (int peer = 0; peer < channel.size; ++peer)
          for (unsigned slot = 0; slot < ring_depth; ++slot)
            Segment::discard(channel.link(lane, peer).out.slot(slot).data(channel.slot_bytes), channel.slot_bytes);
    }
  }

 private:
  [[nodiscard]] const Roster& roster() const { return *blueprint_.model.channel.roster; }

  Station* carve(Arena& arena) {
    const auto ranks = static_cast<std::size_t>(blueprint_.model.channel.size);
    const auto neighbours = static_cast<std::size_t>(roster().neighbour_count);
    Station s = blueprint_.model;
    Channel& channel = s.channel;
    channel.slot_bytes = blueprint_.budget.slot_bytes;
    s.scratch_bytes = blueprint_.budget.scratch_bytes;
    auto* station = arena.take<Station>(1);
    channel.links = arena.take<Link>(lanes * ranks);
    channel.neighbour_history = arena.take<const History*>(neighbours);
    channel.sources = arena.take<const std::byte*>(lanes * ranks);
    channel.holds = arena.take<std::uint64_t>(neighbours * lanes * ring_depth);
    channel.waited = arena.take<Nanoseconds>(ranks);
    channel.errands = relay_ ? arena.take<ErrandQueue>(1) : nullptr;
    s.tables = arena.take<std::size_t>(4 * ranks);
    s.steps = arena.take<RecordedStep>(std::size_t{schedule_lanes} * Station::window);
    channel.temporary = arena.take<std::byte>(channel.slot_bytes);
    s.scratch = arena.take<std::byte>(s.scratch_bytes);
    const std::size_t relayed = blueprint_.shares_data ? ranks - neighbours : ranks;
    private_rings_ = arena.take<std::byte>(2 * relayed * lanes * Ring::footprint(channel.slot_bytes));
    return station != nullptr ? new (station) Station(s) : nullptr;
  }

  void wire(Station& station, int index) {
    Channel& channel = station.channel;
    channel.team = blueprint_.in_kernel ? index : -1;
    channel.first_tag = index * lanes;
    channel.relay = blueprint_.in_kernel ? nullptr : relay_.get();
    channel.board = roster().board;
    station.execute = [](Station& s, const Operation& op, Crew& crew, ErasedWork work) {
      return execute(s, op, crew, erased_hooks(s, op), ErasedSchedule{op}, work);
    };

    const int own = roster().neighbour_of_rank[channel.rank];
    const auto part_of = [&](int neighbour) {
      return windows_.of_neighbour[neighbour]->data() + sizeof(Board) + index * blueprint_.station_bytes();
    };
    if (blueprint_.host != nullptr) {
      channel.history = blueprint_.host->channel.history;
      channel.neighbour_history = blueprint_.host->channel.neighbour_history;
    } else {
      channel.history = reinterpret_cast<History*>(part_of(own));
      for (int n = 0; n < roster().neighbour_count; ++n)
        const_cast<const History**>(channel.neighbour_history)[n] = reinterpret_cast<const History*>(part_of(n));
    }

    const std::size_t footprint = Ring::footprint(channel.slot_bytes);
    const auto private_ring = [&] {
      return Ring(std::exchange(private_rings_, private_rings_ + footprint), channel.slot_bytes);
    };
    for (int lane = 0; lane < lanes; ++lane) {
      const auto ring = [&](int from, int to) {
        return Ring(part_of(from) + sizeof(History) + footprint * (lane * roster().neighbour_count + to),
                    channel.slot_bytes);
      };
      for (int peer = 0; peer < channel.size; ++peer) {
        const int n = blueprint_.shares_data ? roster().neighbour_of_rank[peer] : -1;
        channel.link(lane, peer) = n >= 0 ? Link{.out = ring(own, n), .in = ring(n, own)}
                                          : Link{.out = private_ring(), .in = private_ring(), .relayed = true};
      }
    }
  }

  Blueprint blueprint_;
  Windows windows_;
  std::shared_ptr<Segment> memory_;
  std::shared_ptr<Segment> workspace_;
  std::byte* private_rings_ = nullptr;
  std::vector<Station*> stations_;
  std::unique_ptr<Relay> relay_;
  std::unique_ptr<Proxy<>> proxy_;
};

}  // namespace kohort::detail
