#!/bin/busybox sh
# shellcheck shell=dash
# A static shell and its tools, and a dynamic program as their child.
set -eu

if ldd /bin/busybox >/dev/null 2>&1; then exit 1; fi
mkdir -p tree/a/b
seq 1 50000 >tree/a/numbers
ln -s ../numbers tree/a/b/link
{ echo first; /bin/echo second; busybox echo third; } >tree/order
tar czf tree.tgz tree
mkdir copy
(cd copy && tar xzf ../tree.tgz)
diff -r tree copy/tree
sed -i 's/7/seven/' copy/tree/a/numbers
find copy -type f | sort | xargs md5sum
cat tree/order tree/a/b/link | wc
mv copy/tree moved
rm -r copy tree.tgz
ls -R
