// Writes the stubs, and the jumps to them.

#include <link.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <cstring>
#include <string_view>

#include "evfs/base/text.h"
#include "evfs/base/units.h"
#include "evfs/client/runtime/kernel.h"
#include "evfs/posix/intercept/intercept.h"
#include "evfs/posix/intercept/x86_64_entry.h"
#include "evfs/posix/intercept/x86_64_features.h"
#include "evfs/posix/intercept/x86_64_sites.h"

namespace evfs {
namespace {

using std::string_view_literals::operator""sv;

constexpr uint8_t kTrap = 0xcc;

// Assembles code that will run at `origin` into a buffer.
class Assembler {
 public:
  explicit Assembler(const uint8_t* origin) : origin_(origin) { code_.fill(kTrap); }

  const uint8_t* here() const { return origin_ + size_; }
  void SkipTo(const uint8_t* address) { size_ = address - origin_; }

  void Bytes(std::string_view bytes) {
    std::memcpy(&code_[size_], bytes.data(), bytes.size());
    size_ += bytes.size();
  }
  // An instruction that ends in the distance to `target`.
  void Relative(std::string_view opcode, const uint8_t* target) {
    Bytes(opcode);
    size_ += sizeof(int32_t);
    Store32(size_ - sizeof(int32_t), target - here());
  }
  void Jump(const uint8_t* target) { Relative("\xe9", target); }
  void Syscall() { Bytes("\x0f\x05"); }
  // Goes to the dispatcher, which comes back at one of `exits`.
  void Enter(const uint8_t* entry, const uint8_t* exits) {
    Relative("\x4c\x8d\x1d", exits);  // lea exits, %r11
    Jump(entry);
  }
  static constexpr size_t kEnterBytes = 12;

  void Move(const uint8_t* begin, const uint8_t* end, const uint8_t* displacement) {
    if (begin >= end) return;
    const size_t start = size_;
    Bytes({reinterpret_cast<const char*>(begin), static_cast<size_t>(end - begin)});
    if (displacement < begin || displacement >= end) return;
    int32_t distance = 0;
    std::memcpy(&distance, displacement, sizeof(distance));
    Store32(start + (displacement - begin), distance + (begin - (origin_ + start)));
  }
  void Store32(size_t offset, int64_t value) {
    const auto narrow = static_cast<int32_t>(value);
    in_reach_ &= narrow == value;
    std::memcpy(&code_[offset], &narrow, sizeof(narrow));
  }

  bool Fits(size_t bytes) const { return in_reach_ && size_ <= bytes; }
  void CopyTo(uint8_t* path_end, size_t bytes) const { std::memcpy(path_end, code_.data(), bytes); }

 private:
  const uint8_t* origin_;
  std::array<uint8_t, 2 * kStubBytes> code_;
  size_t size_ = 0;
  bool in_reach_ = true;
};

const uint8_t* cancellable_stub = nullptr;

bool Patch(const Site& site, uint8_t* stub) {
  Assembler jump(site.begin);
  jump.Jump(stub);
  const uint8_t* pass = site.syscall;
  if (site.cancel != nullptr) {
    // glibc acts on a cancellation signal only if it interrupts this function. One that came while
    // the thread was in the dispatcher just set the flag, so test that again before blocking.
    pass = jump.here();
    jump.Bytes("\x48\x8b\x4c\x24\x08\xf6\x01\x08"sv);  // mov 8(%rsp), %rcx; testb $8, (%rcx)
    jump.Relative("\x0f\x85", site.cancel);            // jne
    while (jump.here() < site.end) jump.Bytes("\x90");
    cancellable_stub = stub;
  }

  const bool in_place = site.end == site.syscall;
  Assembler code(stub);
  code.Move(site.begin, site.syscall, site.displacement);
  const uint8_t* exits = code.here() + Assembler::kEnterBytes;
  const uint8_t* tail = exits + 2 * kExitBytes + kSyscallBytes + Assembler::kEnterBytes;
  code.Enter(evfs_enter, exits);
  if (in_place) {
    code.Jump(site.syscall + kSyscallBytes);
    code.Jump(pass);
  } else {
    code.Jump(tail);
    code.Syscall();
    code.Bytes("\xeb\xf7");  // jmp exits
    code.SkipTo(exits + 2 * kExitBytes);
  }
  code.Syscall();
  code.Enter(evfs_finish, exits);
  if (!in_place) {
    code.Move(site.syscall + kSyscallBytes, site.end, site.displacement);
    code.Jump(site.end);
  }
  constexpr size_t kCodeBytes = kStubBytes - sizeof(int32_t);
  code.Store32(kCodeBytes, site.syscall - (stub + kCodeBytes));

  const size_t replaced = site.end - site.begin;
  if (!code.Fits(kCodeBytes) || !jump.Fits(replaced)) return false;
  code.CopyTo(stub, kStubBytes);
  jump.CopyTo(site.begin, replaced);
  return true;
}

// The code stays executable throughout, since the decoder calls libc.
bool SetWritable(std::span<uint8_t> code, bool writable) {
  const auto begin = reinterpret_cast<uintptr_t>(code.data());
  const uintptr_t page = RoundDown(begin, kPageBytes);
  return Kernel(SYS_mprotect, page, begin + code.size() - page,
                PROT_READ | PROT_EXEC | (writable ? PROT_WRITE : 0)) == 0;
}

class Patcher {
 public:
  const char* Run(Wanted (*wanted)(long)) {
    wanted_ = wanted;
    const std::span stubs(evfs_stubs, kMaxStubs * kStubBytes);
    if (!SetWritable(stubs, true)) return kForbidden;
    dl_iterate_phdr([](dl_phdr_info* library, size_t,
                       void* self) { return static_cast<Patcher*>(self)->Visit(*library) ? 0 : 1; },
                    this);
    SetWritable(stubs, false);
    if (!problem_.empty()) return problem_.c_str();
    return libraries_ == 2 ? nullptr : "this program does not use glibc and its loader";
  }

 private:
  static constexpr const char* kForbidden = "the system forbids changing a program's code";

  bool Visit(const dl_phdr_info& library) {
    const std::string_view name = library.dlpi_name;
    if (!name.ends_with("/libc.so.6") && library.dlpi_addr != _r_debug.r_ldbase) return true;
    const std::span headers(library.dlpi_phdr, library.dlpi_phnum);
    const auto address = [&](const Elf64_Phdr& header) {
      return reinterpret_cast<uint8_t*>(library.dlpi_addr + header.p_vaddr);
    };
    const uint8_t* unwind_index = nullptr;
    for (const Elf64_Phdr& header : headers) {
      if (header.p_type == PT_GNU_EH_FRAME) unwind_index = address(header);
    }
    if (unwind_index == nullptr) {
      problem_ << name << " has no unwind tables";
      return false;
    }
    for (const Elf64_Phdr& header : headers) {
      if (header.p_type != PT_LOAD || (header.p_flags & PF_X) == 0) continue;
      const std::span text(address(header), header.p_filesz);
      if (!SetWritable(text, true)) {
        problem_ << kForbidden;
        return false;
      }
      const uint8_t* failure = PatchText(text, unwind_index);
      SetWritable(text, false);
      if (failure != nullptr) {
        problem_ << "the call at byte " << reinterpret_cast<uintptr_t>(failure) - library.dlpi_addr
                 << " of " << name << " cannot be rewritten";
        return false;
      }
    }
    ++libraries_;
    return true;
  }

  // Returns the place where it failed, or null.
  const uint8_t* PatchText(std::span<uint8_t> text, const uint8_t* unwind_index) {
    SiteFinder finder(text, unwind_index, wanted_);
    std::array<Site, kMaxStubs> sites;
    size_t count = 0;
    while (const std::optional<Site> site = finder.Next()) {
      if (stubs_ + count == kMaxStubs) return site->syscall;
      sites[count++] = *site;
    }
    if (finder.failure() != nullptr) return finder.failure();
    for (const Site& site : std::span(sites).first(count)) {
      if (!Patch(site, evfs_stubs + kStubBytes * stubs_++)) return site.syscall;
    }
    return nullptr;
  }

  Wanted (*wanted_)(long) = nullptr;
  size_t stubs_ = 0;
  int libraries_ = 0;
  Text<256> problem_;
};

}  // namespace

const char* InterceptSystemCalls(Wanted (*wanted)(long number)) {
  evfs_vector_save = CPU_FEATURE_ACTIVE(XSAVEC)     ? VectorSave::kXsavec
                     : CPU_FEATURE_PRESENT(OSXSAVE) ? VectorSave::kXsave
                                                    : VectorSave::kFxsave;
  static Patcher patcher;
  return patcher.Run(wanted);
}

bool FromSharedCancellableSite(const Syscall& call) {
  // In the entry's frame the Syscall is followed by the flags, rbp and the stub's exits.
  const uintptr_t exits = reinterpret_cast<const uintptr_t*>(&call + 1)[2];
  return exits - reinterpret_cast<uintptr_t>(cancellable_stub) < kStubBytes;
}

}  // namespace evfs
