#pragma once

#include <cstddef>
#include <kohort/schedule/chunks.hpp>
#include <kohort/schedule/query.hpp>
#include <kohort/topology/group.hpp>

namespace kohort {

namespace detail {

/// The part of a call that is the executor's and the compositions' business.
struct ScheduleContext {
  std::size_t unit_bytes = 1;
  std::size_t granule = 1;  ///< Chunks split at multiples of this many units.
  std::size_t scratch_used = 0;
  Store scratch_store = Store::scratch;
  std::size_t wire_bytes = 0;  ///< Not 0 while the call has blocks that are still to be encoded, to this size.
  int wire_chunks = 0;         ///< The scratch that encoding an outer level takes.
  Chunks spare{};              ///< Memory that stands in for scratch in workspace().
  Conditions conditions{};
};

}  // namespace detail

/// What an algorithm knows of a call. A buffer with a block for each rank has a chunk for each; any other is
/// one chunk. A broadcast has only `out`. The two may be the same memory, as the in-place forms allow.
struct Call {
  Group group{};
  Chunks in{};
  Chunks out{};
  int root = 0;

  detail::ScheduleContext context{};

  [[nodiscard]] KOHORT_INLINE constexpr std::size_t width() const { return detail::greater(in.width(), out.width()); }
  /// A bound on the size of a chunk.
  [[nodiscard]] KOHORT_INLINE constexpr std::size_t bytes() const { return width() * context.unit_bytes; }

  /// Cuts one chunk into `parts`. With fewer `owners`, only that many get any data.
  [[nodiscard]] KOHORT_INLINE Chunks split(const Chunks& chunk, int parts, int owners = 0) const {
    const detail::Extent whole = chunk.extent(0);
    const std::size_t share = detail::divide_up<std::size_t>(whole.length, owners > 0 ? owners : parts);
    Chunks result = detail::blocks(chunk.store, parts, detail::round_up(share, context.granule), whole.begin);
    result.cut.total = whole.length;
    return result;
  }

  /// This call on a stretch of every chunk.
  [[nodiscard]] KOHORT_INLINE_ON_DEVICE Call columns(std::size_t begin, std::size_t n) const {
    Call result = *this;
    result.keep_columns(begin, n);
    return result;
  }
  KOHORT_INLINE void keep_columns(std::size_t begin, std::size_t n) {
    in.cut.keep_columns(begin, n);
    out.cut.keep_columns(begin, n);
    context.spare.cut.keep_columns(begin, n);
  }

  /// A call to hand to another algorithm. If `spare` is given, that one's workspace() is `spare`.
  [[nodiscard]] KOHORT_INLINE_ON_DEVICE Call part(const Group& members, const Chunks& input, const Chunks& output,
                                                  int part_root = 0, const Chunks& spare = {}) const {
    Call result{members, input, output, part_root, context};
    result.context.spare = spare;
    result.context.conditions.nested = true;
    return result;
  }

  /// New scratch memory with the chunk lengths of `shape`, which is one chunk or a whole buffer. It counts
  /// against what the algorithm declares in `needs`. If `overlaid`, all chunks start at one address.
  [[nodiscard]] KOHORT_INLINE_ON_DEVICE Chunks scratch(const Chunks& shape, bool overlaid = false) {
    Chunks result = shape;
    result.store = context.scratch_store;
    result.cut.starts = nullptr;
    result.cut.pitch = overlaid || shape.count == 1 ? 0 : shape.width();
    result.cut.offset = context.scratch_used - shape.cut.skip;
    context.scratch_used += result.cut.pitch * static_cast<std::size_t>(shape.parts - 1) + shape.width();
    return result;
  }

  /// As scratch(), but a composition may supply the memory: an all-reduce lends its output.
  [[nodiscard]] KOHORT_INLINE Chunks workspace(const Chunks& shape, bool overlaid = false) {
    if (context.spare) return context.spare;
    return scratch(shape, overlaid);
  }
};

namespace detail {

/// A call whose blocks all have `length` units.
KOHORT_INLINE constexpr Call even_call(Collective collective, const Group& group, std::size_t length, int root) {
  const Form form = form_of(collective);
  return {.group = group,
          .in = blocks(Store::in, form.in_blocks ? group.size : 1, length),
          .out = blocks(Store::out, form.out_blocks ? group.size : 1, length),
          .root = root};
}

/// Blocks that follow tables, in elements of `scale` units. `widest` bounds the counts.
KOKKOS_INLINE_FUNCTION constexpr Chunks uneven_blocks(Store store, int parts, const std::size_t* starts,
                                                      const std::size_t* counts, std::size_t scale,
                                                      std::size_t widest) {
  return {.cut = {.pitch = scale, .starts = starts, .counts = counts, .full = scale, .width = widest * scale},
          .parts = parts,
          .count = parts,
          .store = store};
}

}  // namespace detail
}  // namespace kohort
