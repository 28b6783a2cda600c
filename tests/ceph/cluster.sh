#!/bin/bash
# To be sourced with BUILD and DRIVER as arguments. It starts a Ceph cluster of one monitor and one OSD
# on loopback, with the pool "pool", and moves to its folder. All of that ends with the shell.
set -Eeuo pipefail

PATH=$(realpath "$1"):$PATH
top=$(mktemp -d "${TMPDIR:-/var/tmp}/evfs-test-XXXXXX")
cd "$top"
unset "${!EVFS_@}" "${!CEPH_@}"
export CEPH_CONF=$top/ceph.conf EVFS_RUNTIME_DIR=$top/run EVFS_MOUNT=$top/mount EVFS_DRIVER=$2
export EVFS_DEVICE=rbd:pool/image EVFS_CACHE=64M LC_ALL=C

finish() {
  local status=$?
  ((status == 0)) || tail -n 15 ./*.err run/*.log >&2 || true
  # shellcheck disable=SC2046
  { kill -KILL $(jobs -p) || true; wait; } 2>/dev/null
  rm -rf "$top"
} 2>&1
trap finish EXIT
trap 'echo "failed at line $LINENO: $BASH_COMMAND" >&2' ERR

free_port() { /usr/bin/python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'; }
start_osd() {
  ceph-osd -f -i 0 2>>osd.err &
  # shellcheck disable=SC2034
  osd=$!
}

id=$(cat /proc/sys/kernel/random/uuid)
monitor="[v2:127.0.0.1:$(free_port)]"
cat >ceph.conf <<END
[global]
fsid = $id
mon host = $monitor
public addr = 127.0.0.1
cluster addr = 127.0.0.1
ms bind msgr1 = false
auth cluster required = none
auth service required = none
auth client required = none
keyring = $top/keyring
run dir = $top
crash dir = $top
log file = $top/\$name.log
mon cluster log file = $top/cluster.log
mon data = $top/mon
mon data avail crit = 0
osd data = $top/osd
osd class dir = /usr/lib/x86_64-linux-gnu/rados-classes
osd pool default size = 1
osd crush chooseleaf type = 0
osd mclock skip benchmark = true
bluestore block size = 4294967296
[client]
admin socket =
END
touch keyring
mkdir osd
monmaptool --create --fsid "$id" --addv a "$monitor" monmap >/dev/null
ceph-mon --mkfs -i a --monmap monmap 2>>mon.err
ceph-mon -f -i a 2>>mon.err &
ceph osd new "$id" >/dev/null
ceph-osd -i 0 --mkfs --osd-uuid "$id" --no-mon-config 2>>osd.err
start_osd
ceph osd pool create pool 8 2>>mon.err
rbd pool init pool
rbd create --size 1G pool/image

# Starts an engine that stays, and sets $engine.
serve() {
  evfs serve 2>engine.err &
  engine=$!
  until grep -qs 'ready;' engine.err; do
    kill -0 "$engine"
    sleep 0.05
  done
}
