#pragma once

// Collectives on a matrix that exists only a tile at a time.

#include <kohort/collective/all_gather.hpp>
#include <kohort/collective/all_reduce.hpp>
#include <kohort/collective/reduce_scatter.hpp>
#include <kohort/fused/compressed.hpp>
#include <kohort/fused/pipeline.hpp>
#include <kohort/fused/rows.hpp>

namespace kohort {

/// Part of a matrix, in dense rows. Its element (0, 0) is the matrix's (row, column).
template <class T>
struct Tile : MatrixRef<T> {
  std::size_t row;
  std::size_t column;
  Progress progress;
};

namespace detail {

template <class T>
KOHORT_INLINE Tile<T> tile_at(T* data, Share rows, Share columns, Progress progress) {
  return {{data, rows.count, columns.count, columns.count, 1}, rows.first, columns.first, progress};
}

template <class F, class T>
KOHORT_INLINE void hand_over(const F& functor, const Tile<T>& tile) {
  if (tile.rows > 0 && tile.columns > 0) invoke_any(functor, tile);
}

template <class From, class To>
KOKKOS_FUNCTION void copy_matrix(const ThreadGroup& threads, const MatrixRef<From>& from, const MatrixRef<To>& to) {
  if (from.columns == 0) return;
  if (from.column_stride == 1 && to.column_stride == 1) {
    for (std::size_t i = 0; i < from.rows; ++i)
      threads.copy(reinterpret_cast<std::byte*>(&to(i, 0)), reinterpret_cast<const std::byte*>(&from(i, 0)),
                   from.columns * sizeof(To));
    return;
  }
  for (std::size_t i = 0; i < from.rows; ++i)
    for (std::size_t j = threads.rank(); j < from.columns; j += threads.size()) to(i, j) = from(i, j);
}

template <class From, class To>
KOKKOS_FUNCTION void copy_rows(const ThreadGroup& threads, const RowsRef<From>& from, const RowsRef<To>& to) {
  for (std::size_t i = 0; i < from.rows; ++i) copy_matrix(threads, from.row(i), to.row(i));
}

/// Two buffers for a tiler's tiles, and the counts of a round. Each owner's band follows the last one's, or if
/// `Padded` has the same room as the first.
template <class T, bool Padded = false>
class Bands {
 public:
  KOKKOS_FUNCTION Bands(CallContext& context, const Tiler& tiler)
      : tiler_(tiler),
        threads_(context.threads()),
        buffers_{context.take<T>(tiler.area()), context.take<T>(tiler.area())},
        counts_(context.take<std::size_t>(tiler.owners)) {}

  [[nodiscard]] KOKKOS_FUNCTION T* start(Round round, int owner) const {
    std::size_t rows = 0;
    for (int before = 0; before < owner; ++before) rows += tiler_.rows_of(round.index, Padded ? 0 : before).count;
    return buffers_[round.buffer] + rows * tiler_.columns_of(round.index).count;
  }

  template <class As = T>
  [[nodiscard]] KOKKOS_FUNCTION Tile<As> tile(Round round, int owner, Progress progress) const {
    return tile_at<As>(start(round, owner), tiler_.rows_of(round.index, owner), tiler_.columns_of(round.index),
                       progress);
  }

  /// Visits the bands of owners [first, end), joined where they are adjacent in both the matrix and the buffer.
  template <class As, class Visit>
  KOKKOS_FUNCTION void visit(Round round, int first, int end, Progress progress, const Visit& visitor) const {
    const std::size_t height = tiler_.rows_of(round.index, 0).count;
    while (first < end) {
      Tile<As> joined = tile<As>(round, first, progress);
      for (std::size_t last = joined.rows; ++first < end; joined.rows += last) {
        const Share next = tiler_.rows_of(round.index, first);
        if (next.first != joined.row + joined.rows || (Padded && last != height)) break;
        last = next.count;
      }
      hand_over(visitor, joined);
    }
  }

  /// A codec's block may hold both padding and data.
  KOKKOS_FUNCTION void clear_padding(Round round) const {
    for (int owner = 1; owner < tiler_.owners; ++owner) {
      const Tile<T> band = tile(round, owner, {});
      if (band.rows < tiler_.rows_of(round.index, 0).count)
        for (std::size_t j = threads_.rank(); j < band.columns; j += threads_.size()) band(band.rows, j) = T{};
    }
  }

  [[nodiscard]] KOKKOS_FUNCTION MatrixRef<T> all(Round round) const {
    return flat(buffers_[round.buffer], static_cast<std::size_t>(start(round, tiler_.owners) - buffers_[round.buffer]));
  }

  [[nodiscard]] KOKKOS_FUNCTION MatrixRef<std::size_t> counts(Round round) const {
    for (int owner = 0; threads_.leads() && owner < tiler_.owners; ++owner)
      counts_[owner] = tiler_.rows_of(round.index, owner).count * tiler_.columns_of(round.index).count;
    return flat(counts_, tiler_.owners);
  }

 private:
  const Tiler& tiler_;
  const ThreadGroup& threads_;
  T* buffers_[2];
  std::size_t* counts_;
};

/// `source` is a producer, or a matrix that is read where it lies. With `whole_rows`, one team gets all the tiles of
/// a band, from left to right.
template <class T, class Source, class Consume, class Op, class P>
KOKKOS_FUNCTION void all_reduce_tiles(CallContext& context, const Tiler& tiler, bool whole_rows, const Source& source,
                                      const Consume& consume, const Op& op, const P& policy) {
  const Bands<T> bands(context, tiler);
  pipeline(
      context, tiler.tiles(), whole_rows ? tiler.strips() : 1,
      [&]([[maybe_unused]] Round round, [[maybe_unused]] Progress progress) {
        if constexpr (!is_matrix_ref<Source>) hand_over(source, bands.tile(round, 0, progress));
      },
      [&](Round round, const auto& caller) {
        const Tile<T> tile = bands.tile(round, 0, {});
        MatrixRef<T> out = tile;
        MatrixRef<const T> in = out.as_const();
        if constexpr (is_matrix_ref<Source>)
          in = source.block(tile.row, tile.column, tile.rows, tile.columns).as_const();
        return all_reduce(caller, in, out, op, policy);
      },
      [&](Round round, Progress progress) { hand_over(consume, bands.template tile<const T>(round, 0, progress)); });
}

template <class T, class Produce, class Consume, class Op, class P>
KOKKOS_FUNCTION void reduce_scatter_tiles(CallContext& context, const Tiler& tiler, bool whole_rows,
                                          const Produce& produce, const Consume& consume, const Op& op,
                                          const P& policy) {
  const Bands<T, IsCompressed<Op>> bands(context, tiler);
  pipeline(
      context, tiler.tiles(), whole_rows ? tiler.strips() : 1,
      [&](Round round, Progress progress) {
        if constexpr (IsCompressed<Op>) bands.clear_padding(round);
        bands.template visit<T>(round, 0, tiler.owners, progress, produce);
      },
      [&](Round round, const auto& caller) {
        if constexpr (IsCompressed<Op>) return reduce_scatter(caller, bands.all(round), op, policy);
        else return reduce_scatter_v(caller, bands.all(round), bands.counts(round), op, policy);
      },
      [&](Round round, Progress progress) {
        hand_over(consume, bands.template tile<const T>(round, context.rank(), progress));
      });
}

/// With `own_first`, this rank's band is consumed while the others travel. If not, adjacent bands come as one tile.
template <class T, class Produce, class Consume, class P>
KOKKOS_FUNCTION void all_gather_tiles(CallContext& context, const Tiler& tiler, bool own_first, const Produce& produce,
                                      const Consume& consume, const P& policy) {
  const Bands<T> bands(context, tiler);
  const int rank = context.rank();
  const auto visit = [&](Round round, int first, int end, Progress progress) {
    bands.template visit<const T>(round, first, end, progress, consume);
  };
  pipeline(
      context, tiler.tiles(), 1,
      [&](Round round, Progress progress) { hand_over(produce, bands.tile(round, rank, progress)); },
      [&](Round round, const auto& caller) {
        return all_gather_v(caller, bands.all(round), bands.counts(round), policy);
      },
      [&](Round round, Progress progress) {
        visit(round, 0, own_first ? rank : tiler.owners, progress);
        if (own_first) visit(round, rank + 1, tiler.owners, progress);
      },
      [&](Round round, Progress progress) {
        if (own_first) visit(round, rank, rank + 1, progress);
      });
}

}  // namespace detail
}  // namespace kohort
