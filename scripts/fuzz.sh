#!/bin/sh
# Usage: fuzz.sh FOLDER [libFuzzer's options]
# Runs each fuzz target in turn. FOLDER keeps a corpus for each, and the input of any finding.
set -eu
fuzzer="$(dirname "$0")/../build/sanitizers/tests/modelrun_fuzz"
folder=$1
shift
export UBSAN_OPTIONS=print_stacktrace=1
for target in ${TARGETS:-package text schema npy pickle parser compiler program}; do
  echo "Fuzzing $target"
  [ -d "$folder/$target" ] || "$fuzzer" --target="$target" --write-seeds="$folder/$target"
  "$fuzzer" --target="$target" -verbosity=0 -print_funcs=0 -print_final_stats=1 -timeout=60 -malloc_limit_mb=512 \
    -artifact_prefix="$folder/$target-" "$@" "$folder/$target"
done
