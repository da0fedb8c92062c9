#!/usr/bin/env bash
# Includes point only up the list of layers, and the engine knows no algorithm.
cd "$(dirname "$0")/../../include/kohort" || exit 1
layers=(platform core topology schedule algorithm select engine
  bootstrap call observe execute state host communicator collective pattern fused)
allowed=
status=0
for folder in */; do
  [[ " ${layers[*]} " == *" ${folder%/} "* ]] || { echo "$folder is not a layer"; status=1; }
done
for layer in "${layers[@]}"; do
  allowed=${allowed:+$allowed|}$layer
  visible=$allowed
  [[ $layer != engine ]] || visible=${visible/|algorithm|select/}
  if grep -rnE '#include ("|<kohort/)' "$layer" | grep -vE "<kohort/($visible)/"; then status=1; fi
done
# Only these may need MPI, Boost or JSON.
if grep -rlE '#include <(mpi\.h|boost/|nlohmann/|kohort/engine/mpi/)' . |
  grep -vE '^./(mpi.hpp|engine/mpi/|bootstrap/(json_file|rank_table_reader).hpp|communicator/mpi_connect.hpp)'; then status=1; fi
exit $status
