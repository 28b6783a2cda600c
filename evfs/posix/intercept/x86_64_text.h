// Reads a stretch of code in which only the starts of some functions are known.
#pragma once

#include <Zydis/Zydis.h>

#include <cstdint>
#include <cstring>
#include <optional>
#include <span>

#include "evfs/client/runtime/page_vector.h"
#include "evfs/posix/intercept/elf_file.h"

namespace evfs::posix {

inline int32_t Load32(const uint8_t* bytes) {
  int32_t value = 0;
  std::memcpy(&value, bytes, sizeof(value));
  return value;
}

// Decoding all of it would take seconds. So only the few instructions around a place are decoded.
class CodeText {
 public:
  // Bit N is set if an instruction is known to start N bytes before some place.
  using Starts = uint64_t;
  // How far from a `syscall` IsTarget() may be asked.
  static constexpr ptrdiff_t kNearBytes = 128;

  // A table of random bytes has so many before one in some thousands of its 0f 05.
  static constexpr int kSureSigns = 4;

  struct Effects {
    // 0 if it is no instruction.
    uint8_t length = 0;
    bool branches = true;
    bool returns = false;
    bool pads = false;
    bool moves_stack = false;
    bool reads_rax = false;
    bool writes_rax = false;
    // How much it speaks for a `syscall` just after it being one: see kSureSigns.
    uint8_t signs = 0;
    // A 32-bit one that is relative to the instruction pointer, or null.
    const uint8_t* displacement = nullptr;
  };

  // `bytes` are in `file`, which gives them this address.
  CodeText(const ElfFile& file, std::span<const uint8_t> bytes, uint64_t address);

  const uint8_t* begin() const { return bytes_.data(); }
  const uint8_t* end() const { return bytes_.data() + bytes_.size(); }

  // The next bytes 0f 05, which may also be data or part of some other instruction. Or else end().
  const uint8_t* FindSyscallBytes(const uint8_t* from) const;
  // The start of the function that the unwind tables have around a place, or null.
  const uint8_t* FunctionAround(const uint8_t* at) const;
  // Bit 0 is clear if the place is within an instruction, or if what comes before it is no code.
  Starts StartsBefore(const uint8_t* at) const;
  Effects Examine(const uint8_t* instruction) const;

  // Reads all of the text for long branches that lead near these places.
  Status FindBranchesNear(std::span<const uint8_t* const> places);
  // After that: whether a branch may lead here.
  bool IsTarget(const uint8_t* at) const;

 private:
  size_t Length(const uint8_t* instruction) const;
  const uint8_t* FindBoundary(const uint8_t* limit, const uint8_t* function) const;

  const ElfFile& file_;
  std::span<const uint8_t> bytes_;
  uint64_t address_;
  uint64_t unwind_address_ = 0;
  std::span<const uint8_t> unwind_index_;
  bool has_avx2_;
  ZydisDecoder lengths_{};
  ZydisDecoder operands_{};
  // In order.
  client::PageVector<const uint8_t*> far_targets_;
};

}  // namespace evfs::posix
