#!/bin/bash
# Builds part of this project, with a TEST_EFFORT the library too, and runs what it built.
set -euo pipefail
unset MAKEFLAGS MAKELEVEL SANITIZE

targets=(build/tests/programs/{synced_writer,many_files} build/obj/evfs/base/log.cc.o)
((${TEST_EFFORT:-1} == 1)) || targets+=(build/libevfs.so)
build() { make -j4 BUILD=build CXX=g++ CXXFLAGS=-O0 SPDK_DIR=none "${targets[@]}" | sort; }

cp -r "$(dirname "$0")"/../../{Makefile,mk,scripts,evfs,tests} .
mkdir temporary written
export TMPDIR=$PWD/temporary
build
echo "Nothing has changed:"
build
echo "A header has:"
touch tests/programs/pattern.h
build
cksum "${targets[@]:0:3}"
build/tests/programs/synced_writer written 0 3
