#!/usr/bin/env bash
# Checks the models with Spin: each must pass a complete search, and each of its mutants must break an assertion.
# Usage: check.sh [model...]
set -euo pipefail

declare -A mutants=(
  [ring]='NO_FLAG_RELEASE NO_CREDIT_RELEASE NO_MULTICAST_HOLD NO_LOAN_SETTLE EARLY_PIGGYBACK LATE_TRADE'
  [packets]='NO_STORE_FENCE NO_LOAD_FENCE RELAXED_AFTER_LONG RELAXED_AFTER_SPARE NO_DATA_FLAGS ONE_ENVELOPE_FLAG
    NO_COUNT_WAIT NO_WIPE NO_WIPE_WHEN_LONG RARE_WIPE WIPE_WITH_NEW_FLAG LATE_WIPE'
  [proxy]='RELAXED_PUSH RELAXED_POP RELAXED_COUNT COUNT_BEFORE_DONE COUNT_OUT_OF_ORDER NO_ROOM_FOR_SEND
    NO_ROOM_FOR_REQUEST REQUEST_BEFORE_POST REQUEST_PAST_RING REQUEST_PAST_MESSAGE NO_SLOT_WAIT NO_SETTLE'
  [batches]='RELAXED_SUPPLY RELAXED_WANT SUPPLY_UNASKED'
  [league]='RELAXED_ARRIVAL RELAXED_RELEASE RESULT_BEFORE_COLLECTING SKIP_LAST_TEAM STALE_RELEASE'
)
(($# > 0)) || set -- ring packets proxy batches league

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp "$(dirname "${BASH_SOURCE[0]}")"/*.pml "$work"
cd "$work"

status=0
for model in "$@"; do
  for variant in INTACT ${mutants[$model]?is not a model}; do
    # A mutant fails early, so optimising its verifier costs more than it saves. It may also hang, which -E passes
    # over, because it must be shown to do harm.
    level=-O0 options=(-w20 -E)
    [[ $variant == INTACT ]] && level=-O1 options=(-w22)
    spin "-D$variant" -a "$model.pml" > log 2>&1 || { cat log; exit 1; }
    gcc "$level" -w -DSAFETY -DNOFAIR -o pan pan.c
    ./pan -n "${options[@]}" > log 2>&1 || true

    verdict=UNEXPECTED
    if [[ $variant == INTACT ]]; then
      if grep -q 'errors: 0$' log && ! grep -Eqi 'not completed|too small|out of memory' log; then verdict=passes; fi
    elif grep -q '^pan:1: assertion violated' log && ! grep -q 'invalid array index' log; then
      verdict='fails, as it must'
    fi
    printf '%-8s %-21s %9s states  %s\n' "$model" "$variant" "$(awk '/states, stored/ { print $1 }' log)" "$verdict"
    if [[ $verdict == UNEXPECTED ]]; then
      cat log >&2
      status=1
    fi
  done
done
exit "$status"
