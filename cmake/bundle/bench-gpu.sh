#!/usr/bin/env bash
# The all-reduce between threads that share one GPU.
# shellcheck source=steps.bash
source "$(dirname "${BASH_SOURCE[0]}")/steps.bash"

begin gpu "$@"
for ranks in 2 4 8; do
  step "all_reduce on $ranks ranks of one GPU" 150 "$bundle/launch" kohort-bench-gpu --ranks "$ranks" --json RESULT
done
finish
