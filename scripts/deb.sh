#!/bin/bash
# Packs what is built as BUILD/evfs_VERSION_ARCH.deb. It needs no root.
#
#   deb.sh BUILD VERSION
set -euo pipefail
cd "$(dirname "$0")/.."
BUILD=$(realpath "$1")
VERSION=$2
architecture=$(dpkg --print-architecture)
umask 022

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/evfs
export BUILD VERSION
DESTDIR=$root PREFIX=/usr LIBDIR=/usr/lib scripts/install.sh install >/dev/null
mv "$root"/usr/share/doc/evfs/{LICENSE,copyright}
ln -s copyright "$root/usr/share/doc/evfs/LICENSE"
gzip -9n "$root"/usr/share/man/*/*
shopt -s nullglob
core=("$root"/usr/lib/evfs/* "$root"/usr/lib/*.so.1)
backends=("$root"/usr/lib/libevfs_*db.so)
strip --strip-debug "${core[@]}" "${backends[@]}"

mkdir "$root/DEBIAN"
echo "activate-noawait ldconfig" >"$root/DEBIAN/triggers"
echo "libevfs_client 1 evfs (>= $VERSION)" >"$root/DEBIAN/shlibs"
cat >"$work/debian/control" <<<$'Source: evfs\n\nPackage: evfs\nArchitecture: any'
# Whoever uses a backend has its database already.
needs=$(cd "$work" && dpkg-shlibdeps -O --warnings=0 -xevfs "${core[@]}" -dSuggests "${backends[@]}")
needs=${needs//Depends=/Depends: }
needs=${needs//Suggests=/Suggests: }
cat >"$root/DEBIAN/control" <<END
Package: evfs
Version: $VERSION
Architecture: $architecture
Maintainer: ${DEB_MAINTAINER:-The EvFS project}
Installed-Size: $(du -sk "$root" | cut -f1)
${needs//shlibs:/}
Recommends: fuse3, librbd1
Section: utils
Priority: optional
Description: user-level POSIX file system on SPDK's Blobstore
 Programs use an EvFS volume through a preloaded library, a FUSE mount, a C API,
 or backends for RocksDB and LevelDB.
END
package=$BUILD/evfs_${VERSION}_$architecture.deb
dpkg-deb --root-owner-group -Zgzip --build "$root" "$package" >/dev/null
echo "Built $package"
