// What an exec passes on: the mounts, new sessions that hold the inherited files and the working
// directory, and which descriptors stand for which. It travels in a memfd that a variable names.
#pragma once

#include "evfs/posix/exec/symlink_farm.h"

namespace evfs::posix {

// Whether these variables have nothing left of EvFS, so that a program's paths in the mount would
// go to the kernel. One who drops only LD_PRELOAD means them to.
bool IsCleared(char** variables);

// Whether the program that an exec starts would miss anything without a hand-over.
bool HandOverNeeded(char** variables);

// The kernel descriptors of a hand-over. They stay open through an exec, and close if it fails.
class Bequest {
 public:
  // Room that Prepare() needs for these variables, which may be null.
  static size_t BytesFor(char** variables);

  // Gives the variables to run the exec with, built in `room`. They load the library, whether or
  // not `variables` do. `executable` is the program's path if it is in a mount.
  Result<char**> Prepare(char** variables, std::string_view executable, SymlinkFarm& farm,
                         std::byte* room);

 private:
  Result<int> Keep(const KernelFd& fd);

  std::array<KernelFd, 4 * kMaxMounts + 1> kept_;
  size_t count_ = 0;
};

// At start: takes what the last program handed over, if anything, adding to the mounts that
// `variables` gave. It removes from `variables` what Prepare() added.
void TakeHandOver(char** variables, Setup& fresh);

}  // namespace evfs::posix
