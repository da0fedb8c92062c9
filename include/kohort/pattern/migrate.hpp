#pragma once

#include <kohort/pattern/migration.hpp>
#include <kohort/pattern/pattern_call.hpp>

namespace kohort {
namespace detail {

template <class T, int N>
KOHORT_INLINE Field<const T, N> read_only(const Field<T, N>& field) {
  Field<const T, N> result{field.data, {}, {}};
  copy_value(result.extent, field.extent);
  copy_value(result.stride, field.stride);
  return result;
}

KOHORT_ANY_CALLEE
template <class Items, class Destinations, class Inbox, class Count>
KOHORT_INLINE auto migration_of(const Items& items, const Destinations& destinations, Inbox& inbox, Count* arrived) {
  static_assert(
      std::same_as<ElementOf<const Items>, ElementOf<Inbox>> && axes_of<Items> == axes_of<std::remove_cv_t<Inbox>>,
      "kohort: the items and the inbox must have the same element type and number of axes");
  static_assert(!std::is_const_v<AccessOf<Inbox>>, "kohort: the output must not be const");
  static_assert(axes_of<Destinations> == 1, "kohort: the destinations have one axis");
  const auto sent = read_only(field_of(items));
  return Migration<std::remove_const_t<decltype(sent)>, ElementOf<const Destinations>, FieldOf<Inbox>, Count>{
      sent, read_only(field_of(destinations)), field_of(inbox), arrived};
}

/// The count of a migration that the host has just launched.
template <class Space>
std::size_t arrived_on_device(Communicator<Space>& comm) {
  order_after_kernels(comm);
  Access::state(comm).report_kernels(true);
  return launched_state<MigrationState>(Access::state(comm)).arrived;
}

/// The same for a team's call. Its next one starts with a barrier.
template <class Member>
KOHORT_INLINE std::size_t arrived_in_kernel(const TeamPort<Member>& port) {
  return reinterpret_cast<const MigrationState*>(Access::channel(port).memory.workspace)->arrived;
}

/// Team 0 starts no other call before all teams have arrived in it.
template <class Member>
KOHORT_INLINE std::size_t arrived_in_kernel(const LeaguePort<Member>& all) {
  const Channel& channel = LeagueCall(all, OpCode::migrate).first_channel();
  return reinterpret_cast<const MigrationState*>(channel.memory.workspace)->arrived;
}

/// One integer that a call can write.
template <class B>
concept CountBuffer = (View<B> && axes_of<std::remove_cvref_t<B>> == 0 && Integer<AccessOf<B>>) ||
                      (std::is_lvalue_reference_v<B> && Integer<std::remove_reference_t<B>> &&
                       !std::is_const_v<std::remove_reference_t<B>>);

}  // namespace detail

/// Sends item i to rank `destinations[i]`, which may be this one, or nowhere for `no_rank`. Items are the first axis.
/// They arrive at the start of `inbox`, by source rank and then by place, and `arrived` gets their number: it is a View
/// of rank 0, or beside buffers of the host a variable. If any rank's arguments are wrong or its inbox is too small,
/// all ranks refuse the call and nothing moves; `arrived` is then the size that the inbox needs.
KOHORT_ANY_CALLEE
template <Caller C, detail::FieldBuffer Items, detail::Integers Destinations, detail::FieldBuffer Inbox,
          detail::CountBuffer Arrived, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> migrate(C&& caller, const Items& items, const Destinations& destinations,
                                          Inbox&& inbox, Arrived&& arrived, P policy = {}) {
  using namespace detail;
  using Inboxes = std::remove_cvref_t<Inbox>;
  if constexpr (View<Arrived>) {
    return run_pattern<Items, Destinations, Inboxes, std::remove_cvref_t<Arrived>>(
        caller, migration_of(items, destinations, inbox, arrived.data()), as_policy(policy), items, destinations, inbox,
        arrived);
  } else {
    static_assert(!KernelCaller<CallerOf<C>>, "kohort: in a kernel, migrate returns the count, or writes it to a View");
    return run_pattern<Items, Destinations, Inboxes, One<int>>(
        caller, migration_of(items, destinations, inbox, &arrived), as_policy(policy), items, destinations, inbox);
  }
}

/// The same, but that it returns the number, to every thread in a kernel, where it is 0 if the call fails. On device
/// Views the host waits for it.
KOHORT_ANY_CALLEE
template <Caller C, detail::FieldBuffer Items, detail::Integers Destinations, detail::FieldBuffer Inbox,
          AnyPolicy P = Policy<>>
[[nodiscard]] KOHORT_INLINE std::size_t migrate(C&& caller, const Items& items, const Destinations& destinations,
                                                Inbox&& inbox, P policy = {}) {
  using namespace detail;
  using Who = CallerOf<C>;
  static_assert(
      ImmediateCaller<Who>,
      "kohort: a request or a plan cannot return the count; pass a variable or a View for it after the inbox");
  constexpr bool by_host = Is<Who, Communicator> && on_host<Items> && on_host<Destinations> && on_host<Inbox>;
  std::size_t count = 0;
  const auto migration = migration_of(items, destinations, inbox, by_host ? &count : nullptr);
  if constexpr (KernelCaller<Who>) {
    const Status status =
        run_pattern<Items, Destinations, std::remove_cvref_t<Inbox>>(caller, migration, as_policy(policy));
    if (status) count = arrived_in_kernel(caller_of(caller));
  } else if constexpr (ImmediateCaller<Who>) {
    run_pattern<Items, Destinations, std::remove_cvref_t<Inbox>>(caller, migration, as_policy(policy));
    if constexpr (!by_host) count = arrived_on_device(caller_of(caller));
  }
  return count;
}

}  // namespace kohort
