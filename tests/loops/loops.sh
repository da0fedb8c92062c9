# shellcheck shell=bash
# Builds the hot loops with g++ and clang at -O2 and -O3, and checks, counts or times them. Sourced by ./run.

loop_builds=(g++-O2 g++-O3 clang-O2 clang-O3)

# build_loops PROGRAM LINKER COMPILER FLAG...: the sources are one translation unit, so that Kokkos is parsed once.
build_loops() {
  local sources=$root/tests/loops
  "${@:3}" -std=c++20 -DNDEBUG -DFMT_HEADER_ONLY -fopenmp -Wall -Wextra -Wshadow -Werror -I "$root/include" \
    -isystem "$deps/kokkos5/usr/include/kokkos" -include "$sources/folds.cpp" -include "$sources/codecs.cpp" \
    -include "$sources/layers.cpp" -c "$sources/main.cpp" -o "$1.o"
  "$2" -static "$1.o" -o "$1"
}

# in_pairs COMMAND: runs `COMMAND BUILD` for each build, two at a time.
in_pairs() {
  "$1" "${loop_builds[1]}" && "$1" "${loop_builds[2]}" &
  "$1" "${loop_builds[0]}"
  "$1" "${loop_builds[3]}"
  wait $!
}

build_and_check_loops() {
  local compiler=(g++)
  [[ $1 == g++* ]] || compiler=("$newest/clang++-22" -isystem "$newest/include")
  say "building the loops with $1"
  build_loops "$out/$1" g++ "${compiler[@]}" "-${1#*-}" && "$out/$1" check >&2
}

count_loops() { "$out/$1" count >"$out/$1.txt"; }

# Prints a loop, an instruction set, and the least figure of each build, from the files that the builds wrote.
tabulate_loops() {
  (cd "$out" && awk '
    FNR == 1 { ++build }
    { key = $1 " " $2; if (!(key in seen)) { seen[key]; keys[++rows] = key } }
    !((key, build) in least) || $3 < least[key, build] { least[key, build] = $3 }
    END { for (i = 1; i <= rows; ++i) { printf "%s", keys[i]; for (b = 1; b <= build; ++b) printf " %s", least[keys[i], b]; print "" } }
  ' "${loop_builds[@]/%/.txt}")
}

# Instructions for each byte, against budgets.txt. The C library's copy is not ours to budget.
check_loop_budgets() {
  tabulate_loops | awk -v builds="${loop_builds[*]}" '
    BEGIN { split(builds, build) }
    NR == FNR { if (!/^#/) { budget[$1, "portable"] = $2; budget[$1, "avx2"] = $3; budget[$1, "avx512"] = $4 } next }
    !(($1, $2) in budget) { print $1 " has no budget"; failed = 1; next }
    budget[$1, $2] == "-" { next }
    {
      for (b = 1; b <= 4; ++b) if (++held && $(b + 2) > budget[$1, $2]) {
        printf "%s on %s takes %s instructions a byte with %s, and its budget is %s\n", $1, $2, $(b + 2), build[b], budget[$1, $2]
        failed = 1
      }
    }
    END { if (failed || !held) exit 1; print held " counts are within their budgets" }
  ' "$root/tests/loops/budgets.txt" -
}

# A tenth over the worst build's count, which leaves room for a compiler's next patch.
print_loop_budgets() {
  echo '# The most instructions for each byte of input: portable, AVX2, AVX-512. From ./run loops budgets.'
  tabulate_loops | awk '
    { worst = 0; for (b = 3; b <= NF; ++b) if ($b > worst) worst = $b
      if (!($1 in row)) names[++rows] = $1
      row[$1] = row[$1] ($1 ~ /^copy/ && $2 == "portable" ? sprintf(" %6s", "-") : sprintf(" %6.2f", worst * 1.1 + 0.005)) }
    END { for (i = 1; i <= rows; ++i) printf "%-34s%s\n", names[i], row[names[i]] }'
}

# The builds take turns, so that a slow spell of the machine falls on all of them.
time_loops() {
  local build
  rm -f "$out"/*.txt
  for _ in {1..12}; do
    for build in "${loop_builds[@]}"; do "$out/$build" time >>"$out/$build.txt"; done
  done
  echo "ns for each KiB with ${loop_builds[*]}; the slowest over the quickest"
  tabulate_loops | awk '
    { best = worst = $3; printf "%-34s %-9s", $1, $2
      for (b = 3; b <= NF; ++b) { printf " %8.1f", $b * 1024; if ($b < best) best = $b; if ($b > worst) worst = $b }
      printf " %6.2f\n", worst / best; ++loops[$2]; close_enough[$2] += worst <= 1.15 * best }
    END { for (set in loops) printf "%s: %d of %d loops are within 15%% of their best in all builds\n", set, close_enough[set], loops[set] }'
}

run_loops() {
  local mode=${1:-count} out=$root/build/loops
  [[ $mode =~ ^(count|time|budgets|aarch64)$ ]] || die "loops takes count, time, budgets or aarch64, and not \"$mode\""
  need g++ libfmt-dev
  use_kokkos 5 || die "the loops need Kokkos 5's headers; see .deps/kokkos5.log"
  mkdir -p "$out"
  if [[ $mode == aarch64 ]]; then
    need g++-aarch64-linux-gnu qemu-user
    build_loops "$out/aarch64" aarch64-linux-gnu-g++ aarch64-linux-gnu-g++ -O3
    qemu-aarch64 "$out/aarch64" check
    return
  fi
  use_newest_tools
  in_pairs build_and_check_loops
  case $mode in
    count) in_pairs count_loops && check_loop_budgets ;;
    budgets) in_pairs count_loops && print_loop_budgets ;;
    time) time_loops ;;
  esac
}
