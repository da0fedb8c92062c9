#pragma once

// A stable counting sort of items by their destinations. Each thread counts and places one stretch of the items.

#include <kohort/core/share.hpp>
#include <kohort/execute/messages.hpp>
#include <kohort/pattern/field.hpp>

namespace kohort::detail {

/// Visits `(item, destination)` for the items of [first, end) that have one.
template <class I, class Visit>
KOHORT_INLINE void for_each_leaving(const Field<const I, 1>& destinations, std::size_t first, std::size_t end,
                                    const Visit& visit) {
  const auto destination = [&](std::size_t item) {
    return static_cast<std::int64_t>(destinations.data[item * destinations.stride[0]]);
  };
#if !KOHORT_DEVICE_PASS
  // Which items leave cannot be predicted. So lists are made with no branch: of the lines that have such an item, and
  // then of the items in those lines.
  if constexpr (std::signed_integral<I> && sizeof(I) >= sizeof no_rank) {
    constexpr std::size_t line = cache_line / sizeof(I);
    constexpr std::size_t lines_at_once = 64;
    using Words = Pack<I, isa::Portable>;
    const I* const data = destinations.data;
    while (destinations.stride[0] == 1 && end - first >= line) {
      const std::size_t lines = lesser(lines_at_once, (end - first) / line);
      std::uint16_t busy[lines_at_once];
      std::size_t busy_count = 0;
      for (std::size_t k = 0; k < lines * line; k += line) {
        Words differences = I{0};
        KOHORT_UNROLL
        for (std::size_t j = 0; j < line; j += Words::lanes)
          differences = differences | (Words::load(data + first + k + j) ^ Words(no_rank));
        const auto halves = differences.template as<std::uint64_t>().native;
        busy[busy_count] = static_cast<std::uint16_t>(k);
        busy_count += (halves[0] | halves[1]) != 0 ? 1 : 0;
      }
      std::uint16_t leaving[lines_at_once * line];
      std::size_t count = 0;
      for (std::size_t k = 0; k < busy_count; ++k) {
        const std::size_t start = busy[k];
        KOHORT_UNROLL
        for (std::size_t j = 0; j < line; ++j) {
          leaving[count] = static_cast<std::uint16_t>(start + j);
          count += data[first + start + j] != no_rank ? 1 : 0;
        }
      }
      for (std::size_t k = 0; k < count; ++k) visit(first + leaving[k], std::int64_t{data[first + leaving[k]]});
      first += lines * line;
    }
  }
#endif
  KOHORT_ROLLED_ON_DEVICE
  for (; first < end; ++first)
    if (destination(first) != no_rank) visit(first, destination(first));
}

/// Its memory is shared by a thread group, which calls all its functions together. Where that is too little for the
/// whole order, it holds a window, and sorts again when another is asked for.
template <class I>
class SortedItems {
 public:
  static constexpr std::size_t most_items = UINT32_MAX - 1;

  /// For one thread and the whole order.
  static std::size_t room_bytes(std::size_t items, std::size_t ranks) {
    return (2 * ranks + 3 + greater<std::size_t>(lesser(items, +most_items), 2 * ranks + 2)) * sizeof(std::uint32_t);
  }

  SortedItems() = default;
  KOHORT_INLINE SortedItems(std::byte* room, std::size_t bytes, int ranks)
      : starts_(reinterpret_cast<std::uint32_t*>(room)),
        words_(bytes / sizeof(std::uint32_t) - ranks - 1),
        ranks_(ranks) {}

  /// Where the items for a rank begin in the order. For the number of ranks, where the order ends.
  [[nodiscard]] KOHORT_INLINE std::size_t start(int rank) const { return starts_[rank]; }
  [[nodiscard]] KOHORT_INLINE std::size_t count(int rank) const { return starts_[rank + 1] - starts_[rank]; }

  /// Returns the first item whose destination is no rank, or else the number of items.
  KOHORT_INLINE std::size_t tally(const ThreadGroup& threads, const Field<const I, 1>& destinations) {
    const int sorters = this->sorters(threads);
    threads.sync();
    if (threads.rank() < sorters) {
      std::uint32_t* const counts = row(threads.rank());
      KOHORT_ROLLED_ON_DEVICE
      for (int rank = 0; rank < ranks_; ++rank) counts[rank] = 0;
      std::size_t stray = destinations.extent[0];
      const Share mine = share_of(destinations.extent[0], threads.rank(), sorters);
      for_each_leaving(destinations, mine.first, mine.first + mine.count, [&](std::size_t item, std::int64_t rank) {
        if (rank >= 0 && rank < ranks_) ++counts[rank];
        else stray = lesser(stray, item);
      });
      counts[ranks_] = static_cast<std::uint32_t>(stray);
    }
    threads.sync();
    // Each count becomes the thread's first place among a rank's items.
    for (const std::size_t rank : threads.spread(ranks_)) {
      std::uint32_t total = 0;
      KOHORT_ROLLED_ON_DEVICE
      for (int thread = 0; thread < sorters; ++thread) {
        const std::uint32_t count = row(thread)[rank];
        row(thread)[rank] = total;
        total += count;
      }
      starts_[rank + 1] = total;
    }
    threads.sync();
    if (threads.leads()) {
      starts_[0] = 0;
      KOHORT_ROLLED_ON_DEVICE
      for (int rank = 0; rank < ranks_; ++rank) starts_[rank + 1] += starts_[rank];
      KOHORT_ROLLED_ON_DEVICE
      for (int thread = 1; thread < sorters; ++thread) row(0)[ranks_] = lesser(row(0)[ranks_], row(thread)[ranks_]);
    }
    threads.sync();
    tallied_ = true;
    return row(0)[ranks_];
  }

  /// The items from a place of the order on. It sets `count` to how many of those it gives, which is at least one.
  KOHORT_INLINE const std::uint32_t* from(const ThreadGroup& threads, const Field<const I, 1>& destinations,
                                          std::size_t place, std::size_t& count) {
    const int sorters = this->sorters(threads);
    std::uint32_t* const window = row(sorters);
    const std::size_t capacity = words_ - (window - row(0));
    if (tallied_ || place < window_first_ || place >= window_first_ + capacity) {
      if (!tallied_) tally(threads, destinations);
      tallied_ = false;
      window_first_ = start(ranks_) <= capacity ? 0 : place;
      if (threads.rank() < sorters) {
        std::uint32_t* const next = row(threads.rank());
        const Share mine = share_of(destinations.extent[0], threads.rank(), sorters);
        for_each_leaving(destinations, mine.first, mine.first + mine.count, [&](std::size_t item, std::int64_t rank) {
          const std::size_t at = std::size_t{starts_[rank]} + next[rank]++ - window_first_;
          if (at < capacity) window[at] = static_cast<std::uint32_t>(item);
        });
      }
      threads.sync();
    }
    count = lesser(count, window_first_ + capacity - place);
    return window + (place - window_first_);
  }

 private:
  /// Their counts take at most half of the memory.
  [[nodiscard]] KOHORT_INLINE int sorters(const ThreadGroup& threads) const {
    return threads.size() == 1 ? 1 : static_cast<int>(lesser<std::size_t>(threads.size(), words_ / 2 / (ranks_ + 1)));
  }
  /// A count for each rank, and then the thread's first stray item.
  [[nodiscard]] KOHORT_INLINE std::uint32_t* row(int thread) const {
    return starts_ + static_cast<std::size_t>(thread + 1) * (ranks_ + 1);
  }

  std::uint32_t* starts_ = nullptr;
  std::size_t words_ = 0;  ///< After the starts.
  std::size_t window_first_ = 0;
  int ranks_ = 0;
  bool tallied_ = false;  ///< The counts are ready, and no window has been made from them.
};

}  // namespace kohort::detail
