#include "evfs/posix/exec/loader.h"

#include <sys/rseq.h>

#include <bit>

#include "evfs/client/runtime/complaints.h"
#include "evfs/posix/intercept/code.h"
#include "evfs/posix/intercept/elf_file.h"
#include "evfs/posix/intercept/x86_64_entry.h"
#include "evfs/posix/process/environment.h"
#include "evfs/posix/process/foreign_threads.h"

namespace evfs::posix {
namespace {

struct Image {
  // What is added to the file's addresses.
  uintptr_t bias = 0;
  uintptr_t entry = 0;
  uintptr_t headers = 0;
  size_t header_count = 0;
};

// Gives the bias.
Result<uintptr_t> Reserve(const ElfFile& file) {
  uintptr_t low = UINTPTR_MAX;
  uintptr_t high = 0;
  size_t alignment = kPageBytes;
  for (const Elf64_Phdr& segment : file.segments()) {
    if (segment.p_type != PT_LOAD) continue;
    if (file.ArrayAt<uint8_t>(segment.p_offset, segment.p_filesz).size() != segment.p_filesz ||
        segment.p_filesz > segment.p_memsz) {
      return Status(ENOEXEC);
    }
    low = std::min(low, RoundDown(segment.p_vaddr, kPageBytes));
    high = std::max(high, segment.p_vaddr + segment.p_memsz);
    if (std::has_single_bit(segment.p_align)) alignment = std::max(alignment, segment.p_align);
  }
  if (low >= high) return Status(ENOEXEC);
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  if (file.header()->e_type == ET_EXEC) {
    TRY(TryKernel(SYS_mmap, low, high - low, PROT_NONE, kFlags | MAP_FIXED_NOREPLACE, -1, 0));
    return 0;
  }
  TRY_ASSIGN(const long start,
             TryKernel(SYS_mmap, 0, high - low + alignment, PROT_NONE, kFlags, -1, 0));
  return RoundUp(start, alignment) - low;
}

Status MapSegment(int fd, const Elf64_Phdr& segment, uintptr_t address) {
  const int protection = ProtectionOf(segment);
  const uintptr_t first = RoundDown(address, kPageBytes);
  const uintptr_t data_end = address + segment.p_filesz;
  const uintptr_t mapped_end = segment.p_filesz != 0 ? RoundUp(data_end, kPageBytes) : first;
  if (segment.p_filesz != 0) {
    TRY(TryKernel(SYS_mmap, first, data_end - first, protection, MAP_PRIVATE | MAP_FIXED, fd,
                  segment.p_offset - (address - first)));
    if (segment.p_memsz > segment.p_filesz && (protection & PROT_WRITE) != 0) {
      std::memset(reinterpret_cast<void*>(data_end), 0, mapped_end - data_end);
    }
  }
  const uintptr_t end = address + segment.p_memsz;
  if (end <= mapped_end) return {};
  return TryKernel(SYS_mmap, mapped_end, end - mapped_end, protection,
                   MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS, -1, 0)
      .status();
}

Result<Image> Load(int fd, const ElfFile& file) {
  if (file.header() == nullptr) return Status(ENOEXEC);
  TRY_ASSIGN(const uintptr_t bias, Reserve(file));
  Image image = {bias, bias + file.header()->e_entry, 0, file.segments().size()};
  for (const Elf64_Phdr& segment : file.segments()) {
    if (segment.p_type == PT_GNU_STACK && (segment.p_flags & PF_X) != 0) {
      TRY(TryKernel(SYS_mprotect, RoundDown(AsWord(&image), kPageBytes), kPageBytes,
                    ProtectionOf(segment) | PROT_GROWSDOWN));
    }
    if (segment.p_type != PT_LOAD) continue;
    const uintptr_t address = bias + segment.p_vaddr;
    TRY(MapSegment(fd, segment, address));
    const uint64_t headers_within = file.header()->e_phoff - segment.p_offset;
    if (headers_within < segment.p_filesz) image.headers = address + headers_within;
    if ((segment.p_flags & PF_X) == 0) continue;
    InterceptMappedCode({{reinterpret_cast<uint8_t*>(address), segment.p_filesz},
                         segment.p_offset,
                         ProtectionOf(segment)},
                        fd);
  }
  return image;
}

// Takes the library out of the variable, in place.
void HidePreload(char** variables) {
  char* const entry = *FindVariable(variables, "LD_PRELOAD");
  const std::string_view library = setup->library.view();
  char* at = entry != nullptr ? strstr(entry, library.data()) : nullptr;
  if (at == nullptr) return;
  std::memmove(at, at + library.size(), strlen(at + library.size()) + 1);
  if (GetVariable(variables, "LD_PRELOAD").empty()) RemoveVariable(variables, "LD_PRELOAD");
}

// Gives where to start.
Result<uintptr_t> Prepare(KernelFd program, const char* path, InitialStack stack) {
  const ElfFile file(program.get());
  TRY_ASSIGN(const Image image, Load(program.get(), file));
  Image loader = {.entry = image.entry};
  if (!file.interpreter().empty()) {
    Text<PATH_MAX> name;
    TRY_ASSIGN(const KernelFd fd,
               OpenKernel(SYS_open, (name << file.interpreter()).c_str(), O_RDONLY));
    TRY_ASSIGN(loader, Load(fd.get(), ElfFile(fd.get())));
  }
  if (setup->hides_preload) HidePreload(stack.variables);

  // A program finds these just after its variables.
  auto* to = reinterpret_cast<Elf64_auxv_t*>(stack.variables + CountOf(stack.variables) + 1);
  for (const Elf64_auxv_t* from = stack.auxiliary;; ++from) {
    Elf64_auxv_t entry = *from;
    uint64_t& value = entry.a_un.a_val;
    if (entry.a_type == AT_PHDR) value = image.headers;
    if (entry.a_type == AT_PHNUM) value = image.header_count;
    if (entry.a_type == AT_ENTRY) value = image.entry;
    if (entry.a_type == AT_BASE) value = loader.bias;
    if (entry.a_type == AT_EXECFN) value = AsWord(path);
    *to++ = entry;
    if (entry.a_type == AT_NULL) return loader.entry;
  }
}

}  // namespace

void LoadAndStart(KernelFd program, const char* path, InitialStack stack) {
  ExpectForeignThreads();
  const Result<uintptr_t> entry = Prepare(std::move(program), path, stack);
  if (!entry.ok()) {
    Complain("cannot load ", path, ": ", entry.status().message());
    Kernel(SYS_exit_group, entry.code() == ENOENT ? 127 : 126);
  }
  // A thread has one such area, and the program's libc will want it.
  Kernel(SYS_rseq, static_cast<char*>(__builtin_thread_pointer()) + __rseq_offset,
         std::max(__rseq_size, 32U), RSEQ_FLAG_UNREGISTER, RSEQ_SIG);
  evfs_start_program(stack.arguments - 1, *entry);
}

}  // namespace evfs::posix
