#!/bin/bash
# One program with system calls of its own, linked in every way, and from a copy in this folder.
set -euo pipefail

exec 3>shared
for kind in dynamic static static_pie musl musl_static; do
  echo "$kind" >&3
  "$TEST_FOREIGN/inline_$kind"
  cp "$TEST_FOREIGN/inline_$kind" .
  "./inline_$kind"
done
cp "$TEST_FOREIGN/inline_library.so" .
for folder in "$TEST_FOREIGN" .; do
  /usr/bin/python3 -c "import ctypes; exit(ctypes.CDLL('$folder/inline_library.so').Work())"
done
cat shared
