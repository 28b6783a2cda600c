#!/bin/bash
# The file commands of coreutils, with their errors.
set -euo pipefail
fails() { if "$@" 2>&1; then echo "unexpected success: $*" >&2; exit 1; fi; }

seq 200000 >big
mkdir -p a/b/c
install -m 640 -D big a/b/c/d/installed
ln big a/hard
ln -s ../big a/soft
ln -s loop loop
touch -d '2001-02-03 04:05:06.123456789 UTC' big
chmod -R g+w,o-rwx a
chmod 1777 a/b
(umask 077 && mkdir private && touch private/file)
cp -a a copy
cp -rL a followed
mv copy/b moved
mv --backup=numbered followed/hard followed/soft
stat -c '%n %F %a %h %s %u:%g' big a/{hard,soft} copy/{hard,soft} followed/soft* private/file
stat -c '%n %F %a' a/b moved moved/c private
stat -c '%n %y' big copy/hard
ls -RF
readlink a/soft
realpath --relative-to=. a/b/../soft

split -n 5 big piece-
cat piece-* | sha256sum
sort -S 100K -T . -r big -o sorted
tac big | cksum
cksum sorted
tail -c 20 big
sed -i 's/1/one/' sorted
wc sorted
dd if=big of=patched bs=1000 skip=3 seek=5 count=7 status=none
dd if=big of=patched bs=4096 count=1 conv=notrunc,fsync oflag=direct status=none
truncate -s 5G sparse
echo end >>sparse
cp --sparse=always sparse sparse-copy
tail -c 6 sparse-copy | od -c
[[ $(du -k sparse-copy | cut -f 1) -lt 4096 ]]
rm sparse sparse-copy
fallocate -l 3M allocated
fallocate --punch-hole -o 5000 -l 70000 sorted
cksum patched allocated sorted
shred -n 1 -u piece-aa
rm "$(mktemp -p .)"

# Across the edge of the file system.
outside=$(mktemp -d)
mv moved "$outside"
mv "$outside/moved" returned
rmdir "$outside"
cmp returned/c/d/installed big

fails mkdir a
fails rmdir a
fails rm a
fails cat a missing loop big/below
fails ln a linked
fails mv a a/b
fails mv -T returned a
fails touch "$(printf 'n%.0s' {1..256})"
rm -rv followed/b
