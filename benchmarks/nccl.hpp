#pragma once

// NCCL as a contestant, where CMake has found it for a CUDA build.

#include <mpi.h>

#include <kohort/kohort.hpp>

#if defined(KOHORT_HAVE_NCCL)
#include <nccl.h>
#endif

namespace bench {

#if defined(KOHORT_HAVE_NCCL)

class Nccl {
 public:
  static constexpr bool available = true;

  Nccl(int rank, int ranks) {
    ncclUniqueId id;
    if (rank == 0) check(ncclGetUniqueId(&id));
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    check(ncclCommInitRank(&comm_, ranks, id, rank));
  }
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  ~Nccl() { ncclCommDestroy(comm_); }

  /// `n` is the count of a block.
  template <class Tag, class T>
  void call(const T* in, T* out, std::size_t n, std::string_view op_name, int root) const {
    const ncclDataType_t type = std::floating_point<T> ? (sizeof(T) == 4 ? ncclFloat : ncclDouble)
                                : sizeof(T) == 4       ? ncclInt32
                                                       : ncclInt64;
    [[maybe_unused]] const ncclRedOp_t op = op_name == "sum"    ? ncclSum
                                            : op_name == "prod" ? ncclProd
                                            : op_name == "min"  ? ncclMin
                                                                : ncclMax;
    const cudaStream_t stream = Kokkos::Cuda().cuda_stream();
    if constexpr (std::same_as<Tag, kohort::Broadcast>) check(ncclBroadcast(out, out, n, type, root, comm_, stream));
    if constexpr (std::same_as<Tag, kohort::Reduce>) check(ncclReduce(in, out, n, type, op, root, comm_, stream));
    if constexpr (std::same_as<Tag, kohort::AllReduce>) check(ncclAllReduce(in, out, n, type, op, comm_, stream));
    if constexpr (std::same_as<Tag, kohort::ReduceScatter>)
      check(ncclReduceScatter(in, out, n, type, op, comm_, stream));
    if constexpr (std::same_as<Tag, kohort::AllGather>) check(ncclAllGather(in, out, n, type, comm_, stream));
  }

 private:
  static void check(ncclResult_t result) {
    if (result != ncclSuccess) throw std::runtime_error(std::string("NCCL: ") + ncclGetErrorString(result));
  }

  ncclComm_t comm_ = nullptr;
};

#else

struct Nccl {
  static constexpr bool available = false;
  Nccl(int /*rank*/, int /*ranks*/) {}
};

#endif

template <class Tag>
inline constexpr bool nccl_has =
    Nccl::available && kohort::detail::OneOf<Tag, kohort::Broadcast, kohort::Reduce, kohort::AllReduce,
                                             kohort::ReduceScatter, kohort::AllGather>;

}  // namespace bench
