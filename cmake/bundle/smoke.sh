#!/usr/bin/env bash
# Shows in a moment whether each program runs here, from the simplest up.
# shellcheck source=steps.bash
source "$(dirname "${BASH_SOURCE[0]}")/steps.bash"

begin gpu "$@"
test_steps '[kokkos]'
for ranks in 1 2; do
  step "all_reduce on $ranks ranks of one GPU" 90 \
    "$bundle/launch" kohort-bench-gpu --ranks "$ranks" --sizes 8,16K --iters 2 --samples 1 --json RESULT
done
host_step 2 60 --sizes 8,64K --samples 1
finish
