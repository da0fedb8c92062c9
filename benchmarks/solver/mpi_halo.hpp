#pragma once

// Halos as an expert writes them with Kokkos and MPI: one kernel packs all messages from a list of offsets, the
// requests are persistent, and one kernel unpacks.

#include <mpi.h>

#include <Kokkos_Core.hpp>
#include <map>
#include <vector>

namespace bench {

/// The offsets that go to one rank, and those that the answering message fills.
struct HaloMessage {
  int to = 0;
  int from = 0;
  std::vector<int> sent;
  std::vector<int> received;
};

class MpiHalo {
 public:
  /// Each entry of `local.sent` goes straight to that of `local.received`.
  MpiHalo(const std::vector<HaloMessage>& messages, const HaloMessage& local)
      : owners_(joined(messages, local, &HaloMessage::sent)),
        ghosts_(joined(messages, local, &HaloMessage::received)),
        outgoing_("outgoing", owners_.size() - local.sent.size()),
        incoming_("incoming", ghosts_.size() - local.sent.size()) {
    double* out = outgoing_.data();
    double* in = incoming_.data();
    for (int tag = 0; const HaloMessage& message : messages) {
      const int sent = static_cast<int>(message.sent.size()), received = static_cast<int>(message.received.size());
      MPI_Recv_init(in, received, MPI_DOUBLE, message.from, tag, MPI_COMM_WORLD, &*forward_.emplace(forward_.begin()));
      MPI_Send_init(out, sent, MPI_DOUBLE, message.to, tag, MPI_COMM_WORLD, &forward_.emplace_back());
      MPI_Recv_init(out, sent, MPI_DOUBLE, message.to, tag, MPI_COMM_WORLD, &*reverse_.emplace(reverse_.begin()));
      MPI_Send_init(in, received, MPI_DOUBLE, message.from, tag++, MPI_COMM_WORLD, &reverse_.emplace_back());
      out += sent;
      in += received;
    }
  }
  MpiHalo(const MpiHalo&) = delete;
  MpiHalo& operator=(const MpiHalo&) = delete;
  ~MpiHalo() {
    for (auto* requests : {&forward_, &reverse_})
      for (MPI_Request& request : *requests) MPI_Request_free(&request);
  }

  void update(double* field) {
    const int *owners = owners_.data(), *ghosts = ghosts_.data();
    double *out = outgoing_.data(), *in = incoming_.data();
    const int sent = static_cast<int>(outgoing_.size()), received = static_cast<int>(incoming_.size());
    const int local = static_cast<int>(owners_.size()) - sent;
    if (sent > 0) Kokkos::parallel_for("pack", sent, [=](int i) { out[i] = field[owners[i]]; });
    start(forward_);
    if (local > 0)
      Kokkos::parallel_for("copy", local, [=](int i) { field[ghosts[received + i]] = field[owners[sent + i]]; });
    wait(forward_);
    if (received > 0) Kokkos::parallel_for("unpack", received, [=](int i) { field[ghosts[i]] = in[i]; });
  }

  /// Adds ghosts to their owners. No owner may have two ghosts, so this needs no atomics.
  void add_to_owners(double* field) {
    const int *owners = owners_.data(), *ghosts = ghosts_.data();
    double *out = outgoing_.data(), *in = incoming_.data();
    Kokkos::parallel_for("pack", incoming_.size(), [=](std::size_t i) { in[i] = field[ghosts[i]]; });
    start(reverse_);
    wait(reverse_);
    Kokkos::parallel_for("add", outgoing_.size(), [=](std::size_t i) { field[owners[i]] += out[i]; });
  }

 private:
  static Kokkos::View<int*> joined(const std::vector<HaloMessage>& messages, const HaloMessage& local,
                                   std::vector<int> HaloMessage::* list) {
    std::vector<int> all;
    for (const HaloMessage& message : messages) all.insert(all.end(), (message.*list).begin(), (message.*list).end());
    all.insert(all.end(), (local.*list).begin(), (local.*list).end());
    const Kokkos::View<int*> view("offsets", all.size());
    std::copy(all.begin(), all.end(), view.data());
    return view;
  }

  static void start(std::vector<MPI_Request>& requests) {
    if (!requests.empty()) MPI_Startall(static_cast<int>(requests.size()), requests.data());
  }
  static void wait(std::vector<MPI_Request>& requests) {
    if (!requests.empty()) MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
  }

  Kokkos::View<int*> owners_;
  Kokkos::View<int*> ghosts_;
  Kokkos::View<double*> outgoing_;
  Kokkos::View<double*> incoming_;
  std::vector<MPI_Request> forward_;
  std::vector<MPI_Request> reverse_;
};

/// The periodic 26-neighbour halo of blocks of n^3 cells that lie in a row along the first axis. It has a message for
/// each direction, as most codes do, or if `merged` one for each other rank, and plain copies within this one.
inline MpiHalo periodic_halo(int n, int rank, int ranks, bool merged) {
  std::map<int, HaloMessage> messages;
  HaloMessage local;
  for (int direction = 0; direction < 27; ++direction) {
    if (direction == 13) continue;
    const int step[] = {direction / 9 - 1, direction / 3 % 3 - 1, direction % 3 - 1};
    const int to = (rank + ranks + step[0]) % ranks;
    HaloMessage& message = merged && to == rank ? local : messages[merged ? (to + ranks - rank) % ranks : direction];
    message.to = to;
    message.from = (rank + ranks - step[0]) % ranks;
    const auto first = [&](int axis) { return step[axis] > 0 ? n : 1; };
    const auto last = [&](int axis) { return step[axis] < 0 ? 1 : n; };
    for (int i = first(0); i <= last(0); ++i)
      for (int j = first(1); j <= last(1); ++j)
        for (int k = first(2); k <= last(2); ++k) {
          message.sent.push_back((i * (n + 2) + j) * (n + 2) + k);
          message.received.push_back(message.sent.back() - n * ((step[0] * (n + 2) + step[1]) * (n + 2) + step[2]));
        }
  }
  std::vector<HaloMessage> list;
  list.reserve(messages.size());
  for (const auto& entry : messages) list.push_back(entry.second);
  return {list, local};
}

}  // namespace bench
