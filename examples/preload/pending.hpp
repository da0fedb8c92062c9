#pragma once

// A non-blocking call under way: what lies behind the generalized request that the program gets.

#include <optional>

#include "progress_hook.hpp"
#include "split_call.hpp"

namespace preload {

class Pending final : public Polled {
 public:
  Pending(Session& session, kohort::Collective collective)
      : session_(session.shared_from_this()), collective_(collective) {}
  ~Pending() override {
    if (own_type_ != MPI_DATATYPE_NULL) PMPI_Type_free(&own_type_);
  }

  Side& input(const void* buffer, MPI_Count count, MPI_Datatype type, int blocks = 1) {
    return in_.emplace(buffer, count, type, blocks);
  }

  /// The program may free the type before the output is unpacked.
  Side& output(void* buffer, MPI_Count count, MPI_Datatype type, int blocks = 1) {
    Datatype kept = checked_type(type);
    if (!kept.dense && combiner_of(type) != MPI_COMBINER_NAMED) {
      // MPI_Type_dup would call the program's callbacks for attributes.
      detail::check_mpi(PMPI_Type_contiguous(1, type, &own_type_), "MPI_Type_contiguous");
      PMPI_Type_commit(&own_type_);
      kept.handle = own_type_;
    }
    return out_.emplace(buffer, count, kept, blocks);
  }

  /// Where Kohort leaves a result that is then copied to the output, if there is one.
  Bytes detour(std::size_t bytes) { return detour_.take(bytes); }

  /// Starts one of Kohort's requests.
  using Begin = kohort::Request (*)(Session&, PackedCall&);

  /// Takes its place behind the session's other requests. `fits` is false for buffers that `begin` will refuse.
  template <kohort::CollectiveTag Tag>
  void queue(const PackedCall& call, bool fits, Begin begin) {
    call_ = call;
    begin_ = begin;
    if (fits && SplitCall::suits(*detail::Access::state(session_->comm).host, Tag::id, call.count * call.element_bytes))
      advance_split_ = &SplitCall::advance<Tag>;
    place_ = session_->requests_started++;
  }

  bool poll() noexcept override {
    if (session_->requests_ended.load(std::memory_order_acquire) != place_) return false;
    try {
      if (!advance()) return false;
      if (out_) {
        std::ranges::copy(detour_.span(), out_->bytes().begin());
        out_->write();
      }
    } catch (...) {
      code = print_exception(session_.get(), collective_);
    }
    session_->requests_ended.store(place_ + 1, std::memory_order_release);
    return true;
  }

 private:
  bool advance() {
    if (advance_split_ != nullptr) return (split_.*advance_split_)(detail::Access::state(session_->comm), call_);
    if (!request_) request_ = begin_(*session_, call_);
    return request_->test();
  }

  std::shared_ptr<Session> session_;
  kohort::Collective collective_;
  std::uint64_t place_ = 0;
  PackedCall call_{};
  bool (SplitCall::*advance_split_)(detail::State&, const PackedCall&) = nullptr;
  SplitCall split_;
  Begin begin_ = nullptr;
  std::optional<kohort::Request> request_;
  MPI_Datatype own_type_ = MPI_DATATYPE_NULL;
  std::optional<Side> in_;
  std::optional<Side> out_;
  Scratch<> detour_;
};

/// Unless `objection(session)` gives a reason, `describe(session, pending)` queues the call.
template <std::invocable<Session&> Objection, std::invocable<Session&, Pending&> Describe>
Outcome start(MPI_Comm comm, kohort::Collective collective, MPI_Request* request, const Objection& objection,
              const Describe& describe) {
  Session* session = nullptr;
  try {
    // Connecting waits for the other ranks, which such a call may not.
    if (session = find_session(comm); session == nullptr) return {Reason::not_connected};
    if (session->forwarded != Reason::none) return {session->forwarded};
    if (session->requests_forwarded != Reason::none) return {session->requests_forwarded};
    require(request != nullptr);
    if (const Reason reason = objection(*session); reason != Reason::none) return {reason};
    *request = MPI_REQUEST_NULL;
    auto pending = std::make_unique<Pending>(*session, collective);
    describe(*session, *pending);
    *request = start_polling(std::move(pending));
    return {};
  } catch (...) {
    return conclude_exception(comm, session, collective, false);
  }
}

}  // namespace preload
