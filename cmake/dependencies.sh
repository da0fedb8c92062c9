# shellcheck shell=bash
# Fetches Kohort's dependencies on Debian. Sourced by ./run; a plain CMake build never needs it.

deps=$root/.deps

say() { printf '==> %s\n' "$*" >&2; }
die() { printf 'run: %s\n' "$*" >&2; exit 1; }

installed() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

# need PACKAGE...: installs those that are missing.
need() {
  command -v dpkg-query >/dev/null || die "this script needs Debian; elsewhere use CMake directly (docs/building.md)"
  local package missing=() as_root=()
  for package; do
    installed "$package" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  say "installing ${missing[*]}"
  mkdir -p "$deps"
  # An unrelated source that fails to update must not stop the install.
  "${as_root[@]}" apt-get update >"$deps/apt.log" 2>&1 || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "${missing[@]}" \
    >>"$deps/apt.log" 2>&1 || { tail -n 20 "$deps/apt.log" >&2; die "apt-get could not install ${missing[*]}"; }
}

# The archive that this machine's own Debian sources name.
debian_archive() {
  # shellcheck disable=SC2016
  apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | head -n 1
}

# unpack_kokkos5 DIR: Kokkos 5 from Debian's unstable suite. Nothing enters the system: where its C and C++
# run times are too old for the package, private ones are unpacked beside it and programs link to those.
unpack_kokkos5() (
  set -e
  local dir=$1 work=$deps/apt archive suite runtime
  archive=$(debian_archive)
  [[ -n $archive ]] || exit 1
  rm -rf "$dir" "$work"
  mkdir -p "$dir" "$work"/{lists/partial,cache,parts,debs}
  for suite in sid trixie; do
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $archive $suite main"
  done >"$work/sources.list"
  local private=(-o "Dir::Etc::SourceList=$work/sources.list" -o "Dir::Etc::SourceParts=$work/parts"
    -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o Acquire::Languages=none)
  cd "$work/debs"
  apt-get "${private[@]}" update
  apt-get "${private[@]}" download libkokkos-dev/sid
  runtime=$(dpkg-deb -f libkokkos-dev_*.deb Depends | grep -o 'libkokkos[0-9][0-9a-z.]*' | head -n 1)
  apt-get "${private[@]}" download "$runtime/sid"
  local old_glibc=false
  dpkg --compare-versions "$(getconf GNU_LIBC_VERSION | cut -d' ' -f2)" ge 2.38 || old_glibc=true
  if $old_glibc; then apt-get "${private[@]}" download {libc6,libstdc++6,libgcc-s1,libgomp1}/trixie; fi
  for deb in *.deb; do dpkg -x "$deb" "$dir"; done
  cd "$root"
  rm -rf "$work"

  local config lib
  config=$(find "$dir" -name KokkosConfig.cmake)
  lib=$(dirname "$(find "$dir" -name 'libkokkoscore.so' | head -n 1)")
  # shellcheck disable=SC2016
  sed -i 's|\([";]\)/usr/include/kokkos|\1${_IMPORT_PREFIX}/include/kokkos|g' "${config%/*}/KokkosTargets.cmake"
  # The package names these two archives and ships neither; both libraries are header-only.
  for name in algorithms simd; do [[ -e $lib/libkokkos$name.a ]] || ar rc "$lib/libkokkos$name.a"; done
  if $old_glibc; then
    cat >>"$config" <<CMAKE

# This folder is meant to hide the system's libgomp, so CMake need not order it, or warn that it cannot.
get_filename_component(_kokkos_lib "\${CMAKE_CURRENT_LIST_DIR}/$(realpath --relative-to "${config%/*}" "$lib")" ABSOLUTE)
list(APPEND CMAKE_PLATFORM_IMPLICIT_LINK_DIRECTORIES "\${_kokkos_lib}")
set_property(TARGET Kokkos::kokkoscore APPEND PROPERTY INTERFACE_LINK_OPTIONS
  "LINKER:--allow-shlib-undefined,--disable-new-dtags,-rpath,\${_kokkos_lib}"
  "LINKER:--dynamic-linker,\${_kokkos_lib}/$(basename "$(find "$lib" -maxdepth 1 -name 'ld-linux*' | head -n 1)")")
CMAKE
  fi
  touch "$dir/complete"
)

# use_kokkos VERSION: makes Kokkos 5 or 3 available, and sets kokkos_flags for CMake. Fails if it cannot be had.
use_kokkos() {
  if [[ $1 == 3 ]]; then
    need libtrilinos-kokkos-dev
    kokkos_flags=()
    return
  fi
  if [[ ! -e $deps/kokkos5/complete ]]; then
    need binutils debian-archive-keyring
    say "unpacking Kokkos 5 into .deps/kokkos5"
    mkdir -p "$deps"
    # In the background, because a caller's `||` would switch `set -e` off inside the function.
    unpack_kokkos5 "$deps/kokkos5" >"$deps/kokkos5.log" 2>&1 &
    wait $! || true
    [[ -e $deps/kokkos5/complete ]] || return 1
  fi
  kokkos_flags=("-DCMAKE_PREFIX_PATH=$deps/kokkos5/usr")
}
