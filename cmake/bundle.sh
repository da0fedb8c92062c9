# shellcheck shell=bash
# Makes the folder that docs/bundle.md describes. Sourced by ./run, after gpu.sh.

bundle_limit_mib=50

# Open MPI's plug-ins for one host. Those for networks are left out, with the large libraries that they need.
mpi_plugins=(allocator_{basic,bucket} bml_r2 btl_{self,vader} coll_{adapt,basic,han,inter,libnbc,self,sm,sync,tuned}
  errmgr_default_{app,hnp} ess_{hnp,pmi} filem_raw grpcomm_direct iof_hnp mpool_hugepage odls_default oob_tcp op_avx
  osc_sm patcher_overwrite plm_isolated pmix_ext3x pml_ob1 rcache_grdma reachable_weighted regx_fwd rmaps_round_robin rml_oob
  routed_{direct,radix} rtc_hwloc schizo_{ompi,orte} shmem_mmap state_{app,hnp})

# carry FOLDER FILE...: copies files into the bundle, and the libraries that they need into its lib/. They all go
# through one $loader and one $library_path, since a process can have only one C library.
carry() {
  local folder=$staged/$1 file needs name path
  mkdir -p "$folder"
  for file in "${@:2}"; do
    cp -L "$file" "$folder"
    needs=$("$loader" --library-path "$library_path" --list "$file") || die "cannot find the libraries of $file"
    while read -r name path; do
      [[ $name == */* || -e $staged/lib/$name ]] || cp -L "$path" "$staged/lib/$name"
    done < <(awk '$2 == "=>" { print $1, $3 }' <<<"$needs")
  done
}

carry_mpi() {
  local plugins plugin
  plugins=$(ompi_info --parsable --path pkglibdir | cut -d: -f3)
  carry bin "$(command -v orterun)"
  for plugin in "${mpi_plugins[@]}"; do carry mpi/plugins "$plugins/mca_$plugin.so"; done
  carry mpi/pmix /usr/lib/x86_64-linux-gnu/pmix2/lib/pmix/pmix_mca_pcompress_zlib.so
  mkdir -p "$staged/mpi/share"
  cp -rL "$(ompi_info --parsable --path pkgdatadir | cut -d: -f3)" "$staged/mpi/share/openmpi"
}

# assemble_bundle DIR DEVICE_PROGRAMS HOST_PROGRAMS EMULATOR_LIBRARY: DIR appears only once it is complete.
assemble_bundle() (
  local destination=$1 staged loader library_path toolkit library size
  mkdir -p "$(dirname "$destination")" && staged=$(mktemp -d "$destination.XXXXXX") || die "cannot write beside $destination"
  # shellcheck disable=SC2064
  trap "rm -rf ${staged@Q}" EXIT
  loader=$(readelf -p .interp "$2/kohort-bench-gpu" | grep -o '/.*')
  toolkit=$(dirname "$(realpath "$nvcc")")/..
  library_path=$deps/kokkos5/usr/lib/x86_64-linux-gnu:$toolkit/lib64:$toolkit/lib

  mkdir "$staged/lib"
  cp -L "$loader" "$staged/lib/ld-linux-x86-64.so.2"
  carry bin "$2"/kohort-{device-tests,bench-gpu} "$3/kohort-bench-quick"
  # Its other libraries are those of the programs above. cuBLAS is ten times the bundle's size, and stays behind.
  cp "$2/kohort-bench-gpu-layers" "$staged/bin"
  carry emulator "$4"
  carry_mpi
  # NVIDIA's driver needs these, and they must match the C library that it is loaded with.
  library=$("$loader" --library-path "$library_path" --list "$4" | awk '$1 == "libc.so.6" { print $3 }')
  carry lib "${library%/*}"/lib{dl.so.2,m.so.6,pthread.so.0,rt.so.1}
  strip "$staged"/bin/kohort-* "$staged"/emulator/*

  cp "$root"/cmake/bundle/* "$staged"
  cp "$root/docs/bundle.md" "$staged/README.md"
  git -C "$root" describe --always --dirty >"$staged/revision" 2>/dev/null || echo unknown >"$staged/revision"
  size=$(du -s --apparent-size --block-size=1M "$staged" | cut -f1)
  ((size <= bundle_limit_mib)) || die "the bundle would take $size MiB, and may take $bundle_limit_mib"
  chmod 755 "$staged"
  mv -T "$staged" "$destination"
  say "$destination takes $size MiB; on the other machine, start with smoke.sh"
)

make_bundle() {
  local destination device_programs
  [[ -n $1 ]] || die "gpu bundle needs a DIR"
  destination=$(realpath -m "$1")
  [[ ! -e $destination || (-d $destination && -z $(ls -A "$destination")) ]] ||
    die "$1 exists and is not an empty folder, so it is left alone"
  [[ $(uname -m) == x86_64 ]] || die "a bundle is for x86-64, and must be made on it"
  [[ -z ${Kokkos_ROOT:-} ]] || die "a bundle is built on our own Kokkos, for sm_90; unset Kokkos_ROOT"
  need binutils
  build_emulator
  configure_for_gpu 90
  compile kohort-device-tests kohort-bench-gpu kohort-bench-gpu-layers
  device_programs=$build/bin
  KOHORT_KOKKOS=5 KOHORT_TESTS_ONLY='' configure
  compile kohort-bench-quick
  assemble_bundle "$destination" "$device_programs" "$build/bin" "$emulator/lib/libcudart.so.13"
}
