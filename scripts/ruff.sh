#!/bin/bash
# Checks the Python files. Debian 12 has no ruff, so it comes from PyPI, into the build folder.
#
#   ruff.sh BUILD
set -euo pipefail
cd "$(dirname "$0")/.."

version=0.14.0
folder=$1/ruff-$version
if [[ ! -x $folder/bin/ruff ]]; then
  echo "Installing ruff $version from PyPI into $folder"
  /usr/bin/python3 -m venv "$folder"
  "$folder/bin/pip" install --quiet --only-binary :all: "ruff==$version"
fi
mapfile -t files < <(find bench docs examples scripts tests -name '*.py')
"$folder/bin/ruff" check --quiet --no-cache --line-length 100 "${files[@]}"
