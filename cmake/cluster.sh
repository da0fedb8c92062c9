# shellcheck shell=bash
# Two hosts on one machine: two network namespaces, joined by a pair of virtual interfaces shaped to 1 Gbit/s.

# The exit status when the machine does not allow it; CTest and CI read it as a skip.
cluster_unavailable=77

remove_cluster() {
  local host pid
  for host in "${cluster_hosts[@]}"; do
    for pid in $(ip netns pids "$host" 2>/dev/null); do kill -KILL "$pid" 2>/dev/null || true; done
    ip netns delete "$host" 2>/dev/null || true
  done
  rm -rf "$cluster_dir"
}

create_cluster() {
  local side
  for side in 0 1; do ip netns add "${cluster_hosts[side]}" || return; done
  ip link add wire netns "${cluster_hosts[0]}" type veth peer name wire netns "${cluster_hosts[1]}" || return
  for side in 0 1; do
    local host=${cluster_hosts[side]}
    ip -n "$host" address add "$cluster_subnet.$((side + 1))/24" dev wire &&
      ip -n "$host" link set lo up && ip -n "$host" link set wire up &&
      tc -n "$host" qdisc add dev wire root tbf rate 1gbit burst 256kb latency 50ms || return
  done
}

run_on_cluster() {
  local ranks=2+2
  if [[ ${1:-} == --ranks ]]; then ranks=${2:-} && shift 2 || die "--ranks needs a value such as 2+2"; fi
  [[ $ranks =~ ^[1-9][0-9]*\+[1-9][0-9]*$ ]] || die "--ranks is \"$ranks\", and should be like 2+2"
  (($#)) || die "cluster needs a command"
  ((EUID == 0)) || { say "cluster: skipped, because network namespaces need root"; exit $cluster_unavailable; }
  need iproute2 openmpi-bin util-linux hostname

  # The name of one of Kohort's own programs builds it.
  local program=$1
  shift
  if [[ $program =~ ^kohort-[^/]*$ || -f $root/examples/$program.cpp ]]; then
    configure "${blas[@]}"
    compile "$program"
    program=$build/bin/$program
  fi

  cluster_hosts=("kohort-$$-a" "kohort-$$-b")
  cluster_subnet=10.231.0
  cluster_dir=$(mktemp -d)
  trap remove_cluster EXIT
  trap 'exit 130' INT TERM
  create_cluster || { say "cluster: skipped, because this machine does not allow it"; exit $cluster_unavailable; }

  # Stands in for ssh.
  cat >"$cluster_dir/enter" <<END
#!/bin/sh
shift
exec ip netns exec ${cluster_hosts[1]} unshare --uts sh -c "hostname ${cluster_hosts[1]}; \$*"
END
  chmod +x "$cluster_dir/enter"
  OMP_NUM_THREADS=${OMP_NUM_THREADS:-1} OMP_PROC_BIND=false ip netns exec "${cluster_hosts[0]}" \
    mpirun -np $((ranks)) --host "$cluster_subnet.1:${ranks%+*},$cluster_subnet.2:${ranks#*+}" --bind-to none \
    --mca plm_rsh_agent "$cluster_dir/enter" --mca mpi_yield_when_idle 1 --mca pml ob1 --mca btl self,vader,tcp \
    --mca btl_tcp_if_include "$cluster_subnet.0/24" --mca oob_tcp_if_include "$cluster_subnet.0/24" \
    "$program" "$@" <&0 &
  wait $!
}
