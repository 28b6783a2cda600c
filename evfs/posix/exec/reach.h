// How the library gets into a program.
#pragma once

#include <sys/stat.h>

#include "evfs/posix/intercept/elf_file.h"

namespace evfs::posix {

enum class Reach : uint8_t {
  // By LD_PRELOAD. Also for a file that is no program, which the kernel will refuse.
  kPreload,
  // It does not use glibc's loader, so evfs-exec brings the library, which then loads it.
  kLoad,
  kOtherMachine,
  kPrivileged,
  kUnreadable,
};

Reach ReachOf(const ElfFile& program);
// Whether the kernel runs the program with other ids or capabilities, and so ignores LD_PRELOAD.
bool GainsPrivileges(int fd, const struct stat& about);
// One line for a program that will not see the mounts.
void ExplainUnreached(std::string_view program, Reach reach);

}  // namespace evfs::posix
