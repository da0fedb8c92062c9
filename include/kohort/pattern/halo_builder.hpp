#pragma once

// Puts a halo's regions into the tables that its calls read.

#include <algorithm>
#include <kohort/communicator/set_up_call.hpp>
#include <kohort/pattern/halo.hpp>
#include <kohort/state/kernel_memory.hpp>
#include <map>
#include <vector>

namespace kohort::detail {

template <int D>
class HaloBuilder {
 public:
  enum Side : std::uint8_t { owned, ghosts };

  explicit HaloBuilder(State& state) : state_(state) {}

  /// Both ends of a message must add its regions in the same order.
  void add_box(Side side, int peer, CellRegion<D> region) {
    Cells& cells = sides_[side][(peer - state_.rank + state_.size - 1) % state_.size];
    region.first = cells.count;
    std::size_t volume = 1;
    for (const std::uint32_t extent : region.extent) volume *= extent;
    cells.count += volume;
    if (volume != 0) cells.regions.push_back(region);
  }

  /// Consecutive entries need no list, and are copied as a run.
  void add_list(Side side, int peer, std::span<const std::uint32_t> entries)
    requires(D == 1)
  {
    const auto count = static_cast<std::uint32_t>(entries.size());
    if (std::adjacent_find(entries.begin(), entries.end(), [](auto a, auto b) { return b != a + 1; }) == entries.end())
      return add_box(side, peer, {0, CellRegion<D>::unlisted, {entries.front()}, {count}});
    add_box(side, peer, {0, lists_.size(), {0}, {count}});
    lists_.insert(lists_.end(), entries.begin(), entries.end());
  }

  /// Collective, inside a `set_up`.
  template <bool Listed>
  Halo<D, Listed> finish(const Exchange& exchange, OpCode op_code, const std::array<std::size_t, D>& extents) {
    std::vector<Neighbour> neighbours;
    std::vector<CellRegion<D>> regions;
    int owned_count = 0;
    for (auto& side : sides_) {
      side[state_.size - 1];  // the rank itself, which comes last
      for (const auto& [distance, cells] : side) {
        const auto first = static_cast<std::uint32_t>(regions.size());
        regions.insert(regions.end(), cells.regions.begin(), cells.regions.end());
        if (cells.count != 0 || distance == state_.size - 1)
          neighbours.push_back({(state_.rank + distance + 1) % state_.size, first,
                                static_cast<std::uint32_t>(regions.size()), cells.count});
      }
      if (&side == &sides_[owned]) owned_count = static_cast<int>(neighbours.size());
    }
    const auto carve = [&](Arena arena) {
      const Neighbour* const all = arena.take<Neighbour>(neighbours.size());
      HaloTables<D> tables{
          {all, owned_count - 1},
          {all == nullptr ? all : all + owned_count, static_cast<int>(neighbours.size()) - owned_count - 1},
          arena.take<CellRegion<D>>(regions.size()),
          arena.take<std::uint32_t>(lists_.size()),
          {},
          static_cast<std::uint32_t>(state_.host->endpoint.history->started()),
          state_.rank,
          state_.size};
      std::copy(extents.begin(), extents.end(), tables.extent);
      return std::pair(tables, arena.used());
    };
    const auto memory = std::make_shared<KernelMemory>();
    attempt_together(exchange, state_.size, op_code_name(signature_of(op_code)), [&] {
      *memory = KernelMemory(*state_.platform, carve(Arena()).second, state_.device_tables != nullptr);
      const HaloTables<D> image = carve(Arena(memory->in_image(memory->data()))).first;
      std::copy(neighbours.begin(), neighbours.end(), const_cast<Neighbour*>(image.owned.neighbours));
      std::copy(regions.begin(), regions.end(), const_cast<CellRegion<D>*>(image.regions));
      std::copy(lists_.begin(), lists_.end(), const_cast<std::uint32_t*>(image.lists));
      memory->upload();
    });
    return Access::make<Halo<D, Listed>>(carve(Arena(memory->in_image(memory->data()))).first,
                                         carve(Arena(memory->data())).first, HostReference(memory));
  }

 private:
  struct Cells {
    std::vector<CellRegion<D>> regions;
    std::size_t count = 0;
  };

  State& state_;
  std::map<int, Cells> sides_[2];  ///< By (peer - rank - 1) mod P.
  std::vector<std::uint32_t> lists_;
};

}  // namespace kohort::detail
