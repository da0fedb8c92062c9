#pragma once

// One copy of each reducing call serves every datatype and operator, with the size of an element as a number and the
// fold behind a pointer.

#include "folds.hpp"
#include "user_fold.hpp"

namespace preload {

/// A datatype and an operator, which MPI requires to match on all ranks.
struct Reduction {
  struct Found {
    MPI_Datatype type{};
    MPI_Op op{};
    Fold fold;
  };

  UserFold user;
  Fold fold{UserFold::fold};
  bool ordered = false;
  Reason forwarded = Reason::none;

  Reduction(const Session& s, MPI_Datatype type, MPI_Op op) : user{checked_type(type), op} {
    // Only handles that are never freed have a predefined fold.
    static thread_local Found last __attribute__((tls_model("initial-exec")));
    if (last.fold.function != nullptr && last.type == type && last.op == op) fold = last.fold;
    else look_up(s, type, op, last);
  }

  /// A predefined one, whose handles may be gone.
  Reduction(const Fold& predefined, std::size_t bytes)
      : user{{MPI_DATATYPE_NULL, bytes, 0, false, false}, MPI_OP_NULL}, fold(predefined) {}

  [[gnu::noinline]] void look_up(const Session& s, MPI_Datatype type, MPI_Op op, Found& last) {
    if (const detail::ReductionKind kind = kind_of(op); kind != detail::ReductionKind::user) {
      fold = predefined_fold(type, element_bytes(), kind);
      last = {type, op, fold};
      if (fold.function == nullptr) forwarded = Reason::unknown_reduction;
      return;
    }
    int commutes = 0;
    PMPI_Op_commutative(op, &commutes);
    ordered = commutes == 0;
    const detail::State& state = detail::Access::state(s.comm);
    // That algorithm may not fold in rank order.
    if (ordered && !state.settings.options.algorithm.empty()) forwarded = Reason::named_algorithm;
    // An element must fit a slot, and no algorithm keeps more than two for each rank.
    const detail::Channel& channel = *state.host;
    const std::size_t most = std::min(channel.endpoint.slot_bytes, channel.memory.scratch_bytes / 2 / s.size);
    if (element_bytes() == 0 || element_bytes() > most) forwarded = Reason::element_size;
  }

  [[nodiscard]] std::size_t element_bytes() const { return user.type.size; }

  [[nodiscard]] detail::Signature signature(kohort::Collective collective) const {
    return fold.signature(collective, element_bytes()).set(detail::Signature::ordered(), ordered);
  }
};

/// A rank without one has its receive buffer left alone.
template <kohort::CollectiveTag Tag>
bool gets_result(const Session& s, const void* send, int root) {
  if constexpr (std::same_as<Tag, kohort::Reduce>) {
    require(is_root(s, root) || send != MPI_IN_PLACE);
    return s.rank == root;
  } else {
    return !std::same_as<Tag, kohort::ExclusiveScan> || s.rank != 0;
  }
}

/// Between two ranks, an exclusive scan only moves a block.
template <kohort::CollectiveTag Tag>
bool only_moves(const Session& s) {
  return std::same_as<Tag, kohort::ExclusiveScan> && s.size == 2;
}

/// What `prepare` does for a typed call. A call with counts has them in the session.
template <kohort::CollectiveTag Tag>
void describe(detail::Operation& op, Session& s, const Reduction& r, Bytes in, Bytes out, int root) {
  op.collective = Tag::id;
  op.signature = r.signature(Tag::id);
  op.reducer = &r.user;
  op.fold = r.fold.function;
  op.tables = nullptr;
  op.launch = nullptr;
  op.delegated = false;
  op.coding.where = detail::Coded::never;
  op.in.set_flat(in.data(), in.size() / r.element_bytes(), r.element_bytes());
  op.out.set_flat(out.data(), out.size() / r.element_bytes(), r.element_bytes());
  if constexpr (detail::form_of(Tag::id).uneven) {
    op.refusal = detail::lay_out_uneven(op, {s.rank, s.size}, root, false, {s.starts.data(), s.lengths.data()}, {});
  } else {
    op.refusal = detail::lay_out_even(op, {s.rank, s.size}, root, false);
  }
  static constexpr kohort::Policy<> policy{};
  if (!op.refusal)
    op.refusal = detail::choose<Tag>(op, *detail::Access::state(s.comm).host, policy, r.ordered, false, false, true);
}

}  // namespace preload
