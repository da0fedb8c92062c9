#pragma once

// A job is a call that is made of other calls. It has an `Engine` and a `verb`, and takes one Site or two.

#include <kohort/runtime/caller.hpp>

namespace kohort::detail {

/// Runs a job where its caller is. `Arguments` are those that may hold Views.
KOHORT_ANY_CALLEE
template <class... Arguments, class C, class Job>
KOHORT_INLINE ResultOf<C> run_here(C& caller, const Job& job) {
#if !KOHORT_DEVICE_PASS
  if constexpr (Is<C, Communicator>) Access::attach_if_running(caller);
#endif
  return at_site<typename Job::Engine, Arguments...>(caller, Job::verb, job);
}

/// The same with a second caller.
KOHORT_ANY_CALLEE
template <class... Arguments, class C, class Job, class D>
KOHORT_INLINE ResultOf<C> run_here(C& caller, const Job& job, D& other) {
  Status inner;
  const auto nested = [&](Site& first) {
    const auto both = [&](Site& next) {
      if (next.shares_channel_with(first)) static_cast<void>(next.accept({Cause::nested}));
      else job(first, next);
    };
    if constexpr (Is<C, TeamPort>) inner = at_site<typename Job::Engine>(other, Job::verb, both);
    else at_site<typename Job::Engine>(other, Job::verb, both);
  };
  if constexpr (Is<C, TeamPort>) {
    const Status outer = at_site<typename Job::Engine, Arguments...>(caller, Job::verb, nested);
    return outer ? inner : outer;
  } else {
#if !KOHORT_DEVICE_PASS
    Access::attach_if_running(other);
#endif
    at_site<typename Job::Engine, Arguments...>(caller, Job::verb, nested);
  }
}

KOHORT_ANY_CALLEE
template <class... Arguments, class C, class Job, class... D>
KOHORT_INLINE ResultOf<C> run_job(C& caller, const Job& job, D&... other) {
  return run_here<Arguments...>(caller, job, other...);
}

}  // namespace kohort::detail
