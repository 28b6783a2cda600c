#include "evfs/posix/intercept/x86_64_sites.h"

#include <immintrin.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "evfs/base/units.h"
#include "evfs/posix/intercept/x86_64_features.h"

namespace evfs {
namespace {

int32_t Load32(const uint8_t* bytes) {
  int32_t value = 0;
  std::memcpy(&value, bytes, sizeof(value));
  return value;
}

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

std::optional<Site> AsSharedCancellableSite(uint8_t* syscall) {
  uint8_t* moves = syscall - kSharedSiteMoves.size();
  if (!std::equal(kSharedSiteMoves.begin(), kSharedSiteMoves.end(), moves) ||
      std::memcmp(moves - 6, "\x0f\x85", 2) != 0) {
    return std::nullopt;
  }
  return Site{.syscall = syscall,
              .begin = syscall - kMaxMovedBytes,
              .end = syscall,
              .cancel = moves + Load32(moves - 4)};
}

// Whether `test` holds for some `next` in [begin, end) at which an instruction could end with a
// distance of `kBytes` to `target`. Only the distance's lowest byte is compared here.
template <int kBytes, typename Test>
bool AnyDistanceTo(const uint8_t* target, const uint8_t* begin, const uint8_t* end, Test test) {
  const __m128i steps = _mm_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  const uint8_t* at = begin;
  for (; end - at >= 16; at += 16) {
    const __m128i lowest = _mm_loadu_si128(reinterpret_cast<const __m128i*>(at - kBytes));
    const __m128i wanted = _mm_sub_epi8(_mm_set1_epi8(static_cast<char>(target - at)), steps);
    uint32_t matches = _mm_movemask_epi8(_mm_cmpeq_epi8(lowest, wanted));
    for (; matches != 0; matches &= matches - 1) {
      if (test(at + std::countr_zero(matches))) return true;
    }
  }
  for (; at < end; ++at) {
    if (at[-kBytes] == static_cast<uint8_t>(target - at) && test(at)) return true;
  }
  return false;
}

// Skips whole blocks in which no 0f 05 starts, up to the first 0f 05 or to near the end.
[[gnu::target("avx2")]] uint8_t* SkipWithAvx2(uint8_t* at, const uint8_t* end) {
  for (; end - at > 64; at += 64) {
    uint64_t found = 0;
    for (const int half : {0, 32}) {
      const __m256i first = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(at + half));
      const __m256i second = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(at + half + 1));
      const uint32_t pairs =
          _mm256_movemask_epi8(_mm256_and_si256(_mm256_cmpeq_epi8(first, _mm256_set1_epi8(0x0f)),
                                                _mm256_cmpeq_epi8(second, _mm256_set1_epi8(0x05))));
      found |= uint64_t{pairs} << half;
    }
    if (found != 0) return at + std::countr_zero(found);
    __builtin_prefetch(at + kPageBytes);
  }
  return at;
}

}  // namespace

struct SiteFinder::Effects {
  uint8_t length = 0;
  bool branches = true;
  bool moves_stack = false;
  bool writes_rax = false;
  uint8_t* displacement = nullptr;
};

SiteFinder::SiteFinder(std::span<uint8_t> text, const uint8_t* unwind_index, Wanted (*wanted)(long))
    : text_(text),
      unwind_index_(unwind_index),
      wanted_(wanted),
      has_avx2_(CPU_FEATURE_ACTIVE(AVX2)),
      // No site is this close to the start, and the byte patterns look this far back.
      cursor_(text.data() + 48) {
  ZydisDecoderInit(&operands_, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  lengths_ = operands_;
  ZydisDecoderEnableMode(&lengths_, ZYDIS_DECODER_MODE_MINIMAL, ZYAN_TRUE);
}

std::optional<Site> SiteFinder::Next() {
  while (uint8_t* syscall = NextCandidate()) {
    if (const auto number = NumberByBytes(syscall); number && wanted_(*number) == Wanted::kNever) {
      continue;
    }
    if (!EnterFunctionAt(syscall)) return Fail(syscall);
    std::optional<Site> site = RecognizeByBytes(syscall);
    if (!site) {
      const std::optional<Starts> starts = StartsBefore(syscall);
      if (!starts) return Fail(syscall);
      if ((*starts & 1) == 0) continue;
      const std::optional<long> number = ConstantNumber(syscall, *starts);
      const Wanted wanted = number ? wanted_(*number) : Wanted::kAlways;
      if (wanted != Wanted::kNever) site = MakeRoom(syscall, *starts);
      if (!site && wanted != Wanted::kAlways) continue;
      if (!site) return Fail(syscall);
    }
    taken_end_ = std::max(site->end, syscall + kSyscallBytes);
    return site;
  }
  return std::nullopt;
}

std::nullopt_t SiteFinder::Fail(const uint8_t* path_end) {
  failure_ = path_end;
  return std::nullopt;
}

// The next bytes 0f 05, which may also be part of some other instruction.
uint8_t* SiteFinder::NextCandidate() {
  const uint8_t* end = text_.data() + text_.size();
  uint8_t* at = has_avx2_ ? SkipWithAvx2(cursor_, end) : cursor_;
  for (; end - at > 1; ++at) {
    if (at[0] == 0x0f && at[1] == 0x05) {
      cursor_ = at + kSyscallBytes;
      return at;
    }
  }
  return nullptr;
}

// A function is taken to reach to the start of the next, since clone's unwind entry ends early.
bool SiteFinder::EnterFunctionAt(const uint8_t* address) {
  if (address < function_end_) return true;
  // Version 1, with a 32-bit count and a sorted table of 32-bit offsets from the index itself.
  if (std::memcmp(unwind_index_, "\x01\x1b\x03\x3b", 4) != 0) return false;
  struct Entry {
    int32_t function;
    int32_t description;
  };
  const std::span entries(reinterpret_cast<const Entry*>(unwind_index_ + 12),
                          Load32(unwind_index_ + 8));
  const auto next =
      std::ranges::upper_bound(entries, address - unwind_index_, {}, &Entry::function);
  if (next == entries.begin()) return false;
  function_ = taken_end_ = unwind_index_ + std::prev(next)->function;
  function_end_ = text_.data() + text_.size();
  if (next != entries.end())
    function_end_ = std::min(function_end_, unwind_index_ + next->function);
  return true;
}

// Zero if it is no instruction.
size_t SiteFinder::Length(const uint8_t* instruction) const {
  ZydisDecodedInstruction decoded;
  const ZyanStatus status = ZydisDecoderDecodeInstruction(&lengths_, nullptr, instruction,
                                                          function_end_ - instruction, &decoded);
  return ZYAN_SUCCESS(status) ? decoded.length : 0;
}

// A place, not after `limit`, where an instruction certainly starts. One starts within any 15 bytes
// in a row, so where all the readings that begin there have met, the true one is among them.
const uint8_t* SiteFinder::FindBoundary(const uint8_t* limit) const {
  constexpr ptrdiff_t kCheaperFromStartBytes = 64;
  for (ptrdiff_t back = 28; limit - function_ > back + kCheaperFromStartBytes; back *= 2) {
    uint32_t readings = (1U << ZYDIS_MAX_INSTRUCTION_LENGTH) - 1;
    for (const uint8_t* at = limit - back; at <= limit; ++at, readings >>= 1) {
      if (readings == 1) return at;
      if ((readings & 1) != 0) readings |= 1U << Length(at);
    }
  }
  return function_;
}

std::optional<SiteFinder::Starts> SiteFinder::StartsBefore(const uint8_t* address) const {
  constexpr size_t kKnownBytes = 8;
  Starts starts = 0;
  const uint8_t* at = FindBoundary(address - kKnownBytes);
  while (at < address) {
    if (address - at < 64) starts |= Starts{1} << (address - at);
    const size_t length = Length(at);
    if (length == 0) return std::nullopt;
    at += length;
  }
  return at == address ? starts | 1 : starts;
}

// Whether a branch of this function, or a call of it, leads here.
bool SiteFinder::IsTarget(const uint8_t* address) const {
  if (address <= taken_end_) return true;
  const auto is_instruction = [this](const uint8_t* at) {
    return (StartsBefore(at).value_or(1) & 1) != 0;
  };
  const uint8_t* near_end = std::min(function_end_, address + 129);
  const auto is_short_branch = [&](const uint8_t* next) {
    return (next[-2] >> 4 == 7 || next[-2] == 0xeb) && is_instruction(next - 2);
  };
  const auto is_long_branch = [&](const uint8_t* next) {
    if (Load32(next - 4) != address - next) return false;
    return (next[-5] == 0xe9 && is_instruction(next - 5)) ||
           (next[-6] == 0x0f && next[-5] >> 4 == 8 && is_instruction(next - 6));
  };
  return AnyDistanceTo<1>(address, std::max(function_ + 2, address - 127), near_end,
                          is_short_branch) ||
         AnyDistanceTo<4>(address, function_ + 5, function_end_ + 1, is_long_branch);
}

SiteFinder::Effects SiteFinder::Examine(uint8_t* address) const {
  Effects effects;
  ZydisDecodedInstruction instruction;
  std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands;
  if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(&operands_, address, function_end_ - address,
                                           &instruction, operands.data()))) {
    return effects;
  }
  effects.length = instruction.length;
  effects.branches = instruction.mnemonic == ZYDIS_MNEMONIC_HLT;
  for (const ZydisDecodedOperand& operand : std::span(operands).first(instruction.operand_count)) {
    if (operand.type == ZYDIS_OPERAND_TYPE_MEMORY && operand.mem.base == ZYDIS_REGISTER_RIP) {
      effects.displacement = address + instruction.raw.disp.offset;
    }
    if (operand.type != ZYDIS_OPERAND_TYPE_REGISTER ||
        (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) == 0) {
      continue;
    }
    const ZydisRegister whole =
        ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, operand.reg.value);
    effects.branches |= operand.reg.value == ZYDIS_REGISTER_RIP;
    effects.moves_stack |= whole == ZYDIS_REGISTER_RSP;
    effects.writes_rax |= whole == ZYDIS_REGISTER_RAX;
  }
  return effects;
}

std::optional<long> SiteFinder::ConstantNumber(uint8_t* syscall, Starts starts) const {
  uint8_t* at = syscall;
  for (starts &= starts - 1; starts != 0 && !IsTarget(at); starts &= starts - 1) {
    at = syscall - std::countr_zero(starts);
    if (at[0] == 0xb8) return Load32(at + 1);
    const Effects effects = Examine(at);
    if (effects.branches || effects.writes_rax) break;
  }
  return std::nullopt;
}

std::optional<Site> SiteFinder::RecognizeByBytes(uint8_t* syscall) const {
  if (syscall[-5] == 0xb8 && NumberByBytes(syscall) && !IsTarget(syscall)) {
    return Site{.syscall = syscall, .begin = syscall - kJumpBytes, .end = syscall};
  }
  uint8_t* next = syscall + kSyscallBytes;
  if (const size_t bytes = ErrorCheckBytes(next); bytes != 0 && !IsTarget(next)) {
    return Site{.syscall = syscall, .begin = syscall, .end = next + bytes};
  }
  return AsSharedCancellableSite(syscall);
}

std::optional<Site> SiteFinder::MakeRoom(uint8_t* syscall, Starts starts) const {
  Site site{.syscall = syscall, .begin = syscall, .end = syscall};
  const auto fits = [&] { return static_cast<size_t>(site.end - site.begin) >= kJumpBytes; };
  // Gives the length of an instruction that can be moved, or else zero. One that moves the stack
  // cannot, since a stub is unwound as if it stood at the site.
  const auto take = [&](uint8_t* instruction) -> size_t {
    const Effects effects = Examine(instruction);
    if (effects.branches || effects.moves_stack) return 0;
    if (effects.displacement != nullptr) {
      if (site.displacement != nullptr) return 0;
      site.displacement = effects.displacement;
    }
    return effects.length;
  };

  for (starts &= starts - 1; starts != 0 && !fits() && !IsTarget(site.begin);
       starts &= starts - 1) {
    uint8_t* previous = syscall - std::countr_zero(starts);
    if (take(previous) == 0) break;
    site.begin = previous;
  }
  if (fits()) return site;
  site.end += kSyscallBytes;
  while (!fits() && site.end < function_end_ && !IsTarget(site.end)) {
    const size_t length = take(site.end);
    if (length == 0) break;
    site.end += length;
  }
  return fits() ? std::optional(site) : std::nullopt;
}

}  // namespace evfs
