// CPU_FEATURE_ACTIVE() and its kin. libc already knows, and `cpuid` is slow in a virtual machine.
#pragma once

// This header of glibc 2.36 uses C's name for the type, which only GCC knows in C++.
#ifdef __clang__
#define _Bool bool
#endif
#include <sys/platform/x86.h>
