#!/bin/bash
# Installs EvFS from a clone and from the package, deletes the clone, and uses both installations
# as a user who is not root.
#
#   install.sh SOURCE SCRATCH [BUILD]
#
# With BUILD, the clone starts from its object files, and so only has to link.
set -euo pipefail
source=$1 scratch=$2 seed=${3:-}
trap 'echo "failed at line $LINENO: $BASH_COMMAND" >&2' ERR
set -E

# The origin is made from the files as they are, committed or not.
mkdir "$scratch/origin"
cd "$scratch/origin"
cp -r "$source"/{.gitignore,LICENSE,Makefile,README.md} .
cp -r "$source"/{conf,docs,evfs,examples,mk,packaging,scripts} .
git init -q
git add .
git -c user.name=test -c user.email=test@localhost commit -qm test
git clone -q "file://$scratch/origin" "$scratch/clone"
cd "$scratch/clone"
if [[ -n $seed ]]; then
  mkdir -p build/obj
  cp -r "$seed/stamps" build/
  cp -r "$seed/pic" build/
  cp -r "$seed/obj/evfs" build/obj/
  find build -name '*.d' -delete
fi

build() { make -j2 BUILD=build "$@"; }
build install PREFIX="$scratch/prefix" DESTDIR=
build deb
build install PREFIX=/opt/evfs DESTDIR="$scratch/staged"
test -x "$scratch/staged/opt/evfs/bin/evfs"
grep -qx "ExecStart=/opt/evfs/bin/evfs serve %I" "$scratch"/staged/opt/evfs/share/systemd/user/*
build uninstall PREFIX=/opt/evfs DESTDIR="$scratch/staged"
diff <(find "$scratch/staged" ! -type d -o -path '*/evfs/*/evfs') /dev/null

dpkg-deb --field build/*.deb Depends | grep -q liburing
mkdir -p "$scratch/root/var/lib/dpkg"
PATH=$PATH:/usr/sbin:/sbin dpkg --root="$scratch/root" --log=/dev/null \
  --force-not-root,depends --install build/*.deb 2>&1
cd /
rm -rf "$scratch/origin" "$scratch/clone"

as_user=()
((EUID != 0)) || as_user=(setpriv --reuid=65534 --regid=65534 --clear-groups)
chmod 755 "$scratch"

# Runs a command with nothing but the installation to go by.
try() {
  "${as_user[@]}" env -i HOME="$home" PATH="$prefix/bin:/usr/bin:/bin" EVFS_CACHE=64M \
    EVFS_RUNTIME_DIR="$home/run" "$@"
}

for prefix in "$scratch/prefix" "$scratch/root/usr"; do
  home=$(mktemp -d "$scratch/home-XXX")
  ((EUID != 0)) || chown 65534:65534 "$home"
  cd "$home"
  try evfs mkfs vol.img --size 256M
  try evfs run --device vol.img -- fio --name=check --directory=/evfs --size=8M --rw=randwrite \
    --verify=crc32c --verify_state_save=0 --output=/evfs/report
  try evfs stop vol.img
  # Each library has to find the engine by itself.
  try LD_PRELOAD="$prefix/lib/evfs/libevfs.so" EVFS_DEVICE=vol.img grep -q 'err= 0' /evfs/report
  try evfs stop vol.img
  try LD_PRELOAD="$prefix/lib/libevfs_rocksdb.so" \
    ldb --fs_uri=evfs://vol.img --db=/db --create_if_missing put key value
  try evfs stop vol.img
  try evfs fsck vol.img
done

prefix=$scratch/prefix
flags() { PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags --libs "$@" | xargs -n1; }
mapfile -t c_flags < <(flags evfs)
try cc "$prefix/share/doc/evfs/examples/blocks.c" "${c_flags[@]}" -o blocks
try LD_LIBRARY_PATH="$prefix/lib" ./blocks vol.img
mapfile -t backend_flags < <(flags evfs-rocksdb evfs-leveldb)
try c++ -std=c++17 -x c++ - "${backend_flags[@]}" -o backends <<'END'
#include <evfs_leveldb.h>
#include <evfs_rocksdb.h>
int main() {
  std::shared_ptr<rocksdb::FileSystem> files;
  std::unique_ptr<leveldb::Env> env;
  return !(evfs::NewRocksDbFileSystem("vol.img", &files).ok() &&
           evfs::NewLevelDbEnv("vol.img", &env).ok() && env->FileExists("/blocks"));
}
END
try LD_LIBRARY_PATH="$prefix/lib" ./backends
try evfs stop vol.img
try evfs --version | grep -F "$(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --modversion evfs)"
