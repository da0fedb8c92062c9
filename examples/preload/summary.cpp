#include "summary.hpp"

#include <atomic>
#include <cinttypes>
#include <cstdio>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

namespace preload {
namespace {

std::atomic<std::uint64_t> served_calls;

struct ForwardedCalls {
  std::mutex mutex;
  std::map<std::pair<std::string_view, Reason>, std::uint64_t> counts;
};
/// Never destroyed, because a static object of the program's may finalize MPI.
ForwardedCalls& forwarded_calls() {
  static auto* calls = new ForwardedCalls;
  return *calls;
}

const char* explain(Reason reason) {
  switch (reason) {
    case Reason::none: break;
    case Reason::no_world: return "the library has not seen MPI_Init, or MPI has ended";
    case Reason::intercommunicator: return "an intercommunicator";
    case Reason::one_rank: return "a communicator of one rank";
    case Reason::other_world: return "some ranks are outside MPI_COMM_WORLD";
    case Reason::being_freed: return "the communicator was being freed";
    case Reason::no_resources: return "a rank lacked the resources to connect";
    case Reason::failed_before: return "an earlier call on the communicator failed";
    case Reason::invalid_argument: return "an invalid argument";
    case Reason::unknown_reduction: return "an operator that Kohort lacks for the datatype";
    case Reason::element_size: return "an element that is empty or too large";
    case Reason::named_algorithm: return "an operator that does not commute, under KOHORT_ALGORITHM";
    case Reason::long_blocks: return "long blocks, which MPI copies only once";
    case Reason::not_connected: return "a request before the communicator's first blocking collective";
    case Reason::between_hosts: return "a request between hosts";
    case Reason::no_progress_hook: return "a request, which this MPI has no way to advance";
    case Reason::errors_return: return "a rooted request on a communicator whose errors return";
    case Reason::own_operator: return "a request with the program's own operator";
    case Reason::uneven_request: return "a request with a count for each rank";
    case Reason::persistent: return "a persistent request";
  }
  return "";
}

}  // namespace

void count_call(const char* name, Reason forwarded) {
  if (forwarded == Reason::none) return static_cast<void>(served_calls.fetch_add(1, std::memory_order_relaxed));
  const std::lock_guard lock(forwarded_calls().mutex);
  ++forwarded_calls().counts[{name, forwarded}];
}

void print_summary(int rank) {
  const std::lock_guard lock(forwarded_calls().mutex);
  std::uint64_t total = 0;
  std::string reasons;
  for (const auto& [call, count] : forwarded_calls().counts) {
    total += count;
    reasons += "kohort: rank " + std::to_string(rank) + " forwarded " + std::to_string(count) + " of ";
    reasons.append(call.first).append(": ").append(explain(call.second)).append("\n");
  }
  // One write, so that ranks' lines do not mix.
  std::fprintf(stderr, "kohort: rank %d served %" PRIu64 " calls and forwarded %" PRIu64 "\n%s", rank,
               served_calls.load(), total, reasons.c_str());
}

}  // namespace preload
