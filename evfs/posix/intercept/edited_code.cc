#include "evfs/posix/intercept/edited_code.h"

#include <elf.h>
#include <fcntl.h>

#include <algorithm>
#include <array>

#include "evfs/posix/intercept/code_editor.h"

extern "C" [[gnu::visibility("hidden")]] Elf64_Ehdr evfs_header asm("__ehdr_start");

namespace evfs::posix {
namespace {

// The latest, among which is libc's.
constinit std::array<Range, 16> edited{};
constinit uint32_t edited_count = 0;
constinit uint32_t forks = 0;

// Of an entry of /proc/self/pagemap.
bool IsPresent(uint64_t entry) { return entry >> 63 != 0; }
bool IsFilesPage(uint64_t entry) { return IsPresent(entry) && (entry >> 61 & 1) != 0; }
bool IsChanged(uint64_t entry) { return IsPresent(entry) && !IsFilesPage(entry); }

// Only the kernel knows which pages are changed: a debugger's breakpoints must stay too.
void Shed(Range piece, int pagemap, uint64_t* room) {
  const std::span entries(room, piece.size() / kPageBytes);
  if (Kernel(SYS_pread64, pagemap, room, entries.size_bytes(),
             piece.begin / kPageBytes * sizeof(*room)) != std::ssize(std::as_bytes(entries)) ||
      std::ranges::none_of(entries, IsChanged)) {
    return;
  }
  const auto end = entries.end();
  for (auto run = entries.begin(); (run = std::find_if(run, end, IsFilesPage)) != end;) {
    const auto first = std::exchange(run, std::find_if_not(run, end, IsFilesPage));
    Kernel(SYS_madvise, piece.begin + (first - entries.begin()) * kPageBytes,
           (run - first) * kPageBytes, MADV_DONTNEED);
  }
}

[[gnu::noinline]] void ShedAll() {
  const KernelFd pagemap(Kernel(SYS_open, "/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
  const Result<client::Pages> room =
      client::Pages::Allocate(kHugePageBytes / kPageBytes * sizeof(uint64_t));
  if (!pagemap.valid() || !room.ok()) return;
  for (const Range code : edited) {
    for (uintptr_t at = code.begin; at < code.end;) {
      const Range piece = CodeEditor::PieceAt(code, at);
      Shed(piece, pagemap.get(), room->get<uint64_t>());
      at = piece.end;
    }
  }
}

}  // namespace

std::span<uint8_t> OwnCode() {
  auto* const start = reinterpret_cast<uint8_t*>(&evfs_header);
  const auto* segment = reinterpret_cast<const Elf64_Phdr*>(start + evfs_header.e_phoff);
  while (segment->p_type != PT_LOAD || (segment->p_flags & PF_X) == 0) ++segment;
  return {start + segment->p_vaddr, segment->p_filesz};
}

void NoteEditedCode(std::span<const uint8_t> code) {
  const auto start = reinterpret_cast<uintptr_t>(code.data());
  edited[edited_count++ % edited.size()] = {RoundDown(start, kPageBytes),
                                            RoundUp(start + code.size(), kPageBytes)};
}

void ShedUnchangedCode() {
  // It costs about what so many forks save.
  constexpr uint32_t kForksToWaitFor = 8;
  // Another thread could change a page between the look and the advice.
  if (forks < kForksToWaitFor && ++forks == kForksToWaitFor && !MayHaveThreads()) ShedAll();
}

}  // namespace evfs::posix
