#include "trial.hpp"

namespace test {

void call_on_host(kohort::Communicator<>& comm, const TrialCall<std::int64_t>& call) { call(comm); }
void call_on_host(kohort::Communicator<>& comm, const TrialCall<std::uint8_t>& call) { call(comm); }
void call_on_host(kohort::Communicator<>& comm, const TrialCall<float>& call) { call(comm); }

}  // namespace test
