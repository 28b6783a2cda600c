// The page cache, as programs meet it. It is 4 MiB here.
#include <fcntl.h>

#include <numeric>
#include <random>

#include "evfs/fs/data/cached_writes.h"
#include "tests/support/effort.h"
#include "tests/unit/engine_fixture.h"

namespace evfs {
namespace {

using shm::CallKind;
using shm::NodeId;
using CacheTest = EngineTest;

TEST_F(CacheTest, AFileTenTimesItsSizeMakesWritersWait) {
  const std::string bytes = Noise(40 * kMiB);
  MakeFile("file", bytes);
  EXPECT_TRUE(ReadFile("file") == bytes);
  EXPECT_GT(counters().cache_full_waits, 0U);
  EXPECT_GT(counters().pages_evicted, 0U);
}

TEST_F(CacheTest, ACachedReadMakesNoCall) {
  const std::string bytes = Noise(100'000);
  MakeFile("file", bytes);
  engine_->Step(8);
  const uint64_t calls = counters().calls;
  EXPECT_TRUE(ReadFile("file") == bytes);
  EXPECT_EQ(counters().calls, calls);
}

TEST_F(CacheTest, AWriteInFlightStopsOnlyTheReadsThatCouldSeeIt) {
  const NodeId file = MakeFile("file", std::string(3 * kPageBytes, 'a'));
  engine_->Step(8);
  ASSERT_TRUE(IsOk(client_->Write(file, kPageBytes, "b")));
  ASSERT_TRUE(IsOk(client_->Write(file, fs::Write::kAppend, "c")));
  std::array<std::byte, 2> bytes;
  const auto is_answered = [&](uint64_t offset_bytes) {
    return client_->reader().ReadCached(file.inode, offset_bytes, bytes).complete;
  };
  EXPECT_TRUE(is_answered(kPageBytes - 2));
  EXPECT_FALSE(is_answered(kPageBytes - 1));
  EXPECT_TRUE(is_answered(3 * kPageBytes - 2));
  EXPECT_FALSE(is_answered(3 * kPageBytes - 1));
}

TEST_F(CacheTest, SmallFilesShareTheirWrites) {
  for (int number = 0; number < 150; ++number)
    MakeFile(std::to_string(number), Noise(100, number + 1));
  const uint64_t writes = engine_->device().count(SimOp::kWrite);
  ASSERT_TRUE(IsOk(client_->SyncAll()));
  EXPECT_LT(engine_->device().count(SimOp::kWrite) - writes, 30U);
  CutPower();
  for (int number = 0; number < 150; ++number)
    ASSERT_EQ(ReadFile(std::to_string(number)), Noise(100, number + 1));
}

TEST_F(CacheTest, ASyncedOverwriteIsWrittenOnce) {
  std::string bytes = Noise(8 * kPageBytes);
  const NodeId file = MakeFile("file", bytes);
  ASSERT_TRUE(IsOk(client_->SyncAll()));
  const SimDevice& device = engine_->device();
  const uint64_t writes = device.count(SimOp::kWrite);
  const uint64_t flushes = device.count(SimOp::kFlush);
  const std::string patch = Noise(5000, 2);
  ASSERT_TRUE(IsOk(client_->Write(file, 100, patch)));
  ASSERT_TRUE(IsOk(client_->Sync(file)));
  const SimImage synced = engine_->device().durable();
  engine_->Wait(5 * kSecondNs);
  EXPECT_EQ(device.count(SimOp::kWrite), writes + 1);
  EXPECT_EQ(device.count(SimOp::kFlush), flushes + 1);
  Boot(synced);
  EXPECT_TRUE(ReadFile("file") == bytes.replace(100, patch.size(), patch));
}

TEST_F(CacheTest, AFileLiesInOrderInFramesThatAnotherHasLeft) {
  const std::string bytes = Noise(512 * kKiB);
  // A file that is cut, one that is removed, and clean pages that are let go.
  for (const CallKind way : {CallKind::kTruncate, CallKind::kUnlink, CallKind::kAdvise}) {
    Boot(SimEngine::Format(Builtin(), 64 * kMiB));
    const NodeId old = MakeFile("old", bytes + bytes);
    ASSERT_TRUE(IsOk(client_->SyncAll()));
    SimClient::Call call = SimClient::On(old, way, bytes.size());
    call.call.mode = way == CallKind::kAdvise ? POSIX_FADV_DONTNEED : 0;
    ASSERT_TRUE(way == CallKind::kUnlink ? client_->Unlink("old").ok() : client_->Do(call).ok());
    engine_->Wait(5 * kSecondNs);
    const NodeId file = MakeFile("new", bytes);
    ASSERT_TRUE(ReadFile("new") == bytes);
    const PageCache& cache = engine_->volume().ShardOf(file.inode).cache;
    int pieces = 1;
    for (uint32_t page = 1; page < bytes.size() / kPageBytes; ++page) {
      pieces += cache.Find(file.inode, page) != cache.Find(file.inode, page - 1) + 1;
    }
    EXPECT_LE(pieces, 2) << static_cast<int>(way);
  }
}

TEST_F(CacheTest, ItsFramesCanBecomeHugePages) {
  EXPECT_EQ(reinterpret_cast<uintptr_t>(cache().bytes(1)) % kHugePageBytes, 0U);
}

TEST_F(CacheTest, TheDirtyRatioStartsWriteBack) {
  Boot(Stop(), {.dirty_percent = 50});
  const NodeId file = MakeFile("file", Noise(2 * kMiB));
  engine_->Step(1000);
  EXPECT_EQ(counters().pages_written_back, 0U);
  ASSERT_TRUE(IsOk(client_->Write(file, fs::Write::kAppend, "a")));
  engine_->Step(1000);
  EXPECT_EQ(cache().dirty(), 0U);
}

TEST_F(CacheTest, RandomReadsWarmASmallFileInFewRequestsButEvictNothingForThat) {
  const std::string bytes = Noise(2 * kMiB);
  const NodeId small = MakeFile("small", bytes);
  const NodeId large = MakeFile("large", bytes + bytes);
  const auto read_ahead_for = [&](NodeId file) {
    std::vector<uint64_t> pages(bytes.size() / kPageBytes);
    std::iota(pages.begin(), pages.end(), 0);
    std::ranges::shuffle(pages, std::minstd_rand(test::Seed()));
    SimClient::Call advise = SimClient::On(file, CallKind::kAdvise);
    advise.call.mode = POSIX_FADV_RANDOM;
    client_->Hold(file);
    EXPECT_TRUE(IsOk(client_->Do(advise)));
    const uint64_t before = counters().pages_read_ahead;
    for (const uint64_t page : pages) {
      const Result<std::string> read = client_->Read(file, page * kPageBytes, kPageBytes);
      EXPECT_TRUE(read.ok() && *read == bytes.substr(page * kPageBytes, kPageBytes)) << page;
    }
    return counters().pages_read_ahead - before;
  };
  Boot(Stop());
  const uint64_t reads = engine_->device().count(SimOp::kRead);
  EXPECT_GT(read_ahead_for(small), 400U);
  EXPECT_LT(engine_->device().count(SimOp::kRead) - reads, 512U / 3);

  Boot(Stop());
  EXPECT_EQ(read_ahead_for(large), 0U) << "it does not fit";
  ReadFile("large");
  EXPECT_EQ(read_ahead_for(small), 0U) << "the cache is full";
}

TEST_F(CacheTest, ScatteredReadsFetchOnlyTheirPagesAndSequentialOnesReadAhead) {
  const NodeId file = MakeFile("file", Noise(16 * kMiB));
  Boot(Stop());
  for (const uint64_t page : {900, 300, 2000, 1500}) {
    ASSERT_TRUE(client_->Read(file, page * kPageBytes, 100).ok());
  }
  EXPECT_EQ(counters().pages_filled, 4U);

  const uint64_t reads = engine_->device().count(SimOp::kRead);
  for (uint64_t page = 2048; page < 4096; ++page) {
    ASSERT_TRUE(client_->Read(file, page * kPageBytes, kPageBytes).ok());
  }
  EXPECT_LT(engine_->device().count(SimOp::kRead) - reads, 2048U / 16);
}

TEST_F(CacheTest, EventsLineUpBehindAWriteThatNeedsItsPage) {
  std::string bytes = Noise(kMiB);
  const NodeId file = MakeFile("file", bytes);
  Boot(Stop());
  const uint64_t verdicts = client_->verdicts();
  for (const auto& [offset, text] : {std::pair(5000, "first"), {5002, "second"}, {0, "third"}}) {
    ASSERT_TRUE(IsOk(client_->Write(file, offset, text)));
    bytes.replace(offset, strlen(text), text);
  }
  EXPECT_EQ(client_->verdicts(), verdicts) << "a writer waited";
  EXPECT_TRUE(ReadFile("file") == bytes);
  EXPECT_EQ(counters().chained_events, 3U);
}

TEST_F(CacheTest, DirectIoBypassesItButAgreesWithIt) {
  const NodeId file = MakeFile("file");
  std::string bytes = Noise(64 * kKiB);
  ASSERT_TRUE(IsOk(client_->WriteDirect(file, 0, bytes)));
  EXPECT_TRUE(*client_->ReadDirect(file, 0, bytes.size()) == bytes);
  EXPECT_EQ(cache().used(), 0U);

  ASSERT_TRUE(IsOk(client_->Write(file, 100, "cached")));
  EXPECT_TRUE(*client_->ReadDirect(file, 0, bytes.size()) == bytes.replace(100, 6, "cached"));
  ASSERT_TRUE(IsOk(client_->WriteDirect(file, 0, bytes = Noise(64 * kKiB, 2))));
  EXPECT_TRUE(ReadFile("file") == bytes);
}

TEST_F(CacheTest, ASmallFsyncIsOneWriteAndOneFlush) {
  const NodeId file = MakeFile("file", "first");
  ASSERT_TRUE(IsOk(client_->Sync(file)));
  const SimDevice& device = engine_->device();
  const uint64_t writes = device.count(SimOp::kWrite);
  const uint64_t flushes = device.count(SimOp::kFlush);
  ASSERT_TRUE(IsOk(client_->Write(file, fs::Write::kAppend, Noise(200))));
  ASSERT_TRUE(IsOk(client_->Sync(file)));
  EXPECT_EQ(device.count(SimOp::kWrite), writes + 1);
  EXPECT_EQ(device.count(SimOp::kFlush), flushes + 1);
}

TEST_F(CacheTest, SoIsAnOverwriteWithFdatasyncAndItIsNotWrittenAgain) {
  std::string bytes = Noise(256 * kKiB);
  const NodeId file = MakeFile("file", bytes);
  ASSERT_TRUE(IsOk(client_->SyncAll()));
  std::vector<SimRequest> requests;
  engine_->device().hooks().on_change = [&](const SimRequest& done) { requests.push_back(done); };
  const std::string block = Noise(2 * kPageBytes, 2);
  ASSERT_TRUE(IsOk(client_->Write(file, kPageBytes, block)));
  SimClient::Call sync = SimClient::On(file, CallKind::kSync);
  sync.call.flags = shm::kCallDataOnly;
  ASSERT_TRUE(IsOk(client_->Do(sync)));
  engine_->device().hooks() = {};
  ASSERT_EQ(requests.size(), 2U);
  EXPECT_EQ(requests[0].length_bytes, block.size());
  EXPECT_EQ(requests[1].op, SimOp::kFlush);
  EXPECT_EQ(engine_->volume().ShardOf(file.inode).cache.dirty(), 0U);
  CutPower();
  EXPECT_TRUE(ReadFile("file") == bytes.replace(kPageBytes, block.size(), block));
}

TEST_F(CacheTest, ASyncSaysWhetherTheFileHasGrown) {
  const NodeId file = MakeFile("file", "start");
  ASSERT_TRUE(IsOk(client_->SyncAll()));
  for (const uint64_t offset_bytes : {5, 0}) {
    ASSERT_TRUE(IsOk(client_->Write(file, offset_bytes, "more")));
    EXPECT_EQ(client_->Ask(SimClient::On(file, CallKind::kSync))->value, offset_bytes != 0 ? 1 : 0);
  }
}

TEST_F(CacheTest, AnEarlierStoreThroughAMappingLeavesATimeThatWasSet) {
  const NodeId file = MakeFile("file", "old");
  client_->Hold(file, shm::kReferenceMapped);
  SimClient::Call call = SimClient::On(file, CallKind::kMap, 0, 3);
  call.call.flags = shm::kCallWritable;
  ASSERT_TRUE(IsOk(client_->Do(call)));
  ASSERT_EQ(
      pwrite(engine_->volume().ShardOf(file.inode).files.Find(file)->mapping->fd(), "new", 3, 0),
      3);
  call.call = {.kind = CallKind::kSetAttributes,
               .flags = shm::kSetMtime,
               .other = {},
               .mtime_ns = 7,
               .claim = 0};
  ASSERT_TRUE(IsOk(client_->Do(call)));
  engine_->Wait(5 * kSecondNs);
  EXPECT_EQ(client_->Stat(file).mtime_ns, 7);
}

TEST_F(CacheTest, MappedRangesHaveALimitOfTheirOwn) {
  const NodeId file = MakeFile("file", Noise(8 * kMiB));
  Boot(Stop(), {.max_mapped_bytes = 6 * kMiB});
  client_->Hold(file, shm::kReferenceMapped);
  EXPECT_TRUE(IsOk(client_->Do(SimClient::On(file, CallKind::kMap, 0, 5 * kMiB))));
  EXPECT_EQ(client_->Do(SimClient::On(file, CallKind::kMap, 0, 8 * kMiB)).code(), ENOMEM);
}

}  // namespace
}  // namespace evfs
