#!/bin/bash
# A Go program without libc and with it, which shares a descriptor with this shell.
set -euo pipefail

exec 3>shared
for kind in pure cgo; do
  echo "$kind" >&3
  "$TEST_FOREIGN/go_$kind"
done
cat shared
