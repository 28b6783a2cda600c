// Rewrites the sites of a plan, so that each enters the dispatcher.
#pragma once

#include <span>

#include "evfs/posix/intercept/plan.h"

namespace evfs::posix {

// Part of a file, mapped privately, that no other thread runs yet.
struct MappedCode {
  std::span<uint8_t> bytes;
  uint64_t file_offset = 0;
  int protection = 0;
  // It is the libc or the loader that the library is linked with.
  bool is_libc = false;
};

// Under Exclusive, or before there are threads. EILSEQ if the code of some site is not as the plan
// has it, as with a debugger's breakpoint; the others are then rewritten all the same.
Status Patch(const MappedCode& code, const Plan& plan);

}  // namespace evfs::posix
