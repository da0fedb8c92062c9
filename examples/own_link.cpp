// An engine defined outside the library, run inside a kernel: mailboxes in memory that the ranks' processes share.

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <kohort/collectives.hpp>

#ifdef __CUDA_ARCH__
using Atomic = cuda::atomic_ref<int, cuda::thread_scope_system>;
#else
using Atomic = std::atomic_ref<int>;
#endif

constexpr int rank_count = 3;

// [link]
struct Mailbox {
  alignas(64) std::byte data[1024];
  kohort::Envelope envelope;
  int full;
};

/// One mailbox from each rank to each other.
struct Mailboxes {
  Mailbox (*from)[rank_count];
  int rank;

  KOKKOS_FUNCTION static std::size_t capacity() { return sizeof(Mailbox::data); }

  [[nodiscard]] KOKKOS_FUNCTION std::byte* acquire(int peer, const kohort::Piece&) const {
    return Atomic(from[rank][peer].full).load() == 0 ? from[rank][peer].data : nullptr;
  }
  KOKKOS_FUNCTION void post(int peer, const kohort::Piece& piece) const {
    from[rank][peer].envelope = piece.envelope;
    Atomic(from[rank][peer].full).store(1);
  }
  [[nodiscard]] KOKKOS_FUNCTION kohort::Arrival wait(int peer, const kohort::Piece&) const {
    if (Atomic(from[peer][rank].full).load() == 0) return {};
    return {from[peer][rank].data, from[peer][rank].envelope};
  }
  KOKKOS_FUNCTION void release(int peer, const kohort::Piece&) const { Atomic(from[peer][rank].full).store(0); }
};

using ByMail = kohort::Policy<kohort::topology::Flat, kohort::algorithm::Direct, Mailboxes>;
// [link]

constexpr std::size_t shared_bytes = sizeof(Mailbox[rank_count][rank_count]);

int run(kohort::Communicator<>& comm, void* shared) {
#ifdef KOKKOS_ENABLE_CUDA
  if (cudaHostRegister(shared, shared_bytes, cudaHostRegisterMapped) != cudaSuccess) return 1;
#endif
  const Kokkos::View<int*> data("data", 5000);
  Kokkos::deep_copy(data, comm.rank() + 1);

  // [use]
  const ByMail policy{.engine = {static_cast<Mailbox(*)[rank_count]>(shared), comm.rank()}};
  const auto port = comm.open_port();
  Kokkos::parallel_for(
      "mail", port.policy(),
      KOKKOS_LAMBDA(const kohort::Port<>::Team& team) { kohort::all_reduce(port(team), data, kohort::sum, policy); });
  comm.fence();
  // [use]

  const auto totals = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), data);
  if (comm.rank() == 0) fmt::print("1 + 2 + 3 = {}\n", totals(0));
  return std::count(totals.data(), totals.data() + totals.size(), 6) == 5000 ? 0 : 1;
}

int main() {
  void* const shared = mmap(nullptr, shared_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return 1;
  return kohort::spawn(rank_count, [shared](kohort::Communicator<>& comm) { return run(comm, shared); });
}
