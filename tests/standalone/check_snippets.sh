#!/usr/bin/env bash
# Every line of a C++ block that follows "<!-- from FILE -->" in the docs is a line of that file.
cd "$(dirname "$0")/../.." || exit 1
awk '
  function trim(s) { gsub(/^ +| +$/, "", s); return s }
  /^<!-- from / { file = $3; delete lines; while ((getline line < file) > 0) lines[trim(line)]; close(file); next }
  /^```/ { if (inside) file = ""; inside = !inside
           if (inside && $0 == "```cpp" && FILENAME == "README.md" && file == "") { print FILENAME ":" FNR ": no source"; bad = 1 }
           next }
  inside && file != "" { ++checked; if (!(trim($0) in lines)) { print FILENAME ":" FNR ": not in " file; bad = 1 } }
  END { exit bad || !checked }' README.md docs/*.md
