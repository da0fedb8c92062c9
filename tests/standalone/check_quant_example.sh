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

# The flags of launch scripts.
export RANK_TABLE_FILE=$work/table.json

# make_case FOLDER ELEMENTS X_TYPE GROUP: codes and scales that vary with place and rank, and whose sums a float holds.
make_case() {
  local rank
  mkdir -p "$1"
  for rank in 0 1; do
    printf '%b' "$(awk -v n="$2" -v type="$3" -v rank=$rank 'BEGIN {
      for (i = 0; i < n; ++i) {
        r = (i * 37 + int(i / 251) + rank * 101) % 256
        if (type == "e4m3") r = r - r % 128 + 32 + r % 56
        if (type == "e5m2") r = r - r % 128 + 48 + r % 28
        if (type == "hifloat8") r = r - r % 128 + 8 + r % 24
        printf "\\x%02x", r
      } }')" >"$1/input_x_$rank.bin"
    printf '%b' "$(awk -v n=$(($2 / $4)) -v group="$4" -v rank=$rank 'BEGIN {
      for (i = 0; i < n; ++i)
        printf group == 32 ? "\\x%02x" : "\\x00\\x00\\x%02x\\x3f", group == 32 ? 125 + (i + rank) % 5 : (i + rank) % 7 * 32
      }')" >"$1/input_scale_$rank.bin"
  done
}

# check_case FOLDER X_TYPE GROUP EXPONENT_BITS MANTISSA_BITS: both outputs against the formats' definitions.
check_case() {
  local file scale=u4 size=$(((1 + $4 + $5) / 8))
  (($3 == 128)) || scale=u1
  for file in 0 1; do
    od -An -v -w1 -tu1 "$1/input_x_$file.bin" >x$file
    od -An -v -w${scale#u} -t$scale "$1/input_scale_$file.bin" >scales$file
  done
  od -An -v -w$size -tu$size "$1/output_npu_0.bin" >sums
  cmp "$1/output_npu_0.bin" "$1/output_npu_1.bin"
  awk -v type="$2" -v group="$3" -v e="$4" -v m="$5" '
    function real(bits, e, m,    sign, field) {
      sign = bits >= 2 ^ (e + m) ? -1 : 1
      field = int(bits % 2 ^ (e + m) / 2 ^ m)
      return field == 0 ? 0 : sign * (1 + bits % 2 ^ m / 2 ^ m) * 2 ^ (field - 2 ^ (e - 1) + 1)
    }
    function code(bits,    power) {
      if (type == "int8") return bits < 128 ? bits : bits - 256
      if (type == "e4m3") return real(bits, 4, 3)
      if (type == "e5m2") return real(bits, 5, 2)
      power = int(bits % 128 / 8)
      return (bits < 128 ? 1 : -1) * (1 + bits % 8 / 8) * (power == 3 ? 0.5 : power)
    }
    function nearest(x,    step, whole) {
      if (x <= 0) return x == 0 ? 0 : -nearest(-x)
      for (step = 2 ^ -40; x >= step * 2 ^ (m + 1);) step *= 2
      whole = int(x / step)
      return step * (whole + (x / step - whole > 0.5 || x / step - whole == 0.5 && whole % 2 == 1))
    }
    { number[FILENAME, FNR - 1] = $1; count[FILENAME] = FNR }
    END {
      for (i = 0; i < count["x0"]; ++i) {
        sum = 0
        for (rank = 0; rank < 2; ++rank) {
          scale = number["scales" rank, int(i / group)]
          sum += code(number["x" rank, i]) * (group == 32 ? 2 ^ (scale - 127) : real(scale, 8, 23))
        }
        wrong += real(number["sums", i], e, m) != nearest(sum)
      }
      if (wrong || i == 0 || count["sums"] != i) { print wrong " of " count["sums"] " sums of " type " are wrong"; exit 1 }
    }' x0 x1 scales0 scales1 sums
}

both_ranks() {
  "$program" -a 1 "$@" &
  "$program" --rank_id=0 "$@"
  wait $!
}

folder=golden/quantallreduce_int8_t_float32_t_float16_t_ID001_16_8192
make_case $folder $((16 * 8192)) int8 128
echo earlier >$folder/output_npu_0.bin
both_ranks
check_case $folder int8 128 5 10

folder=golden/quantallreduce_mx_3_96
make_case $folder 288 e5m2 32
both_ranks -h 2 -b 3 -c 96 -d 7 -e fp8_e5m2_t -f fp8_e8m0_t -g bfloat16_t -i 1 -j mx
check_case $folder e5m2 32 8 7

folder=golden/quantallreduce_small_2_256
flags=(--ranksize 2 --bs 2 --hidden_size 256 --run_type 1 --scales_type float32_t --mxfp 0 --case_name small)
make_case $folder 512 hifloat8 128
both_ranks "${flags[@]}" --input_tensor_type hifloat8_t --output_type float16_t
check_case $folder hifloat8 128 5 10
make_case $folder 512 e4m3 128
both_ranks "${flags[@]}" --input_tensor_type fp8_e4m3fn_t --output_type float32_t
check_case $folder e4m3 128 8 23

# both_refused WORDS FLAG...: rank 1 gets these flags too, and says the words. Rank 0 fails as well.
both_refused() {
  "$program" -a 0 "${flags[@]}" 2>/dev/null &
  refused "$1" -a 1 "${flags[@]}" "${@:2}"
  if wait $!; then echo "rank 0 should fail when rank 1 says: $1" && exit 1; fi
}

before=$(cksum $folder/output*)
both_refused 'disagree' -g bfloat16_t
truncate -s 511 $folder/input_x_1.bin
both_refused "$folder/input_x_1.bin has 511 bytes, and should have 512 bytes"
truncate -s 512 $folder/input_x_1.bin
rm $folder/input_scale_1.bin
both_refused "$folder/input_scale_1.bin cannot be read (No such file or directory)"
refused 'table.json has 2 ranks' -h 3 -b 2 -c 256 -j small
refused 'there is no rank 2 in a table of 2' -a 2 "${flags[@]}"
refused '--mxfp 1 takes --scales_type fp8_e8m0_t' -i 1 -e fp8_e5m2_t
refused '--mxfp 0 takes --scales_type float32_t' -f fp8_e8m0_t -e fp8_e5m2_t
refused 'fp8_e5m2_t, and not int8_t' -i 1 -f fp8_e8m0_t
refused '--hidden_size is 96, and should be a multiple of 128' -c 96
refused '--input_tensor_type: int4_t not in' -e int4_t
refused '--bs is for launch scripts, and cannot be combined with --rows' -b 2 --rows 2
[[ $(cksum $folder/output*) == "$before" ]] || { echo "a refused run changed the outputs" && exit 1; }

[[ $("$program" -h) == *--ranksize* && $("$program" -h --rows 3) == *--ranksize* ]] || { echo "-h gives no help" && exit 1; }
unset RANK_TABLE_FILE
refused '--rank_id needs RANK_TABLE_FILE' -a 0
