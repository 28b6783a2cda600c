// What years do to a volume: the space that files take, the length of turns, and scans.
#include "evfs/fs/data/cached_writes.h"
#include "tests/sim/crash/power_cuts.h"
#include "tests/sim/listing.h"
#include "tests/support/effort.h"
#include "tests/unit/engine_fixture.h"

namespace evfs {
namespace {

using shm::CallKind;
using shm::NodeId;

class AgeingTest : public AnyPollersTest {
 protected:
  uint64_t FreeBytes() { return client_->Usage().free_pages * kPageBytes; }

  // Makes files of this size until ENOSPC, and gives the bytes that were accepted.
  uint64_t FillWith(uint64_t file_bytes) {
    const std::string piece(std::min(file_bytes, 64 * kKiB), '\0');
    for (uint64_t bytes = 0;;) {
      const Result<NodeId> file = client_->Make(fmt::format("fill{}", ++serial_));
      Status status = file.status();
      for (uint64_t at = 0; at < file_bytes && status.ok(); at += piece.size()) {
        status = client_->Write(*file, at, piece);
        bytes += status.ok() ? piece.size() : 0;
      }
      if (status.ok()) continue;
      EXPECT_EQ(status.code(), ENOSPC);
      return bytes;
    }
  }

  uint64_t ReadAll(NodeId file, uint64_t bytes, uint64_t piece_bytes = 64 * kKiB) {
    const uint64_t before = counters().pages_filled;
    for (uint64_t at = 0; at < bytes; at += piece_bytes)
      EXPECT_TRUE(client_->Read(file, at, piece_bytes).ok());
    return counters().pages_filled - before;
  }

  uint32_t serial_ = 0;
};

TEST_P(AgeingTest, WhatIsReportedFreeCanBeTakenByFilesOfAnySize) {
  for (const uint64_t file_bytes : {kGiB, 2 * kMiB, 64 * kKiB}) {
    Boot(SimEngine::Format(Builtin(), 128 * kMiB));
    const uint32_t first = serial_ + 1;
    FillWith(64 * kKiB);
    ASSERT_TRUE(IsOk(client_->SyncAll()));
    for (uint32_t serial = first; serial < serial_; ++serial) {
      ASSERT_TRUE(serial % 20 == 0 || client_->Unlink(fmt::format("fill{}", serial)).ok());
    }
    const uint64_t promised = FreeBytes();
    ASSERT_GT(promised, 100 * kMiB);
    EXPECT_GE(FillWith(file_bytes), promised / 100 * 95) << file_bytes;
    ASSERT_TRUE(IsOk(client_->SyncAll()));
    EXPECT_EQ(crash::FindLeak(*engine_), "");
  }
}

TEST_P(AgeingTest, WhatIsReportedFreeCanBeReserved) {
  Boot(SimEngine::Format(Builtin(), 4 * kGiB));
  const NodeId file = MakeFile("file");
  const uint64_t promised = FreeBytes();
  EXPECT_EQ(client_->Do(SimClient::On(file, CallKind::kAllocate, 0, promised + kMiB)).code(),
            ENOSPC);
  EXPECT_EQ(FreeBytes(), promised);
  ASSERT_TRUE(IsOk(client_->Do(SimClient::On(file, CallKind::kAllocate, 0, promised - 8 * kMiB))));
  ASSERT_TRUE(IsOk(client_->Sync(file)));
  CutPower();
  EXPECT_LE(FreeBytes(), 8 * kMiB);
}

TEST_P(AgeingTest, ScatteredPagesAndFilesJustPastAClusterTakeLittleMoreThanTheirSize) {
  const uint64_t empty = FreeBytes();
  const NodeId sparse = MakeFile("sparse");
  std::minstd_rand random(seed_);
  std::map<uint64_t, uint32_t> pages;
  while (pages.size() < 3000) {
    const uint64_t page = random() % (100 * kGiB / kPageBytes);
    ASSERT_TRUE(
        IsOk(client_->Write(sparse, page * kPageBytes, Noise(kPageBytes, pages[page] = random()))));
  }
  engine_->Wait(10 * kSecondNs);
  const uint64_t after_sparse = FreeBytes();
  EXPECT_LE(empty - after_sparse, pages.size() * kPageBytes / 100 * 125);
  EXPECT_EQ(client_->Stat(sparse).backed_pages, pages.size());

  for (int index = 0; index < 30; ++index)
    MakeFile(fmt::format("{}", index), Noise(1'100'000, index + 1));
  engine_->Wait(10 * kSecondNs);
  EXPECT_LE(after_sparse - FreeBytes(), uint64_t{30} * 1'100'000 / 100 * 115);
  CutPower();
  for (const auto& [page, seed] : pages) {
    ASSERT_TRUE(*client_->Read(sparse, page * kPageBytes, kPageBytes) == Noise(kPageBytes, seed));
  }
  EXPECT_TRUE(ReadFile("29") == Noise(1'100'000, 30));
}

TEST_P(AgeingTest, ALargeFileKeepsItsBlob) {
  const NodeId file = MakeFile("large", Noise(20 * kMiB + 1));
  engine_->Wait(10 * kSecondNs);
  EXPECT_GE(engine_->volume().LayoutOf(file.inode).used_slots(), 13U);
}

TEST_P(AgeingTest, AVolumeThatHasGrownAllTheWayCanBeFilledWithFilesThatEachWantABlob) {
  Boot(SimEngine::Format(Builtin(), 32 * kMiB), {.cache_bytes = 32 * kMiB});
  const uint64_t most = engine_->store().max_device_bytes();
  ASSERT_GE(most, 64 * 32 * kMiB);
  engine_->device().Enlarge(most + 5 * kMiB);
  EXPECT_EQ(engine_->Run(engine_->maintenance().Grow(most + kMiB)).code(), EFBIG);
  EXPECT_EQ(engine_->Run(engine_->maintenance().Grow(31 * kMiB)).code(), EINVAL);
  ASSERT_TRUE(IsOk(engine_->Run(engine_->maintenance().Grow(kGiB)).status()));
  const uint64_t promised = FreeBytes();
  EXPECT_GE(FillWith(2 * kMiB), promised / 100 * 95);
  EXPECT_EQ(*engine_->Run(engine_->maintenance().Grow(std::nullopt)), most);
  ASSERT_TRUE(IsOk(client_->SyncAll()));
  CutPower();
  for (const auto& [name, node] : client_->List(shm::kRoot))
    ASSERT_TRUE(IsOk(client_->Unlink(name)));
  EXPECT_EQ(crash::FindLeak(*engine_), "");
  EXPECT_EQ(engine_->volume().packs.count(), 0U);
}

// The bound is what the writes that one round takes can bring, and far below what is stored.
TEST_P(AgeingTest, NoTurnGrowsWithTheVolume) {
  constexpr int kFiles = 60'000;
  constexpr uint64_t kLargeBytes = 256 * kMiB;
  constexpr uint64_t kMostItems = 12 * Slice::kUsualItems;
  Boot(SimEngine::Format(Builtin(), kGiB), {.cache_bytes = 512 * kMiB});
  const std::string piece(64 * kKiB, '\0');
  for (int index = 0; index < kFiles; ++index)
    MakeFile(fmt::format("{}", index), piece.substr(0, 1));
  std::array<NodeId, 2> large{MakeFile("punched"), MakeFile("removed")};
  for (uint64_t at = 0; at < 2 * kLargeBytes; at += piece.size()) {
    ASSERT_TRUE(IsOk(client_->Write(large[at / kLargeBytes], fs::Write::kAppend, piece)));
  }
  ASSERT_TRUE(IsOk(client_->SyncAll()));
  const auto expect_short_turns = [&](const char* chore) {
    engine_->Wait(12 * kSecondNs);
    const uint64_t longest = engine_->TakeLongestTurn();
    EXPECT_LE(longest, kMostItems) << chore;
    EXPECT_GT(longest, 0U) << chore;
  };
  engine_->TakeLongestTurn();
  expect_short_turns("letting go of idle files");

  ASSERT_TRUE(IsOk(engine_->Run(engine_->volume().journal.Snapshot())));
  expect_short_turns("a snapshot");

  constexpr uint32_t kPunch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
  ASSERT_TRUE(
      IsOk(client_->Do(SimClient::On(large[0], CallKind::kAllocate, 0, kLargeBytes / 2, kPunch))));
  expect_short_turns("a punch, and the trim after it");
  EXPECT_EQ(engine_->volume().space.slack_clusters(), 0U);

  ASSERT_TRUE(IsOk(client_->Unlink("removed")));
  expect_short_turns("freeing a large file");

  const uint64_t packs = engine_->volume().packs.count();
  for (int index = 0; index < kFiles; ++index)
    ASSERT_TRUE(index % 16 == 0 || client_->Unlink(fmt::format("{}", index)).ok());
  expect_short_turns("removals, and the compaction after them");
  EXPECT_LT(engine_->volume().packs.count(), packs / 4);
}

TEST_P(AgeingTest, AScanLeavesTheWorkingSetAndARepeatedReadReplacesIt) {
  constexpr uint64_t kCacheBytes = 16 * kMiB;
  const uint64_t set_bytes = kCacheBytes / 2 / pollers_;
  Boot(SimEngine::Format(Builtin(), 256 * kMiB));
  const NodeId hot = MakeFile("hot", Noise(set_bytes));
  const NodeId next = MakeFile("next", Noise(set_bytes));
  const NodeId cold = MakeFile("cold", Noise(4 * kCacheBytes));
  Boot(Stop(), {.cache_bytes = kCacheBytes});
  ReadAll(hot, set_bytes);
  ASSERT_EQ(ReadAll(hot, set_bytes), 0U);
  for (const uint64_t piece_bytes : {64 * kKiB, 3 * kKiB}) {
    EXPECT_GT(ReadAll(cold, 4 * kCacheBytes, piece_bytes), 3 * kCacheBytes / kPageBytes);
    EXPECT_LE(ReadAll(hot, set_bytes), set_bytes / kPageBytes / 20) << piece_bytes;
  }
  for (int pass = 0; pass < 8; ++pass) ReadAll(next, set_bytes);
  EXPECT_LE(ReadAll(next, set_bytes), set_bytes / kPageBytes / 20);
}

// A snapshot finds no room to go on beside the changes here, so they wait for it.
TEST_P(AgeingTest, AFullVolumeTakesEndlessChangesOfNames) {
  Boot(SimEngine::Format(Builtin(), 32 * kMiB));
  const auto name = [](uint64_t number) { return fmt::format("{:0200}", number); };
  constexpr uint64_t kFiles = 10'000;
  for (uint64_t index = 0; index < kFiles; ++index) MakeFile(name(index));
  FillWith(kGiB);
  const SmallSlices slices(2);
  for (uint64_t index = 0; index < 5 * kFiles; ++index) {
    ASSERT_TRUE(IsOk(client_->Rename(name(index), name(index + kFiles)))) << index;
  }
  ASSERT_TRUE(IsOk(client_->SyncAll()));
  EXPECT_GE(counters().snapshots, 3U);
  const Listing expected = ListAll(*client_);
  CutPower();
  EXPECT_TRUE(ListAll(*client_) == expected);
}

INSTANTIATE_FOR_POLLERS(AgeingTest);

}  // namespace
}  // namespace evfs
