#!/bin/bash
# Checks that includes point down the layers and form no cycle, and that SPDK's headers stay in files
# named for it.
set -euo pipefail
cd "$(dirname "$0")/.."

# What each folder of evfs/ may include, besides itself and base.
declare -A below=(
  [base]=""
  [shm]=""
  [client]="shm"
  [posix]="client shm"
  [adapters]="client shm"
  [bdev]="shm"
  [blob]="bdev shm"
  [cache]="blob bdev shm"
  [fs]="cache blob bdev shm"
  [engine]="fs cache blob bdev shm"
  [cli]="engine fs cache blob bdev shm"
)

status=0
complain() {
  echo "$file:$line: $1" >&2
  status=1
}

while IFS=: read -r file line text; do
  header=${text#*[\"<]}
  header=${header%%[\">]*}
  IFS=/ read -r top layer _ <<<"$file"
  IFS=/ read -r header_top header_layer _ <<<"$header"
  if [[ $header_top == spdk* ]]; then
    [[ ${file##*/} == *spdk* ]] || complain "only files with spdk in their name may include $header"
  elif [[ $text == *\"* && ! -f $header ]]; then
    complain "write $header as a path from the top of the repository"
  elif [[ $top != evfs || ! -f $header ]]; then
    continue
  elif [[ ! -v below[$layer] ]]; then
    complain "evfs/$layer is not a known layer; add it to $0"
  elif [[ $header_top != evfs || " $layer base ${below[$layer]} " != *" $header_layer "* ]]; then
    complain "evfs/$layer may not include $header"
  fi
done < <(scripts/sources.sh | xargs grep -Hn '^ *# *include *["<]')

# A header and its source count as one.
scripts/sources.sh | grep '^evfs/' | xargs grep -H '^#include "' |
  sed -E 's/\.(h|cc):#include "/ /; s/\.h".*//' |
  tsort >/dev/null || status=1
exit $status
