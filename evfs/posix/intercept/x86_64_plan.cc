// Finds the `syscall` instructions of a file, and room for a jump at each.

#include <bit>

#include "evfs/posix/intercept/plan.h"
#include "evfs/posix/intercept/x86_64_text.h"

namespace evfs::posix {
namespace {

using Starts = CodeText::Starts;

// Most sites read `mov $NUMBER, %eax; syscall`.
std::optional<long> NumberByBytes(const uint8_t* syscall) {
  constexpr int32_t kNumberLimit = 1024;
  const bool to_eax = syscall[-5] == 0xb8 && syscall[-6] != 0x41;
  const bool to_rax = std::memcmp(syscall - 7, "\x48\xc7\xc0", 3) == 0;
  const int32_t number = Load32(syscall - 4);
  if ((to_eax || to_rax) && number >= 0 && number < kNumberLimit) return number;
  return std::nullopt;
}

// The length of the `cmp $-4096, %rax` or the like that follows most other sites, or else zero.
size_t ErrorCheckBytes(const uint8_t* code) {
  const size_t prefix = code[0] == 0x48 ? 1 : 0;
  const int32_t bound = Load32(code + prefix + 1);
  return code[prefix] == 0x3d && (bound == -4096 || bound == -4095) ? prefix + 5 : 0;
}

// glibc's shared cancellable site tests the thread's flag, branches if it is set, and then moves
// the arguments into place with these instructions.
constexpr std::array<uint8_t, 33> kSharedSiteMoves = {
    0x49, 0x89, 0xfb, 0x48, 0x89, 0xf0, 0x48, 0x89, 0xd7, 0x48, 0x89,
    0xce, 0x4c, 0x89, 0xc2, 0x4d, 0x89, 0xca, 0x4c, 0x8b, 0x44, 0x24,
    0x08, 0x4c, 0x8b, 0x4c, 0x24, 0x10, 0x4c, 0x89, 0x5c, 0x24, 0x08};

// The instructions [begin, end), as in Site.
struct Room {
  size_t bytes() const { return end - begin; }

  const uint8_t* begin = nullptr;
  const uint8_t* end = nullptr;
  const uint8_t* displacement = nullptr;
  const uint8_t* cancel = nullptr;
};

class Planner {
 public:
  Planner(const ElfFile& file, std::span<const uint8_t> bytes, uint64_t address, WantedCalls wanted,
          Plan& plan)
      : text_(file, bytes, address),
        file_start_(reinterpret_cast<const uint8_t*>(file.header())),
        from_go_(file.HasSection(".go.buildinfo") || file.HasSection(".note.go.buildid")),
        wanted_(wanted),
        plan_(plan),
        taken_end_(text_.begin()) {}

  Status Run() {
    client::PageVector<const uint8_t*> syscalls;
    for (const uint8_t* at = text_.begin(); (at = text_.FindSyscallBytes(at)) != text_.end();
         at += kSyscallBytes) {
      if (IsInstruction(at)) TRY(syscalls.Add(at));
    }
    if (syscalls.empty()) return {};
    TRY(text_.FindBranchesNear(syscalls));
    for (size_t index = 0; index < syscalls.size(); ++index) {
      TRY(Visit(syscalls[index], index + 1 < syscalls.size() ? syscalls[index + 1] : text_.end()));
    }
    return {};
  }

 private:
  // Of the error check that follows, if the text has room for one.
  size_t CheckBytesAfter(const uint8_t* syscall) const {
    return text_.end() - syscall >= 8 ? ErrorCheckBytes(syscall + kSyscallBytes) : 0;
  }

  // Hand-written code keeps tables between its functions, and a jump in one would spoil it. So
  // outside the functions that are known, what is around must look like a system call.
  bool IsInstruction(const uint8_t* syscall) const {
    const bool known = text_.FunctionAround(syscall) != nullptr;
    if (CheckBytesAfter(syscall) != 0 || (known && syscall[-5] == 0xb8 && NumberByBytes(syscall))) {
      return true;
    }
    Starts starts = text_.StartsBefore(syscall);
    if ((starts & 1) == 0 || known) return (starts & 1) != 0;
    const CodeText::Effects next = text_.Examine(syscall + kSyscallBytes);
    int signs = next.returns || next.reads_rax ? 2 : 0;
    constexpr int kLookedAt = 8;
    for (int count = 0; count < kLookedAt && (starts &= starts - 1) != 0; ++count) {
      signs += text_.Examine(syscall - std::countr_zero(starts)).signs;
    }
    return signs >= CodeText::kSureSigns;
  }

  bool IsTarget(const uint8_t* at) const { return at <= taken_end_ || text_.IsTarget(at); }

  std::optional<long> ConstantNumber(const uint8_t* syscall) const {
    if (const std::optional<long> number = NumberByBytes(syscall)) {
      // A thread that ends may have no stack, and unwinders know a signal's return by its bytes.
      const bool untouchable = *number == SYS_exit || *number == SYS_rt_sigreturn;
      return untouchable || !IsTarget(syscall) ? number : std::nullopt;
    }
    const uint8_t* at = syscall;
    for (Starts starts = text_.StartsBefore(syscall);
         (starts &= starts - 1) != 0 && !IsTarget(at);) {
      at = syscall - std::countr_zero(starts);
      if (at[0] == 0xb8) return Load32(at + 1);
      const CodeText::Effects effects = text_.Examine(at);
      if (effects.branches || effects.writes_rax) break;
    }
    return std::nullopt;
  }

  // The length of an instruction that can be moved, or else zero. One that moves the stack cannot,
  // since a stub is unwound as if it stood at the site. After padding, a function may start.
  size_t Take(const uint8_t* instruction, Room& room) const {
    constexpr size_t kLongest = kMaxMovedBytes - 2 * kJumpBytes;
    const CodeText::Effects effects = text_.Examine(instruction);
    if (effects.branches || effects.moves_stack || effects.pads || effects.length > kLongest)
      return 0;
    if (effects.displacement != nullptr) {
      if (room.displacement != nullptr) return 0;
      room.displacement = effects.displacement;
    }
    return effects.length;
  }

  bool GrowForward(Room& room, size_t bytes) const {
    while (room.bytes() < bytes && (room.begin == room.end || !IsTarget(room.end))) {
      if (room.bytes() + 1 == bytes && text_.Examine(room.end).returns) {
        ++room.end;
      } else if (const size_t length = Take(room.end, room); length != 0) {
        room.end += length;
      } else {
        break;
      }
    }
    return room.bytes() >= bytes;
  }

  std::optional<Room> RoomAt(const uint8_t* syscall) const {
    if (syscall[-5] == 0xb8 && NumberByBytes(syscall) && !IsTarget(syscall)) {
      return Room{syscall - kJumpBytes, syscall};
    }
    const uint8_t* const next = syscall + kSyscallBytes;
    if (const size_t bytes = CheckBytesAfter(syscall); bytes != 0 && !IsTarget(next)) {
      return Room{syscall, next + bytes};
    }
    if (const uint8_t* const moves = syscall - kSharedSiteMoves.size();
        std::equal(kSharedSiteMoves.begin(), kSharedSiteMoves.end(), moves) &&
        std::memcmp(moves - 6, "\x0f\x85", 2) == 0) {
      return Room{syscall - kMaxMovedBytes, syscall, nullptr, moves + Load32(moves - 4)};
    }
    Room room{syscall, syscall};
    for (Starts starts = text_.StartsBefore(syscall);
         (starts &= starts - 1) != 0 && room.bytes() < kJumpBytes && !IsTarget(room.begin);) {
      const uint8_t* const previous = syscall - std::countr_zero(starts);
      if (Take(previous, room) == 0) break;
      room.begin = previous;
    }
    if (room.bytes() >= kJumpBytes) return room;
    room.end = next;
    return GrowForward(room, kJumpBytes) ? std::optional(room) : std::nullopt;
  }

  // Room for two jumps, within a short jump's reach, between this site and its neighbours.
  std::optional<Room> RoomNear(const uint8_t* syscall, const uint8_t* next_syscall) const {
    constexpr ptrdiff_t kReachBytes = CodeText::kNearBytes - kMaxMovedBytes;
    const uint8_t* const function = text_.FunctionAround(syscall);
    const uint8_t* const limit = std::min(next_syscall, syscall + kReachBytes);
    for (const uint8_t* at = std::max(taken_end_, syscall - kReachBytes); at < limit; ++at) {
      if (function != nullptr && text_.FunctionAround(at) == nullptr) continue;
      Room room{at, at};
      if ((text_.StartsBefore(at) & 1) != 0 && GrowForward(room, 2 * kJumpBytes)) return room;
    }
    return std::nullopt;
  }

  Status Add(const Room& room, const uint8_t* syscall, const uint8_t* hop = nullptr) {
    const auto within = [&](const uint8_t* at) { return at != nullptr ? at - room.begin : 0; };
    Site site = {
        .file_offset = static_cast<uint64_t>(room.begin - file_start_),
        .cancel = static_cast<int32_t>(within(room.cancel)),
        .hop = static_cast<int16_t>(within(hop)),
        .bytes = static_cast<uint8_t>(room.bytes()),
        .syscall = syscall != nullptr ? static_cast<uint8_t>(within(syscall)) : Site::kNoSyscall,
        .displacement = static_cast<uint8_t>(within(room.displacement)),
        .in_go = from_go_ && text_.FunctionAround(room.begin) == nullptr,
        .original = {}};
    std::copy(room.begin, room.end, site.original.begin());
    taken_end_ =
        std::max({taken_end_, room.end, syscall != nullptr ? syscall + kSyscallBytes : room.end});
    return plan_.sites.Add(site);
  }

  Status Visit(const uint8_t* syscall, const uint8_t* next_syscall) {
    const std::optional<long> number = ConstantNumber(syscall);
    const Wanted wanted = number ? wanted_(*number) : Wanted::kAlways;
    if (wanted == Wanted::kNever) {
      taken_end_ = std::max(taken_end_, syscall + kSyscallBytes);
      return {};
    }
    if (const std::optional<Room> room = RoomAt(syscall)) return Add(*room, syscall);
    if (const std::optional<Room> room = RoomNear(syscall, next_syscall)) {
      TRY(Add(*room, nullptr));
      return Add({syscall, syscall + kSyscallBytes}, syscall, room->begin + kJumpBytes);
    }
    if (wanted == Wanted::kAlways) plan_.failure_offset = syscall - file_start_;
    return {};
  }

  CodeText text_;
  const uint8_t* file_start_;
  bool from_go_;
  WantedCalls wanted_;
  Plan& plan_;
  // Of the latest site.
  const uint8_t* taken_end_;
};

}  // namespace

Result<Plan> MakePlan(int fd, WantedCalls wanted) {
  const ElfFile file(fd);
  Plan plan;
  if (file.HasSection(EVFS_CLIENT_SECTION)) return plan;
  const auto add = [&](uint64_t offset_bytes, uint64_t bytes, uint64_t address) {
    // No code is in the header, and the byte patterns look that far back.
    const uint64_t skipped = sizeof(Elf64_Ehdr) - std::min(offset_bytes, sizeof(Elf64_Ehdr));
    if (bytes <= skipped) return Status();
    const std::span code = file.ArrayAt<uint8_t>(offset_bytes + skipped, bytes - skipped);
    return code.empty() ? Status() : Planner(file, code, address + skipped, wanted, plan).Run();
  };
  // A segment of code may hold constants too, which only the sections tell apart.
  for (const Elf64_Shdr& section : file.sections()) {
    if (section.sh_type != SHT_PROGBITS || (section.sh_flags & SHF_EXECINSTR) == 0) continue;
    TRY(add(section.sh_offset, section.sh_size, section.sh_addr));
  }
  for (const Elf64_Phdr& segment : file.segments()) {
    if (!file.sections().empty() || segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0)
      continue;
    TRY(add(segment.p_offset, segment.p_filesz, segment.p_vaddr));
  }
  return plan;
}

}  // namespace evfs::posix
