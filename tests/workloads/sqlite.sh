#!/bin/bash
# Four processes write one database at once, in each journal mode. A lock that failed to exclude
# another writer would lose some of the counter's steps.
set -euo pipefail
sql() { sqlite3 -bail -init /dev/null -cmd '.timeout 100000' "$database" "$@"; }

transactions() {
  for i in {1..60}; do
    echo "BEGIN IMMEDIATE; UPDATE counter SET steps = steps + 1;"
    echo "INSERT INTO rows VALUES ($1, $i, printf('%.*c', $i * 150, 'x'));"
    if ((i % 10 == 0)); then echo "ROLLBACK;"; else echo "COMMIT;"; fi
  done
}

for mode in delete wal; do
  database=$mode.db
  sql "PRAGMA journal_mode = $mode; CREATE TABLE counter (steps); INSERT INTO counter VALUES (0);
       CREATE TABLE rows (writer, number, text, PRIMARY KEY (writer, number));"
  writers=()
  for writer in 1 2 3 4; do
    transactions $writer | sql &
    writers+=($!)
  done
  for pid in "${writers[@]}"; do wait "$pid"; done
  sql "SELECT steps FROM counter; SELECT writer, count(*), sum(length(text)) FROM rows GROUP BY 1;
       DELETE FROM rows WHERE number % 2 = 0; VACUUM;"
  sql "PRAGMA mmap_size = 10000000; PRAGMA integrity_check;"
  sql "SELECT * FROM rows ORDER BY 1, 2;" | sha256sum
done
ls
