#pragma once

#include "evfs/client/runtime/page_vector.h"

namespace evfs::client {

// From its offset to its end. For files in /proc, which have no size.
inline Result<PageVector<char>> ReadWhole(int fd) {
  constexpr size_t kStepBytes = 8 * kKiB;
  PageVector<char> text;
  for (long got = 1; got != 0;) {
    const size_t before = text.size();
    TRY(text.Resize(before + kStepBytes));
    TRY_ASSIGN(got, TryKernel(SYS_read, fd, &text[before], kStepBytes));
    TRY(text.Resize(before + got));
  }
  return text;
}

}  // namespace evfs::client
