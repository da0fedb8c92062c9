#pragma once

// A host collective as a kernel.

#include <kohort/host/launch.hpp>

namespace kohort::detail {

/// How the teams of a launch share a call that the host has prepared. Each takes a stretch of the columns.
struct Sharing {
  const std::size_t* tables;  ///< The host's, of which each channel has a copy.
  int teams;                  ///< Those that have a part.
  std::size_t columns_each;

  /// The same on all ranks. Each of at most `most` teams is to have at least `least` bytes of a chunk.
  static Sharing of(const Operation& op, int most, std::size_t least) {
    const std::size_t width = op.call.width();
    if (form_of(op.collective).private_counts)
      return {op.tables, op.collective == Collective::all_to_all_v ? most : 1, width};
    const std::size_t wanted = lesser<std::size_t>(op.call.bytes() / least, most);
    if (wanted <= 1) return {op.tables, 1, width};
    const std::size_t each = round_up(divide_up(width, wanted), op.call.context.granule);
    return {op.tables, static_cast<int>(divide_up(width, each)), each};
  }

  /// Narrows each thread's copy of a call to its team's part.
  template <class Threads>
  KOHORT_INLINE void take_part(Collective collective, Call& call, CallTiling& tiling, const Channel& channel,
                               const Threads& threads, int team) const {
    if (form_of(collective).uneven) {
      rebase(call.in.cut, channel);
      rebase(call.out.cut, channel);
    }
    if (collective == Collective::all_to_all_v) {
      // Only the two ends of a block know its length, so each block is divided on its own.
      for (int rank = threads.rank(); rank < call.group.size; rank += threads.size()) {
        narrow(call.in.cut, rank, team);
        narrow(call.out.cut, rank, team);
      }
    } else {
      tiling.first_column = columns_each * team;
      tiling.end_column = lesser(tiling.end_column, tiling.first_column + columns_each);
    }
  }

 private:
  KOHORT_INLINE void rebase(Cut& cut, const Channel& channel) const {
    if (cut.counts == nullptr) return;
    cut.starts = channel.memory.tables + (cut.starts - tables);
    cut.counts = channel.memory.tables + (cut.counts - tables);
  }

  KOHORT_INLINE void narrow(const Cut& cut, int rank, int team) const {
    auto& count = const_cast<std::size_t&>(cut.counts[rank]);
    const std::size_t each = round_up<std::size_t>(divide_up<std::size_t>(count, teams), sizeof(Quad));
    const std::size_t skipped = lesser(count, each * team);
    const_cast<std::size_t&>(cut.starts[rank]) += skipped;
    count = lesser(each, count - skipped);
  }
};

/// An operation that travels whole, for the executors that keep it in memory.
struct SharedOperation {
  Operation op;
  Sharing sharing;

  /// The whole thread group gets the channel's own copy, or null if it has nothing to do.
  KOHORT_OUTLINE const Operation* adopt(Channel& channel, const ThreadGroup& threads, int team) const {
    if (team >= sharing.teams) {
      if (threads.leads()) channel.endpoint.history->pass(1, op.signature);
      return nullptr;
    }
    Operation& own = channel.team.operation;
    if (threads.leads()) {
      own = op;
      own.call.group.mapping.tiers = &own.tiers;
      sharing.take_part(op.collective, own.call, own, channel, Alone{}, team);
    }
    threads.sync();
    return &own;
  }
};

struct ErasedCollective {
  SharedOperation shared;

  KOKKOS_FUNCTION void operator()(Channel& channel, ThreadGroup& threads, Part part) const {
    if (const Operation* op = shared.adopt(channel, threads, part.index)) channel.execute(channel, *op, threads, {});
  }
};

template <class Tag, class R, class A>
struct ResumableCollective {
  SharedOperation shared;
  R reducer;
  A algorithm;

  KOKKOS_FUNCTION void operator()(Channel& channel, ThreadGroup& threads, Part part) const {
    const Operation* const op = shared.adopt(channel, threads, part.index);
    if (op == nullptr) return;
    const bool succeeded = execute(channel, *op, threads, typed_hooks(channel, *op, reducer),
                                   TypedSchedule<Tag, A>{algorithm, op->query}, NoWork{});
    if (threads.leads()) static_cast<void>(outcome_of(channel, succeeded));
  }
};

/// A GPU's kernel for one algorithm, which the host has chosen.
template <class Tag, class R, class A>
struct InlineCollective {
  LaunchTicket launch_ticket;
  Prepared<Memory> op;
  Tiers tiers;
  Sharing sharing;
  R reducer;
  A algorithm;

  KOHORT_INLINE void operator()([[maybe_unused]] int team) const {
#if KOHORT_DEVICE_PASS
    WholeBlock threads;
    Channel& channel = launch_ticket.enter(team, threads);
    if (team >= sharing.teams) {
      if (threads.leads()) channel.endpoint.history->pass(1, op.signature);
    } else {
      Call call = known_call();
      CallTiling tiling = known_tiling();
      sharing.take_part(Tag::id, call, tiling, channel, threads, team);
      if (threads.vote(load_relaxed(channel.failed) == 0) &&
          !execute_typed<Tag>(channel, threads, NativeLink(channel.endpoint, 0), buffer_of(op.in), buffer_of(op.out),
                              call, tiling, op.signature, reducer, algorithm))
        store_relaxed(channel.failed, 1U);
    }
    launch_ticket.leave(channel, threads);
#endif
  }

 private:
  KOHORT_INLINE static KernelBuffer buffer_of(const Memory& memory) {
    return {memory.data, memory.bytes(), memory.contiguous() ? nullptr : &memory};
  }

  // These restate what the host has worked out, so that the compiler sees which parts are constant.

  [[nodiscard]] KOHORT_INLINE Call known_call() const {
    constexpr Form form = form_of(Tag::id);
    Call call = even_call(Tag::id, Group{op.call.group.rank, op.call.group.size}, op.call.in.width(), op.call.root);
    if constexpr (form.uneven) {
      call.in.cut = op.call.in.cut;
      call.out.cut = op.call.out.cut;
    } else if constexpr (form.in_blocks != form.out_blocks) {
      call.in.cut.offset = op.call.in.cut.offset;
      call.out.cut.offset = op.call.out.cut.offset;
    }
    call.group.mapping.tiers = &tiers;
    call.context.unit_bytes = sizeof(typename R::Element);
    call.context.granule = granule_of(call.context.unit_bytes);
    call.context.conditions = op.call.context.conditions;
    return call;
  }

  [[nodiscard]] KOHORT_INLINE CallTiling known_tiling() const {
    CallTiling tiling = op;
    if constexpr (std::same_as<A, algorithm::OneShot>) tiling.tile = ~std::size_t{0};
    tiling.finish_after = R::finishes && tiling.finish_after;
    tiling.fills_identity = std::same_as<Tag, ExclusiveScan> && tiling.fills_identity;
    return tiling;
  }
};

/// A device has copies of the communicator's own tables.
inline const Tiers& tiers_for_kernels(const State& state, const Operation& op) {
  return state.device_tables && op.tiers.fingerprint == state.tiers.fingerprint ? state.device_tables->tiers()
                                                                                : op.tiers;
}

/// Takes the host's turn, and gives the teams the call's tables.
template <class Space>
std::pair<LaunchTicket, Sharing> depart_with(State& state, const Operation& op, bool awaited) {
  const LaunchTicket launch_ticket = state.depart(op.signature, state.own_teams(), awaited);
  const Sharing sharing = Sharing::of(op, launch_ticket.teams, state.least_share);
  if (op.tables != nullptr)
    upload<Space>(state, sharing.teams, Destination::tables,
                  std::as_bytes(std::span(op.tables, 4 * static_cast<std::size_t>(state.size))));
  return {launch_ticket, sharing};
}

/// `typed` is what the kernel needs beyond the operation.
template <class Space, class Kernel, class... Typed>
void launch_operation(State& state, const Operation& op, bool awaited, const Typed&... typed) {
  const auto [launch_ticket, sharing] = depart_with<Space>(state, op, awaited);
  SharedOperation shared{op, sharing};
  shared.op.tiers = tiers_for_kernels(state, op);
  if (state.device_tables)
    shared.op.query.machine = shared.op.call.context.conditions.machine = state.device_tables->machine();
  launch<Space>(state, "kohort::collective", launch_ticket, Kernel{shared, typed...});
}

template <class Space, class Tag, class R>
struct LaunchInline {
  State& state;
  const Operation& op;
  const R& reducer;
  bool awaited;

  template <class A>
  void operator()(const A& algorithm) const {
    const auto [launch_ticket, sharing] = depart_with<Space>(state, op, awaited);
    InlineCollective<Tag, R, A> kernel{launch_ticket, op, tiers_for_kernels(state, op), sharing, reducer, algorithm};
    kernel.op.call.context.conditions.machine = state.device_tables->machine();
    queue_on_device<Space>(state, "kohort::collective", launch_ticket.teams, device_team_size, kernel);
  }
};

/// As `resolve`, for a visitor that names a kernel. A compiler's device pass must see that from host code.
template <class Tag, class A, class Visitor>
void resolve_on_host([[maybe_unused]] const A& algorithm, [[maybe_unused]] const Query& query,
                     [[maybe_unused]] const Visitor& visit) {
  if constexpr (Selector<A>) {
    [&]<class... As>(Candidates<As...>, int choice) {
      ((choice-- == 0 ? resolve_on_host<Tag>(As{}, query, visit) : void()), ...);
    }(typename A::Candidates{}, algorithm.select(query));
  } else if constexpr (Schedules<A, Tag>) {
    visit(algorithm);
  }
}

/// Each algorithm that the inline executor can run has a kernel of its own. Of the automatic selector's, only the
/// direct ones do, which it picks nearly always on one host; the rest share one.
template <class Space, class Tag, class R, class Plain, class A>
void launch_typed(State& state, const Operation& op, bool awaited) {
  const auto& reducer = static_cast<const R&>(*static_cast<const Plain*>(op.reducer));
  const A& chooser = *static_cast<const A*>(op.algorithm);
  constexpr bool may_inline = GpuSpace<Space> && std::same_as<R, Plain>;
  const LaunchInline<Space, Tag, R> inlined{state, op, reducer, awaited};
  if constexpr (may_inline && inlines<A, Tag>) {
    resolve_on_host<Tag>(chooser, op.query, inlined);
  } else {
    using Direct = algorithm::Direct::Candidates;
    if constexpr (std::same_as<A, algorithm::Automatic>)
      if (const int choice = chooser.select(op.query); choice < Direct::size) {
        const KernelDefault chosen{choice == 0 ? ~std::size_t{0} : 0};
        if constexpr (may_inline) return resolve_on_host<Tag>(chosen, op.query, inlined);
        else
          return launch_operation<Space, ResumableCollective<Tag, R, KernelDefault>>(state, op, awaited, reducer,
                                                                                     chosen);
      }
    launch_operation<Space, ResumableCollective<Tag, R, A>>(state, op, awaited, reducer, chooser);
  }
}

inline ArgumentError check_launch(const State& state, const Operation& op) {
  const bool foreign =
      op.tiers.ring != nullptr || (op.tiers.has_tables() && op.tiers.fingerprint != state.tiers.fingerprint);
  return op.launch != nullptr && foreign ? ArgumentError{Cause::foreign_placement} : ArgumentError{};
}

/// The execution space of the first argument that the host cannot reach.
template <class... Bs>
struct DeviceOf {
  using Type = void;
};
template <class B, class... Rest>
struct DeviceOf<B, Rest...> : DeviceOf<Rest...> {};
template <View B, class... Rest>
  requires(!on_host<B>)
struct DeviceOf<B, Rest...> {
  using Type = typename B::execution_space;
};

/// Notes where a prepared host call's buffers are.
template <class A>
void locate([[maybe_unused]] Operation& op, [[maybe_unused]] const std::size_t* tables) {
  using Space = typename DeviceOf<std::remove_cv_t<typename A::Out>, std::remove_cv_t<typename A::In>>::Type;
  if constexpr (A::form.uneven) op.tables = tables;
  if constexpr (!std::is_void_v<Space>) {
    static_assert(A::counts_on_host, "kohort: a host call reads its counts on the host");
    static_assert(OneOf<typename A::Engine, engine::Automatic, engine::Shared>,
                  "kohort: a host call on device Views takes no other engine than Shared");
    op.launch =
        &launch_typed<Space, typename A::Tag, typename A::Reducer, typename A::PlainReducer, typename A::Algorithm>;
  }
}

}  // namespace kohort::detail
