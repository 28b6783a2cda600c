#include "evfs/posix/intercept/code_editor.h"

#include <algorithm>
#include <cstring>

namespace evfs::posix {

CodeEditor::CodeEditor(std::span<uint8_t> code, int protection)
    : start_(code.data() - AsWord(code.data()) % kPageBytes),
      bytes_(RoundUp(code.data() + code.size() - start_, kPageBytes)),
      protection_(protection) {}

Range CodeEditor::PieceAt(Range code, uintptr_t address) {
  if (code.size() <= kHugePageBytes) return code;
  const uintptr_t start = RoundDown(address, kHugePageBytes);
  return Intersection(code, {start, start + kHugePageBytes});
}

bool CodeEditor::MakeWritable(const uint8_t* at, size_t bytes) {
  const auto range_of = [](const uint8_t* start, size_t size) {
    return Range{reinterpret_cast<uintptr_t>(start), reinterpret_cast<uintptr_t>(start + size)};
  };
  const Range wanted = range_of(at, bytes);
  if (Intersection(wanted, writable_).size() == bytes) return true;
  const Range all = range_of(start_, bytes_);
  const Range around = {PieceAt(all, wanted.begin).begin, PieceAt(all, wanted.end - 1).end};
  if (Kernel(SYS_mprotect, around.begin, around.size(), PROT_READ | PROT_WRITE | PROT_EXEC) != 0) {
    return false;
  }
  writable_ = around;
  return true;
}

Status CodeEditor::Write(uint8_t* at, std::span<const uint8_t> bytes) {
  if (copies_.get() != nullptr || !MakeWritable(at, bytes.size())) {
    if (copies_.get() == nullptr) {
      TRY_ASSIGN(copies_, client::Pages::Allocate(bytes_ + bytes_ / kPageBytes));
    }
    auto* const copies = copies_.get<uint8_t>();
    const size_t offset = at - start_;
    for (size_t page = offset / kPageBytes; page * kPageBytes < offset + bytes.size(); ++page) {
      if (std::exchange(copies[bytes_ + page], 1) != 0) continue;
      std::memcpy(copies + page * kPageBytes, start_ + page * kPageBytes, kPageBytes);
    }
    at = copies + offset;
  }
  std::ranges::copy(bytes, at);
  return {};
}

Status CodeEditor::Finish() {
  if (writable_.size() != 0) TRY(TryKernel(SYS_mprotect, start_, bytes_, protection_));
  if (copies_.get() == nullptr) return {};
  TRY_ASSIGN(const KernelFd memory, OpenKernel(SYS_memfd_create, "evfs-code", MFD_CLOEXEC));
  const std::span copied(copies_.get<uint8_t>() + bytes_, bytes_ / kPageBytes);
  for (auto run = copied.begin(); (run = std::find(run, copied.end(), 1)) != copied.end();) {
    const long offset = (run - copied.begin()) * long{kPageBytes};
    run = std::find(run, copied.end(), 0);
    const long bytes = (run - copied.begin()) * long{kPageBytes} - offset;
    TRY_ASSIGN(const long written,
               TryKernel(SYS_pwrite64, memory.get(), copies_.get() + offset, bytes, offset));
    if (written != bytes) return Status(ENOMEM);
    TRY(TryKernel(SYS_mmap, start_ + offset, bytes, protection_, MAP_PRIVATE | MAP_FIXED,
                  memory.get(), offset));
  }
  return {};
}

}  // namespace evfs::posix
