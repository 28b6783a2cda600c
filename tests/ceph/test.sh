#!/bin/bash
# Volumes on a real Ceph cluster.
#
#   test.sh BUILD DRIVER
# shellcheck disable=SC2030,SC2031
samples=$(realpath "$(dirname "$0")/../../conf/spdk")
# shellcheck source=tests/ceph/cluster.sh
source "$(dirname "$0")/cluster.sh"

step() { echo "$EVFS_DRIVER, $SECONDS s: $*"; }
on() { evfs run -- bash -euo pipefail -c "cd \$EVFS_MOUNT; $1"; }
# Another name for the cluster keeps its engine apart, as another machine would.
cp ceph.conf other.conf
elsewhere() { CEPH_CONF=$top/other.conf "$@"; }
refuses() {
  local phrase=$1 said
  shift
  if said=$("$@" 2>&1) || [[ $said != *"$phrase"* ]]; then
    echo "expected a failure with '$phrase' from $*, and got: $said" >&2
    return 1
  fi
}
store() { on "seq -f '$1 %g' 300000 > $1; sync $1"; }
has() { on "for word in $*; do seq -f \"\$word %g\" 300000 | cmp - \$word; done"; }
fio="fio --name=f --size=96M --bsrange=4k-256k --rw=randwrite --verify=crc32c --verify_state_save=0"
fio+=" --fsync=64 --directory=\$EVFS_MOUNT --output=$top/fio.err"

step "bad names are refused"
refuses "no pool" evfs mkfs rbd:none/image
refuses "rbd create" evfs mkfs rbd:pool/none
rbd create --size 64M --image-feature layering pool/plain
refuses exclusive-lock evfs mkfs rbd:pool/plain

step "fio verifies, and RocksDB runs"
evfs mkfs "$EVFS_DEVICE" >/dev/null
refuses --force evfs mkfs "$EVFS_DEVICE"
EVFS_POLLERS=2 serve
evfs status --json | grep -F '"device_interface": "librbd"' >/dev/null
on "$fio --numjobs=2; db_bench --db=db --benchmarks=fillseq,compact,readrandom --num=50000" 2>&1 |
  grep -F '(50000 of 50000 found)' >/dev/null

step "a second engine, and any other writer, is kept out"
refuses "in use" elsewhere evfs serve
refuses "" rbd bench --io-type write --io-total 4K pool/image

step "growing follows rbd resize"
rbd resize --no-progress --size 2G pool/image
evfs grow | grep -F 'to 2 GiB' >/dev/null

step "a snapshot of a busy volume opens"
store early
on "until [[ -e enough ]]; do seq 200000 > busy; sync busy; done" &
busy=$!
on "until [[ -e busy ]]; do sleep 0.1; done"
rbd snap create --no-progress pool/image@then
on "touch enough"
wait $busy
(
  EVFS_DEVICE=rbd:pool/image@then
  refuses --read-only evfs serve
  evfs fsck >/dev/null
  export EVFS_READ_ONLY=yes
  has early
  on "[[ ! -e enough ]]"
  evfs stop
)

step "an OSD that is killed and restarted loses nothing"
store before
kill -KILL "$osd"
store during &
writer=$!
start_osd
wait $writer

step "another engine takes over from a killed one"
kill -KILL "$engine"
wait "$engine" || true
serve
has before during
on "$fio --numjobs=2 --verify_only"

step "and from a paused one, which can write nothing"
store last
# It is one process, since another would start a new engine.
evfs run -- /usr/bin/python3 -c '
import os, time
fd = os.open(os.environ["EVFS_MOUNT"] + "/last", os.O_WRONLY | os.O_APPEND)
open("opened", "w").close()
while not os.path.exists("go"):
    time.sleep(0.1)
os.write(fd, bytes(500000))
os.fsync(fd)' 2>late.err &
late=$!
until [[ -e opened ]]; do sleep 0.1; done
kill -STOP "$engine"
ceph osd blocklist ls >before.list 2>&1
elsewhere has last
elsewhere store later
elsewhere evfs stop
ceph osd blocklist ls >after.list 2>&1
refuses differ cmp before.list after.list
before=$(rbd export --no-progress pool/image - | cksum)
touch go
kill -CONT "$engine"
wait "$engine" && false
wait $late && false
grep -q 'taken the device over' engine.err
[[ $(rbd export --no-progress pool/image - | cksum) == "$before" ]]
evfs fsck >/dev/null

if [[ $EVFS_DRIVER == spdk ]]; then
  step "SPDK's own bdev opens the same volume"
  sed 's/"pool_name": "rbd"/"pool_name": "pool"/; s/"evfs"/"image"/' "$samples/rbd.json" >rbd.json
  if grep -qF bdev_rbd_create "$(command -v evfs)"; then
    (
      export EVFS_DEVICE=bdev:rbd EVFS_SPDK_CONF=$top/rbd.json
      has last later
      on "$fio"
      evfs stop
    )
  else
    echo "skipped: this SPDK was configured without RBD"
  fi
fi

step "a dead cluster gives EIO in bounded time"
export CEPH_ARGS=--rados-osd-op-timeout=5
serve
has last later
kill -STOP "$osd"
refuses "Input/output error" timeout 30 evfs run -- dd if=/dev/zero of="$EVFS_MOUNT/lost" count=1 conv=fsync
refuses "has not answered" timeout 30 evfs stop
wait "$engine" && false
refuses "timed out" timeout 60 evfs info
kill -CONT "$osd"
unset CEPH_ARGS
has early before during last later
evfs stop
evfs fsck >/dev/null
step passed
