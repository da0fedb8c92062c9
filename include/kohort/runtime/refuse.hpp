#pragma once

#include <kohort/core/shape.hpp>
#include <kohort/runtime/caller.hpp>

namespace kohort::detail {

/// Refuses a call that is made of other calls, before the first of them. It takes one turn. On the host it
/// throws; in a kernel the whole team calls it with the same refusal.
KOHORT_ANY_CALLEE
template <Caller C>
KOKKOS_FUNCTION ResultOf<C> refuse([[maybe_unused]] C& caller, Verb verb, [[maybe_unused]] const Refusal& refusal) {
  [[maybe_unused]] const Signature signature = signature_of(verb);
  if constexpr (Is<C, TeamPort>) {
    if (Access::stray_of(caller) > 0) return stray_call(caller, signature);
    Station& station = Access::station(caller);
    const Crew crew(Access::team(caller), station.mailbox);
    crew.sync();
    return conclude_in_kernel(station, crew,
                              crew.leads() ? refuse_in_kernel(station, signature, refusal) : ErrorCode::none);
  } else {
#if !KOHORT_DEVICE_PASS
    if constexpr (Is<C, Communicator>) Access::state(caller).throw_refusal(signature, refusal);
    else return defer(caller, Access::state(Access::communicator(caller)), nullptr, signature, refusal);
#endif
    return ResultOf<C>();
  }
}

}  // namespace kohort::detail
