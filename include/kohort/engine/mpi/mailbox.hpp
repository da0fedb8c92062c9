#pragma once

// The notices on a private MPI communicator, and that communicator's end.

#include <mpi.h>

#include <atomic>
#include <kohort/core/fault.hpp>
#include <kohort/platform/clock.hpp>
#include <list>
#include <mutex>
#include <utility>

namespace kohort::detail {

/// Owns an MPI communicator. One that is freed with a message under way makes MPICH abort, and lets Open MPI deliver
/// the message to a later one. No destructor may wait for that, so the process keeps each mailbox until all its ranks
/// have closed it and every notice is in, and looks whenever it opens or closes one. MPI_Finalize waits for the rest.
class Mailbox {
 public:
  MPI_Comm comm = MPI_COMM_NULL;
  /// If there is one, it ends with `comm`. A failure may leave a collective on it that only some ranks have begun.
  MPI_Comm for_collectives = MPI_COMM_NULL;
  int tag = 32767;  ///< That of notices: the largest, which MPI guarantees to be at least this.
  /// Data may be under way that nobody will receive. If any rank says so, the communicator is never freed.
  std::atomic<bool> troubled{false};

  /// Takes all the memory that it needs, so that `open` cannot fail on one rank alone.
  static std::list<Mailbox> make() {
    static_cast<void>(all());
    return std::list<Mailbox>(1);
  }

  /// Hands what `make` gave to the process, with the communicator to own.
  static Mailbox& open(std::list<Mailbox>& made, MPI_Comm owned) {
    Mailbox& mailbox = made.front();
    mailbox.comm = owned;
    MPI_Comm_set_errhandler(owned, MPI_ERRORS_RETURN);
    int* largest_tag = nullptr;
    int found = 0;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&largest_tag), &found);
    if (found != 0) mailbox.tag = *largest_tag;
    {
      const std::lock_guard lock(all().mutex);
      if (!std::exchange(all().hooked, true)) hook_finalize();
      all().mailboxes.splice(all().mailboxes.end(), made);
    }
    sweep();
    return mailbox;
  }

  /// The owner's last use of it. It calls no MPI.
  void close() { closed_ = true; }

  /// Moves closed mailboxes towards their end, without waiting.
  static void sweep() {
    std::list<Mailbox> ended;
    {
      const std::lock_guard lock(all().mutex);
      std::list<Mailbox>& mailboxes = all().mailboxes;
      for (auto next = mailboxes.begin(); next != mailboxes.end();)
        if (const auto one = next++; one->closed_ && one->wind_down()) ended.splice(ended.end(), mailboxes, one);
    }
    // Outside the lock, because this runs the callbacks of the application's attributes.
    for (Mailbox& mailbox : ended) {
      if (mailbox.anyone_troubled_ != 0 || mailbox.has_message(MPI_ANY_TAG)) continue;
      MPI_Comm_free(&mailbox.comm);
      if (mailbox.for_collectives != MPI_COMM_NULL) MPI_Comm_free(&mailbox.for_collectives);
    }
  }

  [[nodiscard]] bool has_message(int with_tag) const {
    int found = 0;
    return MPI_Iprobe(MPI_ANY_SOURCE, with_tag, comm, &found, MPI_STATUS_IGNORE) == MPI_SUCCESS && found != 0;
  }

  bool receive(Fault& notice) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    return lock && take(notice);
  }

  /// The send is synchronous, so that its end says that the notice is in.
  void send(int rank, const Fault& fault) {
    const std::lock_guard lock(mutex_);
    if (stage_ != Stage::open) return;
    Notice& notice = sent_.emplace_back(Notice{fault, MPI_REQUEST_NULL});
    if (MPI_Issend(&notice.fault, sizeof fault, MPI_BYTE, rank, tag, comm, &notice.request) != MPI_SUCCESS)
      sent_.pop_back();
  }

  void forget_delivered() {
    const std::lock_guard lock(mutex_);
    sent_.remove_if([](Notice& notice) { return has_ended(notice.request); });
  }

 private:
  struct Notice {
    Fault fault;
    MPI_Request request;
  };
  enum class Stage : std::uint8_t { open, delivering, agreeing };

  struct Registry {
    std::mutex mutex;
    std::list<Mailbox> mailboxes;
    bool hooked = false;
  };
  /// Never destroyed, because a static object may hold a communicator.
  KOHORT_PROCESS_WIDE static Registry& all() {
    static auto* registry = new Registry;
    return *registry;
  }

  /// MPI_Finalize starts by deleting the attributes of MPI_COMM_SELF.
  static void hook_finalize() {
    int key = MPI_KEYVAL_INVALID;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, &finalize, &key, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
    MPI_Comm_free_keyval(&key);
  }

  /// Mailboxes that are still open take part too, since other ranks may have closed theirs.
  static int finalize(MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*extra*/) {
    for (const Nanoseconds began = now();; stand_aside(now() - began)) {
      const std::lock_guard lock(all().mutex);
      bool ended = true;
      for (Mailbox& mailbox : all().mailboxes) ended = mailbox.wind_down() && ended;
      if (ended) break;
    }
    sweep();
    return MPI_SUCCESS;
  }

  static bool has_ended(MPI_Request& request) {
    int done = 0;
    return MPI_Test(&request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS || done != 0;
  }

  bool take(Fault& notice) const {
    return has_message(tag) &&
           MPI_Recv(&notice, sizeof notice, MPI_BYTE, MPI_ANY_SOURCE, tag, comm, MPI_STATUS_IGNORE) == MPI_SUCCESS;
  }

  /// A rank joins the reduction once its own notices are in, so when that ends, everybody's are.
  bool wind_down() {
    forget_delivered();
    const std::lock_guard lock(mutex_);
    for (Fault unwanted; take(unwanted);) {
    }
    if (stage_ != Stage::agreeing) {
      stage_ = sent_.empty() ? Stage::agreeing : Stage::delivering;
      if (stage_ == Stage::delivering) return false;
      anyone_troubled_ = troubled ? 1 : 0;
      // By the profiling name, so that a library which serves collectives does not see this one.
      if (PMPI_Iallreduce(MPI_IN_PLACE, &anyone_troubled_, 1, MPI_INT, MPI_MAX, comm, &agreement_) != MPI_SUCCESS)
        anyone_troubled_ = 1;
    }
    return has_ended(agreement_);
  }

  std::atomic<bool> closed_{false};
  std::mutex mutex_;
  std::list<Notice> sent_;
  Stage stage_ = Stage::open;
  int anyone_troubled_ = 0;
  MPI_Request agreement_ = MPI_REQUEST_NULL;
};

}  // namespace kohort::detail
