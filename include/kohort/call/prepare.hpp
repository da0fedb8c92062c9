#pragma once

// From typed arguments to an Operation.

#include <climits>
#include <kohort/call/arguments.hpp>
#include <kohort/call/coded_call.hpp>
#include <kohort/call/layout.hpp>
#include <kohort/call/peer_axis.hpp>

namespace kohort::detail {

/// What the variable, or else the tuning table, asks for.
KOHORT_PATH_INLINE Requested requested_of(const Channel& channel, Collective collective, std::size_t bytes,
                                          bool ordered, bool tuned) {
  Requested requested = channel.settings.conditions.requested;
  if (channel.settings.requested != nullptr) requested = channel.settings.requested[static_cast<int>(collective)];
  if (channel.settings.tuning.count > 0 && tuned && 0 > requested.call) {
    const int choice = channel.settings.tuning.choice(collective, bytes);
    if (!ordered || choice < 0 || keeps_order(choice)) requested.call = static_cast<std::int8_t>(choice);
  }
  return requested;
}

KOHORT_PATH_INLINE Conditions conditions_of(const Channel& channel, const Tiers& tiers, Collective collective,
                                            std::size_t bytes, bool ordered, bool coded) {
  Conditions conditions = channel.settings.conditions;
  // The groups of some other topology may span hosts, and a tuning table has not measured it.
  const bool usual_topology = tiers.fingerprint == channel.settings.tiers->fingerprint;
  if (!usual_topology) conditions.groups_networked = conditions.networked;
  conditions.ordered = form_of(collective).reduces && (ordered || conditions.ordered);
  // The variable and the table do not reach kernels.
  if (KOHORT_DEVICE_PASS) return conditions;
  conditions.requested = requested_of(channel, collective, bytes, conditions.ordered, usual_topology && !coded);
  if (conditions.requested.call == requested_mpi) conditions.requested.call = -1;
  return conditions;
}

/// What preparation needs to know of the chosen algorithm.
struct Chosen {
  Needs needs;
  std::uint32_t name_hash = 0;
  std::uint32_t parts = 0;
  bool ordered = false;
  bool by_levels = false;
};

template <class Tag, class A>
KOHORT_PATH_INLINE Chosen chosen_of(const A& algorithm, const Query& query) {
  Chosen chosen{needs_of<Tag>(algorithm, query), name_hash<A>, 0, KeepsOrder<A>, ByLevels<A>};
  if constexpr (requires { A::parts; }) chosen.parts = A::parts;
  return chosen;
}

/// `Stored` says whether the operation holds the algorithm; a selector's candidate is made on the spot.
template <class Tag, class A, bool Stored>
void emit_erased([[maybe_unused]] const Operation& op, const Call& call, Steps& steps) {
  if constexpr (Stored) EmitSteps<Tag>{call, steps}(*static_cast<const A*>(op.algorithm));
  else EmitSteps<Tag>{call, steps}(A{});
}

template <class Tag, bool Stored>
struct Choose {
  Operation& op;
  Chosen& chosen;

  template <class A>
  KOHORT_PATH_INLINE void operator()(const A& algorithm) const {
    chosen = chosen_of<Tag>(algorithm, op.query);
#if !KOHORT_DEVICE_PASS
    op.algorithm_name = A::name;
    op.is_one_shot = std::same_as<A, algorithm::OneShot>;
    op.inlines = inlines<A, Tag>;
    op.is_trusted = is_trusted<A>;
    op.emit = &emit_erased<Tag, A, Stored>;
#endif
  }
};

/// Chunks split at whole cache lines where units allow.
KOHORT_PATH_INLINE constexpr std::size_t granule_of(std::size_t unit_bytes) {
  return greater(static_cast<unsigned>(cache_line) / static_cast<unsigned>(unit_bytes), 1U);
}

template <class Op>
KOHORT_PATH_INLINE bool is_coded([[maybe_unused]] const Op& op) {
  if constexpr (std::same_as<Op, Operation>) return static_cast<bool>(op.coding);
  else return false;
}

/// `Op` is a Prepared call or an Operation. `tiers` must outlive it.
template <class Op>
KOHORT_PATH_INLINE ArgumentError pose_query(Op& op, const Tiers& tiers, const Channel& channel, bool ordered) {
  const Endpoint& endpoint = channel.endpoint;
  if (tiers.ranks != endpoint.size) return {Cause::bad_topology, static_cast<std::uint64_t>(endpoint.size)};
  const Form form = form_of(op.collective);
  ScheduleContext& context = op.call.context;
  context.unit_bytes = form.reduces ? op.in.element_bytes : 1;
  // No slot is shorter than a line.
  if (context.unit_bytes > cache_line && context.unit_bytes > endpoint.slot_bytes)
    return {Cause::element_too_large, endpoint.slot_bytes, context.unit_bytes};
  context.granule = granule_of(context.unit_bytes);
  context.conditions =
      conditions_of(channel, tiers, op.collective, form.uneven ? 0 : op.call.bytes(), ordered, is_coded(op));
  op.call.group.mapping.tiers = &tiers;
  op.call.group.mapping.ring = tiers.ring;
  if constexpr (std::same_as<Op, Operation>)
    if (const ArgumentError refusal = op.coding ? pose_coded(op, channel) : ArgumentError{}) return refusal;
  op.query = query_of(op.collective, form.uneven ? 0 : op.call.bytes(), op.call.group, context.conditions);
  return {};
}

/// Signs a call with its algorithm, and cuts it into the tiles that the algorithm needs.
template <class Op>
KOHORT_PATH_INLINE ArgumentError adopt(Op& op, const Tiers& tiers, const Channel& channel, const Chosen& chosen,
                                       bool finishes, bool has_identity) {
  if (op.query.ordered && !chosen.ordered) return {Cause::unordered_algorithm};
  op.signature.set(Signature::algorithm(), chosen.name_hash);
  if (!KOHORT_DEVICE_PASS) op.signature.set(Signature::engine(), channel.settings.engine);
  if (chosen.parts != 0 || (!chosen.ordered && tiers.ring != nullptr))
    op.signature.set(Signature::variant(), mix(chosen.parts, tiers.fingerprint));

  const Call& call = op.call;
  Needs needs = chosen.needs;
  std::size_t column_bytes = call.context.unit_bytes;
  if constexpr (std::same_as<Op, Operation>)
    if (op.coding) {
      adopt_coded(op, needs, chosen.by_levels, chosen.name_hash == name_hash<algorithm::OneShot>);
      if (op.coding.where == Coded::across_groups) column_bytes += op.coding.wire_bytes;
      // Where only decoding writes the output, it also finishes.
      const bool in_decoding = finishes && op.coding.where == Coded::everywhere;
      op.coding.divisor = in_decoding ? call.group.size : 1;
      finishes = finishes && !in_decoding;
    }
  op.first_column = 0;
  op.tile = op.end_column = call.width();
  if (needs.tile_bytes != 0 && needs.tile_bytes < call.bytes())
    op.tile = greater<std::size_t>(needs.tile_bytes / call.context.unit_bytes, 1);
  if (needs.scratch > 0) {
    column_bytes *= needs.scratch;
    const std::size_t room = channel.memory.scratch_bytes;
    if (column_bytes > room) return {Cause::scratch_too_small, room, column_bytes};
    op.tile = lesser(op.tile, room / column_bytes);
  }
  // Ranks that know different counts would cut different tiles.
  if (form_of(op.collective).private_counts) op.tile = call.width();

  const bool scan = op.collective == Collective::inclusive_scan || op.collective == Collective::exclusive_scan;
  const bool has_result = op.collective == Collective::reduce ? call.group.rank == call.root : true;
  const bool no_operands = op.collective == Collective::exclusive_scan && call.group.rank == 0;
  op.fills_identity = no_operands && has_identity;
  op.finish_in_fold = finishes && chosen.ordered && !scan && call.group.size > 1 && !is_coded(op);
  op.finish_after = finishes && !op.finish_in_fold && has_result && !no_operands;
  return {};
}

// Operations share one copy of each.
KOHORT_OUTLINE ArgumentError pose_query(Operation& op, const Channel& channel, bool ordered) {
  return pose_query(op, op.tiers, channel, ordered);
}
KOHORT_OUTLINE ArgumentError adopt(Operation& op, const Channel& channel, const Chosen& chosen, bool finishes,
                                   bool has_identity) {
  return adopt(op, op.tiers, channel, chosen, finishes, has_identity);
}

/// Makes the host's domains the groups of a posed host call on host memory. Unless the policy `asks` for them, they
/// only guide a choice that is free: to a variable, a tuning table and a compression, groups are hosts.
inline void enter_domains(Operation& op, bool asks) {
  const Query& query = op.query;
  if (op.tiers.domains == nullptr || query.networked || op.coding) return;
  if (!asks && (query.requested >= 0 || query.ordered || is_obvious(query.ranks, false))) return;
  op.tiers = *op.tiers.domains;
  op.call.group.mapping.ring = op.tiers.ring;
  op.query = query_of(op.collective, query.bytes, op.call.group, op.call.context.conditions);
}

/// Whether a posed call with a free choice goes to MPI's own collective. All ranks answer alike.
inline bool is_for_mpi(const Operation& op, const Channel& channel) {
  if (channel.endpoint.collectives == nullptr || op.coding || op.query.ordered || op.call.width() > INT_MAX)
    return false;
  if (requested_of(channel, op.collective, op.query.bytes, false, true).call != requested_mpi) return false;
  if (!form_of(op.collective).reduces) return true;
  // MPIs have been wrong on narrow integers and on minima.
  const auto kind = static_cast<TypeKind>(op.signature.get(Signature::type_kind()));
  const std::size_t bytes = op.call.context.unit_bytes;
  return op.signature.get(Signature::reduction()) == static_cast<unsigned>(ReductionKind::sum) &&
         (bytes == 4 || bytes == 8) &&
         (kind == TypeKind::floating || kind == TypeKind::signed_integer || kind == TypeKind::unsigned_integer);
}

/// The call's own steps are then a barrier, which carries its signature to every rank.
inline ArgumentError delegate_to_mpi(Operation& op, const Channel& channel) {
  op.delegated = op.is_trusted = true;
  op.is_one_shot = op.inlines = false;
  op.algorithm_name = "mpi";
  op.emit = &emit_erased<Barrier, algorithm::Bruck, false>;
  return adopt(op, channel, {.needs = {}, .name_hash = hash_of(op.algorithm_name)}, false, false);
}

KOHORT_ANY_CALLEE
template <class Tag, class P>
KOHORT_OUTLINE ArgumentError choose(Operation& op, const Channel& channel, const P& policy, bool ordered, bool finishes,
                                    bool has_identity, [[maybe_unused]] bool host_memory) {
  op.tiers = policy.topology.arrange(*channel.settings.tiers);
  op.algorithm = &policy.algorithm;
  if (const ArgumentError refusal = pose_query(op, channel, ordered)) return refusal;
#if !KOHORT_DEVICE_PASS
  if (channel.endpoint.team < 0) {
    constexpr bool asks = std::same_as<typename P::Topology, topology::Domains>;
    constexpr bool is_free = std::same_as<decltype(policy.algorithm), algorithm::Automatic>;
    op.query.on_devices = !host_memory;
    if (host_memory && is_free && is_for_mpi(op, channel)) return delegate_to_mpi(op, channel);
    if (host_memory && (asks || is_free)) enter_domains(op, asks);
  }
#endif
  Chosen chosen;
  if (!resolve<Tag>(policy.algorithm, op.query, Choose<Tag, !Selector<typename P::Algorithm>>{op, chosen}))
    return {Cause::unsupported_collective};
  // The suite checks each of its candidates.
  if constexpr (std::same_as<decltype(policy.algorithm), algorithm::Automatic>) op.is_trusted = true;
  return adopt(op, channel, chosen, finishes, has_identity);
}

template <class Op, class A, class Threads>
KOHORT_PATH_INLINE ArgumentError lay_out_blocks(Op& op, const Endpoint& endpoint, const A& a,
                                                [[maybe_unused]] std::size_t* tables,
                                                [[maybe_unused]] const Threads& threads) {
  const Group group{endpoint.rank, endpoint.size};
  if constexpr (A::form.uneven) {
    const auto ranks = static_cast<std::size_t>(endpoint.size);
    const Table in{tables, tables + ranks};
    const Table out{tables + 2 * ranks, tables + 3 * ranks};
    const bool needed = !A::form.rooted || A::in_place || a.root == endpoint.rank;
    if constexpr (A::form.in_blocks)
      if (const ArgumentError refusal =
              needed ? read_table(threads, *a.in_counts, in, endpoint.rank, ranks) : ArgumentError{})
        return refusal;
    if constexpr (A::form.out_blocks)
      if (const ArgumentError refusal =
              needed ? read_table(threads, *a.out_counts, out, endpoint.rank, ranks) : ArgumentError{})
        return refusal;
    if constexpr (A::has_along) {
      if (const ArgumentError refusal = A::form.in_blocks && needed ? check_slices(op.in, in, ranks) : ArgumentError{})
        return refusal;
      if (const ArgumentError refusal =
              A::form.out_blocks && needed ? check_slices(op.out, out, ranks) : ArgumentError{})
        return refusal;
    }
    return lay_out_uneven(op, group, a.root, A::in_place, in, out);
  } else {
    return lay_out_even(op, group, a.root, A::in_place);
  }
}

/// `Op` is LaidOut or more. Each of the `threads` has a copy of it, and they share `tables`.
template <class Op, class A, class Threads = Alone>
KOHORT_PATH_INLINE ArgumentError lay_out(Op& op, const Endpoint& endpoint, const A& a, std::size_t* tables,
                                         const Threads& threads = {}) {
  if constexpr (A::has_along) {
    if (const ArgumentError refusal = check_axis(a.in)) return refusal;
    if (const ArgumentError refusal = check_axis(a.out)) return refusal;
    if (A::form.in_at_root && !A::in_place && a.root != endpoint.rank) op.in.clear();
    if (A::form.out_at_root && !A::in_place && a.root != endpoint.rank) op.out.clear();
    PeerAxes axes(a, static_cast<std::size_t>(endpoint.size));
    if (const ArgumentError refusal = axes.apply(op)) return refusal;
    const ArgumentError refusal = lay_out_blocks(op, endpoint, a, tables, threads);
    axes.sign(op.signature);
    return refusal;
  } else {
    return lay_out_blocks(op, endpoint, a, tables, threads);
  }
}

/// `reducer`, `policy` and `tables` must outlive the operation. A refusal is left in it.
template <class A, class P>
KOKKOS_FUNCTION void prepare(Operation& op, const Channel& channel, const A& a, const typename A::Reducer& reducer,
                             const P& policy, std::size_t* tables) {
  using R = typename A::Reducer;
  op.collective = A::Tag::id;
  op.signature = A::signature();
  op.fold = nullptr;
  op.tables = nullptr;
  op.launch = nullptr;
  op.delegated = false;

  op.coding.where = Coded::never;
  const typename A::PlainReducer& plain = reducer;
  op.reducer = &plain;
#if !KOHORT_DEVICE_PASS
  if constexpr (A::form.reduces) op.fold = &fold_range<typename A::PlainReducer>;
  if constexpr (A::coded) op.coding.coder = ErasedCoder::of(reducer.coder);
#endif
  describe(op.in, a.in);
  describe(op.out, a.out);
  if constexpr (A::coded) op.refusal = a.lay_out_coded(op, channel.endpoint, tables);
  else op.refusal = lay_out(op, channel.endpoint, a, tables);
  constexpr bool host_memory = on_host<typename A::In> && on_host<typename A::Out>;
  if (!op.refusal)
    op.refusal = choose<typename A::Tag>(op, channel, policy, A::ordered, R::finishes, R::has_identity, host_memory);
}

}  // namespace kohort::detail
