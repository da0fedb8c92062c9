#pragma once

// Migration as a pattern. Ranks learn their counts in log P phases, as in Bruck's all-to-all. In as many more, all
// learn the first refusal of any. Only then do items move, in one message to each rank that gets some.

#include <kohort/execute/neighbour_exchange.hpp>
#include <kohort/pattern/sorted_items.hpp>

namespace kohort::detail {

/// What the threads of a migration share. Three counts for each rank follow it.
struct MigrationState {
  std::uint64_t arrived;
  std::uint64_t verdict[3];  ///< An ArgumentError, with no padding to send.
  std::uint64_t heard[3];

  [[nodiscard]] bool is_refused() const { return verdict[0] != 0; }
};

template <class Items, class I, class Inbox, class Count>
struct Migration {
  using T = typename Inbox::Element;
  using Shared = MigrationState;
  static constexpr OpCode op_code = OpCode::migrate;
  static constexpr std::size_t unit = common_unit<T, std::uint64_t>();
  static constexpr bool teams_share = false;

  Items items;
  Field<const I, 1> destinations;
  Inbox inbox;
  Count* arrived;  ///< May be null.

  // These are set by the call.
  MigrationState* state = nullptr;
  SortedItems<I> sorted{};
  int rank = 0;
  int ranks = 0;
  int distance = 1;  ///< To this phase's peers.
  enum class Stage : std::uint8_t { counts, verdicts, items } stage = Stage::counts;

  [[nodiscard]] std::size_t room_bytes(std::size_t size) const {
    return own_bytes(size) + SortedItems<I>::room_bytes(items.extent[0], size);
  }

  KOHORT_INLINE void use_room(const Endpoint& endpoint, std::byte* room, std::size_t bytes) {
    rank = endpoint.rank;
    ranks = endpoint.size;
    state = reinterpret_cast<MigrationState*>(room);
    sorted = SortedItems<I>(room + own_bytes(ranks), bytes - own_bytes(ranks), ranks);
  }

  /// Other faults reach all ranks, as the verdict.
  [[nodiscard]] KOHORT_INLINE ArgumentError check(const Endpoint& endpoint) const {
    return unit > endpoint.slot_bytes ? ArgumentError{Cause::element_too_large, endpoint.slot_bytes, unit}
                                      : ArgumentError{};
  }

  [[nodiscard]] KOHORT_INLINE Signature signature() const {
    return signature_of(op_code)
        .set(Signature::count(), components())
        .set(Signature::type_kind(), kind_of<T>())
        .set(Signature::type_bytes(), sizeof(T));
  }

  [[nodiscard]] KOHORT_INLINE bool reversed() const { return false; }

  [[nodiscard]] KOHORT_INLINE ArgumentError verdict() const {
    return {static_cast<Cause>(state->verdict[0]), state->verdict[1], state->verdict[2]};
  }

  KOHORT_PATH_INLINE void begin(const ThreadGroup& threads) {
    ArgumentError refusal = check_arguments();
    if (!refusal)
      if (const std::size_t stray = sorted.tally(threads, destinations); stray < items.extent[0])
        refusal = {Cause::bad_destination, stray,
                   static_cast<std::uint64_t>(destinations.data[stray * destinations.stride[0]])};
    for (const std::size_t d : threads.spread(ranks))
      blocks()[d] = refusal ? 0 : sorted.count(beyond(static_cast<int>(d)));
    if (threads.leads()) set_verdict(refusal);
    threads.sync();
  }

  [[nodiscard]] KOHORT_INLINE int routes(bool /*sending*/) const {
    return stage == Stage::items ? ranks - 1 : distance < ranks ? 1 : 0;
  }

  [[nodiscard]] KOHORT_INLINE Route route(bool sending, int index) const {
    const int d = stage == Stage::items ? 1 + index : distance;
    const int peer = beyond(sending ? d : ranks - d);
    if (stage == Stage::counts) return {peer, 0, forwarded() * sizeof(std::uint64_t)};
    if (stage == Stage::verdicts) return {peer, 0, sizeof state->verdict};
    const std::size_t count = sending ? sorted.count(peer) : blocks()[d];
    return {count != 0 ? peer : -1, 0, count * components() * sizeof(T)};
  }

  KOHORT_PATH_INLINE void pack(const ThreadGroup& threads, const RoutePiece& piece) {
    if (stage == Stage::items) {
      const std::uintptr_t wire = reinterpret_cast<std::uintptr_t>(piece.slot) - piece.first;
      return gather(threads, beyond(1 + piece.route), piece.first / sizeof(T), (piece.first + piece.bytes) / sizeof(T),
                    [&](const auto& region, std::size_t skipped, std::size_t begin, std::size_t end) {
                      walk_together(threads, region, begin, end, PackElements<T>{wire + skipped * sizeof(T)});
                    });
    }
    for (const std::size_t i : threads.spread(piece.bytes / sizeof(std::uint64_t))) {
      const std::size_t word = piece.first / sizeof(std::uint64_t) + i;
      reinterpret_cast<std::uint64_t*>(piece.slot)[i] =
          stage == Stage::counts ? blocks()[block_of(word)] : state->verdict[word];
    }
  }

  KOHORT_PATH_INLINE void unpack(const ThreadGroup& threads, const RoutePiece& piece) const {
    if (stage == Stage::items) {
      const std::uintptr_t wire = reinterpret_cast<std::uintptr_t>(piece.slot) - piece.first;
      const Reducer<std::byte, NoReduction> none{};
      return walk_together(threads, place_in_inbox(places()[beyond(ranks - 1 - piece.route)]), piece.first / sizeof(T),
                           (piece.first + piece.bytes) / sizeof(T),
                           StoreElements<T, decltype(none), FromWire<T>>{none, {{wire}}});
    }
    std::uint64_t* const words =
        (stage == Stage::counts ? incoming() : state->heard) + piece.first / sizeof(std::uint64_t);
    for (const std::size_t i : threads.spread(piece.bytes / sizeof(std::uint64_t)))
      words[i] = reinterpret_cast<const std::uint64_t*>(piece.slot)[i];
  }

  /// Items whose destination is this rank.
  KOHORT_PATH_INLINE void move_locally(const ThreadGroup& threads) {
    if (stage != Stage::items) return;
    const std::size_t first = places()[rank];
    const bool adjacent = inbox.memory().contiguous();
    gather(threads, rank, 0, sorted.count(rank) * components(),
           [&](const auto& region, std::size_t skipped, std::size_t begin, std::size_t end) {
             const auto target = place_in_inbox(first + skipped / components());
             if (adjacent) {
               walk_together(threads, region, begin, end,
                             PackElements<T>{reinterpret_cast<std::uintptr_t>(target.origin)});
             } else {
               for (const std::size_t i : threads.spread(end - begin)) copy_value(target[begin + i], region[begin + i]);
             }
           });
  }

  KOHORT_PATH_INLINE bool next_phase(const ThreadGroup& threads) {
    if (stage == Stage::items) return false;
    if (stage == Stage::counts && distance < ranks)
      for (const std::size_t word : threads.spread(forwarded())) blocks()[block_of(word)] = incoming()[word];
    if (stage == Stage::verdicts && distance < ranks && threads.leads() && comes_first(state->heard, state->verdict))
      copy_value(state->verdict, state->heard);
    threads.sync();
    if ((distance *= 2) < ranks) return true;
    distance = 1;
    if (stage == Stage::verdicts) return stage = Stage::items, !verdict();
    if (threads.leads()) place_arrivals();
    threads.sync();
    stage = Stage::verdicts;
    return true;
  }

  template <class Visit>
  void for_each_field(const Visit& visit) {
    visit(items);
    visit(destinations);
    visit(inbox);
  }

 private:
  KOHORT_INLINE static std::size_t own_bytes(std::size_t size) {
    return sizeof(MigrationState) + 3 * size * sizeof(std::uint64_t);
  }

  /// Entry d is first the count for the rank d beyond this one, and in the end that from the rank d before it.
  [[nodiscard]] KOHORT_INLINE std::uint64_t* blocks() const { return reinterpret_cast<std::uint64_t*>(state + 1); }
  [[nodiscard]] KOHORT_INLINE std::uint64_t* incoming() const { return blocks() + ranks; }
  /// Where each rank's items begin in the inbox.
  [[nodiscard]] KOHORT_INLINE std::uint64_t* places() const { return incoming() + ranks; }

  [[nodiscard]] KOHORT_INLINE int beyond(int d) const { return rank + d < ranks ? rank + d : rank + d - ranks; }
  [[nodiscard]] KOHORT_INLINE std::size_t components() const { return inbox.template components<1>(); }

  // A phase forwards the blocks whose number has the bit of its distance.
  [[nodiscard]] KOHORT_INLINE std::size_t forwarded() const {
    const int rest = ranks & (2 * distance - 1);
    return (ranks - rest) / 2 + greater(rest - distance, 0);
  }
  [[nodiscard]] KOHORT_INLINE std::size_t block_of(std::size_t word) const {
    const std::size_t low = word & (distance - 1);
    return (word - low) * 2 + distance + low;
  }

  [[nodiscard]] KOHORT_INLINE ArgumentError check_arguments() const {
    const std::size_t count = items.extent[0];
    if (count > sorted.most_items) return {Cause::too_many_items, +sorted.most_items, count};
    if (destinations.extent[0] != count) return {Cause::destinations_size, count, destinations.extent[0]};
    KOHORT_UNROLL_ON_DEVICE
    for (int axis = 1; axis < Inbox::axes; ++axis)
      if (count != 0 && items.extent[axis] != inbox.extent[axis])
        return {Cause::item_size, items.extent[axis], inbox.extent[axis]};
    return overlap(items.memory(), inbox.memory()) ? ArgumentError{Cause::overlap} : ArgumentError{};
  }

  KOHORT_INLINE void set_verdict(const ArgumentError& refusal) const {
    state->verdict[0] = static_cast<std::uint64_t>(refusal.cause);
    state->verdict[1] = refusal.expected | static_cast<std::uint64_t>(rank) << ArgumentError::rank_shift;
    state->verdict[2] = refusal.found;
  }

  /// The refusal of the lowest rank stands.
  KOHORT_INLINE static bool comes_first(const std::uint64_t* a, const std::uint64_t* b) {
    return a[0] != 0 && (b[0] == 0 || a[1] < b[1]);
  }

  KOHORT_INLINE void place_arrivals() const {
    std::uint64_t total = 0;
    KOHORT_ROLLED_ON_DEVICE
    for (int source = 0; source < ranks; ++source) {
      places()[source] = total;
      total += blocks()[rank >= source ? rank - source : rank - source + ranks];
    }
    state->arrived = total;
    if (arrived != nullptr) *arrived = static_cast<Count>(total);
    if (!verdict() && total > inbox.extent[0]) set_verdict({Cause::inbox_full, inbox.extent[0], total});
  }

  [[nodiscard]] KOHORT_INLINE RegionOfField<T, Inbox::axes> place_in_inbox(std::size_t first) const {
    RegionOfField region(inbox, CellRegion<1>{0, CellRegion<1>::unlisted, {0}, {0}}, nullptr, false);
    region.origin += first * inbox.stride[0];
    region.extent[0] = inbox.extent[0] - first;
    return region;
  }

  /// For elements [begin, end) of the items for a rank, visits `(region, skipped, begin, end)`: a list of those items,
  /// the elements that come before the list, and which of its own are meant.
  template <class Visit>
  KOHORT_PATH_INLINE void gather(const ThreadGroup& threads, int to, std::size_t begin, std::size_t end,
                                 const Visit& visit) {
    KOHORT_ROLLED_ON_DEVICE
    while (begin < end) {
      const std::size_t item = begin / components();
      const std::size_t skipped = item * components();
      std::size_t count = divide_up(end, components()) - item;
      const std::uint32_t* const list = sorted.from(threads, destinations, sorted.start(to) + item, count);
      const std::size_t last = lesser(end, skipped + count * components());
      visit(RegionOfField(items, CellRegion<1>{0, 0, {0}, {static_cast<std::uint32_t>(count)}}, list, false), skipped,
            begin - skipped, last - skipped);
      begin = last;
    }
  }
};

}  // namespace kohort::detail
