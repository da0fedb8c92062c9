# shellcheck shell=bash
# Builds for Kokkos::Cuda, and runs on the machine's GPU or else on the emulator. Sourced by ./run.

# Sets $nvcc: the machine's own, or else NVIDIA's from PyPI.
find_nvcc() {
  for nvcc in "$(command -v nvcc || true)" /usr/local/cuda/bin/nvcc "$deps"/nvcc/nvidia/cu*/bin/nvcc; do
    [[ -x $nvcc ]] && return
  done
  need python3-pip
  say "installing NVIDIA's nvcc into .deps/nvcc"
  python3 -m pip install --quiet --target "$deps/nvcc" 'cuda-toolkit[nvcc,cccl,cudart,crt,nvvm,cublas]==13.0.*' ||
    die "nvcc cannot be installed; put one on PATH"
  nvcc=$(echo "$deps"/nvcc/nvidia/cu*/bin/nvcc)
}

# The first GPU's name and compute capability, as "NAME, 9.0". Fails if there is none.
describe_gpu() { nvidia-smi --query-gpu=name,compute_cap --format=csv,noheader --id=0 2>/dev/null; }

# configure_project SOURCE BUILD OPTION...
configure_project() {
  mkdir -p "$2"
  cmake -S "$1" -B "$2" -G Ninja "${@:3}" >"$2/configure.log" 2>&1 || { cat "$2/configure.log" >&2; die "CMake failed"; }
}

# configure_cuda_kokkos FOLDER CAPABILITY PTX_ONLY: sets $cuda_kokkos to our own package of Kokkos::Cuda, not yet built.
configure_cuda_kokkos() {
  use_kokkos 5 || die "building for CUDA needs Kokkos 5, or your own in Kokkos_ROOT; see .deps/kokkos5.log"
  cuda_kokkos=$1/kokkos
  Kokkos_ROOT='' configure_project "$root/tests/kokkos_cuda" "$cuda_kokkos" "${kokkos_flags[@]}" "-DNVCC=$nvcc" \
    "-DARCHITECTURE=$2" "-DPTX_ONLY=$3"
}

# prepare_gpu_build emulated|CAPABILITY: sets $gpu_build to a folder for that target, $cuda_kokkos to the user's
# Kokkos_ROOT or else to our own package, and $gpu_options to what CMake needs for them.
prepare_gpu_build() {
  need "${toolchain[@]}" catch2
  find_nvcc
  gpu_build=$root/build/gpu-$1
  if [[ -n ${Kokkos_ROOT:-} ]]; then
    grep -rqs --include=KokkosCore_config.h '^#define KOKKOS_ENABLE_CUDA$' "$Kokkos_ROOT" ||
      die "Kokkos_ROOT is $Kokkos_ROOT, which holds no Kokkos with CUDA; unset it to use our own"
    cuda_kokkos=$(realpath "$Kokkos_ROOT")
    gpu_build+=-$(cksum <<<"$cuda_kokkos" | cut -d' ' -f1)
  else
    if [[ $1 == emulated ]]; then configure_cuda_kokkos "$gpu_build" 90 ON; else configure_cuda_kokkos "$gpu_build" "$1" OFF; fi
    cmake --build "$cuda_kokkos" >&2
  fi
  gpu_options=("-DKokkos_ROOT=$cuda_kokkos")
  # The host's speed is of no account beside an emulated kernel's, and the emulator cannot run cuBLASLt.
  if [[ $1 == emulated ]]; then gpu_options+=(-DCMAKE_BUILD_TYPE=None -DKOHORT_ENABLE_CUBLASLT=OFF); else gpu_options+=(-DCMAKE_BUILD_TYPE=Release); fi
}

# configure_for_gpu emulated|CAPABILITY: sets $build to a configured folder of Kohort's own programs, for `compile`.
configure_for_gpu() {
  prepare_gpu_build "$1"
  build=$gpu_build/kohort
  configure_project "$root" "$build" "${gpu_options[@]}" "-DKOHORT_WARNINGS_AS_ERRORS=${CI:-false}"
}

# Sets $emulator to its build folder, whose lib/ takes the place of CUDA's.
build_emulator() {
  need g++ cmake ninja-build libfmt-dev libzstd-dev
  find_nvcc
  emulator=$root/build/emulator
  PATH=$(dirname "$nvcc"):$PATH configure_project "$root/tests/emulator" "$emulator" \
    "-DKOHORT_WARNINGS_AS_ERRORS=${CI:-false}"
  cmake --build "$emulator" -j "$(nproc)" --target emulator >&2
}

# Sets $target to "emulated" or to the GPU's compute capability, says which, and has programs load its run time.
choose_gpu() {
  local gpu toolkit
  find_nvcc
  if [[ -z ${KOHORT_EMULATE:-} ]] && gpu=$(describe_gpu); then
    say "running on this machine's GPU: ${gpu%,*}"
    target=${gpu##*, } && target=${target/./}
    toolkit=$(dirname "$(realpath "$nvcc")")/..
    export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$toolkit/lib64:$toolkit/lib
  else
    say "running on the emulator, which counts and does not time"
    target=emulated
    build_emulator
    export LD_LIBRARY_PATH=$emulator/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  fi
  export OMP_PROC_BIND=${OMP_PROC_BIND:-false}
}

# run_file FILE ARG...: a program that includes kohort/mpi.hpp gets two ranks.
run_file() {
  prepare_gpu_build "$target"
  build=$gpu_build/file
  configure_project "$root/cmake/one_file" "$build" "${gpu_options[@]}" "-DSOURCE=$(realpath "$1")"
  compile program
  [[ $target != emulated ]] || export KOHORT_EMULATOR_COUNTS=${KOHORT_EMULATOR_COUNTS:-1}
  if grep -q '^#include [<"]kohort/mpi.hpp' "$1"; then launch 2 "$build/program" "${@:2}"; else "$build/program" "${@:2}"; fi
}

run_on_gpu() {
  local what=${1:-}
  shift || true
  case $what in
    demo)
      choose_gpu
      configure_for_gpu "$target"
      compile solver
      if [[ $target == emulated ]]; then
        # A few teams and cells show as much as a whole GPU's, in seconds.
        KOHORT_EMULATOR_DEVICES=2 KOHORT_EMULATOR_MULTIPROCESSORS=${KOHORT_EMULATOR_MULTIPROCESSORS:-3} \
          KOHORT_EMULATOR_COUNTS=1 launch 2 "$build/bin/solver" "${1:-4}"
      else
        launch 2 "$build/bin/solver" "$@"
      fi
      ;;
    test)
      choose_gpu
      if [[ $target == emulated ]]; then
        cmake --build "$emulator" -j "$(nproc)" >&2
        ctest --test-dir "$emulator" --output-on-failure "$@"
      fi
      configure_for_gpu "$target"
      compile device-tests
      ctest --test-dir "$build" --output-on-failure "$@"
      ;;
    bench)
      choose_gpu
      configure_for_gpu "$target"
      compile kohort-bench-gpu
      "$build/bin/kohort-bench-gpu" "$@"
      ;;
    layers)
      choose_gpu
      [[ $target != emulated ]] || die "the layers' benchmark needs cuBLAS, which the emulator cannot run"
      configure_for_gpu "$target"
      compile kohort-bench-gpu-layers
      "$build/bin/kohort-bench-gpu-layers" "$@"
      ;;
    bundle)
      (($# == 1)) || die "gpu bundle needs a DIR"
      # shellcheck source=bundle.sh
      source "$root/cmake/bundle.sh"
      make_bundle "$1"
      ;;
    *)
      [[ -f $what ]] || die "gpu needs demo, test, bench, layers, bundle or a source file, and there is no file \"$what\""
      choose_gpu
      run_file "$what" "$@"
      ;;
  esac
}

# For compiling without linking: sets $nvcc, its $flags, and the folder $out.
prepare_to_compile() {
  local folder
  out=$root/build/cuda
  find_nvcc
  configure_cuda_kokkos "$out" 90 OFF
  flags=(-x cu -std=c++20 -arch=sm_90 --extended-lambda -Werror cross-execution-space-call -Xcompiler -fopenmp
    -DFMT_USE_CONSTEXPR=1 -DOMPI_SKIP_MPICXX -I "$root/include"
    -isystem "$cuda_kokkos/include" -isystem "$deps/kokkos5/usr/include/kokkos")
  for folder in $(mpicxx --showme:incdirs); do flags+=(-isystem "$folder"); done
}

# Prints the footprints of kernels that make one call, and checks their PTX.
inspect_cuda_kernels() {
  local nvcc flags out
  prepare_to_compile
  "$nvcc" "${flags[@]}" -ptx "$root/tests/standalone/device_kernels.cpp" -o "$out/kernels.ptx"
  "$(dirname "$(realpath "$nvcc")")/ptxas" -arch=sm_90 -v "$out/kernels.ptx" -o "$out/kernels.cubin" 2>"$out/kernels.txt"
  "$root/tests/standalone/check_ptx.sh" "$out/kernels.ptx" "$out/kernels.txt" "$out/kernels.cubin"
}

compile_for_cuda() {
  local file nvcc flags out
  for file; do [[ -f $file ]] || die "there is no file $file"; done
  prepare_to_compile
  # shellcheck disable=SC2016
  printf '%s\0' "$@" | xargs -0 -P "$(nproc)" -I {} bash -c \
    'echo "==> nvcc $1" >&2; "${@:3}" -c "$1" -o "$2/$(basename "$1").o"' - {} "$out" "$nvcc" "${flags[@]}" ||
    die "nvcc failed"
}
