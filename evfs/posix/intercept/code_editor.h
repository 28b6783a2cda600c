#pragma once

#include <cstdint>
#include <span>

#include "evfs/base/range_set.h"
#include "evfs/client/runtime/memory.h"

namespace evfs::posix {

// Changes code in a private mapping. Where the system lets no page be both writable and executable,
// it maps changed copies over the pages. The code stays executable throughout, since it may be
// libc's, but no other thread may be running it.
class CodeEditor {
 public:
  // The pages end up with `protection`.
  CodeEditor(std::span<uint8_t> code, int protection);

  Status Write(uint8_t* at, std::span<const uint8_t> bytes);
  Status Finish();

  // A fork copies the page tables of a mapping that has been written to, so large code is split
  // into pieces of up to a huge page's size.
  static Range PieceAt(Range code, uintptr_t address);

 private:
  bool MakeWritable(const uint8_t* at, size_t bytes);

  uint8_t* const start_;
  const size_t bytes_;
  const int protection_;
  // The addresses that were made so last.
  Range writable_;
  // The copies, each at its page's offset, and then a byte for each page that says if it has one.
  client::Pages copies_;
};

}  // namespace evfs::posix
