#include "evfs/posix/intercept/elf_file.h"

#include <sys/stat.h>

#include <cstring>

namespace evfs::posix {
namespace {

std::string_view StringAt(std::span<const uint8_t> strings, uint64_t offset_bytes) {
  if (offset_bytes >= strings.size()) return {};
  const auto* const start = reinterpret_cast<const char*>(&strings[offset_bytes]);
  return {start, strnlen(start, strings.size() - offset_bytes)};
}

}  // namespace

ElfFile::ElfFile(int fd) {
  struct stat about = {};
  if (Kernel(SYS_fstat, fd, &about) != 0 || !S_ISREG(about.st_mode)) return;
  Result<client::Pages> mapped = client::Pages::Map(fd, 0, about.st_size, PROT_READ);
  if (!mapped.ok()) return;
  bytes_ = std::move(*mapped);
  const std::span header = ArrayAt<Elf64_Ehdr>(0, 1);
  if (header.empty() || !has_magic() || header[0].e_ident[EI_CLASS] != ELFCLASS64 ||
      header[0].e_machine != EM_X86_64) {
    return;
  }
  header_ = header.data();
  segments_ = ArrayAt<Elf64_Phdr>(header_->e_phoff, header_->e_phnum);
  const auto dynamic = std::ranges::find(segments_, PT_DYNAMIC, &Elf64_Phdr::p_type);
  if (dynamic == segments_.end()) return;
  entries_ = ArrayAt<Elf64_Dyn>(dynamic->p_offset, dynamic->p_filesz / sizeof(Elf64_Dyn));
  entries_ = {entries_.begin(), std::ranges::find(entries_, DT_NULL, &Elf64_Dyn::d_tag)};
  const auto table = std::ranges::find(entries_, DT_STRTAB, &Elf64_Dyn::d_tag);
  if (table != entries_.end()) strings_ = BytesFrom(table->d_un.d_ptr);
}

bool ElfFile::has_magic() const {
  return bytes_.bytes() >= SELFMAG && std::memcmp(bytes_.get(), ELFMAG, SELFMAG) == 0;
}

std::span<const Elf64_Shdr> ElfFile::sections() const {
  if (header_ == nullptr) return {};
  return ArrayAt<Elf64_Shdr>(header_->e_shoff, header_->e_shnum);
}

bool ElfFile::HasSection(std::string_view name) const {
  const std::span all = sections();
  if (all.empty() || header_->e_shstrndx >= all.size()) return false;
  const Elf64_Shdr& table = all[header_->e_shstrndx];
  const std::span names = ArrayAt<uint8_t>(table.sh_offset, table.sh_size);
  return std::ranges::any_of(
      all, [&](const Elf64_Shdr& section) { return StringAt(names, section.sh_name) == name; });
}

std::string_view ElfFile::interpreter() const {
  const auto segment = std::ranges::find(segments_, PT_INTERP, &Elf64_Phdr::p_type);
  if (segment == segments_.end()) return {};
  return StringAt(ArrayAt<uint8_t>(segment->p_offset, segment->p_filesz), 0);
}

std::span<const uint8_t> ElfFile::BytesFrom(uint64_t address) const {
  for (const Elf64_Phdr& segment : segments_) {
    const uint64_t within = address - segment.p_vaddr;
    if (segment.p_type == PT_LOAD && within < segment.p_filesz) {
      return ArrayAt<uint8_t>(segment.p_offset + within, segment.p_filesz - within);
    }
  }
  return {};
}

std::string_view ElfFile::StringOf(const Elf64_Dyn& entry) const {
  return StringAt(strings_, entry.d_un.d_val);
}

std::string_view ElfFile::Find(int64_t tag) const {
  const auto entry = std::ranges::find(entries_, tag, &Elf64_Dyn::d_tag);
  return entry != entries_.end() ? StringOf(*entry) : std::string_view();
}

}  // namespace evfs::posix
