#!/usr/bin/env bash
# check_benchmark.sh LAUNCH...: every collective runs with no wrong element, and bad flags are refused.
set -eu
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
quick=(--sizes 8,100K -n 2 -w 0 --samples 1)
for collective in barrier broadcast reduce reduce_scatter gather scatter all_gather all_to_all inclusive_scan \
  exclusive_scan reduce_scatter_v gather_v scatter_v all_gather_v all_to_all_v send_recv; do
  "$@" $collective "${quick[@]}" | grep 'wrong elements 0'
done
"$@" all_reduce -b 8 -e 1M -f 32 -n 2 -d int64 -o max --algorithm ring --buffers allocate --json "$folder/results.json" | grep ring
grep -q '"kohort_bench_version": 1' "$folder/results.json"
[[ $(grep -c '"wrong": 0' "$folder/results.json") == 4 ]]

echo precious >"$folder/notes"
"$@" all_reduce --json "$folder/notes" 2>&1 | grep 'left alone'
[[ $(cat "$folder/notes") == precious ]]
"$@" all_reduse 2>&1 | grep 'is not one of'
"$@" all_reduce -b 1M -e 1K 2>&1 | grep 'larger than'
