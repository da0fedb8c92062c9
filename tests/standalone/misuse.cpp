// With KOHORT_MISUSE defined, each line that ends in a comment must give that sentence, and no other error.

#include <kohort/kohort.hpp>

#ifdef KOHORT_MISUSE

#include <Kokkos_DualView.hpp>

using namespace kohort;

struct Opaque {
  int bits;
};

struct JoinsItself {
  void operator()(int i, int& best) const;
  void join(int& a, const int& b) const;
};

struct Mdspan {
  float* data_handle() const;
  int mapping() const;
};

struct Nowhere {
  static std::size_t capacity();
  static std::byte* acquire(int, const Piece&);
  static void post(int, const Piece&);
  static Arrival wait(int, const Piece&);
  static void release(int, const Piece&);
};

void misuse(Communicator<>& comm, const Port<>& port, const League<>& league, const Port<>::Team& team) {
  std::vector<float> floats(4);
  std::vector<double> doubles(4);
  const std::vector<int> constant(4);
  std::vector<std::string> strings(4);
  std::vector<Opaque> opaque(4);
  const Kokkos::View<int*> view;
  const Kokkos::View<std::int8_t**> codes;
  const Kokkos::View<float**> matrix;
  const Kokkos::View<double**> wide;
  using algorithm::Ring;
  using ByProxy = Policy<topology::Flat, algorithm::Ring, engine::Proxy>;
  using ByMpi = Policy<topology::Flat, algorithm::Ring, engine::Mpi>;

  using ByLink = Policy<topology::Flat, algorithm::Ring, Nowhere>;
  using BothWays = Policy<topology::Flat, algorithm::BidirectionalRing, Nowhere>;

  // clang-format off
  all_reduce(comm, floats, doubles, sum);         // kohort: the input and the output must have the same element type
  all_reduce(comm, constant, sum);                // kohort: the output must not be const
  broadcast(comm, strings, 0);                    // kohort: elements must be trivially copyable
  send(comm, Mdspan{}, 0);                        // kohort: an mdspan would travel as its pointer
  all_reduce(comm, opaque, sum);                  // kohort: the reduction cannot combine two elements of this type
  all_reduce(comm, doubles, bit_or);              // kohort: the reduction cannot combine two elements of this type
  kohort::inclusive_scan(comm, floats, average);  // kohort: a scan has no average
  all_to_all(comm, floats, Ring{});               // kohort: the policy's algorithm does not implement this collective
  all_reduce(comm, floats, ordered(sum), Ring{}); // kohort: an ordered reduction needs an algorithm that folds in rank order
  all_reduce(comm, floats, sum, ByProxy{});       // kohort: engine::Proxy serves calls in kernels
  all_reduce(port(team), view, sum, ByMpi{});     // kohort: a call in a kernel cannot drive this engine
  all_reduce(comm, floats, sum, ByLink{});        // kohort: a link serves calls in kernels
  all_reduce(port(team), view, sum, BothWays{});  // kohort: a link needs an algorithm that takes `auto& step`
  all_gather(comm, along(matrix, 1), matrix);     // kohort: along is for a collective's buffer that has a block for each rank
  send(port(team), view, 0, ByLink{});            // kohort: a link serves only a team's blocking collectives
  all_reduce(port(team), floats, sum, Ring{});    // kohort: a call in a kernel takes Views or values
  all_reduce(comm, view, compressed<Half>(sum));  // kohort: only float, double, Half and BFloat16 elements can be compressed
  kohort::reduce(comm, floats, compressed<Half>(sum), 0);       // kohort: only all_reduce, reduce_scatter, all_gather and all_to_all
  all_to_all(comm, floats, compressed<Half>().between_hosts()); // kohort: all_to_all has no levels
  quantized_all_reduce(comm, codes, wide, matrix);              // kohort: scales are float, or Float8E8M0
  quantized_all_reduce(comm, codes, matrix, matrix, Ring{});    // kohort: a quantized sum rounds once
  linear_all_reduce(comm, codes, matrix, matrix);               // kohort: a linear layer multiplies float, Half or BFloat16
  linear_all_reduce(comm, matrix, matrix, matrix, sum, sum);    // kohort: a linear layer takes each kind of option once
  all_gather_linear(comm, matrix, matrix, matrix, sum);         // kohort: all_gather_linear takes no sum
  linear_all_to_all(comm, matrix, matrix, matrix, sum);         // kohort: this layer adds nothing over ranks
  all_to_all_linear(comm, codes, codes, matrix);                // kohort: all_to_all_linear joins parts of rows
  static_cast<void>(all_reduce(league(team), 1.0, sum));                 // kohort: say whose value a league takes
  static_cast<void>(all_reduce(league(team), per_team(1.0), average));   // kohort: ranks may differ in teams
  parallel_reduce(league(team), 1, JoinsItself{}, opaque[0].bits);       // kohort: a league's parallel_reduce calls no init
  update_ghosts(comm, GridHalo<2>(), view);                              // kohort: a field needs an axis for each of the grid's
  reduce_ghosts(comm, IndexHalo(), floats, average);                     // kohort: ghosts have no average
  static_cast<void>(migrate(comm.async(), floats, constant, floats));    // kohort: a request or a plan cannot return the count
  all_reduce(port(0), view, sum);                                        // kohort: a RangePolicy's kernel can make no call
  barrier(port);                                                         // kohort: a call in a kernel is made by a team
  batch(port(team), Batch());                                            // kohort: a Batch is for the host
  static_cast<void>(all_reduce(comm.async(), 1.0, sum));                 // kohort: a request, a plan or meanwhile cannot take a value
  static_cast<void>(all_reduce(comm, std::vector<bool>(4), logical_or)); // kohort: a std::vector<bool> holds no array of bool
  send(comm, Kokkos::DualView<int*>(), 0);                               // kohort: a DualView is two buffers
  // clang-format on
}

#endif
