#pragma once

#include <dlfcn.h>
#include <fmt/format.h>
#include <mpi.h>

#include <kohort/core/error.hpp>
#include <kohort/engine/network.hpp>
#include <kohort/engine/relay/proxy_progress.hpp>
#include <list>
#include <memory>
#include <mutex>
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
  /// Takes ownership.
  explicit MpiNetwork(MPI_Comm comm) : comm_(comm) {
    MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN);
    MPI_Query_thread(&thread_level_);
    int* largest_tag = nullptr;
    int found = 0;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&largest_tag), &found);
    if (found != 0) notice_tag_ = *largest_tag;
  }
  MpiNetwork(const MpiNetwork&) = delete;
  MpiNetwork& operator=(const MpiNetwork&) = delete;

  /// After trouble, messages may still be under way. The communicator is then kept, so that MPI cannot
  /// deliver them to a later one that reuses its context.
  ~MpiNetwork() override {
    if (!mpi_is_running()) return;
    for (Notice& notice : *notices_) MPI_Request_free(&notice.request);
    if (!notices_->empty())
      static_cast<void>(notices_.release());  // NOLINT(bugprone-unused-return-value): MPI may still read them
    if (!troubled_) MPI_Comm_free(&comm_);
  }

  std::unique_ptr<Relay> relay(int first_tag) override {
    return std::make_unique<ProxyProgress<Carrier>>(Carrier{shared_from_this(), first_tag});
  }

  std::shared_ptr<Network> split(int colour, int key) override {
    MPI_Comm part = MPI_COMM_NULL;
    check_mpi(MPI_Comm_split(comm_, colour, key, &part), "MPI_Comm_split");
    return std::make_shared<MpiNetwork>(part);
  }

  [[nodiscard]] bool multithreaded() const override { return thread_level_ == MPI_THREAD_MULTIPLE; }
  [[nodiscard]] bool safe_at_any_time() const override {
    return thread_level_ != MPI_THREAD_SERIALIZED && may_call(true);
  }
  [[nodiscard]] int tags() const override { return notice_tag_; }

  /// Open MPI and MPICH say so through extensions, which other libraries lack.
  [[nodiscard]] bool takes_device_memory() const override {
    for (const char* name : {"MPIX_Query_cuda_support", "MPIX_Query_rocm_support", "MPIX_Query_hip_support"})
      if (void* query = dlsym(RTLD_DEFAULT, name); query != nullptr && reinterpret_cast<int (*)()>(query)() != 0)
        return true;
    return false;
  }

  bool poll(bool in_kernel, Fault& notice) override {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || !may_call(in_kernel)) return false;
    int found = 0;
    MPI_Status status;
    if (MPI_Iprobe(MPI_ANY_SOURCE, notice_tag_, comm_, &found, &status) != MPI_SUCCESS || found == 0) return false;
    return MPI_Recv(&notice, sizeof notice, MPI_BYTE, status.MPI_SOURCE, notice_tag_, comm_, MPI_STATUS_IGNORE) ==
           MPI_SUCCESS;
  }

  void notify(std::span<const int> ranks, const Fault& fault) noexcept override {
    const std::lock_guard lock(mutex_);
    if (!may_call(false)) return;
    notices_->remove_if([](Notice& notice) {
      int done = 0;
      return MPI_Test(&notice.request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS || done != 0;
    });
    for (const int rank : ranks) {
      troubled_ = true;
      Notice& notice = notices_->emplace_back(Notice{fault, MPI_REQUEST_NULL});
      if (MPI_Isend(&notice.fault, sizeof fault, MPI_BYTE, rank, notice_tag_, comm_, &notice.request) != MPI_SUCCESS)
        notices_->pop_back();
    }
  }

 private:
  struct Notice {
    Fault fault;
    MPI_Request request;
  };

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
      network->troubled_ = true;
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

  MPI_Comm comm_;
  int thread_level_ = MPI_THREAD_SINGLE;
  int notice_tag_ = 32767;  // the least that MPI guarantees
  bool troubled_ = false;
  std::mutex mutex_;
  std::unique_ptr<std::list<Notice>> notices_ = std::make_unique<std::list<Notice>>();
};

}  // namespace kohort::detail
