// Writes the stubs, and the jumps to them.

#include <cstring>
#include <string_view>

#include "evfs/posix/intercept/code_editor.h"
#include "evfs/posix/intercept/edited_code.h"
#include "evfs/posix/intercept/patch.h"
#include "evfs/posix/intercept/x86_64_entry.h"

namespace evfs::posix {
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
  std::span<const uint8_t> first(size_t bytes) const { return std::span(code_).first(bytes); }

 private:
  const uint8_t* origin_;
  std::array<uint8_t, 2 * kStubBytes> code_;
  size_t size_ = 0;
  bool in_reach_ = true;
};

constinit const uint8_t* cancellable_stub = nullptr;
constinit size_t libc_stubs = 0;

// The stubs of other code than libc's, so that a library which is loaded again and again leaves
// none behind. Under Exclusive.
struct Area {
  std::span<uint8_t> stubs;
  // The first and the last site.
  const uint8_t* first;
  const uint8_t* last;
};
EVFS_TABLE constinit std::array<Area, 64> areas{};
constinit size_t areas_made = 0;

// The code has gone if newer code has its place, or if nothing has.
bool HasGone(const uint8_t* site, std::span<uint8_t> newer) {
  return (site >= newer.data() && site <= &newer.back()) ||
         Kernel(SYS_msync, RoundDown(AsWord(site), kPageBytes), 1, MS_ASYNC) == -ENOMEM;
}

void KeepUntilUnmapped(const Area& fresh, std::span<uint8_t> code) {
  Area* free = &areas[areas_made++ % areas.size()];
  for (Area& area : areas) {
    if (!area.stubs.empty() && HasGone(area.first, code) && HasGone(area.last, code)) {
      Kernel(SYS_munmap, area.stubs.data(), area.stubs.size());
      area = {};
    }
    if (area.stubs.empty()) free = &area;
  }
  *free = fresh;
}

Result<std::span<uint8_t>> ReserveNear(std::span<uint8_t> code, size_t bytes) {
  constexpr long kReachBytes = INT32_MAX - kPageBytes;
  const long begin = AsWord(code.data());
  const long end = AsWord(code.data() + code.size());
  const auto size = static_cast<long>(RoundUp(bytes, kPageBytes));
  // The kernel's own choice suits a library. A program has room below it, and its heap above.
  for (long below = 0; below <= std::min(begin, kReachBytes);
       below = 2 * below + long{kPageBytes}) {
    const long hint =
        below == 0 ? 0 : static_cast<long>(RoundDown(begin, kPageBytes)) - below - size;
    TRY_ASSIGN(const long start, TryKernel(SYS_mmap, std::max(hint, 0L), size, PROT_READ,
                                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (end - start < kReachBytes && start + size - begin < kReachBytes) {
      return std::span(reinterpret_cast<uint8_t*>(start), size);
    }
    Kernel(SYS_munmap, start, size);
  }
  return Status(ENOMEM);
}

class Patcher {
 public:
  Patcher(const MappedCode& code, std::span<uint8_t> stubs)
      : text_(code.bytes, code.protection),
        stubs_(code.is_libc ? OwnCode() : stubs, PROT_READ | PROT_EXEC),
        next_stub_(stubs.data()) {}

  // Spends a stub on jumps that reach the entries from anywhere.
  Status AddFarEntries() {
    Assembler code(next_stub_);
    const auto reach = [&code](const uint8_t* entry) {
      const uint8_t* const jump = code.here();
      code.Bytes("\xff\x25\0\0\0\0"sv);  // jmp *0(%rip)
      code.Bytes({reinterpret_cast<const char*>(&entry), sizeof(entry)});
      return jump;
    };
    usual_ = {reach(evfs_enter_any), reach(evfs_finish_any)};
    go_ = {reach(evfs_enter_go), reach(evfs_finish_go)};
    return AddStub(code);
  }

  Status Add(const Site& site, uint8_t* begin) {
    const uint8_t* const end = begin + site.bytes;
    const uint8_t* const displacement =
        site.displacement != 0 ? begin + site.displacement : nullptr;
    Assembler jump(begin + site.hop);
    jump.Jump(next_stub_);
    Assembler code(next_stub_);
    if (site.syscall == Site::kNoSyscall) {
      code.Move(begin, end, displacement);
      code.Jump(end);
    } else {
      const uint8_t* const syscall = begin + site.syscall;
      const uint8_t* const pass =
          site.cancel != 0 ? TestCancellation(jump, begin + site.cancel, end) : syscall;
      code.Move(begin, syscall, displacement);
      AddExits(code, site.in_go ? go_ : usual_, syscall, end == syscall ? pass : nullptr);
      if (end != syscall) {
        code.Move(syscall + kSyscallBytes, end, displacement);
        code.Jump(end);
      }
    }
    const size_t jump_bytes = site.hop != 0 ? kJumpBytes : site.bytes;
    code.Store32(kCodeBytes,
                 begin + std::min(site.syscall, site.bytes) - (next_stub_ + kCodeBytes));
    if (!code.Fits(kCodeBytes) || !jump.Fits(jump_bytes)) return Status(ERANGE);
    TRY(AddStub(code));
    TRY(text_.Write(begin + site.hop, jump.first(jump_bytes)));
    const uint8_t short_jump[] = {0xeb, static_cast<uint8_t>(site.hop - kSyscallBytes)};
    return site.hop != 0 ? text_.Write(begin, short_jump) : Status();
  }

  Status Finish() {
    TRY(stubs_.Finish());
    return text_.Finish();
  }

 private:
  static constexpr size_t kCodeBytes = kStubBytes - sizeof(int32_t);

  struct Entries {
    const uint8_t* enter;
    const uint8_t* finish;
  };

  Status AddStub(const Assembler& code) {
    return stubs_.Write(std::exchange(next_stub_, next_stub_ + kStubBytes), code.first(kStubBytes));
  }

  // glibc acts on a cancellation signal only if it interrupts this function. One that came while
  // the thread was in the dispatcher just set the flag, so test that again before blocking.
  const uint8_t* TestCancellation(Assembler& site, const uint8_t* cancel, const uint8_t* end) {
    const uint8_t* const pass = site.here();
    site.Bytes("\x48\x8b\x4c\x24\x08\xf6\x01\x08"sv);  // mov 8(%rsp), %rcx; testb $8, (%rcx)
    site.Relative("\x0f\x85", cancel);                 // jne
    while (site.here() < end) site.Bytes("\x90");
    if (usual_.enter == evfs_enter_libc) cancellable_stub = next_stub_;
    return pass;
  }

  // `pass` is null if the site's own `syscall` has been replaced.
  static void AddExits(Assembler& code, Entries entries, const uint8_t* syscall,
                       const uint8_t* pass) {
    const uint8_t* const exits = code.here() + Assembler::kEnterBytes;
    code.Enter(entries.enter, exits);
    if (pass != nullptr) {
      code.Jump(syscall + kSyscallBytes);
      code.Jump(pass);
    } else {
      code.Jump(exits + 2 * kExitBytes + kSyscallBytes + Assembler::kEnterBytes);
      code.Syscall();
      code.Bytes("\xeb\xf7");  // jmp exits
      code.SkipTo(exits + 2 * kExitBytes);
    }
    code.Syscall();
    code.Enter(entries.finish, exits);
  }

  CodeEditor text_;
  CodeEditor stubs_;
  uint8_t* next_stub_;
  Entries usual_ = {evfs_enter_libc, evfs_finish_libc};
  Entries go_ = {};
};

}  // namespace

Status Patch(const MappedCode& code, const Plan& plan) {
  const auto place_of = [&](const Site& site) {
    const uint64_t within = site.file_offset - code.file_offset;
    const bool mapped = within < code.bytes.size() && site.bytes <= code.bytes.size() - within;
    return mapped ? &code.bytes[within] : nullptr;
  };
  const size_t count = std::ranges::count_if(plan.sites, place_of);
  if (count == 0) return {};
  TRY(PrepareEntries(std::ranges::any_of(plan.sites, &Site::in_go)));
  std::span<uint8_t> stubs;
  if (code.is_libc) {
    if (libc_stubs + count > kLibcStubs) return Status(ENOSPC);
    stubs = {evfs_stubs + std::exchange(libc_stubs, libc_stubs + count) * kStubBytes,
             count * kStubBytes};
  } else {
    TRY_ASSIGN(stubs, ReserveNear(code.bytes, (count + 1) * kStubBytes));
  }

  Patcher patcher(code, stubs);
  Status patched = code.is_libc ? Status() : patcher.AddFarEntries();
  Area area = {stubs, nullptr, nullptr};
  bool differs = false;
  bool previous_differs = false;
  for (const Site& site : plan.sites) {
    uint8_t* const begin = place_of(site);
    if (begin == nullptr || !patched.ok()) continue;
    if (area.first == nullptr) area.first = begin;
    area.last = begin;
    // A hop uses the room that the site before it has made.
    previous_differs = (site.hop != 0 && previous_differs) ||
                       !std::equal(begin, begin + site.bytes, site.original.begin());
    differs |= previous_differs;
    if (!previous_differs) patched = patcher.Add(site, begin);
  }
  TRY(patcher.Finish());
  if (!code.is_libc) KeepUntilUnmapped(area, code.bytes);
  return patched.ok() && differs ? Status(EILSEQ) : patched;
}

}  // namespace evfs::posix

bool evfs::FromSharedCancellableSite(const Syscall& call) {
  // In the entry's frame the Syscall is followed by the flags, rbp and the stub's exits.
  const uintptr_t exits = reinterpret_cast<const uintptr_t*>(&call + 1)[2];
  return exits - reinterpret_cast<uintptr_t>(posix::cancellable_stub) < kStubBytes;
}
