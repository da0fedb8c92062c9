#!/usr/bin/env bash
# The quant_all_reduce example, as a user runs it. Usage: check_quant_example.sh PROGRAM
set -euo pipefail
program=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

refused() {
  local words=$1
  shift
  if "$program" "$@" 2>errors >/dev/null || ! grep -qF -- "$words" errors; then
    echo "\"$*\" should fail with: $words" && cat errors && exit 1
  fi
}

"$program" --ranks 3 --rows 5 --hidden 256 --x-type hifloat8 --out-type bfloat16
"$program" --mode mx --x-type e5m2 --scale-type e8m0 --out-type float

# Codes of 3 and 5, with scales of 2, give 16: as a Half, 0x4c00.
for rank in 0 1; do
  head -c 128 /dev/zero | tr '\0' "\\$((3 + 2 * rank))" >input_x_$rank.bin
  printf '\0\0\0\100' >input_scale_$rank.bin
done
files=(--rows 1 --hidden 128 --input . --output .)
echo '{"version": "1.0", "server_list": [{"server_id": "a", "device":
  [{"device_id": "0", "rank_id": "0"}, {"device_id": "1", "rank_id": "1"}]}]}' >table.json
RANK_TABLE_FILE=table.json "$program" --rank 1 "${files[@]}" &
RANK_TABLE_FILE=table.json "$program" --rank 0 "${files[@]}"
wait $!
for _ in {1..128}; do printf '\0\114'; done >expected
cmp expected output_0.bin
cmp expected output_1.bin

refused 'exists; pass --overwrite' "${files[@]}"
files+=(--overwrite)
"$program" "${files[@]}"
echo >>input_x_1.bin
refused 'input_x_1.bin has 129 bytes, and should have 128 bytes' "${files[@]}"
truncate -s 100 input_x_1.bin
refused 'input_x_1.bin has 100 bytes, and should have 128 bytes' "${files[@]}"
truncate -s 128 input_x_1.bin
rm input_scale_0.bin
refused '(No such file or directory), and should have 4 bytes' "${files[@]}"
cmp expected output_1.bin
refused 'should be a multiple of 128' --hidden 100
refused 'takes --x-type e4m3 or e5m2' --mode mx
refused 'needs RANK_TABLE_FILE' --rank 0
