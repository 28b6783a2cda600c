#!/bin/bash
# Runs libFuzzer programs, one after the other. Each keeps its corpus and any failing input beside
# itself, and also reads tests/fuzz/NAME/ and tests/fuzz/NAME.dict if they exist.
#
#   fuzz.sh SECONDS PROGRAM...
set -euo pipefail

seconds=$1
shift
failed=0
for program in "$@"; do
  source=tests/fuzz/${program##*/}
  mkdir -p "$program.corpus"
  arguments=(-max_total_time="$seconds" -timeout=20 -artifact_prefix="$program." "$program.corpus")
  [[ ! -d $source ]] || arguments+=("$source")
  [[ ! -f $source.dict ]] || arguments+=(-dict="$source.dict")
  if "$program" "${arguments[@]}" &>"$program.log"; then
    echo "ok    ${program##*/}: $(grep -a '^Done' "$program.log")"
  else
    failed=$((failed + 1))
    tail -n 60 "$program.log"
    echo "FAIL  ${program##*/}: repeat it with $program INPUT"
  fi
done
echo "$(($# - failed)) passed, $failed failed"
((failed == 0))
