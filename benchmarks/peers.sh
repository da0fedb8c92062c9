# shellcheck shell=bash
# Runs kohort-bench beside other MPI libraries, each with its default settings. Sourced by ./run.

peers=$deps/peers

install_peers() {
  command -v micromamba >/dev/null || die "peers needs micromamba, to install Open MPI 5 and MPICH from conda-forge"
  [[ -x $peers/ompi5/bin/mpirun ]] || micromamba create -q -y -p "$peers/ompi5" -c conda-forge openmpi=5 ucc ucx >&2
  [[ -x $peers/mpich/bin/mpiexec ]] || micromamba create -q -y -p "$peers/mpich" -c conda-forge mpich >&2
  need python3-pip unzip
  [[ ! -d $peers/intel ]] || return 0
  # An install would lose the wheel's lib folder.
  python3 -m pip download --quiet --no-deps --dest "$peers/wheel" impi-rt && unzip -q "$peers"/wheel/*.whl -d "$peers/wheel" &&
    mv "$peers"/wheel/*.data/data "$peers/intel" && chmod +x "$peers"/intel/bin/* || say "Intel MPI cannot be had"
  rm -rf "$peers/wheel"
}

# Open MPI 5 has the binary interface of 4, and Intel MPI that of MPICH, so two builds serve all.
build_for_mpich() {
  cmake -S "$root" -B "$root/build/mpich" -G Ninja "${kokkos_flags[@]}" -DKOHORT_BUILD_TESTS=OFF \
    "-DMPI_CXX_COMPILER=$peers/mpich/bin/mpicxx" >"$root/build/mpich.log" 2>&1 || die "CMake failed; see build/mpich.log"
  build=$root/build/mpich compile kohort-bench
}

# beside PEER ARGUMENTS...
beside() {
  local peer=$1 open=$build/bin/kohort-bench mpich=$root/build/mpich/bin/kohort-bench
  shift
  local ompi5=("$peers/ompi5/bin/mpirun" -np 2 --bind-to core -x "LD_PRELOAD=$peers/ompi5/lib/libmpi.so.40")
  export OMP_NUM_THREADS=1 OMP_PROC_BIND=false UCX_TLS=self,sm
  case $peer in
    open-mpi-4) launch 2 "$open" "$@" ;;
    open-mpi-5) "${ompi5[@]}" --mca btl self,sm --mca coll_ucc_enable 0 "$open" "$@" ;;
    open-mpi-5-ucc)
      "${ompi5[@]}" --mca btl self,sm --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any \
        --mca coll_ucc_enable 1 --mca coll_ucc_priority 100 "$open" "$@"
      ;;
    mpich) "$peers/mpich/bin/mpiexec" -np 2 -bind-to core -localhost 127.0.0.1 "$mpich" "$@" ;;
    intel-mpi)
      [[ -f $peers/intel/lib/libmpi.so.12 ]] || return
      I_MPI_ROOT=$peers/intel I_MPI_FABRICS=shm PATH=$peers/intel/bin:$PATH mpiexec -np 2 -localhost 127.0.0.1 \
        -genv LD_PRELOAD "$peers/intel/lib/libmpi.so.12" "$mpich" "$@"
      ;;
  esac
}

compare_with_peers() {
  (($#)) || set -- all_reduce
  install_peers
  configure
  compile kohort-bench
  build_for_mpich
  local peer collective results=()
  mkdir -p "$root/build/peers"
  for collective; do
    for peer in open-mpi-4 open-mpi-5 open-mpi-5-ucc mpich intel-mpi; do
      say "$collective beside $peer"
      local file=$root/build/peers/$collective.$peer.json
      if (beside $peer "$collective" --sizes 8,256,4K,64K,1M,16M,64M --samples 7 -w 2 --no-floor --json "$file" >/dev/null); then
        results+=("$file")
      else
        say "$peer did not run, and is left out"
      fi
    done
  done
  python3 -B "$root/benchmarks/peer_table.py" "${results[@]}"
}
