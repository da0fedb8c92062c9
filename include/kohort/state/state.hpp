#pragma once

#include <kohort/execute/messages.hpp>
#include <kohort/state/channel_settings.hpp>
#include <kohort/state/launch_ticket.hpp>
#include <kohort/state/notices.hpp>
#include <kohort/state/owned_memory.hpp>
#include <kohort/state/progress_thread.hpp>
#include <memory>

namespace kohort::detail {

/// One address for each type, with no need for RTTI.
template <class T>
inline constexpr char type_key = 0;

/// What a call from the host can ask of its communicator. It is virtual, so that what does not depend on a call's types
/// is compiled only in the file that connects. It never moves, because kernels hold pointers into it.
class State : public Services, public Membership, public OwnedMemory {
 public:
  Notices<> notices;
  std::shared_ptr<ProgressQueue<>> progress_queue;
  std::unique_ptr<ProgressThread<>> progress_thread;  ///< Null unless the options ask for one.

  [[nodiscard]] virtual Error error(const Fault& fault) const = 0;
  /// The communicator's failure, which ranks on other hosts now hear of.
  virtual Error failure() = 0;
  virtual void throw_failure() = 0;
  /// Refuses a call, which still takes its turn, and throws.
  virtual void throw_refusal(const Signature& signature, const ArgumentError& refusal) = 0;
  /// Gives MPI a turn. True if a notice came.
  virtual bool listen(const Endpoint& endpoint) = 0;

  /// Blocking host calls.
  virtual void run(Channel& channel, const Operation& op, ErasedWork work) = 0;
  virtual void deliver(Channel& channel, std::span<Message> messages, ArgumentError refusal, ErasedWork work) = 0;

  /// Runs `call`, which makes a collective call on one of the host's channels.
  virtual void run_in_turn(const Signature& signature, ErasedWork call) = 0;

  virtual void provide_workspace() = 0;
  /// For the first teams of the host's own kernels.
  virtual void provide_launch_workspace(int teams) = 0;

  /// Whether a host call becomes a kernel. If so, `launch` queues it and returns its ticket.
  [[nodiscard]] virtual bool launches(const Channel& channel, const Operation& op) const = 0;
  virtual std::uint64_t launch(const Operation& op, bool awaited) = 0;
  virtual std::uint64_t launch(std::span<const Message> messages) = 0;
  /// Runs `queue`, which launches a kernel, as a blocking host call.
  virtual void launch_in_turn(const Signature& signature, ErasedWork queue) = 0;
  /// Takes the host's turn for a kernel that is about to be launched.
  virtual LaunchTicket depart(const Signature& signature, int teams, bool awaited) = 0;
  virtual void run_teams(const char* label, int teams, TeamBody body) = 0;
  /// Throws what went wrong in kernels: the communicator's failure, or else the first refusal, once.
  virtual void report_kernels(bool only_own) = 0;

  template <std::invocable Queue>
  void launch_alone(const Signature& signature, const Queue& queue) {
    const auto work = [&](Progress) { queue(); };
    launch_in_turn(signature, ErasedWork::of(work));
  }

  virtual void abort() = 0;
  /// The same from the thread of a call that is half done, before its caller has its buffers back.
  virtual void abandon_call() = 0;

  /// A refusal that takes no turn, because nothing was started.
  [[nodiscard]] Error rejection(const Signature& signature, const ArgumentError& refusal) const {
    return error(Incident{
        .cause = refusal.cause, .rank = rank, .mine = signature, .expected = refusal.expected, .found = refusal.found});
  }
};

}  // namespace kohort::detail
