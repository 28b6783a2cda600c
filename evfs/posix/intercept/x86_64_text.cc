#include "evfs/posix/intercept/x86_64_text.h"

#include <immintrin.h>

#include <algorithm>
#include <array>
#include <bit>

#include "evfs/posix/intercept/x86_64_features.h"

namespace evfs::posix {
namespace {

// Skips whole blocks in which no 0f 05 starts, up to the first 0f 05 or to near the end.
[[gnu::target("avx2")]] const uint8_t* SkipWithAvx2(const uint8_t* at, const uint8_t* end) {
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

__m128i Load128(const uint8_t* at) { return _mm_loadu_si128(reinterpret_cast<const __m128i*>(at)); }
__m128i Matches(__m128i bytes, uint8_t value) {
  return _mm_cmpeq_epi8(bytes, _mm_set1_epi8(static_cast<char>(value)));
}

// Bit N is set if the byte N places on may be the last of a long branch's opcode.
uint32_t LongBranchesAt(const uint8_t* at) {
  const __m128i bytes = Load128(at);
  const __m128i high_halves = _mm_and_si128(bytes, _mm_set1_epi8(static_cast<char>(0xf0)));
  const __m128i conditional =
      _mm_and_si128(Matches(Load128(at - 1), 0x0f), Matches(high_halves, 0x80));
  return _mm_movemask_epi8(_mm_or_si128(Matches(bytes, 0xe9), conditional));
}

ZydisRegister Whole(ZydisRegister part) {
  return ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, part);
}

bool IsSmall(int64_t value) { return value > -4096 && value < 4096; }

bool LoadsArgument(const ZydisDecodedInstruction& instruction, const ZydisDecodedOperand& to,
                   const ZydisDecodedOperand& from) {
  constexpr std::array kRegisters = {ZYDIS_REGISTER_RAX, ZYDIS_REGISTER_RDI, ZYDIS_REGISTER_RSI,
                                     ZYDIS_REGISTER_RDX, ZYDIS_REGISTER_R10, ZYDIS_REGISTER_R8,
                                     ZYDIS_REGISTER_R9};
  if (instruction.operand_count_visible != 2 || to.type != ZYDIS_OPERAND_TYPE_REGISTER ||
      to.size < 32 || std::ranges::count(kRegisters, Whole(to.reg.value)) == 0) {
    return false;
  }
  if (instruction.mnemonic == ZYDIS_MNEMONIC_XOR) {
    return from.type == ZYDIS_OPERAND_TYPE_REGISTER && from.reg.value == to.reg.value;
  }
  if (instruction.mnemonic != ZYDIS_MNEMONIC_MOV && instruction.mnemonic != ZYDIS_MNEMONIC_LEA &&
      instruction.mnemonic != ZYDIS_MNEMONIC_MOVSXD) {
    return false;
  }
  if (from.type == ZYDIS_OPERAND_TYPE_IMMEDIATE) return IsSmall(from.imm.value.s);
  return from.type == ZYDIS_OPERAND_TYPE_REGISTER ||
         ((to.size == 64 || from.mem.base == ZYDIS_REGISTER_RSP) && IsSmall(from.mem.disp.value));
}

}  // namespace

CodeText::CodeText(const ElfFile& file, std::span<const uint8_t> bytes, uint64_t address)
    : file_(file), bytes_(bytes), address_(address), has_avx2_(CPU_FEATURE_ACTIVE(AVX2)) {
  ZydisDecoderInit(&operands_, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  lengths_ = operands_;
  ZydisDecoderEnableMode(&lengths_, ZYDIS_DECODER_MODE_MINIMAL, ZYAN_TRUE);
  const auto index = std::ranges::find(file.segments(), PT_GNU_EH_FRAME, &Elf64_Phdr::p_type);
  if (index == file.segments().end()) return;
  unwind_address_ = index->p_vaddr;
  unwind_index_ = file.ArrayAt<uint8_t>(index->p_offset, index->p_filesz);
}

const uint8_t* CodeText::FindSyscallBytes(const uint8_t* from) const {
  for (const uint8_t* at = has_avx2_ ? SkipWithAvx2(from, end()) : from; end() - at > 1; ++at) {
    if (at[0] == 0x0f && at[1] == 0x05) return at;
  }
  return end();
}

const uint8_t* CodeText::FunctionAround(const uint8_t* at) const {
  struct Entry {
    int32_t function;
    int32_t description;
  };
  // Version 1, with a 32-bit count and a sorted table of 32-bit offsets from the index itself.
  constexpr size_t kHeaderBytes = 12;
  if (unwind_index_.size() < kHeaderBytes ||
      std::memcmp(unwind_index_.data(), "\x01\x1b\x03\x3b", 4) != 0) {
    return nullptr;
  }
  const std::span entries(reinterpret_cast<const Entry*>(unwind_index_.data() + kHeaderBytes),
                          std::min<size_t>(Load32(&unwind_index_[8]),
                                           (unwind_index_.size() - kHeaderBytes) / sizeof(Entry)));
  const auto distance = static_cast<int64_t>(address_ + (at - begin()) - unwind_address_);
  const auto next = std::ranges::upper_bound(entries, distance, {}, &Entry::function);
  if (next == entries.begin()) return nullptr;
  const Entry entry = next[-1];
  // Its length, its common part, the distance to the function and the function's length.
  const std::span description = file_.BytesFrom(unwind_address_ + entry.description);
  const int64_t within = distance - entry.function;
  const bool covers = description.size() >= 16 && within <= at - begin() &&
                      int64_t{entry.description} + 8 + Load32(&description[8]) == entry.function &&
                      within < Load32(&description[12]);
  return covers ? at - within : nullptr;
}

// Zero if it is no instruction.
size_t CodeText::Length(const uint8_t* instruction) const {
  ZydisDecodedInstruction decoded;
  const ZyanStatus status =
      ZydisDecoderDecodeInstruction(&lengths_, nullptr, instruction, end() - instruction, &decoded);
  return ZYAN_SUCCESS(status) ? decoded.length : 0;
}

// A place, not after `limit`, where an instruction certainly starts, or null. One starts within any
// 15 bytes in a row, so where all the readings that begin there have met, the true one is among
// them.
const uint8_t* CodeText::FindBoundary(const uint8_t* limit, const uint8_t* function) const {
  constexpr ptrdiff_t kCheaperFromStartBytes = 64;
  constexpr ptrdiff_t kMaxBackBytes = 2048;
  for (ptrdiff_t back = 28; limit - function > back + kCheaperFromStartBytes; back *= 2) {
    if (back > kMaxBackBytes) return nullptr;
    uint32_t readings = (1U << ZYDIS_MAX_INSTRUCTION_LENGTH) - 1;
    for (const uint8_t* at = limit - back; at <= limit && readings != 0; ++at, readings >>= 1) {
      if (readings == 1) return at;
      if ((readings & 1) != 0) readings |= 1U << Length(at);
    }
  }
  return function;
}

CodeText::Starts CodeText::StartsBefore(const uint8_t* place) const {
  const uint8_t* const function = FunctionAround(place);
  // Without a function there is more to be seen before the bytes count as code.
  const uint8_t* at =
      function != nullptr ? FindBoundary(place - 8, function) : FindBoundary(place - 32, begin());
  Starts starts = 0;
  while (at != nullptr && at < place) {
    if (place - at < 64) starts |= Starts{1} << (place - at);
    const size_t length = Length(at);
    if (length == 0) return 0;
    at += length;
  }
  return at == place ? starts | 1 : starts;
}

CodeText::Effects CodeText::Examine(const uint8_t* at) const {
  Effects effects;
  ZydisDecodedInstruction instruction;
  std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands{};
  if (!ZYAN_SUCCESS(
          ZydisDecoderDecodeFull(&operands_, at, end() - at, &instruction, operands.data()))) {
    return effects;
  }
  effects.length = instruction.length;
  effects.branches =
      instruction.mnemonic == ZYDIS_MNEMONIC_HLT || instruction.mnemonic == ZYDIS_MNEMONIC_UD2;
  effects.returns = *at == 0xc3;
  effects.pads = instruction.mnemonic == ZYDIS_MNEMONIC_NOP || *at == 0;
  for (const ZydisDecodedOperand& operand : std::span(operands).first(instruction.operand_count)) {
    if (operand.type == ZYDIS_OPERAND_TYPE_MEMORY && operand.mem.base == ZYDIS_REGISTER_RIP) {
      effects.displacement = at + instruction.raw.disp.offset;
    }
    if (operand.type != ZYDIS_OPERAND_TYPE_REGISTER) continue;
    const ZydisRegister whole = Whole(operand.reg.value);
    effects.reads_rax |= whole == ZYDIS_REGISTER_RAX && operand.size >= 32 &&
                         operand.visibility == ZYDIS_OPERAND_VISIBILITY_EXPLICIT &&
                         (operand.actions & ZYDIS_OPERAND_ACTION_MASK_READ) != 0;
    if ((operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) == 0) continue;
    effects.branches |= operand.reg.value == ZYDIS_REGISTER_RIP;
    effects.moves_stack |= whole == ZYDIS_REGISTER_RSP;
    effects.writes_rax |= whole == ZYDIS_REGISTER_RAX;
  }
  if (LoadsArgument(instruction, operands[0], operands[1])) {
    const bool number = effects.writes_rax && operands[1].type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
    effects.signs = number ? kSureSigns : 2;
  } else if (effects.pads && instruction.length > 2 && *at != 0) {
    effects.signs = 2;
  } else if (instruction.meta.category == ZYDIS_CATEGORY_DATAXFER &&
             operands[0].type == ZYDIS_OPERAND_TYPE_MEMORY &&
             operands[0].mem.base == ZYDIS_REGISTER_RSP) {
    effects.signs = 1;
  }
  return effects;
}

// It goes by bytes alone, so it finds some that are not there, which costs only a choice of room.
Status CodeText::FindBranchesNear(std::span<const uint8_t* const> places) {
  constexpr size_t kGranuleBytes = 2 * kNearBytes;
  const size_t granules = bytes_.size() / kGranuleBytes + 2;
  TRY_ASSIGN(const client::Pages pages, client::Pages::Allocate(granules / 8 + 1));
  auto* const near = pages.get<uint8_t>();
  for (const uint8_t* place : places) {
    for (const ptrdiff_t side : {-kNearBytes, kNearBytes}) {
      const size_t granule = std::max<ptrdiff_t>(place - begin() + side, 0) / kGranuleBytes;
      near[granule / 8] |= 1 << granule % 8;
    }
  }
  const auto note = [&](const uint8_t* opcode) {
    const size_t target = (opcode - begin()) + 5 + Load32(opcode + 1);
    const size_t granule = target / kGranuleBytes;
    const bool wanted = target < bytes_.size() && (near[granule / 8] >> granule % 8 & 1) != 0;
    return wanted ? far_targets_.Add(begin() + target) : Status();
  };
  const uint8_t* at = begin() + 1;
  for (; end() - at > 20; at += 16) {
    for (uint32_t found = LongBranchesAt(at); found != 0; found &= found - 1) {
      TRY(note(at + std::countr_zero(found)));
    }
  }
  for (; end() - at >= 5; ++at) {
    if (*at == 0xe9 || (at[-1] == 0x0f && *at >> 4 == 8)) TRY(note(at));
  }
  std::ranges::sort(far_targets_);
  return {};
}

bool CodeText::IsTarget(const uint8_t* place) const {
  if (std::ranges::binary_search(far_targets_, place) || FunctionAround(place) == place) {
    return true;
  }
  // Where a short branch would end.
  const uint8_t* const last = std::min(end(), place + 128);
  for (const uint8_t* next = std::max(begin() + 2, place - 127); next <= last; ++next) {
    if (next[-1] != static_cast<uint8_t>(place - next)) continue;
    const uint8_t opcode = next[-2];
    if (opcode >> 4 != 7 && opcode != 0xeb && (opcode & 0xfc) != 0xe0) continue;
    const Starts starts = StartsBefore(next - 2);
    if (starts == 0 || (starts & 1) != 0) return true;
  }
  return false;
}

}  // namespace evfs::posix
