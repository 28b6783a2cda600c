#!/bin/bash
# Runs GoogleTest binaries and counts the results. Each test has a process and a time limit of its
# own, so one that crashes or hangs fails alone.
#
#   run-tests.sh FILTER BINARY...
set -euo pipefail

filter=$1
shift
export TEST_TIMEOUT=${TEST_TIMEOUT:-300}
results=$(mktemp -d)
export results
trap 'rm -rf "$results"' EXIT
touch "$results"/{passed,failed,skipped,queue}

# Prints "BINARY\0TEST\0" for each test that the filter selects.
list_tests() {
  timeout 60 "$1" --gtest_list_tests --gtest_filter="$filter" |
    awk -v binary="$1" '/^[^ ]+\.( |$)/ { suite = $1 } /^  [^ ]/ { print binary; print suite $1 }' |
    tr '\n' '\0'
}

run_test() {
  local binary=$1 name=$2 log=$results/log.$BASHPID status=0 started=$SECONDS
  timeout --foreground --kill-after=10 "$TEST_TIMEOUT" \
    "$binary" --gtest_filter="$name" --gtest_color=no </dev/null &>"$log" || status=$?
  if ((status == 0)) && grep -aq '^\[  PASSED  \] 1 test' "$log"; then
    echo "$name" >>"$results/passed"
    echo "ok    $name ($((SECONDS - started)) s)"
  elif ((status == 0)) && [[ $name == *DISABLED_* ]]; then
    echo "$name: disabled" >>"$results/skipped"
  elif ((status == 0)) && grep -aq '^\[  SKIPPED \]' "$log"; then
    echo "$name: $(sed -n '/: Skipped$/{n;p;q}' "$log")" >>"$results/skipped"
  else
    local cause="exit status $status"
    ((status != 124)) || cause="still running after $TEST_TIMEOUT s"
    ((status <= 128)) || cause="killed by SIG$(kill -l "$status")"
    echo "$name: $cause" >>"$results/failed"
    printf 'FAIL  %s\n%s\n' "$name" "$(tail -n 200 "$log" | tr -d '\0' | sed 's/^/      /')"
  fi
}
export -f run_test

for binary in "$@"; do
  list_tests "$binary" >>"$results/queue" ||
    echo "$binary: cannot list its tests" >>"$results/failed"
done
[[ -s $results/queue ]] || echo "no test matches '$filter'" >>"$results/failed"
xargs -0 -r -n 2 -P "${TEST_JOBS:-2}" bash -c 'run_test "$@"' - <"$results/queue" ||
  echo "the test runner was interrupted" >>"$results/failed"

sort "$results/skipped" | sed 's/^/skipped: /'
sort "$results/failed" | sed 's/^/FAILED: /'
count() { wc -l <"$results/$1"; }
echo "$(count passed) passed, $(count failed) failed, $(count skipped) skipped"
[[ ! -s $results/failed ]]
