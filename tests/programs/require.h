#pragma once

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace evfs::test {

// Ends a test program with status 1 unless the condition holds.
inline void Require(bool holds, const std::string& what) {
  if (holds) return;
  std::fprintf(stderr, "%s: failed: %s (last error: %m)\n", program_invocation_short_name,
               what.c_str());
  std::_Exit(1);
}

}  // namespace evfs::test
