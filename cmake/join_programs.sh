#!/usr/bin/env bash
# Prints one source file that holds several programs, each in a namespace of its own, and runs the one that it is
# called by the name of. A small program's build is mostly Kohort's run time, which they then share.
# Usage: join_programs.sh SOURCE...
set -euo pipefail
files=("$@")

printf '#include <%s>\n' filesystem stdexcept
grep -h '^#include' "${files[@]}" | sort -u
# A `main` in a namespace does not return 0 by itself.
echo '#pragma GCC diagnostic error "-Wreturn-type"'
for i in "${!files[@]}"; do printf 'namespace program%d {\n#include "%s"\n}\n' "$i" "${files[i]}"; done
cat <<'END'
inline int start(int (*program)(), int, char**) { return program(); }
inline int start(int (*program)(int, char**), int argc, char** argv) { return program(argc, argv); }
int main(int argc, char** argv) {
  const std::string name = std::filesystem::path(argv[0]).filename();
END
for i in "${!files[@]}"; do
  grep -q '^int main(' "${files[i]}" || continue
  printf '  if (name == "%s") return start(program%d::main, argc, argv);\n' "$(basename "${files[i]}" .cpp)" "$i"
done
printf '  throw std::invalid_argument("no program is called " + name);\n}\n'
