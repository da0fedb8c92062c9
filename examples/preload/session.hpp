#pragma once

// What the library keeps for each of the program's communicators, and how a call finds it.

#include <atomic>
#include <kohort/collective/caller.hpp>

#include "calls.hpp"
#include "network.hpp"

namespace preload {

using Comm = kohort::Communicator<>;

/// Its communicator keeps it, and so does each request that is under way.
struct Session : std::enable_shared_from_this<Session> {
  Reason forwarded = Reason::none;           ///< If there is one, it holds for every call, and the rest may be empty.
  Reason requests_forwarded = Reason::none;  ///< The same for non-blocking calls.
  int rank = 0;
  int size = 0;
  /// Some rank would outlive an error, so a rooted call's senders say first how much they send.
  bool announces_lengths = false;
  std::size_t long_block = 0;        ///< From this many bytes on, some calls leave a block to MPI.
  std::vector<std::size_t> lengths;  ///< Room for one from each rank, as is the next.
  std::vector<std::size_t> starts;
  std::shared_ptr<WorldNetwork> network;
  std::unique_ptr<detail::Services> services;
  Comm comm;
  /// Requests run one at a time. Any thread may poll the first that has not ended, and it alone uses `comm`.
  std::uint64_t requests_started = 0;
  std::atomic<std::uint64_t> requests_ended = 0;

  [[nodiscard]] bool has_requests() const { return requests_ended.load(std::memory_order_acquire) != requests_started; }
};

/// The first call on a communicator is collective.
Session& session_of(MPI_Comm comm);
/// Null before that call. It waits for nobody.
Session* find_session(MPI_Comm comm);

/// A blocking call comes after them.
void finish_requests(Session& session);

/// Thrown before anything has been done, to leave a call to MPI. That also reports an invalid argument in its own way.
struct Forward {
  Reason reason;
};

/// A rank was sent another length than it has room for. The call has ended, and the communicator is sound.
struct WrongLength : std::runtime_error {
  int code;
  WrongLength(std::size_t room, std::size_t sent);
};

/// Prints the error that is being handled, and returns MPI's class for it.
int print_exception(const Session* session, kohort::Collective collective);

/// Makes an outcome of the exception that is being handled. An error goes to the communicator's handler, which by
/// default ends the program.
Outcome conclude_exception(MPI_Comm comm, Session* session, kohort::Collective collective, bool blocking);

/// Runs `serve(session)`, which may return a reason for having done nothing.
template <std::invocable<Session&> Serve>
Outcome interpose(MPI_Comm comm, kohort::Collective collective, const Serve& serve) {
  Session* session = nullptr;
  try {
    session = &session_of(comm);
    if (session->forwarded != Reason::none) return {session->forwarded};
    if (session->has_requests()) [[unlikely]]
      finish_requests(*session);
    if constexpr (std::is_void_v<decltype(serve(*session))>) return serve(*session), Outcome{};
    else return {serve(*session)};
  } catch (...) {
    return conclude_exception(comm, session, collective, true);
  }
}

inline void require(bool valid) {
  if (!valid) throw Forward{Reason::invalid_argument};
}

inline std::size_t checked_count(MPI_Count count) {
  require(count >= 0);
  return static_cast<std::size_t>(count);
}

inline bool is_root(const Session& session, int root) {
  require(root >= 0 && root < session.size);
  return root == session.rank;
}

}  // namespace preload
