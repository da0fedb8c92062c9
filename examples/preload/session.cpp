// Each MPI communicator gets its session as an attribute, and frees it when it is freed.

#include "session.hpp"

#include <sched.h>

#include <atomic>
#include <kohort/communicator/bootstrap.hpp>

namespace preload {
namespace {

using kohort::Collective;
using kohort::ErrorCode;

// With idle buffers, one copy by MPI beats two by Kohort from about here on. With busy ones it does so later.
constexpr std::size_t usual_long_block = std::size_t{192} << 10;

/// It moves on whenever a communicator is freed, since MPI may then reuse the handle.
std::atomic<std::uint64_t> generation{1};

/// Looking an attribute up takes as long as a short call does.
struct Recent {
  MPI_Comm comm;
  Session* session;
  std::uint64_t generation;
};
thread_local Recent recent __attribute__((tls_model("initial-exec")));

/// The program's callbacks may make calls on a communicator that is being freed, after its session has gone.
thread_local MPI_Comm being_freed = MPI_COMM_NULL;

int detach(MPI_Comm /*comm*/, int /*key*/, void* session, void* /*extra*/) {
  ++generation;
  delete static_cast<std::shared_ptr<Session>*>(session);
  return MPI_SUCCESS;
}

int attribute_key() {
  static const int key = [] {
    int made = MPI_KEYVAL_INVALID;
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, detach, &made, nullptr);
    return made;
  }();
  return key;
}

/// Kohort's own waits come to sleep between their polls of MPI. These never do, since a peer's one-sided call or
/// message may need this rank at any moment.
class Sleepless final : public detail::Services {
 public:
  explicit Sleepless(Services& usual) : usual_(usual) {}

  bool idle(const detail::Endpoint& endpoint) override {
    const bool shares_core = endpoint.spins == 0;
    if (!usual_.idle(endpoint) && (shares_core || ++polls_ % polls_between_yields == 0)) sched_yield();
    return true;
  }
  bool diagnose(const detail::Endpoint& endpoint, const detail::CallId& call_id, int peer, detail::Nanoseconds waited,
                detail::Fault& fault) override {
    return usual_.diagnose(endpoint, call_id, peer, waited, fault);
  }
  void observe(const detail::Endpoint& endpoint, const detail::CallId& call_id, const char* algorithm,
               detail::Nanoseconds began) override {
    usual_.observe(endpoint, call_id, algorithm, began);
  }

 private:
  static constexpr unsigned polls_between_yields = 16;
  Services& usual_;
  unsigned polls_ = 0;
};

/// A variable such as KOHORT_HOSTS has a label for each rank of the world.
std::vector<int> labels_for(std::span<const int> in_world, const char* name) {
  const detail::Variable<> variable(name);
  std::vector<int> of_world = variable ? variable.labels() : std::vector<int>();
  int size = 0;
  PMPI_Comm_size(MPI_COMM_WORLD, &size);
  if (std::cmp_not_equal(of_world.size(), size)) return of_world;
  std::vector<int> labels;
  for (const int rank : in_world) labels.push_back(of_world[rank]);
  return labels;
}

bool outlives_errors(MPI_Comm comm) {
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  PMPI_Comm_get_errhandler(comm, &handler);
  const bool outlives = handler != MPI_ERRORS_ARE_FATAL;
  PMPI_Errhandler_free(&handler);
  return outlives;
}

/// What a rank brings to a session.
struct Terms {
  std::size_t long_block;  ///< 0 for the usual.
  int first_tag;           ///< Negative if it has none left.
  bool outlives_errors;
  bool has_progress_hook;
};

/// Ranks meet on the program's communicator, where they are in a collective call anyway.
void connect(Session& s, MPI_Comm comm, const std::vector<int>& in_world) {
  const detail::Exchange exchange = [&](const void* mine, void* all, std::size_t bytes) {
    const auto count = static_cast<int>(bytes);
    detail::check_mpi(PMPI_Allgather(mine, count, MPI_BYTE, all, count, MPI_BYTE, comm), "MPI_Allgather");
  };
  std::vector<detail::Vote> votes(s.size);
  std::unique_ptr<detail::State> state;
  detail::Setup("mpi::connect", s.rank, votes, exchange).run([&](const detail::Exchange& everyone) {
    const detail::Variable<> long_block("KOHORT_FORWARD_BYTES");
    const Terms mine{long_block ? std::max<std::size_t>(long_block.bytes(), 1) : 0,
                     reserve_tags(WorldNetwork::tags_each).value_or(-1), outlives_errors(comm), has_progress_hook()};
    std::vector<int> first_tags;
    std::size_t asked = 0;
    for (const Terms& terms : detail::exchange_all(everyone, s.size, mine)) {
      if (terms.first_tag < 0) throw kohort::Error(ErrorCode::unavailable, "a rank has used up MPI's tags");
      first_tags.push_back(terms.first_tag);
      asked = std::max(asked, terms.long_block);
      s.announces_lengths = s.announces_lengths || terms.outlives_errors;
      if (!terms.has_progress_hook) s.requests_forwarded = Reason::no_progress_hook;
    }
    s.long_block = asked != 0 ? asked : usual_long_block;
    s.lengths.resize(s.size);
    s.starts.resize(s.size);
    s.network = std::make_shared<WorldNetwork>(comm, s.rank, in_world, std::move(first_tags));
    kohort::Options options{
        .hosts = labels_for(in_world, "KOHORT_HOSTS"), .pods = labels_for(in_world, "KOHORT_PODS"), .log = false};
    // As in MPI, a rank may keep the others waiting for any time.
    if (!detail::Variable<>("KOHORT_TIMEOUT")) options.timeout = std::chrono::seconds(0);
    state = detail::Bootstrap(s.rank, s.size, everyone, s.network).run(options);
    s.services = std::make_unique<Sleepless>(*state);
  });
  // MPI would have to carry the bytes from inside its own progress engine.
  if (state->host->endpoint.relay != nullptr) s.requests_forwarded = Reason::between_hosts;
  state->locals.services = s.services.get();
  state->host->execute_short = detail::relayed_one_shot(detail::RelayedTags{});
  s.comm = detail::Access::make<Comm>(std::move(state));
}

Reason open(Session& s, MPI_Comm comm) {
  int inter = 0;
  PMPI_Comm_test_inter(comm, &inter);
  if (inter != 0) return Reason::intercommunicator;
  PMPI_Comm_rank(comm, &s.rank);
  PMPI_Comm_size(comm, &s.size);
  if (s.size == 1) return Reason::one_rank;
  const std::vector<int> in_world = ranks_in_world(comm);
  if (std::ranges::count(in_world, MPI_UNDEFINED) != 0) return Reason::other_world;
  try {
    connect(s, comm, in_world);
  } catch (const kohort::Error& error) {
    // Connecting fails on all ranks or on none. Whoever names an engine wants to hear that it cannot be had.
    if (error.code() != ErrorCode::unavailable || detail::Variable<>("KOHORT_ENGINE")) throw;
    return Reason::no_resources;
  }
  return Reason::none;
}

Session* attached_to(MPI_Comm comm) {
  if (private_world() == MPI_COMM_NULL || !detail::mpi_is_running()) throw Forward{Reason::no_world};
  require(comm != MPI_COMM_NULL);
  if (comm == being_freed) throw Forward{Reason::being_freed};
  std::shared_ptr<Session>* attached = nullptr;
  int found = 0;
  require(PMPI_Comm_get_attr(comm, attribute_key(), static_cast<void*>(&attached), &found) == MPI_SUCCESS);
  return found != 0 ? attached->get() : nullptr;
}

[[gnu::noinline]] Session& attach(MPI_Comm comm) {
  const auto session = std::make_shared<Session>();
  session->forwarded = open(*session, comm);
  PMPI_Comm_set_attr(comm, attribute_key(), new std::shared_ptr(session));
  return *session;
}

/// No rank can end such a call without all the others, so ranks that disagree all fail in it.
bool involves_everyone(Collective collective) {
  using enum Collective;
  return collective == barrier || collective == all_reduce || collective == all_gather || collective == all_to_all;
}

int class_of(const kohort::Error& error, const Session& session, Collective collective) {
  // MPI judges counts, types and roots, which leaves Kohort to refuse lengths that differ and buffers that overlap.
  if (error.code() == ErrorCode::invalid_argument)
    return detail::form_of(collective).reduces ? MPI_ERR_BUFFER : MPI_ERR_TRUNCATE;
  const detail::RankStatus& status = *detail::Access::state(session.comm).locals.rank_status;
  if (error.code() != ErrorCode::mismatch || !status.failed()) return MPI_ERR_OTHER;
  const detail::Fault& fault = status.fault();
  constexpr auto count = detail::Signature::count();
  const bool counts_differ = fault.cause == detail::Cause::signature &&
                             op_code_in(fault.mine) == op_code_in(fault.theirs) &&
                             fault.mine.get(count) != fault.theirs.get(count);
  return counts_differ || fault.cause == detail::Cause::length ? MPI_ERR_TRUNCATE : MPI_ERR_OTHER;
}

}  // namespace

// A malformed value is reported when a communicator connects.
const bool keeps_summary = [] {
  try {
    return detail::Variable<>("KOHORT_LOG").flag();
  } catch (const kohort::Error&) {
    return false;
  }
}();

Session* find_session(MPI_Comm comm) {
  const std::uint64_t current = generation.load(std::memory_order_acquire);
  if (recent.comm != comm || recent.generation != current) {
    Session* const session = attached_to(comm);
    if (session == nullptr) return nullptr;
    recent = {comm, session, current};
  }
  return recent.session;
}

Session& session_of(MPI_Comm comm) {
  Session* const session = find_session(comm);
  return session != nullptr ? *session : attach(comm);
}

void finish_requests(Session& session) {
  const bool shares_core = detail::Access::state(session.comm).host->endpoint.spins == 0;
  for (drive_mpi(); session.has_requests(); drive_mpi())
    if (shares_core) sched_yield();
}

WrongLength::WrongLength(std::size_t room, std::size_t sent)
    : std::runtime_error(fmt::format("kohort: ranks disagree on the count: {} bytes were sent for {}", sent, room)),
      code(sent > room ? MPI_ERR_TRUNCATE : MPI_ERR_COUNT) {}

int print_exception(const Session* session, Collective collective) {
  const auto print = [](const std::exception& error, int code) {
    std::fprintf(stderr, "%s\n", error.what());
    return code;
  };
  try {
    throw;
  } catch (const WrongLength& error) {
    return print(error, error.code);
  } catch (const kohort::Error& error) {
    return print(error, session != nullptr ? class_of(error, *session, collective) : MPI_ERR_OTHER);
  } catch (const std::exception& error) {
    return print(error, MPI_ERR_OTHER);
  }
}

Outcome conclude_exception(MPI_Comm comm, Session* session, Collective collective, bool blocking) {
  try {
    throw;
  } catch (const Forward& forward) {
    return {forward.reason};
  } catch (const kohort::Error& error) {
    const bool disagreed = error.code() == ErrorCode::mismatch || error.code() == ErrorCode::invalid_argument;
    if (session != nullptr && disagreed && blocking && involves_everyone(collective))
      session->forwarded = Reason::failed_before;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it is printed next
  }
  const int code = print_exception(session, collective);
  PMPI_Comm_call_errhandler(comm, code);
  return {.code = code};
}

int free_with(int (*end)(MPI_Comm*), MPI_Comm* comm) {
  MPI_Comm outer = std::exchange(being_freed, comm != nullptr ? *comm : MPI_COMM_NULL);
  forget_handles();
  const int result = end(comm);
  being_freed = outer;
  return result;
}

void forget_handles() { ++generation; }

}  // namespace preload
