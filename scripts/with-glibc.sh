#!/bin/bash
# Runs a command, as root, with the glibc of another Debian tree in place of this system's. The
# change is in a mount namespace of its own, so no other program sees it.
#
#   with-glibc.sh TREE COMMAND...
set -euo pipefail

if [[ ${1-} != --inside ]]; then
  if (($# < 2)) || [[ ! -d $1/var/lib/dpkg ]]; then
    echo "usage: with-glibc.sh TREE COMMAND...; make a tree with 'debootstrap trixie TREE'" >&2
    exit 2
  fi
  exec unshare --mount "$0" --inside "$@"
fi
tree=$2
shift 2

# One overlay changes libc and its loader together, as they must be.
libraries=/usr/lib/x86_64-linux-gnu
layer=$(mktemp -d)
trap 'rm -rf "$layer"' EXIT
dpkg-query --admindir="$tree/var/lib/dpkg" --listfiles libc6 |
  sed -n "s|^$libraries/\([^/]*\.so[.0-9]*\)$|$tree&|p" | xargs cp -a -t "$layer"
chmod 755 "$layer"
mount -t overlay -o "lowerdir=$layer:$libraries" glibc "$libraries"
echo "Running with $(getconf GNU_LIBC_VERSION)" >&2
"$@"
