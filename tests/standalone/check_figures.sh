#!/usr/bin/env bash
# benchmarks/figures.py writes medians, and leaves the page alone if a command fails.
set -euo pipefail
figures=(python3 -B "$(cd "$(dirname "$0")/../.." && pwd)/benchmarks/figures.py" --page page.md)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

page() { printf '%s\n' 'Text 1.' '```console' "$@" '```' 'Text 2.'; }
printf '%s\n' 'a   9.5 (3.0x)' 'a  10.5 (1.0x)' 'a 100.0 (2.0x)' >runs
next='$ head -n 1 runs && sed -i 1d runs'
page "$next" 'stale' >page.md
"${figures[@]}"
diff page.md <(page "$next" 'a  10.5 (2.0x)')
"${figures[@]}" --resume
diff page.md <(page "$next" 'a  10.5 (2.0x)')

printf '%s\n' 'a 1' 'b 1' 'a 1' >runs
for command in "$next" '$ false | cat'; do
  page "$command" 'kept' >page.md
  if "${figures[@]}" 2>error; then exit 1; fi
  grep -F "${command:2}" error
  diff page.md <(page "$command" 'kept')
done
