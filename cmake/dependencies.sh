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

# private_apt COMMAND ARG...: apt-get on Debian's newer suites, with lists of its own. Nothing enters the system.
private_apt() {
  local work=$deps/apt archive suite
  local private=(-o "Dir::Etc::SourceList=$work/sources.list" -o "Dir::Etc::SourceParts=$work/parts"
    -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o Acquire::Languages=none)
  # Packages leave the unstable suite, so its lists are kept only for an hour.
  if [[ -z $(find "$work/updated" -mmin -60 2>/dev/null) ]]; then
    archive=$(debian_archive)
    [[ -n $archive ]] || return 1
    mkdir -p "$work"/{lists/partial,cache,parts}
    for suite in sid trixie; do
      echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $archive $suite main"
    done >"$work/sources.list"
    apt-get "${private[@]}" update
    touch "$work/updated"
  fi
  apt-get "${private[@]}" "$@"
}

# unpack_packages DIR PACKAGE/SUITE...: unpacks them into DIR, and keeps their files in DIR/debs.
unpack_packages() {
  local deb
  mkdir -p "$1/debs"
  (cd "$1/debs" && private_apt download "${@:2}")
  for deb in "$1"/debs/*.deb; do dpkg -x "$deb" "$1"; done
}

# provide NAME COMMAND ARG...: has COMMAND fill .deps/NAME, its first argument, unless that is done. Fails if it does.
provide() {
  local dir=$deps/$1
  [[ ! -e $dir/complete ]] || return 0
  need binutils debian-archive-keyring
  say "unpacking $1 into .deps/$1"
  rm -rf "$dir"
  mkdir -p "$deps"
  # In the background, because a caller's `||` would switch `set -e` off inside the command.
  (set -e; "$2" "$dir" "${@:3}"; rm -rf "$dir/debs"; touch "$dir/complete") >"$dir.log" 2>&1 &
  wait $! || true
  [[ -e $dir/complete ]]
}

# unpack_kokkos DIR PACKAGE: a Kokkos from Debian's unstable suite. Where the system's C and C++ run times are too old
# for it, private ones are unpacked beside it and programs link to those.
unpack_kokkos() {
  local dir=$1 runtime old_glibc=false
  unpack_packages "$dir" "$2/sid"
  runtime=$(dpkg-deb -f "$dir/debs/$2"_*.deb Depends | grep -oE "${2%-dev}-?[0-9][0-9a-z.]*" | head -n 1)
  dpkg --compare-versions "$(getconf GNU_LIBC_VERSION | cut -d' ' -f2)" ge 2.38 || old_glibc=true
  local packages=("$runtime/sid")
  if $old_glibc; then packages+=({libc6,libstdc++6,libgcc-s1,libgomp1}/trixie); fi
  unpack_packages "$dir" "${packages[@]}"

  local config lib
  config=$(find "$dir" -name KokkosConfig.cmake)
  lib=$(dirname "$(find "$dir" -name 'libkokkoscore.so' | head -n 1)")
  # shellcheck disable=SC2016
  sed -i 's|\([";]\)/usr/include/kokkos|\1${_IMPORT_PREFIX}/include/kokkos|g' "${config%/*}/KokkosTargets.cmake"
  # Kokkos 5's package names these two archives and ships neither; both libraries are header-only.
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
}

# use_kokkos VERSION: makes Kokkos 5, 4 or 3 available, and sets kokkos_flags for CMake. Fails if it cannot be had.
use_kokkos() {
  kokkos_flags=("-DCMAKE_PREFIX_PATH=$deps/kokkos$1/usr")
  case $1 in
    5) provide kokkos5 unpack_kokkos libkokkos-dev ;;
    4) provide kokkos4 unpack_kokkos libtrilinos-kokkos-dev ;;
    3) need libtrilinos-kokkos-dev && kokkos_flags=() ;;
  esac
}

install_newest_tools() {
  micromamba create --yes --prefix "$1" --override-channels --channel conda-forge clang-22 llvm-openmp=22 'fmt>=12.2' 'onednn>=3'
  # conda's own configuration would take its C and C++ libraries in place of the system's.
  printf '#!/bin/sh\nexec "%s" --driver-mode=g++ --no-default-config --target=%s "$@"\n' \
    "$1/bin/clang-22" "$(g++ -dumpmachine)" >"$1/clang++-22"
  chmod +x "$1/clang++-22"
}

# Sets $newest to a prefix that holds the newest fmt and oneDNN, and the newest compiler as clang++-22.
use_newest_tools() {
  newest=$deps/newest
  need g++
  command -v micromamba >/dev/null || die "the newest clang and fmt come from conda-forge, which needs micromamba"
  provide newest install_newest_tools || die "the newest clang and fmt cannot be had; see .deps/newest.log"
}

install_onednn() { micromamba create --yes --prefix "$1" --override-channels --channel conda-forge 'onednn>=3'; }

# Puts the newest oneDNN in .deps/onednn3, for DNNL_ROOT.
use_newest_onednn() {
  command -v micromamba >/dev/null || die "the newest oneDNN comes from conda-forge, which needs micromamba"
  provide onednn3 install_onednn || die "the newest oneDNN cannot be had; see .deps/onednn3.log"
}
