// The kernel of a host call to all_reduce, whose PTX check_ptx.sh reads.

#include <kohort/kohort.hpp>

void sum(kohort::Communicator<>& comm, const Kokkos::View<float*>& data) {
  kohort::all_reduce(comm, data, kohort::sum);
}
