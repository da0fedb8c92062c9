# shellcheck shell=bash
# Compiles for Kokkos::Cuda with no GPU. Debian's Kokkos ships every back end's headers, so a different
# configuration header is enough to compile real kernels. They cannot be linked.

# Sets $nvcc: the machine's own, or else NVIDIA's from PyPI.
find_nvcc() {
  for nvcc in "$(command -v nvcc || true)" /usr/local/cuda/bin/nvcc "$deps"/nvcc/nvidia/cu*/bin/nvcc; do
    [[ -x $nvcc ]] && return
  done
  need python3-pip
  say "installing NVIDIA's nvcc into .deps/nvcc"
  python3 -m pip install --quiet --target "$deps/nvcc" 'cuda-toolkit[nvcc,cccl,cudart,crt,nvvm]==13.0.*' ||
    die "nvcc cannot be installed; put one on PATH"
  nvcc=$(echo "$deps"/nvcc/nvidia/cu*/bin/nvcc)
}

write_cuda_configuration() {
  local dir=$1 headers=$2 part
  mkdir -p "$dir/desul/atomics"
  sed 's/#define KOKKOS_ENABLE_OPENMP$/#define KOKKOS_ENABLE_SERIAL\n#define KOKKOS_ENABLE_CUDA\n#define KOKKOS_ARCH_HOPPER\n#define KOKKOS_ARCH_HOPPER90/' \
    "$headers/KokkosCore_config.h" >"$dir/KokkosCore_config.h"
  for part in Declare:decl Fwd:fwd; do
    printf "#include <${part#*:}/Kokkos_${part%:*}_%s.hpp>\n" SERIAL CUDA >"$dir/KokkosCore_Config_${part%:*}Backend.hpp"
  done
  echo '#include <setup/Kokkos_Setup_Cuda.hpp>' >"$dir/KokkosCore_Config_SetupBackend.hpp"
  echo '#define DESUL_ATOMICS_ENABLE_CUDA' >"$dir/desul/atomics/Config.hpp"
}

# Sets $nvcc, its $flags, and the folder $out.
prepare_for_cuda() {
  local file headers=$deps/kokkos5/usr/include/kokkos
  out=$root/build/cuda
  use_kokkos 5 || die "compiling for CUDA needs Kokkos 5; see .deps/kokkos5.log"
  find_nvcc
  write_cuda_configuration "$out/include" "$headers"
  flags=(-x cu -std=c++20 -arch=sm_90 --extended-lambda -Werror cross-execution-space-call
    -DFMT_USE_CONSTEXPR=1 -DOMPI_SKIP_MPICXX -I "$out/include" -I "$root/include" -isystem "$headers")
  for file in $(mpicxx --showme:incdirs); do flags+=(-isystem "$file"); done
}

# Prints the registers and spills of the all-reduce kernels, and checks their PTX.
inspect_cuda_kernels() {
  local nvcc flags out
  prepare_for_cuda
  "$nvcc" "${flags[@]}" -ptx "$root/tests/standalone/device_all_reduce.cpp" -o "$out/all_reduce.ptx"
  "$(dirname "$(realpath "$nvcc")")/ptxas" -arch=sm_90 -v "$out/all_reduce.ptx" -o "$out/all_reduce.cubin" 2>"$out/all_reduce.txt"
  "$root/tests/standalone/check_ptx.sh" "$out/all_reduce.ptx" "$out/all_reduce.txt"
}

compile_for_cuda() {
  local file nvcc flags out
  for file; do [[ -f $file ]] || die "there is no file $file"; done
  prepare_for_cuda
  # shellcheck disable=SC2016
  printf '%s\0' "$@" | xargs -0 -P "$(nproc)" -I {} bash -c \
    'echo "==> nvcc $1" >&2; "${@:3}" -c "$1" -o "$2/$(basename "$1").o"' - {} "$out" "$nvcc" "${flags[@]}" ||
    die "nvcc failed"
}
