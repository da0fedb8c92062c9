// fftw N: prints the seconds that FFTW takes for transforms of N^3 points there and back, and checks that they return.

#include <fftw3-mpi.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

static double given(ptrdiff_t point) { return (double)(point % 17); }

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  fftw_mpi_init();
  const ptrdiff_t n = argc > 1 ? atoi(argv[1]) : 64;
  ptrdiff_t planes = 0, first = 0;
  const ptrdiff_t room = fftw_mpi_local_size_3d(n, n, n, MPI_COMM_WORLD, &planes, &first);
  fftw_complex *const space = fftw_alloc_complex(room), *const waves = fftw_alloc_complex(room);
  // FFTW's default: it times its ways to transpose, and keeps the fastest. An estimated plan makes no collective call.
  const unsigned flags = FFTW_MEASURE | FFTW_DESTROY_INPUT;
  fftw_plan there = fftw_mpi_plan_dft_3d(n, n, n, space, waves, MPI_COMM_WORLD, FFTW_FORWARD, flags);
  fftw_plan back = fftw_mpi_plan_dft_3d(n, n, n, waves, space, MPI_COMM_WORLD, FFTW_BACKWARD, flags);
  const ptrdiff_t points = planes * n * n;
  const ptrdiff_t before = first * n * n;
  for (ptrdiff_t i = 0; i < points; ++i) space[i][0] = space[i][1] = given(before + i);

  const double scale = 1.0 / (double)(n * n * n);
  MPI_Barrier(MPI_COMM_WORLD);
  const double began = MPI_Wtime();
  for (ptrdiff_t rounds = (1 << 24) / (n * n * n) + 1; rounds > 0; --rounds) {
    fftw_execute(there);
    fftw_execute(back);
    for (ptrdiff_t i = 0; i < points; ++i)
      for (int part = 0; part < 2; ++part) space[i][part] *= scale;
  }
  MPI_Barrier(MPI_COMM_WORLD);
  const double seconds = MPI_Wtime() - began;

  bool returned = true;
  for (ptrdiff_t i = 0; i < points; ++i) returned = returned && fabs(space[i][0] - given(before + i)) < 1e-8;
  if (!returned) fprintf(stderr, "the transforms do not undo each other\n");
  if (first == 0 && planes > 0) printf("%.6f\n", seconds);
  fftw_destroy_plan(there);
  fftw_destroy_plan(back);
  fftw_free(space);
  fftw_free(waves);
  MPI_Finalize();
  return returned ? 0 : 1;
}
