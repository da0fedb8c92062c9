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

compile_for_cuda() {
  local file nvcc out=$root/build/cuda headers=$deps/kokkos5/usr/include/kokkos
  for file; do [[ -f $file ]] || die "there is no file $file"; done
  use_kokkos 5 || die "compiling for CUDA needs Kokkos 5; see .deps/kokkos5.log"
  find_nvcc
  write_cuda_configuration "$out/include" "$headers"
  local flags=(-x cu -std=c++20 -arch=sm_90 --extended-lambda -Werror cross-execution-space-call
    -DFMT_USE_CONSTEXPR=1 -DOMPI_SKIP_MPICXX -I "$out/include" -I "$root/include" -isystem "$headers")
  for file in $(mpicxx --showme:incdirs); do flags+=(-isystem "$file"); done
  # shellcheck disable=SC2016
  printf '%s\0' "$@" | xargs -0 -P "$(nproc)" -I {} bash -c \
    'echo "==> nvcc $1" >&2; "${@:3}" -c "$1" -o "$2/$(basename "$1").o"' - {} "$out" "$nvcc" "${flags[@]}" ||
    die "nvcc failed"
}
