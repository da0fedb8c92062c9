#pragma once

// Messages between two ranks match in the order they were started, and must agree in count and type. They are
// independent of collectives. A send may or may not wait for its receive.

#include <kohort/collective/caller.hpp>
#include <tuple>
#include <vector>

namespace kohort {
namespace detail {

/// One part of a batch. `B` is const for a send.
template <class B>
struct Parcel {
  B& buffer;
  int to;
  int from;
};

template <Engine E, class... Buffers, class C>
ResultOf<C> post_on_host(C& caller, std::span<Message> messages, [[maybe_unused]] const auto& keep_views,
                         [[maybe_unused]] bool borrows = false) {
  ArgumentError no_engine;
  if constexpr (Is<C, Communicator>) {
    State& state = enter<Buffers...>(caller);
    Channel& channel = channel_for<E>(state, no_engine);
    state.deliver(channel, messages, no_engine, {});
  } else {
    State& state = enter<Buffers...>(Access::communicator(caller));
    Channel& channel = channel_for<E>(state, no_engine);
    const auto deferred = make_pooled<DeferredMessages<>>(state, channel, messages, keep_views(), no_engine);
    // This throws, after the refused messages have taken their turn as a blocking call's would.
    if (Is<C, Async> && deferred->refusal) state.deliver(channel, messages, deferred->refusal, {});
    deferred->borrows = borrows;
    return defer<Buffers...>(caller, state, deferred, signature_of(OpCode::message), deferred->refusal);
  }
}

template <Engine E, class C, class... Bs>
ResultOf<C> post_parcels(C& caller, std::span<Message> messages, const Parcel<Bs>&... parcels) {
  return post_on_host<E, std::remove_cv_t<Bs>...>(caller, messages, [&] {
    return make_pooled<std::tuple<decltype(keep(parcels.buffer))...>>(keep(parcels.buffer)...);
  });
}

template <class... Bs>
void locate_all(Message* messages) {
  (locate<Bs>(*messages++), ...);
}

KOHORT_ANY_CALLEE
template <Engine E, class C, class... Bs>
KOHORT_OUTLINE ResultOf<C> post_in_general([[maybe_unused]] C& caller, const Parcel<Bs>&... parcels) {
  Message messages[sizeof...(Bs)];
  int count = 0;
  (messages[count++].address(parcels.buffer, parcels.to, parcels.from), ...);
  if constexpr (!std::same_as<ResultOf<C>, Status>) locate_all<std::remove_cv_t<Bs>...>(messages);
  if constexpr (is_meanwhile<std::remove_cv_t<C>>) {
    return in_context<E, std::remove_cv_t<Bs>...>(caller.caller, OpCode::message, [&](CallContext& context) {
      context.deliver<E>(messages, count, caller.task());
    });
  } else if constexpr (Is<C, TeamPort>) {
    (admit_to_kernel<Bs>(), ...);
    return deliver_as_team<E>(caller, messages, count, (is_one<std::remove_cv_t<Bs>> || ...));
  } else {
    return post_parcels<E>(caller, std::span<Message>(messages), parcels...);
  }
}

/// Starts a request on one buffer of the host.
template <Is<Async> C, class B>
Request post_request(C& caller, const Parcel<B>& parcel) {
  const FlatMessage message = FlatMessage::of(parcel.buffer, parcel.to, parcel.from);
  auto& comm = Access::communicator(caller);
  if (!ShortMessage<>::takes(Access::state(comm), message)) return post_in_general<engine::Automatic>(caller, parcel);
  using Kept = KeptShortMessage<decltype(keep(parcel.buffer))>;
  return Access::make<Request>(enter<std::remove_cv_t<B>>(comm), Range<B>, std::type_identity<Kept>(), message,
                               keep(parcel.buffer));
}

KOHORT_ANY_CALLEE
template <Engine E, class C, class... Bs>
KOHORT_INLINE ResultOf<C> post_here(C& caller, const Parcel<Bs>&... parcels) {
  constexpr int count = sizeof...(Bs);
  if constexpr (Is<C, TeamPort>) {
    const auto output = []<class B>(const Parcel<B>& parcel) {
      return flat(data_of(parcel.buffer),
                  is_one<std::remove_cv_t<B>> || parcel.from == no_rank ? 0 : size_of(parcel.buffer));
    };
    if (Access::stray_of(caller) == 0 && !is_whole_team(caller, signature_of(OpCode::message), output(parcels)...))
      return Status(ErrorCode::invalid_argument);
  }
  if constexpr (ImmediateCaller<C> && OneOf<E, engine::Automatic, engine::Shared> && count <= most_flat_messages &&
                (Is<C, TeamPort> || (on_host<Bs> && ...))) {
    const FlatMessage messages[] = {FlatMessage::of(parcels.buffer, parcels.to, parcels.from)...};
    if constexpr (Is<C, TeamPort>) {
      if (Status status; try_flat_as_team(caller, messages, count, status)) return status;
    } else {
#if !KOHORT_DEVICE_PASS
      State& state = enter<std::remove_cv_t<Bs>...>(caller);
      const Attempt attempt =
          state.progress_queue->has_tasks() ? Attempt::declined : try_flat_messages(*state.host, messages, count, true);
      if (attempt == Attempt::failed) state.throw_failure();
      if (attempt == Attempt::done) return;
#endif
    }
  }
  if constexpr (Is<C, Async> && std::same_as<E, engine::Automatic> && count == 1 && (on_host<Bs> && ...))
    return post_request(caller, parcels...);
  else return post_in_general<E>(caller, parcels...);
}

/// A league's messages are team 0's work.
KOHORT_ANY_CALLEE
template <Engine E, class C, class... Bs>
KOHORT_INLINE ResultOf<C> post(C& caller, const Parcel<Bs>&... parcels) {
  if constexpr (Unentered<C> || !(ElementCheck<ElementOf<Bs>>::meant && ...) ||
                (!ImmediateCaller<C> && (is_one<std::remove_cv_t<Bs>> || ...))) {
    return ResultOf<C>();
  } else if constexpr (Is<CallerOf<C>, LeaguePort>) {
    const LeagueCall call(caller_of(caller), OpCode::message);
    const auto port = call.port();
    const auto body = [&]([[maybe_unused]] const auto& task) {
      if constexpr (Is<C, LeaguePort>) {
        return post_here<E>(port, parcels...);
      } else {
        const auto around = meanwhile(port, task);
        return post_here<E>(around, parcels...);
      }
    };
    return call.run(1, body, work_of(caller));
  } else {
    return post_here<E>(caller, parcels...);
  }
}

/// Gives a value that was received to every thread that made the call.
KOHORT_ANY_CALLEE
template <class C, class T>
KOHORT_INLINE T& shared_result([[maybe_unused]] C& caller, T& value) {
  if constexpr (Is<C, TeamPort>)
    if (Access::stray_of(caller) == 0 && !is_team_broken(Access::channel(caller)))
      share_with_team(Access::channel(caller).endpoint, ThreadGroup(Access::team(caller), nullptr), value);
  return value;
}

template <class B>
KOHORT_INLINE Parcel<const B> outgoing(const B& buffer, int to) {
  return {buffer, to, no_rank};
}

template <class B>
KOHORT_INLINE Parcel<B> incoming(B& buffer, int from, int to = no_rank) {
  static_assert(!std::is_const_v<AccessOf<B>>, "kohort: the output must not be const");
  return {buffer, to, from};
}

}  // namespace detail

template <Caller C, Buffer B, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> send(C&& caller, const B& data, int to, P /*policy*/ = {}) {
  return detail::post<detail::EngineOf<P>>(caller, detail::outgoing(data, to));
}

template <Caller C, Value T, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> send(C&& caller, const T& value, int to, P /*policy*/ = {}) {
  detail::admit_value<C>();
  return detail::post<detail::EngineOf<P>>(caller, detail::outgoing(detail::One<const T>{&value}, to));
}

template <Caller C, Buffer B, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> recv(C&& caller, B&& data, int from, P /*policy*/ = {}) {
  return detail::post<detail::EngineOf<P>>(caller, detail::incoming(data, from));
}

/// From `no_rank` it returns `T{}`.
template <Value T, Caller C, AnyPolicy P = Policy<>>
[[nodiscard]] KOHORT_INLINE T recv(C&& caller, int from, [[maybe_unused]] P policy = {}) {
  T value{};
  if constexpr (!ImmediateCaller<C>) detail::admit_value<C>();
  if constexpr (detail::Is<C, LeaguePort>) {
    return detail::value_from_first_team<T>(caller, detail::OpCode::message,
                                            [&](const auto& port) { return recv<T>(port, from, policy); });
  } else {
    detail::One<T> buffer{&value};
    detail::post<detail::EngineOf<P>>(caller, detail::incoming(buffer, from));
    return detail::shared_result(caller, value);
  }
}

template <Caller C, Buffer In, Buffer Out, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> send_recv(C&& caller, const In& in, int to, Out&& out, int from, P /*policy*/ = {}) {
  return detail::post<detail::EngineOf<P>>(caller, detail::outgoing(in, to), detail::incoming(out, from));
}

/// What arrives replaces what was sent. It starts once earlier messages to `to` and from `from` have ended.
template <Caller C, Buffer Data, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> send_recv(C&& caller, Data&& data, int to, int from, P /*policy*/ = {}) {
  return detail::post<detail::EngineOf<P>>(caller, detail::incoming(data, from, to));
}

/// From `no_rank` it returns `value`.
template <Caller C, Value T, AnyPolicy P = Policy<>>
[[nodiscard]] KOHORT_INLINE T send_recv(C&& caller, const T& value, int to, int from, P /*policy*/ = {}) {
  detail::admit_value<C>();
  T result = value;
  detail::One<T> buffer{&result};
  detail::post<detail::EngineOf<P>>(caller, detail::incoming(buffer, from, to));
  return detail::shared_result(caller, result);
}

/// Arguments for `batch`. They refer to their buffers, so make them in the call.
template <Buffer B>
[[nodiscard]] KOHORT_INLINE detail::Parcel<const B> send_to(int to, const B& data) {
  return detail::outgoing(data, to);
}
template <Buffer B>
[[nodiscard]] KOHORT_INLINE detail::Parcel<std::remove_reference_t<B>> recv_from(int from, B&& data) {
  return detail::incoming(data, from);
}

/// Sends and receives that all progress together, so their order cannot deadlock.
template <Caller C, class... Bs>
  requires(sizeof...(Bs) > 0)
KOHORT_INLINE detail::ResultOf<C> batch(C&& caller, const detail::Parcel<Bs>&... parts) {
  return detail::post<engine::Automatic>(caller, parts...);
}

}  // namespace kohort
