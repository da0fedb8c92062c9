#!/usr/bin/env bash
# check_preload.sh LIBRARY PROGRAM LAUNCH...: an unmodified MPI program is served, and its mistakes are named.
# A PROGRAM whose name ends in "fortran" is plain_mpi.F90. PRELOAD_ARGUMENT goes to the other's first run: "many"
# keeps 1,500 communicators, which tests MPICH's limit, and "huge" moves an element of 2 GiB.
set -eu
library=$1 program=$2
shift 2
launch=("$@")
fail() { printf '%s\n' "$@" && exit 1; }
# Open MPI's tuned collectives, which would be the oracle, fail when ranks use different datatypes.
export OMPI_MCA_coll=^tuned

# served HOSTS [ARGUMENT]: the program passes, and the library counts what it expects. Sets $output.
served() {
  output=$("${launch[@]}" env "LD_PRELOAD=$library" KOHORT_LOG=1 "KOHORT_HOSTS=$1" "$program" "${@:2}" 2>&1) || fail "$output"
  local expected
  expected=$(sed -n 's/^expected: //p' <<<"$output" | sort)
  [[ $(wc -l <<<"$expected") == 4 && $expected == $(grep -o 'kohort: rank . served.*' <<<"$output" | cut -c9- | sort) ]] ||
    fail "$output"
}

# reported REASON...: each was given in the last run.
reported() {
  local reason
  for reason; do grep -q "kohort: rank 0 forwarded [0-9]* of $reason" <<<"$output" || fail "$output" "no line says: $reason"; done
}

if [[ $program == *fortran ]]; then
  served ''
  served 0,1,0,1 older
  exit
fi

! readelf -d "$library" | grep -iE 'NEEDED.*(kokkos|boost|gomp|libfmt|fort)' || fail "it needs more than MPI and the system's run time"
! nm -D --defined-only "$library" | grep -iv ' MPI_' || fail "it exports more than MPI's names"
[[ -z $(LD_BIND_NOW=1 LD_PRELOAD=$library /bin/true 2>&1) ]] || fail "it does not load into an ordinary program"

served '' "${PRELOAD_ARGUMENT:-}"
reported 'MPI_Ibarrier: a request before' "MPI_Iallreduce: a request with the program's" 'MPI_Ibcast: long blocks' \
  'MPI_Iallgatherv: a request with a count'
served '' threads
# Ranks need not agree on a trace.
trace=$(mktemp)
trap 'rm -f "$trace"' EXIT
# shellcheck disable=SC2016
"${launch[@]}" bash -c '[[ ${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-0}} != 0 ]] || export KOHORT_TRACE=$0; exec "$@"' "$trace" \
  env "LD_PRELOAD=$library" "$program" threads >/dev/null
grep -q '"name":"all_reduce"' "$trace" || fail "the trace has no all_reduce"
served 0,1,0,1
reported 'MPI_Allreduce: an intercommunicator' 'MPI_Alltoall: long blocks' 'MPI_Ibarrier: a request between hosts' \
  'MPI_Allreduce: an element that' 'MPI_Allgather: an earlier call' 'MPI_Barrier: the communicator was being freed'
for mistake in mistake mistaken-request; do
  ! output=$("$@" env "LD_PRELOAD=$library" "$program" $mistake 2>&1) || fail "$mistake did not end the program"
  grep 'ranks disagree on the count' <<<"$output"
done
"$@" env "LD_PRELOAD=$library" KOHORT_TIMEOUT=soon "$program" 2>&1 | grep 'KOHORT_TIMEOUT is "soon"'
