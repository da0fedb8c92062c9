#pragma once

// A job is a call that is made of other calls. It has an `Engine` and a `verb`, and takes one Site or two.

#include <kohort/collective/caller.hpp>

namespace kohort::detail {

/// Runs a job where its caller is. `Arguments` are those that may hold Views.
KOHORT_ANY_CALLEE
template <class... Arguments, class C, class Job>
KOHORT_INLINE ResultOf<C> run_here(C& caller, const Job& job) {
  if constexpr (Is<C, Communicator>) {
    static_assert(
        (on_host<Arguments> && ...),
        "kohort: a tiled call from the host has its tiles on the host; for device Views, make it in a kernel");
#if !KOHORT_DEVICE_PASS
    Access::attach_if_running(caller);
#endif
  }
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

template <class Job>
struct LaunchedJob {
  Job job;

  KOKKOS_FUNCTION void operator()(Station& station, Crew& crew, Part part) const {
    Site site(station, crew, part);
    job(site);
  }
};

template <class Job>
struct LaunchedJobOfTwo {
  Job job;
  Departure other;

  KOKKOS_FUNCTION void operator()(Station& station, Crew& crew, Part part) const {
    Crew again = crew;
    Station& next = other.board(part.index, again);
    Site first(station, crew, part);
    Site site(next, again, part);
    job(first, site);
    other.alight(next, again);
  }
};

template <class Space, class Job>
void launch_job(const Job& job, State& state) {
  state.launch_alone(signature_of(Job::verb), [&] {
    launch<Space>(state, "kohort::fused", state.depart(signature_of(Job::verb), state.own_teams()),
                  LaunchedJob<Job>{job});
  });
}

/// The kernel is on the first communicator's instance.
template <class Space, class Job>
void launch_job(const Job& job, State& state, State& other) {
  const Signature signature = signature_of(Job::verb);
  if (&state == &other) throw state.rejection(signature, {Cause::nested});
  // An error of one communicator must not pass through the other's call, which it would abort.
  std::exception_ptr problem;
  other.launch_alone(signature, [&] {
    try {
      state.launch_alone(signature, [&] {
        const int teams = lesser(state.own_teams(), other.own_teams());
        launch<Space>(state, "kohort::fused", state.depart(signature, teams),
                      LaunchedJobOfTwo<Job>{job, other.depart(signature, teams)});
      });
    } catch (const Error&) {
      problem = std::current_exception();
    }
  });
  if (problem) std::rethrow_exception(problem);
}

template <class... Arguments, class Space, class Job, class... D>
void run_from_host(Communicator<Space>& comm, const Job& job, D&... other) {
  if constexpr ((on_host<Arguments> && ...)) {
    run_here<Arguments...>(comm, job, other...);
  } else {
    admit_engine_to_kernel<typename Job::Engine>();
    // One kernel uses both communicators' channels. Unless they share a queue, the host must keep the order.
    const bool apart = (!is_same_instance(comm.space(), other.space()) || ...);
    if (apart) (order_after_kernels(other), ...);
    launch_job<Space>(job, enter<Arguments...>(comm), Access::state(other)...);
    if (apart) order_after_kernels(comm);
  }
}

/// A host call on device Views becomes a kernel whose teams share the job.
KOHORT_ANY_CALLEE
template <class... Arguments, class C, class Job, class... D>
KOHORT_INLINE ResultOf<C> run_job(C& caller, const Job& job, D&... other) {
  if constexpr (Is<C, TeamPort>) return run_here<Arguments...>(caller, job, other...);
  else run_from_host<Arguments...>(caller, job, other...);
}

}  // namespace kohort::detail
