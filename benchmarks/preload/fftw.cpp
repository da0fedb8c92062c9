// fftw N: prints the seconds that FFTW takes for transforms of N^3 points there and back, and checks that they return.

#include <fftw3-mpi.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <string>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  fftw_mpi_init();
  const std::ptrdiff_t n = argc > 1 ? std::stoi(argv[1]) : 64;
  std::ptrdiff_t planes = 0, first = 0;
  const std::ptrdiff_t room = fftw_mpi_local_size_3d(n, n, n, MPI_COMM_WORLD, &planes, &first);
  fftw_complex *const space = fftw_alloc_complex(room), *const waves = fftw_alloc_complex(room);
  // Plans that are estimated are the same with and without the library.
  const unsigned flags = FFTW_ESTIMATE | FFTW_DESTROY_INPUT;
  fftw_plan there = fftw_mpi_plan_dft_3d(n, n, n, space, waves, MPI_COMM_WORLD, FFTW_FORWARD, flags);
  fftw_plan back = fftw_mpi_plan_dft_3d(n, n, n, waves, space, MPI_COMM_WORLD, FFTW_BACKWARD, flags);
  const std::ptrdiff_t points = planes * n * n;
  const auto given = [&](std::ptrdiff_t i) { return static_cast<double>((first * n * n + i) % 17); };
  for (std::ptrdiff_t i = 0; i < points; ++i) space[i][0] = space[i][1] = given(i);

  const double scale = 1.0 / static_cast<double>(n * n * n);
  MPI_Barrier(MPI_COMM_WORLD);
  const double began = MPI_Wtime();
  for (auto rounds = std::max<std::ptrdiff_t>((1 << 24) / (n * n * n), 1); rounds > 0; --rounds) {
    fftw_execute(there);
    fftw_execute(back);
    for (std::ptrdiff_t i = 0; i < points; ++i)
      for (double& part : space[i]) part *= scale;
  }
  MPI_Barrier(MPI_COMM_WORLD);
  const double seconds = MPI_Wtime() - began;

  bool returned = true;
  for (std::ptrdiff_t i = 0; i < points; ++i) returned = returned && std::abs(space[i][0] - given(i)) < 1e-8;
  if (!returned) std::fprintf(stderr, "the transforms do not undo each other\n");
  if (first == 0 && planes > 0) std::printf("%.6f\n", seconds);
  for (fftw_plan plan : {there, back}) fftw_destroy_plan(plan);
  for (fftw_complex* array : {space, waves}) fftw_free(array);
  MPI_Finalize();
  return returned ? 0 : 1;
}
