#pragma once

// What the library keeps for each of the program's communicators, and how a call finds it.

#include <kohort/collective/caller.hpp>

#include "calls.hpp"
#include "network.hpp"

namespace preload {

using Comm = kohort::Communicator<>;

struct Session {
  Reason forwarded = Reason::none;  ///< If there is one, it holds for every call, and the rest may be empty.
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
};

/// The first call on a communicator is collective.
Session& session_of(MPI_Comm comm);

/// Thrown before anything has been done, to leave a call to MPI. That also reports an invalid argument in its own way.
struct Forward {
  Reason reason;
};

/// A rank was sent another length than it has room for. The call has ended, and the communicator is sound.
struct WrongLength : std::runtime_error {
  int code;
  WrongLength(std::size_t room, std::size_t sent);
};

/// Makes an outcome of the exception that is being handled. An error goes to the communicator's handler, which by
/// default ends the program.
Outcome conclude_exception(MPI_Comm comm, Session* session, kohort::Collective collective);

/// Runs `serve(session)`, which may return a reason for having done nothing.
template <std::invocable<Session&> Serve>
Outcome interpose(MPI_Comm comm, kohort::Collective collective, const Serve& serve) {
  Session* session = nullptr;
  try {
    session = &session_of(comm);
    if (session->forwarded != Reason::none) return {session->forwarded};
    if constexpr (std::is_void_v<decltype(serve(*session))>) return serve(*session), Outcome{};
    else return {serve(*session)};
  } catch (...) {
    return conclude_exception(comm, session, collective);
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
