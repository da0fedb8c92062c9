#pragma once

// The loop that all tiled calls share, and how they cut a matrix.

#include <kohort/core/share.hpp>
#include <kohort/fused/fused_op.hpp>

namespace kohort::detail {

/// One turn of a pipeline, and which of two buffers it uses.
struct Round {
  std::size_t index;
  int buffer;
};

/// Keeps a large function from being compiled into each of its callers.
template <class W>
struct OutlinedWork {
  const W& work;
  KOHORT_OUTLINE void operator()(Progress progress) const { work(progress); }
};

struct Idle {
  KOKKOS_FUNCTION void operator()(Round, Progress) const {}
};

/// Runs this team's share of `rounds`, which it takes in runs of `together`. `move(round, caller)` makes a round's
/// one call. While that is under way, the last round is consumed, `during` sees this one, and the next is produced
/// in the buffer that the last had.
template <class Produce, class Move, class Consume, class During = Idle>
KOKKOS_FUNCTION void pipeline(CallContext& context, std::size_t rounds, std::size_t together, const Produce& produce,
                              const Move& move, const Consume& consume, const During& during = {}) {
  const Part part = context.part();
  const auto round = [&](std::size_t turn) {
    return Round{(turn / together * part.count + part.index) * together + turn % together, static_cast<int>(turn % 2)};
  };
  if (round(0).index >= rounds) return;
  // One call of each function, so that each is compiled once.
  std::size_t turn = 0;
  bool begun = false;
  const auto work = [&](Progress progress) {
    const ThreadGroup& threads = context.threads();
    if (turn > 0) consume(round(turn - 1), progress);
    threads.sync();
    if (begun && rounds > round(turn).index) during(round(turn), progress);
    threads.sync();
    if (const Round next = round(begun ? turn + 1 : 0); rounds > next.index) produce(next, progress);
  };
  const OutlinedWork<decltype(work)> outlined{work};
  context.aside([&] { outlined({}); });
  for (begun = true; rounds > round(turn).index; ++turn)
    if (!move(round(turn), Meanwhile<CallContext, decltype(outlined)>{context, outlined})) return;
  context.aside([&] { outlined({}); });
}

/// Cuts a matrix whose rows are shared among `owners` into tiles. A tile is a strip of columns of one band of every
/// owner's rows. There is always one, so that ranks meet even over an empty matrix.
struct Tiler {
  std::size_t rows;
  std::size_t columns;
  int owners;
  std::size_t height = 1;  ///< Of each owner's band.
  std::size_t width = 1;
  std::size_t halvings = 0;  ///< How often the last strip is cut in two.

  /// Wide strips begin at multiples of this, as a prepacked weight's panels do.
  static constexpr std::size_t granule = 64;

  /// Tiles of about `area` elements, and at least `tall` rows if there are that many.
  KOKKOS_FUNCTION void aim(std::size_t area, std::size_t tall) {
    const auto count = static_cast<std::size_t>(owners);
    const std::size_t most = greater<std::size_t>(divide_up(rows, count), 1);
    height = evenly(most, greater<std::size_t>(greater(tall, area / greater<std::size_t>(columns, 1)) / count, 1));
    width = greater<std::size_t>(area / (height * count), 1);
    // Strips of about one size.
    width = width < granule || width >= columns ? lesser(width, greater<std::size_t>(columns, 1))
                                                : round_up(evenly(columns, width / granule * granule), +granule);
  }

  /// Gives a gated layer whole pairs of columns.
  KOKKOS_FUNCTION void keep_together(std::size_t adjacent) { width = greater(width / adjacent * adjacent, adjacent); }

  /// Nothing hides the last tile's journey, so this makes it small.
  KOKKOS_FUNCTION void taper() {
    if (tiles() != strips()) return;
    for (std::size_t last = columns_of(strips() - 1).count; last >= 4 * granule && last * rows >= 32768; last /= 2)
      ++halvings;
  }

  [[nodiscard]] KOKKOS_FUNCTION std::size_t area() const { return height * owners * width; }
  [[nodiscard]] KOKKOS_FUNCTION std::size_t strips() const {
    return greater<std::size_t>(divide_up(columns, width), 1) + halvings;
  }
  [[nodiscard]] KOKKOS_FUNCTION std::size_t tiles() const {
    return greater<std::size_t>(divide_up(share_of(rows, 0, owners).count, height), 1) * strips();
  }

  [[nodiscard]] KOKKOS_FUNCTION Share rows_of(std::size_t tile, int owner) const {
    const Share all = share_of(rows, owner, owners);
    const std::size_t skipped = lesser(all.count, tile / strips() * height);
    return {all.first + skipped, lesser(height, all.count - skipped)};
  }

  [[nodiscard]] KOKKOS_FUNCTION Share columns_of(std::size_t tile) const {
    const std::size_t strip = tile % strips();
    const std::size_t last = strips() - halvings - 1;
    if (strip < last) return {strip * width, width};
    const auto start = [&](std::size_t halved) {
      const std::size_t all = columns - last * width;
      return halved > halvings ? columns : last * width + (all - (all >> halved)) / granule * granule;
    };
    return {start(strip - last), start(strip - last + 1) - start(strip - last)};
  }

  /// The rows of a tile, of all owners.
  [[nodiscard]] KOKKOS_FUNCTION std::size_t rows_in(std::size_t tile) const {
    std::size_t total = 0;
    for (int owner = 0; owner < owners; ++owner) total += rows_of(tile, owner).count;
    return total;
  }

  /// The least size of piece that cuts `n` into as few pieces as `limit` does.
  KOKKOS_FUNCTION static std::size_t evenly(std::size_t n, std::size_t limit) {
    return divide_up(n, divide_up(n, limit));
  }
};

/// How the workspace is divided: two tiles to gather, two to sum, and the rest for a product.
KOHORT_INLINE std::size_t most_gathered_bytes(std::size_t workspace_bytes) { return workspace_bytes / 4 - (64 << 10); }
KOHORT_INLINE std::size_t most_gathered_bytes(const CallContext& context) {
  return most_gathered_bytes(context.workspace_bytes());
}
KOHORT_INLINE std::size_t most_summed_bytes(const CallContext& context) { return context.workspace_bytes() / 8; }

/// A tile that stays in a core's cache while it is produced, moved and consumed.
inline constexpr std::size_t usual_tile_bytes = std::size_t{256} << 10;

}  // namespace kohort::detail
