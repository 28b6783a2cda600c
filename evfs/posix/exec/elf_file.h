// What a program or a shared library asks of the loader.
#pragma once

#include <elf.h>

#include <span>
#include <string_view>

#include "evfs/client/runtime/memory.h"

namespace evfs::posix {

// A file of any other kind, or a damaged one, asks for nothing.
class ElfFile {
 public:
  // `fd` is the kernel's.
  explicit ElfFile(int fd);

  bool dynamic() const { return !entries_.empty(); }
  // The string of the first entry with this tag, such as DT_RUNPATH. Empty if there is none.
  std::string_view Find(int64_t tag) const;

  // Visits the name of each library that it needs, until a visit fails.
  template <typename Visit>
  Status ForEachNeeded(Visit visit) const {
    for (const Elf64_Dyn& entry : entries_) {
      if (entry.d_tag == DT_NEEDED) TRY(visit(StringOf(entry)));
    }
    return {};
  }

 private:
  // As many as the file holds.
  template <typename T>
  std::span<const T> ArrayAt(uint64_t offset_bytes, uint64_t count) const;
  std::string_view StringOf(const Elf64_Dyn& entry) const;

  client::Pages bytes_;
  std::span<const Elf64_Dyn> entries_;
  std::span<const char> strings_;
};

}  // namespace evfs::posix
