# What the bundle's scripts share: running steps against one deadline, and reporting them as JSON.

set -euo pipefail
bundle=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
script=$(basename "$0" .sh)
export LC_ALL=C OMP_NUM_THREADS=1 OMP_PROC_BIND=false OMP_WAIT_POLICY=passive

die() { printf '%s: %s\n' "$script" "$*" >&2; exit 2; }

json_string() {
  local text=${1//\\/\\\\}
  text=${text//\"/\\\"}
  printf '"%s"' "${text//[[:cntrl:]]/ }"
}

# begin gpu|host [FOLDER]
begin() {
  (($# <= 2)) && [[ ${2:-} != -* ]] || die "usage: $0 [FOLDER for the results; by default ./results]"
  # With the five seconds that a step gets to die, a script ends within eight minutes.
  deadline=${KOHORT_BUNDLE_SECONDS:-465}
  [[ $deadline =~ ^[1-9][0-9]{0,2}$ ]] && ((deadline <= 465)) ||
    die "KOHORT_BUNDLE_SECONDS is \"$deadline\", and should be from 1 to 465"
  if [[ $1 == host ]]; then
    ran_on=host device=""
  elif [[ -n ${KOHORT_EMULATE:-} ]]; then
    ran_on=emulator device=""
  else
    device=$(timeout 20 nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null) ||
      [[ -e /dev/nvidiactl ]] || die "this machine has no NVIDIA driver; KOHORT_EMULATE=1 rehearses on the emulator"
    ran_on=gpu
    export KOHORT_TIMEOUT=${KOHORT_TIMEOUT:-5}
  fi
  export KOHORT_SHARE_GPU=1
  mkdir -p "${2:-results}" || die "cannot make the folder ${2:-results}"
  report=$(cd "${2:-results}" && pwd)/$script.json logs=${report%.json}
  [[ ! -e $report && ! -e $logs ]] || die "there are results already in $logs or $report; name another folder"
  mkdir "$logs"
  steps=() unpassed=0
  echo "$script, on the $ran_on${device:+: $device}"
}

# step NAME SECONDS COMMAND...: the word RESULT in the command becomes a file, whose JSON joins the report.
step() {
  local stem=$logs/${#steps[@]} limit=$(($2 < deadline - SECONDS ? $2 : deadline - SECONDS))
  local began=$SECONDS code=0 status=passed command=() word seconds=null result=null
  for word in "${@:3}"; do
    if [[ $word == RESULT ]]; then command+=("$stem.json"); else command+=("$word"); fi
  done
  if ((limit <= 0)); then
    status=out_of_time
    : >"$stem.log"
  else
    # `timeout` ends the command's whole process group, and so its ranks too.
    timeout --kill-after=5 "$limit" "${command[@]}" >"$stem.log" 2>&1 </dev/null || code=$?
    ((code == 0)) || status=failed
    ((code == 0 || SECONDS - began < limit)) || status=timed_out
    [[ $ran_on == emulator ]] || seconds=$((SECONDS - began))
    [[ $status == timed_out || ! -s $stem.json ]] || result=$(<"$stem.json")
  fi
  [[ $status == passed ]] || ((++unpassed))
  printf '%-12s%s\n' "$status" "$1"
  [[ $status == passed ]] || tail -n 15 "$stem.log"
  steps+=("{\"name\": $(json_string "$1"), \"status\": \"$status\", \"seconds\": $seconds,
   \"log\": \"$script/${#steps[@]}.log\", \"result\": $result}")
}

# test_steps FILTER: a step for each of the device's test cases, so that one which hangs loses no others.
test_steps() {
  local names name
  # Catch2's status here is the number of names.
  names=$("$bundle/launch" kohort-device-tests --list-test-names-only "$1" || true)
  [[ -n $names ]] || die "kohort-device-tests lists no tests for $1"
  while read -r name; do
    step "$name" 120 "$bundle/launch" kohort-device-tests --warn NoTests "${name//,/\\,}"
  done <<<"$names"
}

# host_step RANKS SECONDS ARG...: kohort-bench-quick under the bundle's Open MPI, which stays on this machine.
host_step() {
  local binding=core
  (($1 <= $(cores))) || binding=none
  # PMIx crashes without a home folder, and the real one may hold settings for another MPI.
  step "all_reduce on $1 ranks of the host" "$2" env OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
    "HOME=$bundle/mpi" "OPAL_PREFIX=$bundle/mpi" "OPAL_PKGDATADIR=$bundle/mpi/share/openmpi" "OPAL_SYSCONFDIR=$bundle/mpi" \
    "OMPI_MCA_mca_base_component_path=$bundle/mpi/plugins" "PMIX_PREFIX=$bundle/mpi" \
    "PMIX_MCA_mca_base_component_path=$bundle/mpi/pmix" "HWLOC_PLUGINS_PATH=$bundle/mpi/none" \
    "$bundle/launch" orterun -np "$1" --oversubscribe --bind-to "$binding" --mca btl self,vader \
    --mca oob_tcp_if_include lo --wdir "$bundle" ./launch kohort-bench-quick all_reduce "${@:3}" --json RESULT
}

# The cores that this process may use. Two hardware threads of one count once, and a container's quota is a limit.
cores() {
  local ranges range cpu quota period count
  local -A seen=()
  IFS=, read -ra ranges < <(sed -n 's/^Cpus_allowed_list:\s*//p' /proc/self/status)
  for range in "${ranges[@]}"; do
    for ((cpu = ${range%-*}; cpu <= ${range#*-}; ++cpu)); do
      seen[$(cat "/sys/devices/system/cpu/cpu$cpu/topology/thread_siblings_list" 2>/dev/null || echo "$cpu")]=1
    done
  done
  count=${#seen[@]}
  if [[ -r /sys/fs/cgroup/cpu.max ]] && read -r quota period </sys/fs/cgroup/cpu.max && [[ $quota != max ]]; then
    ((quota / period >= count)) || count=$((quota / period))
  fi
  echo "$count"
}

# Writes the report, and fails unless every step passed.
finish() {
  local passed=true processor IFS=,
  ((unpassed == 0)) || passed=false
  processor=$(sed -n '/^model name/ { s/^[^:]*: //p; q }' /proc/cpuinfo)
  cat >"$report" <<END
{"kohort_bundle_version": 1, "script": "$script", "revision": $(json_string "$(<"$bundle/revision")"),
 "ran_on": "$ran_on", "gpu": $(json_string "$device"), "processor": $(json_string "$processor"), "cores": $(cores),
 "passed": $passed, "steps": [
  ${steps[*]}]}
END
  echo "$((${#steps[@]} - unpassed)) of ${#steps[@]} steps passed; see $report"
  $passed
}
