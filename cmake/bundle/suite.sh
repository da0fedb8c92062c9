#!/usr/bin/env bash
# The device's tests, but for those that need MPI.
# shellcheck source=steps.bash
source "$(dirname "${BASH_SOURCE[0]}")/steps.bash"

begin gpu "$@"
test_steps '~[proxy]~[.]'
finish
