#pragma once

// A communicator's traffic between hosts, on tags of the private world. Each rank picks the tags on which it receives,
// so threads that connect different communicators at once have nothing to agree on.

#include <kohort/engine/mpi/collectives.hpp>
#include <kohort/engine/relay/proxy_progress.hpp>

#include "progress_hook.hpp"
#include "world.hpp"

namespace preload {

namespace detail = kohort::detail;

class WorldNetwork final : public detail::Network, public std::enable_shared_from_this<WorldNetwork> {
 public:
  /// Also the transport of Kohort's relay. A `peer` is a rank of the program's communicator.
  struct Carrier {
    using Ticket = MPI_Request;
    std::shared_ptr<const WorldNetwork> network;

    [[nodiscard]] Ticket send(int peer, int tag, std::span<const std::byte> bytes) const {
      Ticket ticket = MPI_REQUEST_NULL;
      detail::check_mpi(PMPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, network->in_world_[peer],
                                   network->first_tags_[peer] + tag, private_world(), &ticket),
                        "MPI_Isend");
      return ticket;
    }
    [[nodiscard]] Ticket receive(int peer, int tag, std::span<std::byte> room) const {
      Ticket ticket = MPI_REQUEST_NULL;
      detail::check_mpi(PMPI_Irecv(room.data(), static_cast<int>(room.size()), MPI_BYTE, network->in_world_[peer],
                                   network->own_first_tag_ + tag, private_world(), &ticket),
                        "MPI_Irecv");
      return ticket;
    }
    static bool done(Ticket& ticket) {
      int ended = 0;
      detail::check_mpi(PMPI_Test(&ticket, &ended, MPI_STATUS_IGNORE), "MPI_Test");
      return ended != 0;
    }
    static void withdraw(Ticket& ticket) { PMPI_Cancel(&ticket); }
    static bool is_usable() { return detail::mpi_is_running(); }
    static bool cancel(Ticket& ticket) {
      if (!is_usable()) return true;
      int ended = 0;
      if (ticket != MPI_REQUEST_NULL) PMPI_Cancel(&ticket);
      PMPI_Test(&ticket, &ended, MPI_STATUS_IGNORE);
      if (ended == 0) PMPI_Request_free(&ticket);
      return ended != 0;
    }
  };

  static constexpr int notice_tag = detail::LongRelay<Carrier>::tags;
  static constexpr int long_block_tag = notice_tag + 1;
  static constexpr int tags_each = long_block_tag + 1;

  WorldNetwork(MPI_Comm comm, int rank, std::vector<int> in_world, std::vector<int> first_tags)
      : comm_(comm),
        in_world_(std::move(in_world)),
        first_tags_(std::move(first_tags)),
        own_first_tag_(first_tags_[rank]) {}

  [[nodiscard]] Carrier carrier() const { return {shared_from_this()}; }

  std::unique_ptr<detail::Relay> relay(Use /*always the host's*/) override {
    return std::make_unique<detail::LongRelay<Carrier>>(carrier());
  }

  /// They run on the program's communicator, inside the program's own collective call.
  std::unique_ptr<detail::NetworkCollectives> collectives(const std::function<void()>& meet) override {
    meet();
    return std::make_unique<detail::MpiCollectives>(shared_from_this(), comm_);
  }

  // MPI splits the program's communicators, and each part connects anew.
  std::shared_ptr<Network> split(std::span<const int>, int, const std::function<void()>&) override { indivisible(); }
  int reserve_tags() override { indivisible(); }
  std::shared_ptr<Network> borrow(std::span<const int>, int) override { indivisible(); }
  [[nodiscard]] bool is_borrowed() const override { return false; }

  /// Kohort runs only inside one of the program's MPI calls.
  [[nodiscard]] bool may_call(bool /*in_kernel*/) const override { return detail::mpi_is_running(); }
  [[nodiscard]] bool safe_at_any_time() const override { return detail::mpi_is_running(); }
  [[nodiscard]] bool multithreaded() const override {
    int level = MPI_THREAD_SINGLE;
    PMPI_Query_thread(&level);
    return level == MPI_THREAD_MULTIPLE;
  }
  [[nodiscard]] int tags() const override { return notice_tag; }
  [[nodiscard]] bool takes_device_memory() const override { return false; }

  bool poll(bool /*in_kernel*/, detail::Fault& notice) override {
    if (is_inside_hook()) return false;
    const int tag = own_first_tag_ + notice_tag;
    int found = 0;
    PMPI_Iprobe(MPI_ANY_SOURCE, tag, private_world(), &found, MPI_STATUS_IGNORE);
    return found != 0 && PMPI_Recv(&notice, sizeof notice, MPI_BYTE, MPI_ANY_SOURCE, tag, private_world(),
                                   MPI_STATUS_IGNORE) == MPI_SUCCESS;
  }

  /// MPI_Comm_free is collective, so nobody needs a farewell, and a correct program leaves no message behind.
  void notify(std::span<const int> ranks, const detail::Fault& fault) noexcept override {
    if (detail::is_farewell(fault) || !detail::mpi_is_running()) return;
    // Never freed: nothing says when the last rank has taken it, if that ever does.
    const auto* const kept = new (std::nothrow) detail::Fault(fault);
    if (kept == nullptr) return;
    for (const int rank : ranks)
      if (MPI_Request request = MPI_REQUEST_NULL;
          PMPI_Isend(kept, sizeof fault, MPI_BYTE, in_world_[rank], first_tags_[rank] + notice_tag, private_world(),
                     &request) == MPI_SUCCESS)
        PMPI_Request_free(&request);
  }

 private:
  [[noreturn]] static void indivisible() {
    throw kohort::Error(kohort::ErrorCode::invalid_state, "the preload library's communicators are split by MPI");
  }

  MPI_Comm comm_;
  std::vector<int> in_world_;
  std::vector<int> first_tags_;
  int own_first_tag_;
};

}  // namespace preload
