#pragma once

// Checks a call's buffers against each other, and cuts them into chunks.

#include <kohort/call/operation.hpp>

namespace kohort::detail {

/// Views of two or more axes must agree in shape: the same axes after the first, or the larger one has an extra
/// first axis with an entry for each rank. A flat buffer fits any shape.
template <class M>
KOHORT_PATH_INLINE ArgumentError check_shapes(const M& block, const M& whole, bool same_size, std::size_t ranks) {
  if (M::max_axes < 2 || block.axes < 2 || whole.axes < 2) return {};
  const int extra = whole.axes - block.axes;
  if (extra != 0 && (extra != 1 || same_size))
    return {Cause::axes, static_cast<std::uint64_t>(block.axes), static_cast<std::uint64_t>(whole.axes)};
  if (extra == 1 && whole.extent[0] != ranks) return {Cause::shape, ranks, whole.extent[0]};
  KOHORT_UNROLL_ON_DEVICE
  for (int axis = 0; axis < M::max_axes; ++axis) {
    if (axis >= block.axes || (axis == 0 && extra == 0 && !same_size)) continue;
    const std::size_t other = extra == 0 ? whole.extent[axis] : whole.extent[lesser(axis + 1, M::max_axes - 1)];
    if (block.extent[axis] != other) return {Cause::shape, block.extent[axis], other};
  }
  return {};
}

/// The buffers may be apart, or one may be exactly this rank's block of the other.
template <class M>
KOHORT_PATH_INLINE ArgumentError check_overlap(const LaidOut<M>& op) {
  const bool out_is_block = form_of(op.collective).in_blocks && !form_of(op.collective).out_blocks;
  const M& block = out_is_block ? op.out : op.in;
  const M& whole = out_is_block ? op.in : op.out;
  if (!block.footprint().meets(whole.footprint())) return {};
  const bool fits = op.own_first <= whole.size && block.size <= whole.size - op.own_first;
  return (fits && aliases(block, whole, op.own_first)) || !overlap(block, whole) ? ArgumentError{}
                                                                                 : ArgumentError{Cause::overlap};
}

template <class M>
class Layout {
 public:
  /// In an in-place form, `op.in` and `op.out` are both the whole buffer.
  KOHORT_PATH_INLINE Layout(LaidOut<M>& op, const Group& group, int root, bool in_place)
      : op_(op),
        form_(form_of(op.collective)),
        group_(group),
        ranks_(group.size),
        root_(root),
        in_place_(in_place),
        scale_(form_.reduces ? 1 : op.in.element_bytes),
        has_in_(!form_.in_at_root || group.rank == root),
        has_out_(!form_.out_at_root || group.rank == root) {}

  KOHORT_PATH_INLINE ArgumentError even() {
    if (const ArgumentError refusal = begin()) return refusal;
    // The count comes from a buffer that this rank has, and that is one block if possible.
    const bool from_in = has_in_ && (!form_.in_blocks || form_.out_blocks);
    const std::size_t size = from_in ? op_.in.size : op_.out.size;
    const bool blocked = from_in ? form_.in_blocks || (in_place_ && form_.out_blocks) : in_place_ && form_.in_blocks;
    if (blocked && size % ranks_ != 0) return {Cause::indivisible, ranks_, size};
    const std::size_t count = blocked ? size / ranks_ : size;
    op_.signature.set(Signature::count(), count);
    op_.call = even_call(op_.collective, group_, count * scale_, root_);
    op_.own_first = form_.in_blocks != form_.out_blocks ? count * group_.rank : 0;
    if (in_place_) return place_own_block();

    const std::size_t in_size = count * (form_.in_blocks ? ranks_ : 1);
    const std::size_t out_size = count * (form_.out_blocks ? ranks_ : 1);
    if (has_in_ && op_.in.size != in_size) return {Cause::input_size, in_size, op_.in.size};
    if (has_out_ && op_.out.size != out_size) return {Cause::output_size, out_size, op_.out.size};
    return compare_buffers();
  }

  /// A table that this rank does not need may be empty.
  KOHORT_PATH_INLINE ArgumentError uneven(const Table& in, const Table& out) {
    if (const ArgumentError refusal = begin()) return refusal;
    op_.call = even_call(op_.collective, group_, 0, root_);
    if (form_.in_blocks && (has_in_ || in_place_))
      if (const ArgumentError refusal = cut(op_.call.in, in, op_.in.size, false)) return refusal;
    if (form_.out_blocks && (has_out_ || in_place_))
      if (const ArgumentError refusal = cut(op_.call.out, out, op_.out.size, true)) return refusal;
    if (form_.in_blocks && form_.out_blocks) return check_transpose(in, out);

    const Table& table = form_.in_blocks ? in : out;
    const std::size_t own = form_.in_blocks ? op_.out.size : op_.in.size;
    const bool has_table = (has_in_ && has_out_) || in_place_;
    const std::size_t count = has_table ? table.counts[group_.rank] : own;
    if (!in_place_ && own != count) return {form_.in_blocks ? Cause::output_size : Cause::input_size, count, own};
    Cut block = blocks(Store::none, 1, count * scale_).cut;
    block.width = greater(op_.call.width(), count * scale_);
    if (form_.in_blocks) op_.call.out.cut = block;
    else op_.call.in.cut = block;
    op_.own_first = has_table ? table.starts[group_.rank] : 0;
    if (!form_.private_counts) sign(table);
    return in_place_ ? place_own_block() : compare_buffers();
  }

 private:
  KOHORT_PATH_INLINE ArgumentError begin() {
    op_.own_first = 0;
    if (form_.rooted && (root_ < 0 || root_ >= group_.size))
      return {Cause::bad_root, ranks_, static_cast<std::uint64_t>(std::int64_t{root_})};
    op_.signature.set(Signature::root(), root_);
    // A buffer that only the root uses is never looked at elsewhere.
    if (!has_in_ && !in_place_) op_.in.clear();
    if (!has_out_ && !in_place_) op_.out.clear();
    const bool only_gives =
        in_place_ && group_.rank == root_ && (form_.in_at_root || op_.collective == Collective::broadcast);
    if (has_out_ && !only_gives && repeats_elements(op_.out)) return {Cause::repeated_element};
    return {};
  }

  KOHORT_PATH_INLINE ArgumentError place_own_block() {
    if (form_.in_blocks != form_.out_blocks)
      (form_.in_blocks ? op_.call.out : op_.call.in).cut.offset = op_.own_first * scale_;
    return {};
  }

  [[nodiscard]] KOHORT_PATH_INLINE ArgumentError compare_buffers() const {
    const bool out_is_block = form_.in_blocks && !form_.out_blocks;
    // The blocks of a call with `along` have been compared already.
    if (!form_.uneven && op_.signature.get(Signature::block_order()) == 0)
      if (const ArgumentError refusal = check_shapes(out_is_block ? op_.out : op_.in, out_is_block ? op_.in : op_.out,
                                                     form_.in_blocks == form_.out_blocks, ranks_))
        return refusal;
    return check_overlap(op_);
  }

  KOHORT_PATH_INLINE ArgumentError cut(Chunks& chunks, const Table& table, std::size_t size, bool written) const {
    std::size_t widest = 0;
    std::size_t end = 0;
    bool ascending = true;
    KOHORT_ROLLED_ON_DEVICE
    for (std::size_t r = 0; r < ranks_; ++r) {
      if (table.counts[r] == 0) continue;
      if (table.starts[r] > size || table.counts[r] > size - table.starts[r]) return {Cause::counts_exceed, size, r};
      ascending = ascending && table.starts[r] >= end;
      end = table.starts[r] + table.counts[r];
      widest = greater(widest, table.counts[r]);
    }
    KOHORT_ROLLED_ON_DEVICE
    for (std::size_t r = 0; (written || in_place_) && !ascending && r < ranks_; ++r)
      for (std::size_t s = 0; s < r && table.counts[r] != 0; ++s)
        if (greater(table.starts[r], table.starts[s]) <
            lesser(table.starts[r] + table.counts[r], table.starts[s] + table.counts[s]))
          return {Cause::blocks_overlap, s, r};
    chunks = uneven_blocks(chunks.store, group_.size, table.starts, table.counts, scale_, widest);
    return {};
  }

  [[nodiscard]] KOHORT_PATH_INLINE ArgumentError check_transpose(const Table& in, const Table& out) const {
    const int rank = group_.rank;
    if (in.counts[rank] != out.counts[rank]) return {Cause::own_count, in.counts[rank], out.counts[rank]};
    bool same_blocks = true;
    KOHORT_ROLLED_ON_DEVICE
    for (std::size_t r = 0; r < ranks_; ++r)
      same_blocks =
          same_blocks && in.counts[r] == out.counts[r] && (in.counts[r] == 0 || in.starts[r] == out.starts[r]);
    if (same_blocks) return check_overlap(op_);
    return overlap(op_.in, op_.out) ? ArgumentError{Cause::overlap} : ArgumentError{};
  }

  KOHORT_PATH_INLINE void sign(const Table& table) {
    std::size_t total = 0;
    std::uint32_t hash = 0;
    KOHORT_ROLLED_ON_DEVICE
    for (std::size_t r = 0; r < ranks_; ++r) {
      total += table.counts[r];
      hash = mix(hash, table.counts[r]);
    }
    op_.signature.set(Signature::count(), total).set(Signature::counts(), hash);
  }

  LaidOut<M>& op_;
  Form form_;
  Group group_;
  std::size_t ranks_;
  int root_;
  bool in_place_;
  std::size_t scale_;
  bool has_in_;
  bool has_out_;
};

template <class M>
KOHORT_PATH_INLINE ArgumentError lay_out_even(LaidOut<M>& op, Group group, int root, bool in_place) {
  return Layout(op, group, root, in_place).even();
}
template <class M>
KOHORT_PATH_INLINE ArgumentError lay_out_uneven(LaidOut<M>& op, Group group, int root, bool in_place, Table in,
                                                Table out) {
  return Layout(op, group, root, in_place).uneven(in, out);
}

// Operations share one copy of each.
KOHORT_OUTLINE ArgumentError lay_out_even(Operation& op, Group group, int root, bool in_place) {
  return lay_out_even<Memory>(op, group, root, in_place);
}
KOHORT_OUTLINE ArgumentError lay_out_uneven(Operation& op, Group group, int root, bool in_place, Table in, Table out) {
  return lay_out_uneven<Memory>(op, group, root, in_place, in, out);
}

}  // namespace kohort::detail
