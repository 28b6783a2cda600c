#include "evfs/base/huge_pages.h"

#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include "evfs/base/unique_fd.h"

namespace evfs {
namespace {

TEST(HugePageTrailTest, ALargeArrayKeepsItsContentAndTakesLittleMore) {
  constexpr uint64_t kUsedBytes = 64 * kMiB;
  constexpr uint64_t kAllBytes = 2 * kUsedBytes;
  const UniqueFd memory(memfd_create("trail", 0));
  ASSERT_EQ(ftruncate(memory.get(), kAllBytes), 0);
  auto* const room = static_cast<std::byte*>(
      mmap(nullptr, 2 * kAllBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  auto* const words = static_cast<uint64_t*>(
      mmap(room + kHugePageBytes - reinterpret_cast<uintptr_t>(room) % kHugePageBytes, kAllBytes,
           PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory.get(), 0));
  ASSERT_NE(words, MAP_FAILED);
  constexpr uint64_t kWords = kUsedBytes / sizeof(uint64_t);
  {
    HugePageTrail trail(words);
    for (uint64_t index = 0; index < kWords; ++index) {
      words[index] = index;
      trail.NoteUsed((index + 1) * sizeof(uint64_t));
    }
  }
  uint64_t right = 0;
  while (right < kWords && words[right] == right) ++right;
  EXPECT_EQ(right, kWords);
  struct stat info = {};
  ASSERT_EQ(fstat(memory.get(), &info), 0);
  EXPECT_LE(info.st_blocks * 512, kUsedBytes + kHugePageBytes);
  munmap(room, 2 * kAllBytes);
}

}  // namespace
}  // namespace evfs
