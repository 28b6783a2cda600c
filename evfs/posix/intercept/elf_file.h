// A program or a shared library for x86-64, as it is in its file.
#pragma once

#include <elf.h>

#include <algorithm>
#include <span>
#include <string_view>

#include "evfs/client/runtime/memory.h"

namespace evfs::posix {

inline int ProtectionOf(const Elf64_Phdr& segment) {
  return ((segment.p_flags & PF_R) != 0 ? PROT_READ : 0) |
         ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
         ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
}

// A file of any other kind has nothing in it, and a damaged one what can be read.
class ElfFile {
 public:
  // `fd` is the kernel's.
  explicit ElfFile(int fd);

  // Whether it starts as an ELF file for any machine does.
  bool has_magic() const;
  // Null unless it is for x86-64.
  const Elf64_Ehdr* header() const { return header_; }
  std::span<const Elf64_Phdr> segments() const { return segments_; }
  std::span<const Elf64_Shdr> sections() const;
  bool HasSection(std::string_view name) const;
  // Empty if it needs no loader.
  std::string_view interpreter() const;
  // As many as the file holds.
  template <typename T>
  std::span<const T> ArrayAt(uint64_t offset_bytes, uint64_t count) const {
    if (offset_bytes >= bytes_.bytes() || offset_bytes % alignof(T) != 0) return {};
    return {reinterpret_cast<const T*>(bytes_.get() + offset_bytes),
            std::min(count, (bytes_.bytes() - offset_bytes) / sizeof(T))};
  }
  // From an address, as the file has them, to the end of its segment.
  std::span<const uint8_t> BytesFrom(uint64_t address) const;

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
  std::string_view StringOf(const Elf64_Dyn& entry) const;

  client::Pages bytes_;
  const Elf64_Ehdr* header_ = nullptr;
  std::span<const Elf64_Phdr> segments_;
  std::span<const Elf64_Dyn> entries_;
  std::span<const uint8_t> strings_;
};

}  // namespace evfs::posix
