#!/bin/bash
# Backs a volume up under pgbench, and has PostgreSQL recover from the copy.
#
#   postgres_backup.sh BUILD_FOLDER UNPACKED_POSTGRESQL DRIVER
set -euo pipefail

if [[ -z ${TOP-} ]]; then
  TOP=$(mktemp -d "${TMPDIR:-/var/tmp}/evfs-test-XXXXXX")
  trap 'rm -rf "$TOP"' EXIT
  # PostgreSQL refuses root, and another user may not reach the build.
  cp -r "$0" "$1"/{evfs,evfs-exec,libevfs.so} "$2"/usr "$TOP"
  as_user=()
  ((EUID != 0)) || as_user=(setpriv --reuid=nobody --regid=nogroup --clear-groups)
  ((EUID != 0)) || chown -R nobody "$TOP"
  export TOP
  EVFS_DRIVER=$3 "${as_user[@]}" "$TOP/${0##*/}"
  exit
fi

cd "$TOP"
bin=$(echo "$TOP"/usr/lib/postgresql/*/bin)
export PATH=$TOP:$bin:$PATH EVFS_RUNTIME_DIR=$TOP/run EVFS_MOUNT=$TOP/mount EVFS_CACHE=128M
export PGDATA=$EVFS_MOUNT/data PGHOST=$TOP PGDATABASE=postgres EVFS_DEVICE=$TOP/live.img LC_ALL=C
# shellcheck disable=SC2046
trap 'status=$?; kill $(jobs -p) 2>/dev/null || true; wait; evfs stop; ((status == 0)) || cat log >&2' EXIT

evfs mkfs live.img --size 512M
evfs run -- initdb --no-sync >>log
LD_PRELOAD=$TOP/libevfs.so postgres -k "$TOP" -h '' -c jit=off -c max_wal_size=32MB &>>log &
server=$!
until pgbench -iq &>>log; do
  kill -0 $server
  sleep 0.2
done
pgbench -c 4 -T 100 -P 1 &>progress &
until grep -q '^progress: 2' progress; do
  kill -0 $!
  sleep 0.1
done
evfs backup live.img copy.img
kill $!
kill -INT $server
wait
evfs stop

EVFS_DEVICE=$TOP/copy.img
evfs fsck
evfs run -- rm "$PGDATA/postmaster.pid"
evfs run -- postgres --single -c jit=off postgres 2>>log <<'SQL'
SELECT 'the books ' || 'balance' FROM pgbench_history HAVING count(*) > 100 \
  AND sum(delta) = (SELECT sum(abalance) FROM pgbench_accounts) \
  AND sum(delta) = (SELECT sum(tbalance) FROM pgbench_tellers)
SQL
grep -q 'redo done' log
