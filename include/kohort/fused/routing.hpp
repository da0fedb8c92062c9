#pragma once

// Where a dispatch sent each token, which its combine must know.

#include <kohort/core/share.hpp>
#include <kohort/fused/fused_op.hpp>

namespace kohort {

struct RoutingOptions {
  int experts = 1;  ///< Of all ranks together. Each rank has its `share_of` them.
  int top_k = 1;
  std::size_t tokens = 0;    ///< The most that this rank dispatches at once.
  std::size_t capacity = 0;  ///< The most rows that this rank receives at once.
};

namespace detail {

/// The tables of a Routing, in one array. A pair is a token with one of its experts.
struct Routes {
  /// What a rank tells the others: these, then its count of pairs for each expert.
  enum Field : std::uint8_t { cause, expected, found, tokens, capacity, fields };
  /// The place of a pair whose expert is -1, which is never sent.
  static constexpr std::size_t padding = ~std::size_t{0};

  std::size_t ranks;
  std::size_t experts;
  std::size_t top_k;
  std::size_t most_tokens;
  std::size_t most_rows;
  std::size_t* words = nullptr;

  [[nodiscard]] KOHORT_INLINE std::size_t report_size() const { return fields + experts; }
  [[nodiscard]] KOHORT_INLINE std::size_t size() const {
    return 2 * (experts + 1) + 1 + ranks * (report_size() + experts) + 2 * most_tokens * top_k + most_rows;
  }

  /// Where each local expert's rows begin among those received, and where the last ends.
  [[nodiscard]] KOHORT_INLINE std::size_t* starts() const { return words; }
  /// Where each expert's pairs begin in `sorted`.
  [[nodiscard]] KOHORT_INLINE std::size_t* first_pairs() const { return starts() + experts + 1; }
  /// Not 0 after a dispatch that succeeded.
  [[nodiscard]] KOHORT_INLINE std::size_t& valid() const { return first_pairs()[experts + 1]; }
  [[nodiscard]] KOHORT_INLINE std::size_t* report(std::size_t rank) const {
    return &valid() + 1 + rank * report_size();
  }
  [[nodiscard]] KOHORT_INLINE std::size_t& count(std::size_t rank, std::size_t expert) const {
    return report(rank)[fields + expert];
  }
  /// The row at which a rank's tokens for a local expert begin.
  [[nodiscard]] KOHORT_INLINE std::size_t& first_row(std::size_t rank, std::size_t local) const {
    return report(ranks)[rank * experts + local];
  }
  /// This rank's pairs, as `token * top_k + k`, by expert and then in that order.
  [[nodiscard]] KOHORT_INLINE std::size_t* sorted() const { return report(ranks) + ranks * experts; }
  /// For each pair, its place in `sorted`, or `padding`.
  [[nodiscard]] KOHORT_INLINE std::size_t* places() const { return sorted() + most_tokens * top_k; }
  /// For each row received, its pair on the rank that sent it.
  [[nodiscard]] KOHORT_INLINE std::size_t* origins() const { return places() + most_tokens * top_k; }

  [[nodiscard]] KOHORT_INLINE Share experts_of(std::size_t rank) const {
    return share_of(experts, static_cast<int>(rank), static_cast<int>(ranks));
  }

  [[nodiscard]] KOKKOS_FUNCTION std::size_t rows_between(std::size_t from, std::size_t to) const {
    std::size_t rows = 0;
    for (std::size_t e = 0; e < experts_of(to).count; ++e) rows += count(from, experts_of(to).first + e);
    return rows;
  }

  /// Sorts this rank's pairs, and writes its report.
  template <class I>
  KOKKOS_FUNCTION void sort(std::size_t rank, const MatrixRef<const I>& chosen, std::size_t room) const {
    std::size_t* const mine = report(rank);
    for (std::size_t i = 0; i < report_size(); ++i) mine[i] = 0;
    mine[tokens] = chosen.rows;
    mine[capacity] = lesser(room, most_rows);
    const std::size_t pairs = chosen.rows * top_k;
    const auto expert_of = [&](std::size_t pair) {
      return static_cast<std::size_t>(std::int64_t{0} + chosen(pair / top_k, pair % top_k));
    };
    const auto skipped = [&](std::size_t pair) { return std::is_signed_v<I> && expert_of(pair) == padding; };
    for (std::size_t pair = 0; pair < pairs; ++pair) {
      if (skipped(pair)) continue;
      if (expert_of(pair) >= experts) {
        mine[cause] = static_cast<std::size_t>(Cause::bad_expert);
        mine[expected] = experts | rank << ArgumentError::rank_shift;
        mine[found] = expert_of(pair);
        return;
      }
      ++count(rank, expert_of(pair));
    }
    // Each entry moves on to the next one's start as its pairs are placed.
    std::size_t* const next = first_pairs() + 1;
    first_pairs()[0] = next[0] = 0;
    for (std::size_t e = 1; e < experts; ++e) next[e] = next[e - 1] + count(rank, e - 1);
    for (std::size_t pair = 0; pair < pairs; ++pair) {
      if (skipped(pair)) places()[pair] = padding;
      else sorted()[places()[pair] = next[expert_of(pair)]++] = pair;
    }
  }

  /// Every rank finds the same in the reports.
  [[nodiscard]] KOKKOS_FUNCTION ArgumentError verdict() const {
    for (std::size_t rank = 0; rank < ranks; ++rank)
      if (const std::size_t* its = report(rank); its[cause] != 0)
        return {static_cast<Cause>(its[cause]), its[expected], its[found]};
    for (std::size_t to = 0; to < ranks; ++to) {
      std::size_t rows = 0;
      for (std::size_t from = 0; from < ranks; ++from) rows += rows_between(from, to);
      if (rows > report(to)[capacity])
        return {Cause::buffer_full, report(to)[capacity] | to << ArgumentError::rank_shift, rows};
    }
    return {};
  }

  /// Rows arrive by expert, then by rank, then by token.
  KOKKOS_FUNCTION void place_rows(std::size_t rank) const {
    const Share local = experts_of(rank);
    std::size_t row = 0;
    for (std::size_t e = 0; e < local.count; ++e) {
      starts()[e] = row;
      for (std::size_t from = 0; from < ranks; ++from) {
        first_row(from, e) = row;
        row += count(from, local.first + e);
      }
    }
    starts()[local.count] = row;
    valid() = 1;
  }
};

}  // namespace detail

/// The memory in which `dispatch` notes its routes for `combine`. It is a handle, like a View. Teams that make
/// these calls at the same time need one each.
template <class MemorySpace = Kokkos::DefaultExecutionSpace::memory_space>
class Routing {
 public:
  template <class Space>
  Routing(const Communicator<Space>& comm, const RoutingOptions& options)
      : routes_{static_cast<std::size_t>(comm.size()), static_cast<std::size_t>(options.experts),
                static_cast<std::size_t>(options.top_k), options.tokens, options.capacity} {
    constexpr std::size_t too_many = std::size_t{1} << detail::ArgumentError::rank_shift;
    if (options.experts < 1 || options.top_k < 1 || options.tokens >= too_many / options.top_k ||
        options.capacity >= too_many)
      throw Error(ErrorCode::invalid_argument,
                  "Routing: experts and top_k must be at least 1, and tokens and capacity not negative");
    words_ = allocate_words(comm, routes_.size());
    routes_.words = words_.data();
    local_ = routes_.experts_of(comm.rank());
  }

  /// This rank's experts.
  [[nodiscard]] KOKKOS_FUNCTION Share experts() const { return local_; }

  /// After `dispatch`, local expert e has received rows [starts(e), starts(e + 1)).
  [[nodiscard]] KOKKOS_FUNCTION Kokkos::View<const std::size_t*, MemorySpace> starts() const {
    return Kokkos::subview(words_, Kokkos::pair<std::size_t, std::size_t>(0, local_.count + 1));
  }

 private:
  friend struct detail::Access;
  using Words = Kokkos::View<std::size_t*, MemorySpace>;

  /// On the communicator's device, which need not be the default instance's.
  template <class Space>
  static Words allocate_words([[maybe_unused]] const Communicator<Space>& comm, std::size_t count) {
    const std::string label = "kohort::routing";
    if constexpr (detail::GpuSpace<Space> && std::same_as<MemorySpace, typename Space::memory_space>) {
      const auto* instance = static_cast<const detail::InstanceOf<Space>*>(detail::Access::state(comm).instance.get());
      if (instance != nullptr && instance->space) return Words(Kokkos::view_alloc(*instance->space, label), count);
    }
    return Words(label, count);
  }

  detail::Routes routes_;
  Words words_;
  Share local_;
};

template <class Space>
Routing(const Communicator<Space>&, const RoutingOptions&) -> Routing<typename Space::memory_space>;

namespace detail {
template <class MemorySpace>
inline constexpr int reach_of<Routing<MemorySpace>> = reach_of_space<MemorySpace>;
}  // namespace detail

}  // namespace kohort
