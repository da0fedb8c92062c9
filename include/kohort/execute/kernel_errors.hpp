#pragma once

// How a call in a kernel is refused, and how it reports a failure.

#include <kohort/call/channel.hpp>
#include <kohort/call/policy.hpp>
#include <kohort/engine/native_link.hpp>

namespace kohort::detail {

template <class B>
KOHORT_INLINE constexpr void admit_to_kernel() {
  static_assert(!Range<B>, "kohort: a call in a kernel takes Views or values, not ranges");
}

template <Engine E>
KOHORT_INLINE constexpr void admit_engine_to_kernel() {
  static_assert(!Link<E>, "kohort: a link serves only a team's blocking collectives, with no compression");
  static_assert(DefaultEngine<E> || Link<E>,
                "kohort: a call in a kernel cannot drive this engine; use engine::Shared or engine::Proxy");
}

template <Engine E>
KOHORT_INLINE bool suits(const Channel& channel) {
  if constexpr (!Link<E>) admit_engine_to_kernel<E>();
  return !OneOf<E, engine::Shared, engine::Proxy> ||
         std::same_as<E, engine::Proxy> == (channel.endpoint.proxy_queue != nullptr);
}

template <Engine E>
KOHORT_INLINE ArgumentError check_port(const Channel& channel) {
  if (channel.occupied) return {Cause::nested};
  if (channel.suspended) return {Cause::suspended};
  return suits<E>(channel) ? ArgumentError{} : ArgumentError{Cause::port_engine};
}

/// Whether the communicator is known to have failed, by a look that is cheap.
KOHORT_INLINE bool has_failed(const Channel& channel) {
  return KOHORT_DEVICE_PASS ? load_relaxed(channel.failed) != 0 : channel.endpoint.rank_status->failed();
}

/// Whether a call may start. It reads nothing but the channel.
template <Engine E>
KOHORT_INLINE bool is_open(const Channel& channel) {
  return (load_relaxed(channel.failed) | +channel.occupied | +channel.suspended) == 0 && suits<E>(channel);
}

/// A GPU can read the tables of no other placement than the communicator's.
template <class T>
KOHORT_INLINE ArgumentError check_placement(const Channel& channel, const Tiers& tiers) {
  const bool foreign = KOHORT_DEVICE_PASS && !std::same_as<T, topology::Automatic> && tiers.has_tables() &&
                       tiers.tier[0].starts != channel.settings.tiers->tier[0].starts;
  return foreign ? ArgumentError{Cause::foreign_placement} : ArgumentError{};
}

/// Signs a call that goes through a user's link, and refuses an element that does not fit its slots.
template <class Op, Link L>
KOHORT_INLINE ArgumentError check_link([[maybe_unused]] Op& op, [[maybe_unused]] const L& link) {
  if constexpr (!std::same_as<L, NativeLink>) {
    op.signature.set(Signature::engine(), EngineKind::user);
    if (op.call.context.unit_bytes > link.capacity())
      return {Cause::element_too_large, link.capacity(), op.call.context.unit_bytes};
  }
  return {};
}

template <class P>
KOHORT_INLINE auto link_for([[maybe_unused]] const Endpoint& endpoint, [[maybe_unused]] const P& policy) {
  if constexpr (Link<typename P::Engine>) return policy.engine;
  else return NativeLink(endpoint, 0);
}

// These are for the leader. They take values, so that their callers keep nothing in memory for them.

/// The first refusal is kept for `fence` to report.
KOHORT_OUTLINE ErrorCode refuse_in_kernel(Channel& channel, Signature signature, ArgumentError refusal) {
  const Incident incident = refuse(channel.endpoint, signature, refusal);
  if (channel.endpoint.report != nullptr) channel.endpoint.report->show_refusal(incident);
  return code_of(refusal.cause);
}

/// A refusal that all ranks have agreed on, in a call that has had its turn.
KOHORT_OUTLINE ErrorCode report_verdict(Channel& channel, Signature signature, ArgumentError verdict) {
  Incident incident = channel.endpoint.fault(verdict.cause, {0, signature}, channel.endpoint.rank);
  incident.expected = verdict.expected;
  incident.found = verdict.found;
  channel.endpoint.report->show_refusal(incident);
  return code_of(verdict.cause);
}

KOHORT_OUTLINE ErrorCode failure_of(Channel& channel) {
  store_relaxed(channel.failed, 1U);
  return code_of(channel.endpoint.rank_status->fault().cause);
}

KOHORT_INLINE ErrorCode outcome_of(Channel& channel, bool succeeded) {
  return succeeded ? ErrorCode::none : failure_of(channel);
}

/// Why a call did not succeed: the communicator has failed, the channel is closed, or its arguments are wrong.
template <Engine E>
KOHORT_OUTLINE ErrorCode turn_away(Channel& channel, Signature signature, ArgumentError refusal) {
  if (channel.endpoint.rank_status->failed()) return failure_of(channel);
  const ArgumentError closed = check_port<E>(channel);
  return refuse_in_kernel(channel, signature, closed ? closed : refusal);
}

/// A team with no channel of its own can only fail the communicator.
KOHORT_OUTLINE void fail_stray(const Endpoint& endpoint, Signature signature, int teams, int team) {
  Incident fault = endpoint.fault(Cause::bad_league, {0, signature}, endpoint.rank);
  fault.team = -1;
  fault.expected = teams;
  fault.found = team;
  endpoint.fail(fault);
}

}  // namespace kohort::detail
