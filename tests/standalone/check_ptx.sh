#!/usr/bin/env bash
# check_ptx.sh PTX REPORT CUBIN: the kernels of device_kernels.cpp order their flags at system scope, keep four loads of
# 16 bytes in flight, make no indirect call, and keep to their footprints. REPORT is what `ptxas -v` said of them.
set -euo pipefail
ptx=$1 report=$2 cubin=$3
fail() { echo "the kernels $1" >&2 && exit 1; }
has() { grep -qE "$1" "$ptx" || fail "have no $2"; }

has 'st\.release\.sys\.[bu]32' 'release of a count at system scope'
has 'ld\.acquire\.sys\.[bu]32' 'acquire of a count at system scope'
has 'st\.relaxed\.sys\.v2\.b64' 'store of two packets'
has 'ld\.relaxed\.sys\.v2\.b64' 'load of two packets'
has 'fence\.(acq_rel|release)\.sys' 'fence for a long piece'
! grep -qE '\.(callprototype|calltargets)' "$ptx" || fail 'make an indirect call'
! grep -E '(ld\.acquire|st\.release|fence\.[a-z_]+)\.(gpu|cta)' "$ptx" || fail 'order memory at a narrower scope'
! grep -qE '6detail(9Execution|8Transfer)' "$ptx" || fail 'reach the resumable executor'

# Loads are in flight together if no store or branch lies between them.
for loop in copy_flat fold_flat; do
  awk -v loop="$loop" '/^(\.visible |\.weak )?\.(func|entry)/ { inside = $0 ~ loop; run = 0 }
    inside && /ld(\.global)?\.(v4\.[buf]32|v2\.[buf]64)/ && ++run >= 4 { found = 1 }
    /\t(st\.|bra|@)|^\$/ { run = 0 }
    END { exit !found }' "$ptx" || fail "do not keep four loads of 16 bytes in flight in $loop"
done

printf '%-14s %9s %6s %7s %7s\n' kernel registers stack spills 'code KB'
status=0
while read -r name most_registers most_kb; do
  # The report has a section for each kernel, with the functions that it calls.
  read -r registers stack spills < <(awk -v name="$name" '/Compiling entry/ { inside = $0 ~ name }
    inside && /Used .* registers/ { registers = $5 }
    inside && /spill stores/ { stack += $1; spills += $5 + $9 }
    END { print registers + 0, stack + 0, spills + 0 }' "$report")
  size=$(readelf -SW "$cubin" 2>/dev/null | sed -nE "s/.* \.text\.[^ ]*$name.* PROGBITS +[0-9a-f]+ [0-9a-f]+ ([0-9a-f]+).*/\1/p")
  kb=$((16#${size:-0} / 1000))
  printf '%-14s %9s %6s %7s %7s\n' "$name" "$registers" "$stack" "$spills" "$kb"
  ((registers > 0 && registers <= most_registers && stack + spills == 0 && kb > 0 && kb <= most_kb)) ||
    { echo "$name is past its budget: $most_registers registers, no stack, no spill and $most_kb KB" >&2 && status=1; }
done <<'BUDGETS'
UserValue 160 100
UserView 160 105
UserStrided 176 120
UserGather 160 100
UserRing 192 100
UserAlgorithm 160 100
solve 128 200
OneShot 160 100
TwoShot 160 100
BUDGETS
exit $status
