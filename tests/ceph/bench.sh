#!/bin/bash
# Mean latencies on a Ceph cluster of one node, beside those of its bare image, in three rounds.
#
#   bench.sh BUILD DRIVER
# shellcheck source=tests/ceph/cluster.sh
source "$(dirname "$0")/cluster.sh"

export EVFS_CACHE=256M
rbd create --size 64M pool/bare
rbd bench --io-type write --io-size 4M --io-total 64M pool/bare >/dev/null
evfs mkfs "$EVFS_DEVICE" >/dev/null
serve

bare() {
  rbd bench --rbd-cache=false --io-type "$1" --io-threads 1 --io-pattern rand --io-total 8M pool/bare |
    awk '/^elapsed/ { printf "%10.1f", 1e6 / $6 }'
}
# Fields 8 and 49 of fio's terse line are reads and writes per second.
volume() {
  evfs run -- fio --name=f --directory="$EVFS_MOUNT" --size=32M --time_based --runtime=2 --minimal "$@" |
    awk -F';' '{ printf "%10.1f", 1e6 / ($8 + $49) }'
}

echo "$EVFS_DRIVER driver, microseconds for 4 KiB"
printf '%10s' 'rbd read' 'rbd write' read write fsync direct
echo
for _ in 1 2 3; do
  bare read
  bare write
  volume --rw=randread --invalidate=0 --pre_read=1
  volume --rw=randwrite --invalidate=0 --end_fsync=1
  volume --rw=randwrite --invalidate=0 --fsync=1
  volume --rw=randread --direct=1
  echo
done
evfs stop
