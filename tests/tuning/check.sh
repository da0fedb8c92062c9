#!/usr/bin/env bash
# check.sh LAUNCH...: kohort-tune adds to a table, verifies it and emits it, and overwrites nothing else.
set -eu
here=$(dirname "$0")
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
quick=(-e 64 --samples 1)

"$@" "$here/version1.tuning" --emit "$folder/selector.hpp"
diff "$here/selector.hpp" "$folder/selector.hpp"

cp "$here/version1.tuning" "$folder/table"
"$@" "$folder/table" "${quick[@]}" | grep wrote
[[ $(grep -c '^2 1 [a-z_]* 0 ' "$folder/table") == 11 ]]
diff <(grep '^[34] ' "$here/version1.tuning") <(grep '^[34] ' "$folder/table")
"$@" "$folder/table" "${quick[@]}" --collectives all_reduce --verify | grep 'of 4 sizes'

echo precious >"$folder/notes"
"$@" "$folder/notes" 2>&1 | grep 'a table begins with'
"$@" "$folder/table" --emit "$folder/notes" 2>&1 | grep 'left alone'
[[ $(cat "$folder/notes") == precious ]]
"$@" "$folder/missing/table" 2>&1 | grep 'cannot be written'
