# shellcheck shell=bash
# Compiles for Kokkos::HIP with no GPU and no ROCm install: the newest clang, with HIP's headers from Debian. Debian's
# Kokkos ships every back end's headers, so a different configuration is enough. Nothing can be linked.

write_hip_configuration() {
  local dir=$1 headers=$2 part
  mkdir -p "$dir/desul/atomics"
  {
    sed 's/#define KOKKOS_ENABLE_OPENMP$/#define KOKKOS_ENABLE_SERIAL/' "$headers/KokkosCore_config.h"
    printf '#define %s\n' KOKKOS_ENABLE_HIP 'KOKKOS_ARCH_AMD_GPU "gfx90a"' KOKKOS_ARCH_AMD_GFX90A
  } >"$dir/KokkosCore_config.h"
  for part in Declare:decl Fwd:fwd; do
    printf "#include <${part#*:}/Kokkos_${part%:*}_%s.hpp>\n" SERIAL HIP >"$dir/KokkosCore_Config_${part%:*}Backend.hpp"
  done
  echo '#include <setup/Kokkos_Setup_HIP.hpp>' >"$dir/KokkosCore_Config_SetupBackend.hpp"
  echo '#define DESUL_ATOMICS_ENABLE_HIP' >"$dir/desul/atomics/Config.hpp"
}

# compile_for_hip FILE [FLAG...]: the host's object, and the device's assembly, which the flags are for.
compile_for_hip() {
  local out=$root/build/hip rocm=$deps/rocm/usr headers=$deps/kokkos5/usr/include/kokkos version
  use_kokkos 5 || die "compiling for HIP needs Kokkos 5; see .deps/kokkos5.log"
  use_newest_tools
  provide rocm unpack_packages {libamdhip64-dev,rocm-device-libs-21,librocprim-dev,librocthrust-dev}/sid ||
    die "HIP's headers cannot be had; see .deps/rocm.log"
  write_hip_configuration "$out/include" "$headers"
  version=$(awk '/define HIP_VERSION_(MAJOR|MINOR|PATCH) / { print $3 }' "$rocm/include/hip/hip_version.h" | paste -sd .)
  # HIP 6.4 reads the wavefront's size from a macro that clang 22 has dropped.
  local compile=("$newest/clang++-22" -x hip -std=c++20 --offload-arch=gfx90a -D__AMDGCN_WAVEFRONT_SIZE=64
    "--hip-version=$version" "--rocm-path=$rocm" "--rocm-device-lib-path=$(dirname "$(find "$rocm" -name ocml.bc)")"
    -Wall -Wextra -Werror -I "$root/include" -isystem "$out/include" -isystem "$headers" -isystem "$rocm/include"
    -isystem "$newest/include" "$1")
  say "clang for HIP: $1"
  "${compile[@]}" --cuda-host-only -c -o "$out/$(basename "$1").o"
  "${compile[@]}" --cuda-device-only "${@:2}" -S -o "$out/$(basename "$1").s"
}
