// Finds the `syscall` instructions of a loaded library, and room for a jump at each. Reads only.
//
// Decoding every function that has one would take milliseconds. So the common shapes are told by
// their bytes, and elsewhere only the few instructions around the site are decoded.
#pragma once

#include <Zydis/Zydis.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "evfs/posix/intercept/intercept.h"

namespace evfs {

inline constexpr size_t kJumpBytes = 5;
inline constexpr size_t kSyscallBytes = 2;
inline constexpr size_t kMaxMovedBytes = 21;

// A `syscall` instruction and the whole instructions [begin, end) that a jump may replace: nothing
// branches into them, and they do the same elsewhere. Where it can, the range ends at `syscall`,
// which then stays in place. Otherwise it includes it.
struct Site {
  uint8_t* syscall;
  uint8_t* begin;
  uint8_t* end;
  // A 32-bit displacement in the range that is relative to the instruction pointer, or null.
  uint8_t* displacement;
  // At the site that glibc's cancellable calls share: where it goes when a cancellation is pending.
  uint8_t* cancel;
};

class SiteFinder {
 public:
  // `unwind_index` is the library's .eh_frame_hdr, which tells where its functions start. Change
  // nothing in `text` until the last site has been found.
  SiteFinder(std::span<uint8_t> text, const uint8_t* unwind_index, Wanted (*wanted)(long number));

  // The next site whose number is wanted or is not constant. Nothing at the end, or on a failure.
  std::optional<Site> Next();
  // The instruction that could not be understood or given room, or null.
  const uint8_t* failure() const { return failure_; }

 private:
  struct Effects;
  // Bit N is set if an instruction is known to start N bytes before some address.
  using Starts = uint64_t;

  std::nullopt_t Fail(const uint8_t* path_end);
  uint8_t* NextCandidate();
  bool EnterFunctionAt(const uint8_t* address);
  size_t Length(const uint8_t* instruction) const;
  const uint8_t* FindBoundary(const uint8_t* limit) const;
  std::optional<Starts> StartsBefore(const uint8_t* address) const;
  bool IsTarget(const uint8_t* address) const;
  Effects Examine(uint8_t* instruction) const;
  std::optional<long> ConstantNumber(uint8_t* syscall, Starts starts) const;
  std::optional<Site> RecognizeByBytes(uint8_t* syscall) const;
  std::optional<Site> MakeRoom(uint8_t* syscall, Starts starts) const;

  std::span<uint8_t> text_;
  const uint8_t* unwind_index_ = nullptr;
  Wanted (*wanted_)(long) = nullptr;
  bool has_avx2_ = false;
  ZydisDecoder lengths_{};
  ZydisDecoder operands_{};
  uint8_t* cursor_ = nullptr;
  const uint8_t* failure_ = nullptr;

  // The function around the cursor, and where its previous site ended.
  const uint8_t* function_ = nullptr;
  const uint8_t* function_end_ = nullptr;
  const uint8_t* taken_end_ = nullptr;
};

}  // namespace evfs
