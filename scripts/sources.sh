#!/bin/bash
# Lists the project's C and C++ files, one on each line.
set -euo pipefail
cd "$(dirname "$0")/.."
find evfs tests bench examples -name '*.cc' -o -name '*.c' -o -name '*.h' | sort
