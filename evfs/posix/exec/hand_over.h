// What an exec passes on: the mounts, new sessions that hold the inherited files and the working
// directory, and which descriptors stand for which. It travels in a memfd that a variable names.
#pragma once

#include "evfs/posix/exec/hand_over_record.h"

namespace evfs::posix {

// Whether these variables have nothing left of EvFS, so that a program's paths in the mount would
// go to the kernel. One who drops only LD_PRELOAD means them to.
bool IsCleared(char** variables);

// Whether the program that an exec starts would miss anything without a hand-over.
bool HandOverNeeded(char** variables);

// Whether a program that gets these variables is meant to have the library.
bool PassesLibrary(char** variables);

// The kernel descriptors of a hand-over. They stay open through an exec, and close if it fails.
class Bequest {
 public:
  // Room that Prepare() needs for these variables, which may be null.
  static size_t BytesFor(char** variables);

  // Gives the variables to run the exec with, built in `room`. They load the library, whether or
  // not `variables` do.
  Result<char**> Prepare(char** variables, const NextProgram& program, SymlinkFarm& farm,
                         std::byte* room);

 private:
  Result<int> Keep(int fd);

  std::array<KernelFd, (client::Greeting::kRegions + 1) * kMaxMounts + 2> kept_;
  size_t count_ = 0;
};

// At start: takes what the last program handed over, if anything, adding to the mounts that
// `variables` gave. It removes from `variables` what Prepare() added.
struct Inheritance {
  NextProgram program;
  // Its copies are still open.
  FarmLibraries libraries;
};
void TakeHandOver(char** variables, Setup& fresh, Inheritance& inheritance);

}  // namespace evfs::posix
