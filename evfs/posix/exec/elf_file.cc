#include "evfs/posix/exec/elf_file.h"

#include <unistd.h>

#include <algorithm>

namespace evfs::posix {

template <typename T>
std::span<const T> ElfFile::ArrayAt(uint64_t offset_bytes, uint64_t count) const {
  if (offset_bytes >= bytes_.bytes() || offset_bytes % alignof(T) != 0) return {};
  return {reinterpret_cast<const T*>(bytes_.get() + offset_bytes),
          std::min(count, (bytes_.bytes() - offset_bytes) / sizeof(T))};
}

ElfFile::ElfFile(int fd) {
  Result<client::Pages> mapped =
      client::Pages::Share(fd, Kernel(SYS_lseek, fd, 0, SEEK_END), PROT_READ);
  if (!mapped.ok()) return;
  bytes_ = std::move(*mapped);
  const std::span header = ArrayAt<Elf64_Ehdr>(0, 1);
  if (header.empty() || std::memcmp(header[0].e_ident, ELFMAG, SELFMAG) != 0 ||
      header[0].e_ident[EI_CLASS] != ELFCLASS64) {
    return;
  }
  const std::span segments = ArrayAt<Elf64_Phdr>(header[0].e_phoff, header[0].e_phnum);
  const auto dynamic = std::ranges::find(segments, PT_DYNAMIC, &Elf64_Phdr::p_type);
  if (dynamic == segments.end()) return;
  entries_ = ArrayAt<Elf64_Dyn>(dynamic->p_offset, dynamic->p_filesz / sizeof(Elf64_Dyn));
  entries_ = {entries_.begin(), std::ranges::find(entries_, DT_NULL, &Elf64_Dyn::d_tag)};

  const auto table = std::ranges::find(entries_, DT_STRTAB, &Elf64_Dyn::d_tag);
  if (table == entries_.end()) return;
  for (const Elf64_Phdr& segment : segments) {
    const uint64_t within = table->d_un.d_ptr - segment.p_vaddr;
    if (segment.p_type == PT_LOAD && within < segment.p_filesz) {
      strings_ = ArrayAt<char>(segment.p_offset + within, segment.p_filesz - within);
    }
  }
}

std::string_view ElfFile::StringOf(const Elf64_Dyn& entry) const {
  if (entry.d_un.d_val >= strings_.size()) return {};
  const std::span rest = strings_.subspan(entry.d_un.d_val);
  return {rest.data(), strnlen(rest.data(), rest.size())};
}

std::string_view ElfFile::Find(int64_t tag) const {
  const auto entry = std::ranges::find(entries_, tag, &Elf64_Dyn::d_tag);
  return entry != entries_.end() ? StringOf(*entry) : std::string_view();
}

}  // namespace evfs::posix
