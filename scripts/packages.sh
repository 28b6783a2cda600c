#!/bin/bash
# Checks for, or installs, the Debian packages that a chore needs.
#
#   packages.sh check|install GROUP...      the groups are listed below
#   packages.sh select GROUP...             prints those that lack nothing
#   packages.sh unpack PACKAGE FOLDER       puts a package's files there, and installs nothing
set -euo pipefail

# Each entry is PACKAGE:PROOF. The proof is a command, a /path, or a <header> for the compiler.
declare -A groups=(
  [build]="g++:g++ pkg-config:pkg-config liburing-dev:<liburing.h> libpmem-dev:<libpmem.h>
    libisal-dev:<isa-l/crc.h>
    libfmt-dev:<fmt/core.h> libcli11-dev:<CLI/CLI.hpp> nlohmann-json3-dev:<nlohmann/json.hpp>
    libzydis-dev:<Zydis/Zydis.h> libzycore-dev:<Zycore/Types.h>"
  [rocksdb]="librocksdb-dev:<rocksdb/file_system.h>"
  [leveldb]="libleveldb-dev:<leveldb/env.h>"
  [fuse]="libfuse3-dev:<fuse3/fuse_lowlevel.h> fuse3:fusermount3"
  [rbd]="librbd-dev:<rbd/librbd.h>"
  [ceph]="ceph-mon:ceph-mon ceph-osd:ceph-osd ceph-common:rbd"
  [bench]="gnuplot-nox:gnuplot xfsprogs:/usr/sbin/mkfs.xfs util-linux-extra:fincore"
  [deb]="dpkg-dev:dpkg-shlibdeps"
  [demo]="fio:fio"
  [test]="libgtest-dev:<gtest/gtest.h> libgmock-dev:<gmock/gmock.h>
    fio:fio rocksdb-tools:db_bench util-linux:setpriv python3:/usr/bin/python3 spin:spin
    libjemalloc2:/usr/lib/x86_64-linux-gnu/libjemalloc.so.2
    libtcmalloc-minimal4:/usr/lib/x86_64-linux-gnu/libtcmalloc_minimal.so.4
    git:git groff-base:groff rsync:rsync sqlite3:sqlite3 libsqlite3-dev:<sqlite3.h>
    liblmdb-dev:<lmdb.h> acl:setfacl busybox-static:/usr/share/doc/busybox-static musl-tools:musl-gcc
    golang-go:/usr/bin/go cargo:/usr/bin/cargo librust-rustix-dev:/usr/share/doc/librust-rustix-dev
    mariadb-server-core:/usr/sbin/mariadbd mariadb-client-core:mariadb redis-tools:redis-cli
    libpq5:/usr/lib/x86_64-linux-gnu/libpq.so.5 libxml2:/usr/lib/x86_64-linux-gnu/libxml2.so.2
    libicu-dev:<unicode/ucol.h> systemd:systemd-analyze python3-seccomp:/usr/share/doc/python3-seccomp"
  [fuzz]="clang-19:clang++-19 libclang-rt-19-dev:/usr/lib/llvm-19/lib/clang/19/lib/linux"
  [vm]="qemu-system-x86:qemu-system-x86_64 busybox-static:busybox cpio:cpio fio:fio
    e2fsprogs:/sbin/mke2fs"
  [lint]="clang-format-19:clang-format-19 clang-tidy-19:clang-tidy-19 shellcheck:shellcheck
    libclang-rt-19-dev:/usr/lib/llvm-19/lib/clang/19/lib/linux
    python3-venv:/usr/share/doc/python3-venv"
)
groups[test]+=" ${groups[rocksdb]} ${groups[leveldb]} ${groups[fuse]} ${groups[rbd]} ${groups[deb]}"

present() {
  if [[ $1 == \<* ]]; then
    printf '#if !__has_include(%s)\n#error\n#endif\n' "$1" | g++ -E -x c++ - &>/dev/null
  elif [[ $1 == /* ]]; then
    [[ -e $1 ]]
  else
    command -v "$1" >/dev/null
  fi
}

action=$1
shift
if [[ $action == unpack ]]; then
  echo "Unpacking Debian's $1 into $2"
  mkdir -p "$2.new"
  (cd "$2.new" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$1" && dpkg -x ./*.deb .)
  exec mv -T "$2.new" "$2"
fi

missing=()
for group in "$@"; do
  [[ $action != select ]] || missing=()
  for entry in ${groups[$group]}; do
    present "${entry#*:}" || missing+=("${entry%%:*}")
  done
  [[ $action != select || ${#missing[@]} -gt 0 ]] || echo "$group"
done
[[ $action != select && ${#missing[@]} -gt 0 ]] || exit 0

as_root=()
((EUID == 0)) || as_root=(sudo)

if [[ $action == check ]]; then
  echo "Packages are missing; install them with:" "${as_root[@]}" "apt-get install ${missing[*]}" >&2
  exit 1
fi
for tool in apt-get "${as_root[@]}"; do
  if ! present "$tool"; then
    echo "Cannot install packages without $tool; install these as root: ${missing[*]}" >&2
    exit 1
  fi
done

echo "Installing Debian packages with" "${as_root[@]}" "apt-get: ${missing[*]}"
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get install -y -qq --no-install-recommends "${missing[@]}"
