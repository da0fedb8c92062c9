#!/usr/bin/env bash
# Builds and runs an application outside the checkout, with Kohort taken in each way that the manual gives.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export OMP_NUM_THREADS=1 OMP_PROC_BIND=false OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
solve=(mpirun -np 2 --oversubscribe --mca btl self,vader)

KOHORT_KOKKOS=5 "$root/run" install "$work/prefix"
kokkos5=-DKokkos_ROOT=$root/.deps/kokkos5/usr
[[ -f $work/prefix/lib/libkohort_mpi.so ]]
cpack --config "$root/build/kokkos5/CPackConfig.cmake" -B "$work/packed" >/dev/null
mkdir "$work/unpacked" "$work/source"
tar -xf "$work"/packed/kohort-*.tar.gz -C "$work/unpacked" --strip-components 1
cp -r "$root"/{CMakeLists.txt,CMakePresets.json,cmake,include,examples} "$work/source"
git -C "$work/source" init --quiet --initial-branch main
git -C "$work/source" add .
git -C "$work/source" -c user.name=check -c user.email= commit --quiet --message source
cmake -S "$work/source" --preset library "$kokkos5" >/dev/null

# build NAME EXAMPLE CMAKE_ARGUMENTS...
build() {
  local folder=$work/$1
  mkdir "$folder"
  cp "$root/tests/package/CMakeLists.txt" "$folder"
  cp "$root/examples/$2.cpp" "$folder/main.cpp"
  cp "$root"/examples/*.hpp "$folder"
  cmake -S "$folder" -B "$folder/build" -G Ninja "${@:3}" >/dev/null
  cmake --build "$folder/build" >"$folder/log" || { cat "$folder/log" && return 1; }
  local commands=$folder/build/compile_commands.json
  [[ $(grep -c '"command"' "$commands") == 1 ]] || { echo "$1: Kohort builds programs of its own" && return 1; }
  ! grep -E ' -W[a-z]{2}' "$commands" || { echo "$1: Kohort exports warning flags" && return 1; }
  [[ $* != *OWN_KOKKOS* ]] || grep -q THE_APPLICATIONS_KOKKOS "$commands" || { echo "$1: another Kokkos is used" && return 1; }
}

{
  build install poisson -DOWN_KOKKOS=ON "$kokkos5" "-DCMAKE_PREFIX_PATH=$work/prefix"
  build archive poisson -DOWN_KOKKOS=ON "$kokkos5" "-DCMAKE_PREFIX_PATH=$work/unpacked" -DCMAKE_CXX_COMPILER=clang++-19
  build bundled all_gather "-DCMAKE_PREFIX_PATH=$work/prefix"
} &
build subdirectory solver -DOWN_KOKKOS=ON "-DKOHORT_FOLDER=$work/source" # on Debian's Kokkos, which is Serial
build fetched poisson -DOWN_KOKKOS=ON "$kokkos5" "-DKOHORT_URL=file://$work/source"
build no-mpi all_gather -DOWN_KOKKOS=ON "$kokkos5" "-DKOHORT_FOLDER=$work/source" -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON
wait $!

for way in install archive fetched; do
  "${solve[@]}" "$work/$way/build/application" 64 | grep 'both match the known solution'
done
"${solve[@]}" "$work/subdirectory/build/application" | grep 'Serial teams.*it matches the known solution'
"$work/bundled/build/application"
"$work/no-mpi/build/application"

# Released programs keep working. Each example checks its own result.
release=c301b59
if [[ $(git -C "$root" rev-parse --is-shallow-repository) == true ]]; then
  echo "The examples of $release are not checked: this clone has no history."
  exit
fi
git -C "$root" archive "$release" examples | tar -x -C "$work"
cmake -S "$root/tests/package/released" -B "$work/released" -G Ninja "-DCMAKE_PREFIX_PATH=$work/prefix" \
  "-DEXAMPLES=$work/examples" >/dev/null
cmake --build "$work/released" -j "$(nproc)"
OMP_WAIT_POLICY=passive ctest --test-dir "$work/released" --output-on-failure --no-tests=error
