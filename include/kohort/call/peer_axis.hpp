#pragma once

// Calls with `along`. Their buffers' axes are put in another order, in which blocks follow one another as they do when
// the peer axis is the first. Nothing after that knows of the axis.

#include <kohort/call/operation.hpp>
#include <kohort/core/buffer.hpp>

namespace kohort::detail {

/// An axis whose number is not known at compile time. Registers cannot be indexed.
template <int N>
KOHORT_INLINE Axis axis_of(const BasicMemory<N>& memory, int number) {
  Axis found;
  KOHORT_UNROLL_ON_DEVICE
  for (int axis = 0; axis < N; ++axis)
    if (axis == number) found = {memory.extent[axis], memory.stride_bytes[axis]};
  return found;
}

/// A new order for the axes of one buffer.
struct Rearrangement {
  static constexpr int no_axis = -1;

  int peer_axis = no_axis;  ///< It comes first.
  std::size_t blocks = 0;   ///< If not 0, only the block's number does, and the index within the block keeps its place.
  bool reversed = false;    ///< The axes after that are in reverse order.

  /// It leaves the unused axes with one entry each.
  template <int N>
  KOHORT_PATH_INLINE void operator()(BasicMemory<N>& memory) const {
    BasicMemory<N> given{};
    given.assign(memory);
    const bool flat = given.axes < 2;
    const int leading = flat || peer_axis == no_axis ? 0 : 1;
    const bool moves = leading == 1 && blocks == 0;
    const int others = given.axes - (moves ? 1 : 0);
    const Axis peer = axis_of(given, peer_axis);
    const std::size_t each = blocks == 0 ? 1 : peer.extent / blocks;
    KOHORT_UNROLL_ON_DEVICE
    for (int axis = 0; axis < N; ++axis) {
      int source = reversed ? others - 1 - (axis - leading) : axis - leading;
      if (moves && source >= peer_axis) ++source;
      Axis taken = axis_of(given, source);
      if (axis < leading) taken = {moves ? peer.extent : blocks, each * peer.stride_bytes};
      else if (axis >= leading + others) taken = {};
      else if (leading == 1 && source == peer_axis) taken.extent = each;
      memory.extent[axis] = taken.extent;
      memory.stride_bytes[axis] = taken.stride_bytes;
    }
    if (flat) return;
    memory.axes = leading + others;
    memory.strided_axes = 0;
    memory.find_runs();
  }
};

template <class B>
KOHORT_INLINE int peer_axis_of([[maybe_unused]] const B& buffer) {
  if constexpr (AlongAnAxis<B>) return buffer.axis;
  else return 0;
}

template <class B>
KOHORT_INLINE ArgumentError check_axis(const B& buffer) {
  const int axis = peer_axis_of(buffer);
  if (!AlongAnAxis<B> || (axis >= 0 && axis < axes_of<B>)) return {};
  return {Cause::bad_axis, axes_of<B>, static_cast<std::uint64_t>(std::int64_t{axis})};
}

/// Whether the first index runs fastest in memory. Ranks must agree on it though their counts differ, so the type goes
/// first: an empty axis makes the slower strides 0, and an axis of one entry makes two strides equal.
template <class B>
KOHORT_INLINE bool is_left([[maybe_unused]] const B& buffer) {
  if constexpr (is_matrix_ref<B>) {
    return buffer.row_stride < buffer.column_stride;
  } else if constexpr (OneOf<typename B::array_layout, Kokkos::LayoutLeft, Kokkos::LayoutRight>) {
    return std::same_as<typename B::array_layout, Kokkos::LayoutLeft>;
  } else {
    const std::size_t first = buffer.stride(0);
    const std::size_t last = buffer.stride(axes_of<B> - 1);
    if (first == last) return buffer.extent(0) == 1 && buffer.extent(axes_of<B> - 1) != 1;
    return first != 0 && (last == 0 || first < last);
  }
}

/// What `along` does to a call.
class PeerAxes {
 public:
  Rearrangement in{};
  Rearrangement out{};

  /// Blocks travel in memory order if the buffers that every rank has agree on it. A flat buffer is in logical order.
  template <class A>
  KOHORT_INLINE PeerAxes(const A& a, std::size_t ranks) : form_(form_of(A::Tag::id)) {
    constexpr Form form = A::form;
    if constexpr (axes_of<typename A::In> > 1 && axes_of<typename A::Out> > 1) {
      const bool left = ((form.in_at_root && !A::in_place) || is_left(a.in)) &&
                        ((form.out_at_root && !A::in_place) || is_left(a.out));
      order_ = left ? BlockOrder::first_fastest : BlockOrder::last_fastest;
      in.reversed = out.reversed = left;
    }
    const bool cuts_in = form.in_blocks || A::in_place;
    const bool cuts_out = form.out_blocks || A::in_place;
    // With counts, blocks differ in length, so the whole axis comes first, in the buffer of one block too.
    if (cuts_in || form.uneven) in.peer_axis = cuts_in ? peer_axis_of(a.in) : peer_axis_of(a.out);
    if (cuts_out || form.uneven) out.peer_axis = cuts_out ? peer_axis_of(a.out) : peer_axis_of(a.in);
    in.blocks = cuts_in && !form.uneven ? ranks : 0;
    out.blocks = cuts_out && !form.uneven ? ranks : 0;
  }

  /// A buffer that this rank does not use must have been cleared.
  template <class M>
  KOHORT_PATH_INLINE ArgumentError apply(LaidOut<M>& op) {
    if (form_.uneven && in.peer_axis != out.peer_axis)
      return {Cause::different_axes, static_cast<std::uint64_t>(in.peer_axis),
              static_cast<std::uint64_t>(out.peer_axis)};
    if (const ArgumentError refusal = check_division(op.in, in)) return refusal;
    if (const ArgumentError refusal = check_division(op.out, out)) return refusal;
    in(op.in);
    out(op.out);
    op.signature.set(Signature::block_order(), order_);
    if (order_ == BlockOrder::none) return {};
    shape_ = form_.uneven ? in.peer_axis : 0;
    KOHORT_ROLLED_ON_DEVICE
    for (int k = 0; k < M::max_axes; ++k) {
      const std::size_t sent = block_extent(op.in, in, k);
      const std::size_t received = block_extent(op.out, out, k);
      if (op.in.axes > 1 && op.out.axes > 1 && sent != received) return {Cause::block_shape, sent, received};
      if (const std::size_t extent = op.in.axes > 1 ? sent : received; extent != 1) shape_ = mix(shape_, extent);
    }
    return {};
  }

  /// Adds the shape of a block to what ranks must agree on, once the counts are there.
  KOHORT_INLINE void sign(Signature& signature) const {
    if (order_ == BlockOrder::none) return;
    const std::uint32_t hash = mix(shape_, signature.get(Signature::counts()));
    signature.clear(Signature::counts()).set(Signature::counts(), hash);
  }

 private:
  template <int N>
  KOHORT_INLINE static ArgumentError check_division(const BasicMemory<N>& memory, const Rearrangement& how) {
    if (how.blocks == 0 || memory.axes < 2) return {};
    const std::size_t extent = axis_of(memory, how.peer_axis).extent;
    return extent % how.blocks == 0 ? ArgumentError{} : ArgumentError{Cause::indivisible_axis, how.blocks, extent};
  }

  /// The k-th extent of a block, or 1 past the last. Without counts, axes of one entry are left out, so that a stack of
  /// blocks matches a block that lacks that axis.
  template <int N>
  [[nodiscard]] KOHORT_INLINE std::size_t block_extent(const BasicMemory<N>& memory, const Rearrangement& how,
                                                       int k) const {
    std::size_t found = 1;
    KOHORT_UNROLL_ON_DEVICE
    for (int axis = 0; axis < N; ++axis) {
      if (axis == 0 && how.peer_axis != Rearrangement::no_axis) continue;
      if ((form_.uneven || memory.extent[axis] != 1) && k-- == 0) found = memory.extent[axis];
    }
    return found;
  }

  Form form_;
  BlockOrder order_ = BlockOrder::none;
  std::uint32_t shape_ = 0;  ///< A hash of the extents of a block.
};

/// Counts are in elements, and must cut a rearranged buffer between entries of its peer axis.
template <int N>
KOHORT_PATH_INLINE ArgumentError check_slices(const BasicMemory<N>& memory, const Table& table, std::size_t ranks) {
  if (memory.axes < 2 || memory.size == 0) return {};
  const std::size_t slice = memory.size / memory.extent[0];
  KOHORT_ROLLED_ON_DEVICE
  for (std::size_t r = 0; r < ranks; ++r) {
    if (table.counts[r] % slice != 0) return {Cause::partial_slice, slice, table.counts[r]};
    if (table.counts[r] != 0 && table.starts[r] % slice != 0) return {Cause::partial_slice, slice, table.starts[r]};
  }
  return {};
}

}  // namespace kohort::detail
