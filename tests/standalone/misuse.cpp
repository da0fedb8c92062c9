// With KOHORT_MISUSE defined, each line that ends in a comment must give that sentence, and no other error.

#include <kohort/kohort.hpp>

#ifdef KOHORT_MISUSE

using namespace kohort;

struct Opaque {
  int bits;
};

void misuse(Communicator<>& comm, const Port<>& port, const Port<>::Team& team) {
  std::vector<float> floats(4);
  std::vector<double> doubles(4);
  const std::vector<int> constant(4);
  std::vector<std::string> strings(4);
  std::vector<Opaque> opaque(4);
  const Kokkos::View<int*> view;
  using Ring = Policy<topology::Flat, algorithm::Ring>;
  using ByProxy = Policy<topology::Flat, algorithm::Ring, engine::Proxy>;
  using ByMpi = Policy<topology::Flat, algorithm::Ring, engine::Mpi>;

  // clang-format off
  all_reduce(comm, floats, doubles, sum);         // kohort: the input and the output must have the same element type
  all_reduce(comm, constant, sum);                // kohort: the output must not be const
  broadcast(comm, strings, 0);                    // kohort: elements must be trivially copyable
  all_reduce(comm, opaque, sum);                  // kohort: the reduction cannot combine two elements of this type
  all_reduce(comm, doubles, bit_or);              // kohort: the reduction cannot combine two elements of this type
  kohort::inclusive_scan(comm, floats, average);  // kohort: a scan has no average
  all_to_all(comm, floats, Ring{});               // kohort: the policy's algorithm does not implement this collective
  all_reduce(comm, floats, ordered(sum), Ring{}); // kohort: an ordered reduction needs an algorithm that folds in rank order
  all_reduce(comm, floats, sum, ByProxy{});       // kohort: engine::Proxy serves calls in kernels
  all_reduce(port(team), view, sum, ByMpi{});     // kohort: a call in a kernel cannot drive this engine
  all_reduce(port(team), floats, sum, Ring{});    // kohort: a call in a kernel takes Views or values
  // clang-format on
}

#endif
