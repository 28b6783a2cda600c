#!/bin/bash
# Installs what is built, or removes it. One list serves both.
#
#   BUILD=... VERSION=... DESTDIR=... PREFIX=... LIBDIR=... install.sh install|uninstall
set -euo pipefail
cd "$(dirname "$0")/.."
action=$1
umask 022

if [[ $PREFIX != /* || $LIBDIR != /* || $PREFIX$LIBDIR == *[[:space:]:\|\&\\]* ]]; then
  echo "PREFIX and LIBDIR must be absolute, with no space and none of :|&\\ in them" >&2
  exit 1
fi

# Runs the command after TARGET to make it, or removes it. A running program keeps the old file.
place() {
  local target=$DESTDIR$1
  shift
  rm -f "$target"
  [[ $action == install ]] || return 0
  mkdir -p "$(dirname "$target")"
  "$@" "$target"
}
fill_in() {
  sed "s|@PREFIX@|$PREFIX|g; s|@LIBDIR@|$LIBDIR|g; s|@VERSION@|$VERSION|g" "$1" >"$2"
}
program() { place "$2/$1" install -m 755 "$BUILD/$1"; }
file() { place "$2/${1##*/}" install -m 644 "$1"; }
template() { place "$2" fill_in "packaging/$1"; }
wanted() { [[ $action == uninstall || -e $BUILD/$1 ]]; }

# These look for each other in their own folder.
program evfs "$LIBDIR/evfs"
program libevfs.so "$LIBDIR/evfs"
program evfs-exec "$LIBDIR/evfs"
! wanted evfs-fuse || program evfs-fuse "$LIBDIR/evfs"
place "$PREFIX/bin/evfs" ln -sr "$DESTDIR$LIBDIR/evfs/evfs"
# mount(8) looks for its helpers only in /sbin, which is a link to /usr/sbin.
helpers=$PREFIX/sbin
[[ $PREFIX != /usr/local ]] || helpers=/usr/sbin
! wanted evfs-fuse || place "$helpers/mount.evfs" ln -sr "$DESTDIR$LIBDIR/evfs/evfs"

file "$BUILD/libevfs_client.so.1" "$LIBDIR"
place "$LIBDIR/libevfs_client.so" ln -s libevfs_client.so.1
file evfs/client/api/evfs.h "$PREFIX/include"
template evfs.pc "$LIBDIR/pkgconfig/evfs.pc"
for name in rocksdb leveldb; do
  wanted "libevfs_$name.so" || continue
  file "$BUILD/libevfs_$name.so" "$LIBDIR"
  file "evfs/adapters/$name/evfs_$name.h" "$PREFIX/include"
  template "evfs-$name.pc" "$LIBDIR/pkgconfig/evfs-$name.pc"
done

for page in packaging/*.[0-9]; do
  template "${page##*/}" "$PREFIX/share/man/man${page##*.}/${page##*/}"
done
template evfs.bash "$PREFIX/share/bash-completion/completions/evfs"
template evfs@.service "$PREFIX/lib/systemd/system/evfs@.service"
# Under ~/.local, systemd looks only in share.
template evfs@.service "$PREFIX/share/systemd/user/evfs@.service"
docs=$PREFIX/share/doc/evfs
while read -r path; do
  file "$path" "$docs/$(dirname "$path")"
done < <(find README.md LICENSE docs conf examples -type f)

if [[ $action == uninstall ]]; then
  for folder in "$DESTDIR$LIBDIR/evfs" "$DESTDIR$docs"; do
    [[ ! -d $folder ]] || find "$folder" -type d -empty -delete
  done
fi
if [[ -z $DESTDIR && $EUID == 0 && $LIBDIR == /usr/* ]]; then
  PATH=$PATH:/sbin ldconfig
fi
echo "${action^}ed EvFS $VERSION in $DESTDIR$PREFIX"
