#!/bin/bash
# MariaDB with its default settings, which use io_uring and direct I/O, through a kill.
set -euo pipefail

flags=(--no-defaults --user="$(id -un)" --datadir="$PWD/data")
log=$(mktemp)
trap 'status=$?; ((status == 0)) || cat "$log" >&2; rm "$log"' EXIT
sql() { mariadb --no-defaults --socket="$PWD/socket" --batch -e "$1"; }
start() {
  /usr/sbin/mariadbd "${flags[@]}" --skip-networking --skip-grant-tables --socket="$PWD/socket" \
    &>>"$log" &
  until sql 'DO 1' 2>/dev/null; do
    kill -0 $!
    sleep 0.1
  done
}

mkdir data
# InnoDB does not survive a kill before it has first written its header, on any file system.
start
sql SHUTDOWN
wait $!
start
sql "CREATE DATABASE shop; USE shop;
  CREATE TABLE items (id INT PRIMARY KEY, name VARCHAR(300), KEY (name)) ENGINE=InnoDB;
  INSERT INTO items SELECT seq, REPEAT(MD5(seq), 8) FROM seq_1_to_30000;
  FLUSH TABLES items FOR EXPORT; UNLOCK TABLES;
  UPDATE items SET name = REVERSE(name) WHERE id % 7 = 0"
{ kill -KILL $! && wait $!; } 2>/dev/null || true
start
sql "SELECT @@innodb_use_native_aio, COUNT(*), SUM(CRC32(name)) FROM shop.items;
  CHECK TABLE shop.items; SHUTDOWN"
wait $!
