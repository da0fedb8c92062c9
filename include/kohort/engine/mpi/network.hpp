#pragma once

#include <dlfcn.h>
#include <mpi.h>

#include <algorithm>
#include <kohort/engine/mpi/collectives.hpp>
#include <kohort/engine/mpi/mailbox.hpp>
#include <kohort/engine/network.hpp>
#include <kohort/engine/relay/proxy_progress.hpp>
#include <list>
#include <memory>
#include <thread>

namespace kohort::detail {

/// A private MPI communicator, so that our traffic never meets the application's; or some ranks and tags of one.
class MpiNetwork final : public Network, public std::enable_shared_from_this<MpiNetwork> {
 public:
  MpiNetwork() : unopened_(Mailbox::make()) { MPI_Query_thread(&thread_level_); }
  MpiNetwork(const std::shared_ptr<MpiNetwork>& owner, std::vector<int> ranks, int first_tag)
      : comm_(owner->comm_),
        thread_level_(owner->thread_level_),
        mailbox_(owner->mailbox_),
        owner_(owner),
        ranks_(std::move(ranks)),
        first_tag_(first_tag) {}
  MpiNetwork(const MpiNetwork&) = delete;
  MpiNetwork& operator=(const MpiNetwork&) = delete;

  ~MpiNetwork() override {
    if (mailbox_ == nullptr || owner_) return;
    mailbox_->close();
    if (may_call(false)) Mailbox::sweep();
  }

  /// Takes ownership. It comes before any other call, and takes no memory.
  void open(MPI_Comm comm) {
    comm_ = comm;
    MPI_Comm_rank(comm, &rank_);
    MPI_Comm_size(comm, &size_);
    mailbox_ = &Mailbox::open(unopened_, comm);
  }

  std::unique_ptr<Relay> relay(Use use) override {
    if (use == Use::port) return std::make_unique<ProxyProgress<Carrier>>(Carrier{shared_from_this(), 0});
    return std::make_unique<LongRelay<Carrier>>(
        Carrier{shared_from_this(), first_tag_ + (use == Use::host ? 0 : LongRelay<Carrier>::tags)});
  }

  std::shared_ptr<Network> split(std::span<const int> members, int rank, const std::function<void()>& meet) override {
    auto network = std::make_shared<MpiNetwork>();
    const std::vector<int> ranks = owners_ranks(members);
    meet();
    MPI_Comm part = MPI_COMM_NULL;
    if (owner_) create_group(ranks, part);
    else check_mpi(MPI_Comm_split(comm_, members.front(), rank, &part), "MPI_Comm_split");
    network->open(part);
    return network;
  }

  /// Each of the owner's ranks has its own series, and uses no tag twice: a stray message then meets nobody.
  [[nodiscard]] int reserve_tags() override {
    if (owner_) return owner_->reserve_tags();
    const std::int64_t first = (++reservations_ * size_ + rank_) * tags_each;
    return first + tags_each <= tags() ? static_cast<int>(first) : -1;
  }

  [[nodiscard]] std::shared_ptr<Network> borrow(std::span<const int> members, int first_tag) override {
    return std::make_shared<MpiNetwork>(owner_ ? owner_ : shared_from_this(), owners_ranks(members), first_tag);
  }
  [[nodiscard]] bool is_borrowed() const override { return owner_ != nullptr; }

  std::unique_ptr<NetworkCollectives> collectives(const std::function<void()>& meet) override {
    auto made = std::make_unique<MpiCollectives>(shared_from_this(), mailbox_->for_collectives);
    meet();
    check_mpi(MPI_Comm_split(comm_, 0, 0, &mailbox_->for_collectives), "MPI_Comm_split");
    return made;
  }

  /// Under MPI_THREAD_SERIALIZED a host call counts as an MPI call, which the application serialises.
  [[nodiscard]] bool may_call(bool in_kernel) const override {
    if (!mpi_is_running()) return false;
    if (multithreaded() || (thread_level_ == MPI_THREAD_SERIALIZED && !in_kernel)) return true;
    int main = 0;
    MPI_Is_thread_main(&main);
    return main != 0;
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

  bool poll(bool in_kernel, Fault& notice) override {
    if (!may_call(in_kernel)) return false;
    if (!owner_) return mailbox_->receive(notice);
    static_cast<void>(mailbox_->has_message(mailbox_->tag));  // the notices are the owner's
    return false;
  }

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
      check_mpi(MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, network->owners_rank(peer),
                          first_tag + tag, network->comm_, &ticket),
                "MPI_Isend");
      return ticket;
    }
    [[nodiscard]] Ticket receive(int peer, int tag, std::span<std::byte> room) const {
      Ticket ticket = MPI_REQUEST_NULL;
      check_mpi(MPI_Irecv(room.data(), static_cast<int>(room.size()), MPI_BYTE, network->owners_rank(peer),
                          first_tag + tag, network->comm_, &ticket),
                "MPI_Irecv");
      return ticket;
    }
    static bool done(Ticket& ticket) {
      int ended = 0;
      check_mpi(MPI_Test(&ticket, &ended, MPI_STATUS_IGNORE), "MPI_Test");
      return ended != 0;
    }
    static void withdraw(Ticket& ticket) { MPI_Cancel(&ticket); }
    [[nodiscard]] bool is_usable() const { return network->may_call(false); }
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

  /// Those of the host's relay and of a pinned engine's. A borrowed network has no use for the former.
  static constexpr int tags_each = 4 * lanes;

  [[nodiscard]] int owners_rank(int rank) const { return owner_ ? ranks_[rank] : rank; }
  [[nodiscard]] std::vector<int> owners_ranks(std::span<const int> members) const {
    std::vector<int> ranks(members.size());
    std::ranges::transform(members, ranks.begin(), [&](int member) { return owners_rank(member); });
    return ranks;
  }

  /// Only the members take part, so the owner's other ranks may be doing anything.
  void create_group(std::span<const int> ranks, MPI_Comm& part) const {
    MPI_Group all = MPI_GROUP_NULL;
    MPI_Group group = MPI_GROUP_NULL;
    check_mpi(MPI_Comm_group(comm_, &all), "MPI_Comm_group");
    check_mpi(MPI_Group_incl(all, static_cast<int>(ranks.size()), ranks.data(), &group), "MPI_Group_incl");
    const int result = MPI_Comm_create_group(comm_, group, first_tag_, &part);
    MPI_Group_free(&group);
    MPI_Group_free(&all);
    check_mpi(result, "MPI_Comm_create_group");
  }

  MPI_Comm comm_ = MPI_COMM_NULL;
  int thread_level_ = MPI_THREAD_SINGLE;
  std::list<Mailbox> unopened_;
  Mailbox* mailbox_ = nullptr;

  // If it owns its communicator.
  int rank_ = 0;
  int size_ = 0;
  std::atomic<std::int64_t> reservations_{0};

  // If it is borrowed.
  std::shared_ptr<MpiNetwork> owner_;
  std::vector<int> ranks_;
  int first_tag_ = 0;
};

}  // namespace kohort::detail
