#!/bin/bash
# find, tar and rsync on a tree with every kind of entry that they keep.
set -euo pipefail
list() { (cd "$1" && find . ! -type d -printf '%p %y %m %n %s %l %T@\n' | sort | sha256sum); }

cp -a /usr/include/linux tree
ln tree/fs.h tree/hard.h
ln -s fs.h tree/soft.h
echo odd >tree/$'odd\n\xff name'
truncate -s 20M tree/sparse
mkdir -m 2750 tree/empty
find tree -newer /usr/include/linux -exec touch -h -d '2020-01-01 00:00:00.5 UTC' {} +
list tree
find tree -type f -size +40k -name '*.h' | sort
find tree -empty -o -samefile tree/fs.h -o -type l | sort
find -L tree -name '*.h' -execdir cksum {} + | sort | sha256sum

tar --sort=name --format=gnu --mtime=@0 -cf - tree | sha256sum
tar --format=posix --sparse -czf tree.tgz tree
mkdir unpacked
tar -xpf tree.tgz -C unpacked
tar -df tree.tgz -C unpacked
list unpacked/tree
rm tree.tgz

rsync -aHS tree/ mirror
list mirror
echo '/* more */' >>tree/fs.h
touch -d '2021-01-01 UTC' tree/fs.h
rm -r tree/netfilter
mv tree/tcp.h tree/renamed.h
rsync -aH --delete --no-whole-file --omit-dir-times --itemize-changes tree/ mirror | sort
rsync -aH --checksum --dry-run --omit-dir-times --itemize-changes tree/ mirror
diff -r tree mirror
list mirror
find unpacked -delete
ls
