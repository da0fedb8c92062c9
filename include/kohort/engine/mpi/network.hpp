#pragma once

#include <dlfcn.h>
#include <fmt/format.h>
#include <mpi.h>

#include <kohort/core/error.hpp>
#include <kohort/engine/mpi/mailbox.hpp>
#include <kohort/engine/network.hpp>
#include <kohort/engine/relay/proxy_progress.hpp>
#include <list>
#include <memory>
#include <thread>

namespace kohort::detail {

inline void check_mpi(int result, const char* function) {
  if (result == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  MPI_Error_string(result, text, &length);
  throw Error(ErrorCode::unavailable, fmt::format("{} failed: {}", function, text));
}

inline bool mpi_is_running() {
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  return started != 0 && ended == 0;
}

/// A private MPI communicator, so that our traffic never meets the application's.
class MpiNetwork final : public Network, public std::enable_shared_from_this<MpiNetwork> {
 public:
  MpiNetwork() { MPI_Query_thread(&thread_level_); }
  MpiNetwork(const MpiNetwork&) = delete;
  MpiNetwork& operator=(const MpiNetwork&) = delete;

  ~MpiNetwork() override {
    if (mailbox_ == nullptr) return;
    mailbox_->close();
    if (may_call(false)) Mailbox::sweep();
  }

  /// Takes ownership. It comes before any other call, and takes no memory.
  void open(MPI_Comm comm) {
    comm_ = comm;
    mailbox_ = &Mailbox::open(unopened_, comm);
  }

  std::unique_ptr<Relay> relay(int first_tag) override {
    return std::make_unique<ProxyProgress<Carrier>>(Carrier{shared_from_this(), first_tag});
  }

  std::shared_ptr<Network> split(int colour, int key, const std::function<void()>& meet) override {
    auto network = std::make_shared<MpiNetwork>();
    meet();
    MPI_Comm part = MPI_COMM_NULL;
    check_mpi(MPI_Comm_split(comm_, colour, key, &part), "MPI_Comm_split");
    network->open(part);
    return network;
  }

  [[nodiscard]] bool multithreaded() const override { return thread_level_ == MPI_THREAD_MULTIPLE; }
  [[nodiscard]] bool safe_at_any_time() const override {
    return thread_level_ != MPI_THREAD_SERIALIZED && may_call(true);
  }
  [[nodiscard]] int tags() const override { return mailbox_->tag; }

  /// Open MPI and MPICH say so through extensions, which other libraries lack.
  [[nodiscard]] bool takes_device_memory() const override {
    for (const char* name : {"MPIX_Query_cuda_support", "MPIX_Query_rocm_support", "MPIX_Query_hip_support"})
      if (void* query = dlsym(RTLD_DEFAULT, name); query != nullptr && reinterpret_cast<int (*)()>(query)() != 0)
        return true;
    return false;
  }

  bool poll(bool in_kernel, Fault& notice) override { return may_call(in_kernel) && mailbox_->receive(notice); }

  void notify(std::span<const int> ranks, const Fault& fault) noexcept override {
    if (!is_farewell(fault)) mailbox_->troubled = true;
    if (!may_call(false)) return;
    mailbox_->forget_delivered();
    try {
      for (const int rank : ranks) mailbox_->send(rank, fault);
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the rest learn by the timeout
    }
  }

 private:
  struct Carrier {
    using Ticket = MPI_Request;
    std::shared_ptr<MpiNetwork> network;
    int first_tag;

    [[nodiscard]] Ticket send(int peer, int tag, std::span<const std::byte> bytes) const {
      Ticket ticket = MPI_REQUEST_NULL;
      check_mpi(MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, peer, first_tag + tag, network->comm_,
                          &ticket),
                "MPI_Isend");
      return ticket;
    }
    [[nodiscard]] Ticket receive(int peer, int tag, std::span<std::byte> room) const {
      Ticket ticket = MPI_REQUEST_NULL;
      check_mpi(MPI_Irecv(room.data(), static_cast<int>(room.size()), MPI_BYTE, peer, first_tag + tag, network->comm_,
                          &ticket),
                "MPI_Irecv");
      return ticket;
    }
    static bool done(Ticket& ticket) {
      int ended = 0;
      check_mpi(MPI_Test(&ticket, &ended, MPI_STATUS_IGNORE), "MPI_Test");
      return ended != 0;
    }
    bool cancel(Ticket& ticket) const {
      if (!mpi_is_running()) return true;
      network->mailbox_->troubled = true;
      int ended = 0;
      if (ticket != MPI_REQUEST_NULL) MPI_Cancel(&ticket);
      MPI_Test(&ticket, &ended, MPI_STATUS_IGNORE);
      if (ended == 0) MPI_Request_free(&ticket);
      return ended != 0;
    }
  };

  /// Under MPI_THREAD_SERIALIZED a host call counts as an MPI call, which the application serialises.
  [[nodiscard]] bool may_call(bool in_kernel) const {
    if (!mpi_is_running()) return false;
    if (multithreaded() || (thread_level_ == MPI_THREAD_SERIALIZED && !in_kernel)) return true;
    int main = 0;
    MPI_Is_thread_main(&main);
    return main != 0;
  }

  MPI_Comm comm_ = MPI_COMM_NULL;
  int thread_level_ = MPI_THREAD_SINGLE;
  std::list<Mailbox> unopened_ = Mailbox::make();
  Mailbox* mailbox_ = nullptr;
};

}  // namespace kohort::detail
