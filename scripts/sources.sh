#!/bin/bash
# Lists the project's C++ files, one on each line.
set -euo pipefail
cd "$(dirname "$0")/.."
find evfs tests bench -name '*.cc' -o -name '*.h' | sort
