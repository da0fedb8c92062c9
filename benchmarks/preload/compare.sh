# shellcheck shell=bash
# Times unmodified MPI programs with and without libkohort_mpi.so, on two ranks. Sourced by ./run.

preload_sources=$root/benchmarks/preload

median() { sort -g | awk '{ times[NR] = $1 } END { print times[int((NR + 1) / 2)] }'; }

# compare_program NAME COMMAND...: the command prints its seconds. Plain and preloaded runs alternate.
compare_program() {
  local round plain=() ours=() counts
  for round in 1 2 3 4 5; do
    plain+=("$(launch 2 "${@:2}")")
    ours+=("$(launch 2 env "$preload" "${@:2}")")
  done
  counts=$(launch 2 env "$preload" KOHORT_LOG=1 "${@:2}" 2>&1 | sed -n 's/^kohort: rank 0 served/served/p')
  awk -v name="$1" -v counts="$counts" -v plain="$(printf '%s\n' "${plain[@]}" | median)" \
    -v ours="$(printf '%s\n' "${ours[@]}" | median)" \
    'BEGIN { printf "%-16s %9.3f %9.3f %9.2f  %s\n", name, plain, ours, plain / ours, counts }'
}

compare_programs() {
  need python3-mpi4py python3-numpy python3-petsc4py-real libfftw3-dev libfftw3-mpi-dev
  mpicc -O3 "$preload_sources/fftw.c" -o "$build/bin/preload-fftw" -lfftw3_mpi -lfftw3 -lm
  # Debian keeps petsc4py beside its PETSc, and off Python's path.
  local petsc=(/usr/lib/petscdir/petsc*/*-real/lib/python3/dist-packages)
  local python=(env "PYTHONPATH=${petsc[-1]}" OPENBLAS_NUM_THREADS=1 /usr/bin/python3 -B "$preload_sources/programs.py")
  printf '%-16s %9s %9s %9s  %s\n' program 'MPI, s' 'Kohort, s' speed-up 'rank 0'
  compare_program 'mpi4py k-means' "${python[@]}" k_means
  compare_program 'PETSc CG' "${python[@]}" petsc_cg
  compare_program 'FFTW 32^3' "$build/bin/preload-fftw" 32
  compare_program 'FFTW 128^3' "$build/bin/preload-fftw" 128
}

compare_preloaded() {
  (($#)) || set -- collectives programs
  local part preload
  for part; do [[ $part =~ ^(collectives|programs)$ ]] || die "preload takes collectives and programs, not \"$part\""; done
  configure
  compile kohort_preload
  mkdir -p "$build/bin"
  preload=LD_PRELOAD=$build/lib/libkohort_mpi.so
  for part; do
    if [[ $part == programs ]]; then
      compare_programs
    else
      mpicxx -std=c++20 -O3 -DOMPI_SKIP_MPICXX "$preload_sources/collectives.cpp" -o "$build/bin/preload-collectives"
      launch 2 env "$preload" "$build/bin/preload-collectives"
      launch 2 env "$preload" "$build/bin/preload-collectives" errors-return
    fi
  done
}
