#!/usr/bin/env bash
# The host's all-reduce beside Open MPI, on 2, 4, 8 and so on, and then all of the machine's cores.
# shellcheck source=steps.bash
source "$(dirname "${BASH_SOURCE[0]}")/steps.bash"

begin host "$@"
all=$(cores)
((all >= 2)) || all=2
counts=()
for ((ranks = 2; ranks < all; ranks *= 2)); do counts+=("$ranks"); done
counts+=("$all")
for ranks in "${counts[@]}"; do
  # Each gets an equal part of the time that is left.
  host_step "$ranks" $(((deadline - SECONDS) / (${#counts[@]} - ${#steps[@]}))) --sizes 8,256,4K,64K,1M,16M
done
finish
