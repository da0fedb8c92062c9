#pragma once

// A halo with its fields, as a pattern. A message holds each field in turn, and for each of those its regions.

#include <kohort/core/share.hpp>
#include <kohort/core/tuple.hpp>
#include <kohort/execute/neighbour_exchange.hpp>
#include <kohort/pattern/halo.hpp>

namespace kohort::detail {

/// With no reduction, owners go to their ghosts. With one, ghosts are folded into their owners.
template <int D, bool Listed, class R, class... Fields>
struct HaloPattern {
  static constexpr bool reduces = R::kind != ReductionKind::none;
  static constexpr OpCode op_code = reduces ? OpCode::reduce_ghosts : OpCode::update_ghosts;
  static constexpr std::size_t unit = common_unit<typename Fields::Element...>();
  /// Two teams must not fold into one owner.
  static constexpr bool teams_share = !reduces;

  HaloTables<D> tables;
  Tuple<Fields...> fields;
  R reducer;
  Part sharer{};  ///< Among the teams that carry its messages.
  Part worker{};  ///< Among those that make its local copies.

  [[nodiscard]] KOHORT_INLINE ArgumentError check(const Endpoint& endpoint) const {
    if (tables.rank != endpoint.rank || tables.ranks != endpoint.size) return {Cause::foreign_halo};
    if (unit > endpoint.slot_bytes) return {Cause::element_too_large, endpoint.slot_bytes, unit};
    ArgumentError refusal;
    for_each_member(
        [&](const auto& field) {
          KOHORT_UNROLL_ON_DEVICE
          for (int axis = D - 1; axis >= 0; --axis) {
            const std::size_t needed = tables.extent[axis];
            if (Listed && field.extent[axis] < needed) refusal = {Cause::field_short, needed - 1, field.extent[axis]};
            if (!Listed && field.extent[axis] != needed)
              refusal = {Cause::field_extent, needed | std::uint64_t(axis) << ArgumentError::rank_shift,
                         field.extent[axis]};
          }
        },
        fields);
    return refusal;
  }

  [[nodiscard]] KOHORT_INLINE Signature signature() const {
    using First = typename decltype(fields.first)::Element;
    std::size_t components = 0;
    std::uint32_t shapes = 0;
    for_each_member(
        [&]<class F>(const F& field) {
          using T = typename F::Element;
          components += field.template components<D>();
          shapes = mix(shapes, sizeof(T) << 8 | static_cast<unsigned>(kind_of<T>()));
          KOHORT_UNROLL_ON_DEVICE
          for (int axis = D; axis < F::axes; ++axis) shapes = mix(shapes, field.extent[axis]);
        },
        fields);
    return signature_of(op_code)
        .set(Signature::root(), tables.id)
        .set(Signature::count(), components)
        .set(Signature::counts(), shapes)
        .set(Signature::type_kind(), kind_of<First>())
        .set(Signature::type_bytes(), sizeof(First))
        .set(Signature::reduction(), R::kind);
  }

  [[nodiscard]] KOHORT_INLINE bool reversed() const { return fields.first.is_reversed(); }
  KOHORT_INLINE void begin(const ThreadGroup& /*threads*/) const {}
  [[nodiscard]] KOHORT_INLINE bool next_phase(const ThreadGroup& /*threads*/) const { return false; }
  [[nodiscard]] KOHORT_INLINE ArgumentError verdict() const { return {}; }

  [[nodiscard]] KOHORT_INLINE int routes(bool sending) const { return side(sending).count; }

  /// A short message is one team's. Both ends choose the same one, and different pairs choose different ones.
  [[nodiscard]] KOHORT_INLINE Route route(bool sending, int index) const {
    const Neighbour& other = neighbour(sending, index);
    std::size_t bytes = 0;
    for_each_member([&](const auto& field) { bytes += section_bytes(field, other); }, fields);
    if (!teams_share || sharer.count == 1) return {other.rank, 0, bytes};
    const auto count = static_cast<std::uint32_t>(sharer.count);
    const std::uint32_t turn = (sharer.index + mix(0, other.rank + tables.rank) % count) % count;
    const std::size_t each = round_up(greater(divide_up<std::size_t>(bytes, count), +least_league_share), +unit);
    if (turn != 0 && turn * each >= bytes) return {};
    return {other.rank, turn * each, lesser(each, bytes - turn * each)};
  }

  KOHORT_PATH_INLINE void pack(const ThreadGroup& threads, const RoutePiece& piece) const {
    for_each_part(neighbour(true, piece.route), piece,
                  [&]<class T, int N>(const RegionOfField<T, N>& region, Extent part, std::uintptr_t wire) {
                    walk_together(threads, region, part.begin, part.begin + part.length, PackElements<T>{wire});
                  });
  }

  KOHORT_PATH_INLINE void unpack(const ThreadGroup& threads, const RoutePiece& piece) const {
    for_each_part(neighbour(false, piece.route), piece,
                  [&]<class T, int N>(const RegionOfField<T, N>& region, Extent part, std::uintptr_t wire) {
                    walk_together(threads, region, part.begin, part.begin + part.length,
                                  StoreElements<T, R, FromWire<T>>{reducer, {{wire}}});
                    if (reduces) threads.sync();  // the next region may have the same owners
                  });
  }

  /// Where the rank is its own neighbour.
  KOHORT_PATH_INLINE void move_locally(const ThreadGroup& threads) const {
    const Neighbour& from = side(true).neighbours[side(true).count];
    const Neighbour& to = side(false).neighbours[side(false).count];
    for_each_member(
        [&]<class T, int N>(const Field<T, N>& field) {
          const std::size_t components = field.template components<D>();
          const Share mine = worker.count == 1 ? Share{0, to.cells * components}
                                               : share_of(to.cells * components, worker.index, worker.count);
          for_each_region(to, components, {mine.first, mine.count}, [&](std::uint32_t index, Extent part) {
            const RegionOfField target(field, tables.regions[index], tables.lists, field.is_reversed());
            const RegionOfField source(field, tables.regions[index - to.first_region + from.first_region], tables.lists,
                                       field.is_reversed());
            const std::size_t end = part.begin + part.length;
            if constexpr (Listed)
              walk_together(threads, target, part.begin, end, StoreElements<T, R, FromRegion<T, N>>{reducer, {source}});
            else
              walk_together(threads, target, part.begin, end,
                            StoreElements<T, R, FromShiftedBox<T>>{reducer, {source.origin - target.origin}});
            if (reduces) threads.sync();
          });
        },
        fields);
  }

  template <class Visit>
  void for_each_field(const Visit& visit) {
    for_each_member(visit, fields);
  }

 private:
  [[nodiscard]] KOHORT_INLINE HaloSide side(bool sending) const {
    const bool owned = sending != reduces;
    return {owned ? tables.owned.neighbours : tables.ghosts.neighbours,
            owned ? tables.owned.count : tables.ghosts.count};
  }
  [[nodiscard]] KOHORT_INLINE const Neighbour& neighbour(bool sending, int route) const {
    return side(sending).neighbours[sending ? route : side(sending).count - 1 - route];
  }

  template <class F>
  [[nodiscard]] KOHORT_INLINE static std::size_t section_bytes(const F& field, const Neighbour& other) {
    return round_up(other.cells * field.template components<D>() * sizeof(typename F::Element), +unit);
  }

  /// Visits the regions that have some of a message's `elements`, and says which of their own those are.
  template <class Visit>
  KOHORT_PATH_INLINE void for_each_region(const Neighbour& other, std::size_t components, Extent elements,
                                          const Visit& visit) const {
    const std::size_t end = elements.begin + elements.length;
    KOHORT_ROLLED_ON_DEVICE
    for (std::uint32_t index = other.first_region; index < other.end_region; ++index) {
      const std::size_t first = tables.regions[index].first * components;
      if (first >= end) return;
      const std::size_t last =
          (index + 1 < other.end_region ? tables.regions[index + 1].first : other.cells) * components;
      const std::size_t begin = greater(first, elements.begin);
      if (begin < lesser(last, end)) visit(index, Extent{begin - first, lesser(last, end) - begin});
    }
  }

  /// Visits each region of each field that has elements in a piece.
  template <class Visit>
  KOHORT_PATH_INLINE void for_each_part(const Neighbour& other, const RoutePiece& piece, const Visit& visit) const {
    std::size_t section = 0;
    for_each_member(
        [&]<class T, int N>(const Field<T, N>& field) {
          const std::size_t components = field.template components<D>();
          const std::size_t begin = greater(section, piece.first);
          const std::size_t end = lesser(section + other.cells * components * sizeof(T), piece.first + piece.bytes);
          const std::uintptr_t wire = reinterpret_cast<std::uintptr_t>(piece.slot) + section - piece.first;
          if (begin < end)
            for_each_region(other, components, {(begin - section) / sizeof(T), (end - begin) / sizeof(T)},
                            [&](std::uint32_t index, Extent part) {
                              const CellRegion<D>& region = tables.regions[index];
                              visit(RegionOfField(field, region, tables.lists, piece.reversed), part,
                                    wire + region.first * components * sizeof(T));
                            });
          section += section_bytes(field, other);
        },
        fields);
  }
};

}  // namespace kohort::detail
