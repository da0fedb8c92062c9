#!/usr/bin/env bash
# check_misuse.sh SOURCE BUILD_COMMAND...: the build must fail with just the sentences in SOURCE's comments.
source=$1
shift
output=$("$@" 2>&1) && { echo "it compiled"; exit 1; }
errors=$(grep 'error: ' <<<"$output")
expected=$(grep -o '// kohort: .*' "$source" | cut -c4-)
while read -r sentence; do
  grep -qF "$sentence" <<<"$errors" || { printf '%s\nmissing: %s\n' "$errors" "$sentence"; exit 1; }
done <<<"$expected"
(($(wc -l <<<"$errors") == $(wc -l <<<"$expected"))) || { printf '%s\nthere are other errors too\n' "$errors"; exit 1; }
