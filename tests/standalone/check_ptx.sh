#!/usr/bin/env bash
# check_ptx.sh PTX REPORT: the all-reduce kernel orders its flags at system scope, moves 16 bytes at a time, makes no
# indirect call and spills nothing. REPORT is what `ptxas -v` said of it.
set -euo pipefail
ptx=$1 report=$2
fail() { echo "the all-reduce kernel $1" >&2 && exit 1; }
has() { grep -qE "$1" "$ptx" || fail "has no $2"; }

has 'st\.release\.sys\.[bu]32' 'release of a count at system scope'
has 'ld\.acquire\.sys\.[bu]32' 'acquire of a count at system scope'
has 'st\.relaxed\.sys\.[bu]64' '8-byte store of a packet'
has 'ld\.relaxed\.sys\.[bu]64' '8-byte load of a packet'
has 'fence\.(acq_rel|release)\.sys' 'fence before the packets of a staged piece'
has 'fence\.(acq_rel|acquire)\.sys' 'fence after them'
has 'ld(\.global)?\.(v4\.[buf]32|v2\.[bu]64)' '16-byte load'
has 'st(\.global)?\.(v4\.[buf]32|v2\.[bu]64)' '16-byte store'
! grep -qE '\.(callprototype|calltargets)' "$ptx" || fail 'makes an indirect call'
! grep -E '(ld\.acquire|st\.release|fence\.[a-z_]+)\.(gpu|cta)' "$ptx" || fail 'orders memory at a narrower scope'
# The report has a section for each kernel, with the functions that it calls.
awk '/Compiling entry/ { kernel = /ChosenDirect/ ? "direct" : /TypedCollective/ ? "general" : "" }
  /Used .* registers/ { registers[kernel] = $5 }
  /spill stores/ { stack[kernel] += $1; spilled[kernel] += $5; loaded[kernel] += $9 }
  END { for (k in registers) if (k != "") printf "%s: %d registers, %d bytes of stack, %d bytes of spill stores\n", k, registers[k], stack[k], spilled[k]
        for (k in spilled) if (k != "" && spilled[k] + loaded[k] > 0) exit 1
        exit !("direct" in registers && "general" in registers) }' "$report" || fail 'spills registers'
