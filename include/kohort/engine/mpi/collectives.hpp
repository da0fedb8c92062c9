#pragma once

#include <kohort/engine/mpi/errors.hpp>
#include <kohort/engine/network.hpp>
#include <kohort/platform/clock.hpp>

namespace kohort::detail {

/// MPI's non-blocking collectives, so that the wait for them is bounded. They go by their profiling names, so that a
/// library which serves collectives does not see them.
class MpiCollectives final : public NetworkCollectives {
 public:
  /// `network` owns `comm`, which carries nothing else.
  MpiCollectives(std::shared_ptr<Network> network, const MPI_Comm& comm) : network_(std::move(network)), comm_(comm) {}
  MpiCollectives(const MpiCollectives&) = delete;
  MpiCollectives& operator=(const MpiCollectives&) = delete;

  /// MPI may still use the staging memory of a call that has not ended.
  ~MpiCollectives() override {
    if (request_ == MPI_REQUEST_NULL) return;
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks)
    static_cast<void>(new (std::nothrow) std::pair(std::move(staged_in), std::move(staged_out)));
  }

  void start(const FlatCollective& call) override {
    check_mpi(begin(call), "an MPI collective");
    lending_ = call.lends;
  }

  [[nodiscard]] bool has_ended() override {
    int ended = 0;
    check_mpi(MPI_Test(&request_, &ended, MPI_STATUS_IGNORE), "MPI_Test");
    if (ended == 0 || !std::exchange(lending_, false)) return ended != 0;
    check_mpi(PMPI_Ibarrier(comm_, &request_), "MPI_Ibarrier");
    return false;
  }

  void recall(Nanoseconds timeout) noexcept override {
    if (!network_->may_call(false) || !std::exchange(lending_, false)) return;
    int ended = 0;
    for (const Nanoseconds began = now(); ended == 0 && (timeout == 0 || now() - began < timeout);
         stand_aside(now() - began))
      if (MPI_Test(&request_, &ended, MPI_STATUS_IGNORE) != MPI_SUCCESS) return;
  }

 private:
  /// Unsigned sums wrap, and give the same bits as signed ones.
  static MPI_Datatype type_of(const FlatCollective& c) {
    if (c.kind == TypeKind::floating) return c.element_bytes == sizeof(float) ? MPI_FLOAT : MPI_DOUBLE;
    return c.element_bytes == sizeof(std::uint32_t) ? MPI_UINT32_T : MPI_UINT64_T;
  }

  int begin(const FlatCollective& c) {
    const void* const in = c.in.data();
    void* const out = c.out.data();
    const int n = c.count;
    switch (c.collective) {
      case Collective::broadcast: return PMPI_Ibcast(out, n, MPI_BYTE, c.root, comm_, &request_);
      case Collective::gather: return PMPI_Igather(in, n, MPI_BYTE, out, n, MPI_BYTE, c.root, comm_, &request_);
      case Collective::scatter: return PMPI_Iscatter(in, n, MPI_BYTE, out, n, MPI_BYTE, c.root, comm_, &request_);
      case Collective::all_gather: return PMPI_Iallgather(in, n, MPI_BYTE, out, n, MPI_BYTE, comm_, &request_);
      case Collective::all_to_all: return PMPI_Ialltoall(in, n, MPI_BYTE, out, n, MPI_BYTE, comm_, &request_);
      case Collective::reduce: return PMPI_Ireduce(in, out, n, type_of(c), MPI_SUM, c.root, comm_, &request_);
      case Collective::all_reduce: return PMPI_Iallreduce(in, out, n, type_of(c), MPI_SUM, comm_, &request_);
      default: return MPI_ERR_OP;
    }
  }

  std::shared_ptr<Network> network_;
  const MPI_Comm& comm_;
  MPI_Request request_ = MPI_REQUEST_NULL;
  bool lending_ = false;
};

}  // namespace kohort::detail
