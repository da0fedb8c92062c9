#!/usr/bin/env bash
# check_preload.sh LIBRARY PROGRAM LAUNCH...: an unmodified MPI program is served, and its mistakes are named.
set -eu
library=$1 program=$2
shift 2
fail() { printf '%s\n' "$@" && exit 1; }
# Open MPI's tuned collectives, which would be the oracle, fail when ranks use different datatypes.
export OMPI_MCA_coll=^tuned

! readelf -d "$library" | grep -iE 'NEEDED.*(kokkos|boost|gomp|libfmt)' || fail "it needs more than MPI and the system's run time"
! nm -D --defined-only "$library" | grep -v ' MPI_' || fail "it exports more than MPI's names"
[[ -z $(LD_BIND_NOW=1 LD_PRELOAD=$library /bin/true 2>&1) ]] || fail "it does not load into an ordinary program"

for hosts in '' 0,1,0,1; do
  output=$("$@" env "LD_PRELOAD=$library" KOHORT_LOG=1 KOHORT_HOSTS=$hosts "$program" 2>&1) || fail "$output"
  expected=$(sed -n 's/^expected: //p' <<<"$output" | sort)
  [[ -n $expected && $expected == $(sed -n 's/^kohort: //p' <<<"$output" | sort) ]] || fail "$output"
done
"$@" env "LD_PRELOAD=$library" "$program" mistake 2>&1 | grep 'ranks disagree on the count'
"$@" env "LD_PRELOAD=$library" KOHORT_TIMEOUT=soon "$program" 2>&1 | grep 'KOHORT_TIMEOUT is "soon"'
