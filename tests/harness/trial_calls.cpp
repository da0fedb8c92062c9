#include "trial.hpp"

namespace test {

void call_on_host(kohort::Communicator<>& comm, const TrialCall<std::int64_t>& call) { call(comm); }
void call_on_host(kohort::Communicator<>& comm, const TrialCall<std::uint8_t>& call) { call(comm); }
void call_on_host(kohort::Communicator<>& comm, const TrialCall<float>& call) { call(comm); }

void call_in_kernel(const kohort::Port<>& port, const TrialCall<std::int64_t, DeviceMemory>& call) {
  Kokkos::parallel_for("trial", port.policy(), KOKKOS_LAMBDA(const kohort::Port<>::Team& team) { call(port(team)); });
}

void call_later(kohort::Communicator<>& comm, Way way, const TrialCall<std::int64_t>& call) {
  if (way == Way::request) {
    call(comm.async()).wait();
  } else {
    kohort::Plan plan(comm);
    call(plan);
    plan.run();
  }
}

}  // namespace test
