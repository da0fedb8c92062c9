#!/usr/bin/env bash
# Checks ring.pml with Spin: the model must pass a complete search, and each mutant must break an assertion.
set -euo pipefail

model=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)/ring.pml
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp "$model" "$work"
cd "$work"

status=0
for variant in INTACT NO_FLAG_RELEASE NO_CREDIT_RELEASE NO_MULTICAST_HOLD NO_LOAN_SETTLE EARLY_PIGGYBACK LATE_TRADE; do
  # A mutant fails early, so optimising its verifier costs more than it saves.
  level=-O0
  [[ $variant == INTACT ]] && level=-O1
  spin "-D$variant" -a ring.pml > log 2>&1 || { cat log; exit 1; }
  gcc "$level" -w -DSAFETY -DNOFAIR -o pan pan.c
  ./pan -n -w22 > log 2>&1 || true

  verdict=UNEXPECTED
  if [[ $variant == INTACT ]]; then
    if grep -q 'errors: 0$' log && ! grep -Eqi 'not completed|too small|out of memory' log; then verdict=passes; fi
  elif grep -q '^pan:1: assertion violated' log && ! grep -q 'invalid array index' log; then
    verdict='fails, as it must'
  fi
  printf '%-18s %9s states  %s\n' "$variant" "$(awk '/states, stored/ { print $1 }' log)" "$verdict"
  if [[ $verdict == UNEXPECTED ]]; then
    cat log >&2
    status=1
  fi
done
exit "$status"
