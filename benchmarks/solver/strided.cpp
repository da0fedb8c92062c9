// Strided Views as they are, beside pack kernels and MPI.

#include "../race.hpp"

namespace bench {
namespace {

using Complex = Kokkos::complex<double>;

/// The compiler makes a vector copy of it.
template <class T>
KOKKOS_INLINE_FUNCTION void copy_row(T* __restrict to, const T* __restrict from, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) to[i] = from[i];
}

template <class V>
auto as_doubles(const V& view) {
  return std::span(reinterpret_cast<double*>(view.data()), view.size() * sizeof(*view.data()) / sizeof(double));
}

/// `in` is n x n/P x n and `out` is n/P x n x n. The baseline packs and unpacks in memory order, and its own block goes
/// through MPI_Alltoall with the others, as in FFT libraries.
void transpose_case(Setting& setting, std::size_t n) {
  using Slab = Kokkos::View<Complex***, Kokkos::LayoutLeft>;
  const std::size_t ranks = setting.comm.size();
  const std::size_t m = std::max<std::size_t>(n / ranks, 1);
  n = m * ranks;
  const std::size_t block = m * m * n;
  const Slab in("in", n, m, n), out("out", m, n, n), expected("expected", m, n, n);
  const Kokkos::View<Complex*> sent("sent", ranks * block), received("received", ranks * block);
  fill_normal(as_doubles(in), setting.comm.rank());
  const auto by_mpi = [&] {
    touch_input(in);
    Kokkos::parallel_for("pack", n, [=](std::size_t k) {
      for (std::size_t j = 0; j < m; ++j)
        for (std::size_t r = 0; r < ranks; ++r) copy_row(&sent(r * block + (k * m + j) * m), &in(r * m, j, k), m);
    });
    Kokkos::fence();
    MPI_Alltoall(sent.data(), static_cast<int>(block), MPI_C_DOUBLE_COMPLEX, received.data(), static_cast<int>(block),
                 MPI_C_DOUBLE_COMPLEX, MPI_COMM_WORLD);
    Kokkos::parallel_for("unpack", n, [=](std::size_t k) {
      for (std::size_t r = 0; r < ranks; ++r) copy_row(&expected(0, r * m, k), &received(r * block + k * m * m), m * m);
    });
    Kokkos::fence();
    touch_output(expected);
  };
  const auto by_kohort = [&] {
    touch_input(in);
    kohort::all_to_all(setting.comm, kohort::along(in, 0), kohort::along(out, 1));
    touch_output(out);
  };
  const auto times = race(setting, {by_mpi, by_kohort});
  setting.check("the transpose", as_doubles(out), as_doubles(expected), 0);
  setting.print("{:>8}{:>12.2f}{:>12.2f}{:>12.2f}\n", n, times[0], times[1], times[0] / times[1]);
}

void transpose_suite(Setting& setting) {
  setting.print("Transpose of n^3 complex<double> in LayoutLeft on {} ranks, in us\n{:>8}{:>12}{:>12}{:>12}\n",
                setting.comm.size(), "n", "MPI", "Kohort", "speed-up");
  for (const std::size_t n : setting.numbers.empty() ? std::vector<std::size_t>{32, 64, 128} : setting.numbers)
    transpose_case(setting, n);
}

/// A face of n x n, in the order of its memory.
struct Face {
  double* first;
  std::size_t n, outer, inner;

  template <class V>
  explicit Face(const V& view)
      : first(view.data()),
        n(view.extent(0)),
        outer(std::max(view.stride(0), view.stride(1))),
        inner(std::min(view.stride(0), view.stride(1))) {}

  template <bool Pack>
  void copy(double* packed) const {
    Kokkos::parallel_for(Pack ? "pack" : "unpack", n, [face = *this, packed](std::size_t j) {
      double* const row = face.first + j * face.outer;
      double* const dense = packed + j * face.n;
      if (face.inner == 1) copy_row(Pack ? dense : row, Pack ? row : dense, face.n);
      else if (Pack)
        for (std::size_t i = 0; i < face.n; ++i) dense[i] = row[i * face.inner];
      else
        for (std::size_t i = 0; i < face.n; ++i) row[i * face.inner] = dense[i];
    });
    Kokkos::fence();
  }

  /// One access a cache line, as `touch_input` and `touch_output` make.
  [[gnu::noinline]] void touch(bool writes) const {
    for (std::size_t j = 0; j < n; ++j)
      for (std::size_t i = 0; i < n; i += inner == 1 ? 8 : 1) {
        volatile double& element = first[j * outer + i * inner];
        const double value = element;
        if (writes) element = value;
      }
  }
};

/// Each rank of a ring sends the last inner face of its block of n^3 to the next one's ghosts.
template <class Layout>
void face_case(Setting& setting, const char* layout, std::size_t n, int axis) {
  using Field = Kokkos::View<double***, Layout>;
  auto& comm = setting.comm;
  const int next = (comm.rank() + 1) % comm.size(), previous = (comm.rank() + comm.size() - 1) % comm.size();
  const auto face_of = [&](const Field& field, std::size_t i) -> Kokkos::View<double**, Kokkos::LayoutStride> {
    const std::pair<std::size_t, std::size_t> inner(1, n + 1);
    if (axis == 0) return Kokkos::subview(field, i, inner, inner);
    if (axis == 1) return Kokkos::subview(field, inner, i, inner);
    return Kokkos::subview(field, inner, inner, i);
  };
  const Field field("field", n + 2, n + 2, n + 2), expected("expected", n + 2, n + 2, n + 2);
  const auto own = face_of(field, n), ghosts = face_of(field, 0);
  const Face from(own), to(ghosts);
  std::vector<double> sent(n * n), received(n * n);
  MPI_Request requests[2];
  MPI_Recv_init(received.data(), static_cast<int>(n * n), MPI_DOUBLE, previous, 0, MPI_COMM_WORLD, &requests[0]);
  MPI_Send_init(sent.data(), static_cast<int>(n * n), MPI_DOUBLE, next, 0, MPI_COMM_WORLD, &requests[1]);
  const auto by_mpi = [&] {
    from.touch(true);
    MPI_Start(&requests[0]);
    from.copy<true>(sent.data());
    MPI_Start(&requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    to.copy<false>(received.data());
    to.touch(false);
  };
  const auto packed = [&] {
    from.touch(true);
    from.copy<true>(sent.data());
    kohort::send_recv(comm, sent, next, received, previous);
    to.copy<false>(received.data());
    to.touch(false);
  };
  const auto as_it_is = [&] {
    from.touch(true);
    kohort::send_recv(comm, own, next, ghosts, previous);
    to.touch(false);
  };
  fill_normal(field, comm.rank());
  by_mpi();
  Kokkos::deep_copy(expected, field);
  Kokkos::deep_copy(ghosts, 0);
  as_it_is();
  setting.check("a face", field, expected, 0);
  const auto times = race(setting, {by_mpi, packed, as_it_is});
  for (MPI_Request& request : requests) MPI_Request_free(&request);
  setting.print("{:>6}{:>13}{:>6}{:>12.2f}{:>14.2f}{:>12.2f}{:>12.2f}{:>14.2f}\n", n, layout, axis, times[0], times[1],
                times[2], times[0] / times[2], times[1] / times[2]);
}

void face_suite(Setting& setting) {
  setting.print("One face of n^3 doubles round a ring of {} ranks, in us\n", setting.comm.size());
  setting.print("{:>6}{:>13}{:>6}{:>12}{:>14}{:>12}{:>12}{:>14}\n", "n", "layout", "axis", "pack, MPI", "pack, Kohort",
                "subview", "over MPI", "over packing");
  for (const std::size_t n : setting.numbers.empty() ? std::vector<std::size_t>{16, 32, 64, 128} : setting.numbers) {
    for (int axis = 0; axis < 3; ++axis) face_case<Kokkos::LayoutRight>(setting, "LayoutRight", n, axis);
    for (int axis = 0; axis < 3; ++axis) face_case<Kokkos::LayoutLeft>(setting, "LayoutLeft", n, axis);
  }
}

const bool strided_suites_listed = (suites().insert({{"transpose", transpose_suite}, {"face", face_suite}}), true);

}  // namespace
}  // namespace bench
