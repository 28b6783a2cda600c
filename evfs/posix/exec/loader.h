// Starts a program in this process, as the kernel would have in a new one. That is how the library
// gets into a program that has no loader, or another than glibc's.
#pragma once

#include <elf.h>

#include "evfs/client/runtime/kernel.h"

namespace evfs::posix {

// What the kernel has put on the stack. Variables may have been removed since.
struct InitialStack {
  char** arguments;
  char** variables;
  Elf64_auxv_t* auxiliary;
};

// `path` is what the exec named, and must last. If it fails, one line says why.
[[noreturn]] void LoadAndStart(KernelFd program, const char* path, InitialStack stack);

}  // namespace evfs::posix
