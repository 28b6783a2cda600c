#!/bin/bash
# Runs the same short fio jobs on a new EvFS volume and on the kernel's file system beneath it.
#
#   demo.sh BUILD_FOLDER
set -euo pipefail

evfs=$(realpath "$1")/evfs
folder=$(mktemp -d "${TMPDIR:-/var/tmp}/evfs-demo-XXXXXX")
image=$folder/volume.img
clean_up() {
  [[ ! -e $image ]] || "$evfs" stop "$image" || true
  rm -rf "$folder"
}
trap clean_up EXIT

# Prints a fio job's calls per second: job DIRECTORY KIND BLOCK_SIZE [COMMAND_PREFIX...]
job() {
  local directory=$1 kind=$2 block=$3
  shift 3
  # Fields 8 and 49 of fio's terse output are the rates of reads and of writes.
  "$@" fio --minimal --name=demo --directory="$directory" --size=64m --rw="$kind" --bs="$block" \
    --overwrite=1 --invalidate=0 --norandommap --gtod_reduce=1 --time_based --ramp_time=500ms \
    --runtime=2 | awk -F';' '/^3;/ { print $8 + $49 }'
}

compare() {
  local title=$1 kernel ours
  shift
  kernel=$(job "$folder" "$@")
  ours=$(job /evfs "$@" "$evfs" run --device "$image" --mount /evfs --)
  awk -v title="$title" -v kernel="$kernel" -v ours="$ours" \
    'BEGIN { printf "%-22s %12d %12d %7.1fx\n", title, kernel, ours, ours / kernel }'
}

"$evfs" mkfs "$image" --size 512M
echo
echo "fio calls per second, one job, on a cached 64 MiB file:"
printf '%-22s %12s %12s\n' "" "$(findmnt -no FSTYPE --target "$folder" | tail -n 1)" EvFS
compare "64 B random writes" randwrite 64
compare "4 KiB random writes" randwrite 4k
compare "4 KiB random reads" randread 4k
echo
echo "To work on a volume of your own: $1/evfs run -- bash, then cd /evfs"
