#!/usr/bin/env bash
# The all-reduce, and a fused layer, between threads that share one GPU.
# shellcheck source=steps.bash
source "$(dirname "${BASH_SOURCE[0]}")/steps.bash"

find_cublas() {
  local folder folders
  IFS=: read -ra folders <<<"${LD_LIBRARY_PATH:-}"
  for folder in "${folders[@]}" "${CUDA_HOME:-/usr/local/cuda}/lib64" /usr/lib/x86_64-linux-gnu; do
    [[ -e $folder/libcublas.so.13 ]] && echo "$folder" && return
  done
}

begin gpu "$@"
for ranks in 2 4 8; do
  step "all_reduce on $ranks ranks of one GPU" 150 "$bundle/launch" kohort-bench-gpu --ranks "$ranks" --json RESULT
done
if [[ $ran_on == gpu ]] && cublas=$(find_cublas); then
  step "a layer on 2 ranks of one GPU, beside cuBLAS" 120 env "LD_LIBRARY_PATH=$cublas${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    "$bundle/launch" kohort-bench-gpu-layers RESULT
else
  echo "skipped     the layers, which need a GPU and libcublas.so.13; name its folder in LD_LIBRARY_PATH"
fi
finish
