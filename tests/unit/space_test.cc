// Full volumes.
#include <fcntl.h>

#include "evfs/fs/data/cached_writes.h"
#include "tests/sim/crash/power_cuts.h"
#include "tests/support/effort.h"
#include "tests/unit/engine_fixture.h"

namespace evfs {
namespace {

using shm::CallKind;
using shm::NodeId;

class SpaceTest : public AnyPollersTest {
 protected:
  // Appends until ENOSPC, and gives what was accepted.
  static std::string Fill(SimClient& client, NodeId file, size_t piece_bytes) {
    std::string accepted;
    for (uint32_t seed = 1;; ++seed) {
      const std::string piece = Noise(piece_bytes, seed);
      const Status status = client.Write(file, fs::Write::kAppend, piece);
      if (status.ok()) {
        accepted += piece;
        continue;
      }
      EXPECT_EQ(status.code(), ENOSPC);
      return accepted;
    }
  }
};

TEST_P(SpaceTest, AllThatWasAcceptedIsKeptAndDeletingGivesItBack) {
  size_t most_bytes = 0;
  for (const size_t piece_bytes : {200'000, 1000, 4096}) {
    const std::string accepted = Fill(*client_, MakeFile("full"), piece_bytes);
    most_bytes = std::max(most_bytes, accepted.size());
    EXPECT_GT(accepted.size(), std::max<size_t>(44 * kMiB, most_bytes - kMiB));
    ASSERT_TRUE(IsOk(client_->SyncAll()));
    CutPower();
    EXPECT_TRUE(ReadFile("full") == accepted) << piece_bytes;
    ASSERT_TRUE(IsOk(client_->Unlink("full")));
  }
  EXPECT_EQ(crash::FindLeak(*engine_), "");
}

TEST_P(SpaceTest, WritesWaitForAVerdictOnlyWhenSpaceIsShort) {
  Boot(SimEngine::Format(Builtin(), kGiB));
  const NodeId file = MakeFile("file");
  const std::string page = Noise(kPageBytes);
  for (int count = 0; count < 4096; ++count) {
    ASSERT_TRUE(IsOk(client_->Write(file, fs::Write::kAppend, page)));
  }
  EXPECT_EQ(client_->verdicts(), 1U) << "only the first write has no allowance";
}

TEST_P(SpaceTest, AnIdleProgramsAllowanceIsTakenBack) {
  const size_t alone_bytes = Fill(*client_, MakeFile("alone"), 64 * kKiB).size();
  ASSERT_TRUE(IsOk(client_->Unlink("alone")));
  ASSERT_EQ(crash::FindLeak(*engine_), "");
  SimClient idle(*engine_);
  const NodeId small = MakeFile("small");
  ASSERT_TRUE(IsOk(idle.Write(small, 0, "a")));
  ASSERT_GT(engine_->volume().space.quota_pages(), 0U);

  EXPECT_GE(Fill(*client_, MakeFile("full"), 64 * kKiB).size(), alone_bytes - 64 * kKiB);
  EXPECT_EQ(idle.Write(small, 5 * kMiB, Noise(64 * kKiB)).code(), ENOSPC);
  EXPECT_TRUE(IsOk(client_->SyncAll()));
}

TEST_P(SpaceTest, NamesRunOutCleanlyAndCanStillBeRemoved) {
  Fill(*client_, MakeFile("full"), 64 * kKiB);
  const auto name = [](int number) { return fmt::format("{:0200}", number); };
  int count = 0;
  Status status;
  while ((status = client_->Make(name(count)).status()).ok()) ++count;
  EXPECT_EQ(status.code(), ENOSPC);
  ASSERT_GT(count, 0);
  ASSERT_TRUE(IsOk(client_->Rename(name(0), "renamed")));
  ASSERT_TRUE(IsOk(client_->SyncAll()));
  CutPower();
  EXPECT_EQ(client_->List(shm::kRoot).size(), count + 1U);
  for (int number = 1; number < count; ++number) ASSERT_TRUE(IsOk(client_->Unlink(name(number))));
  EXPECT_TRUE(client_->Make(name(0)).ok());
}

TEST_P(SpaceTest, ReservedSpaceCanBeWrittenOnAFullVolume) {
  const NodeId file = MakeFile("reserved");
  ASSERT_TRUE(IsOk(client_->Do(SimClient::On(file, CallKind::kAllocate, 0, 5 * kMiB))));
  Fill(*client_, MakeFile("full"), 64 * kKiB);
  ASSERT_TRUE(IsOk(client_->SyncAll()));
  CutPower();
  const std::string bytes = Noise(5 * kMiB);
  ASSERT_TRUE(IsOk(client_->Write(file, 0, bytes)));
  EXPECT_EQ(client_->Do(SimClient::On(file, CallKind::kAllocate, 0, 20 * kMiB)).code(), ENOSPC);
  ASSERT_TRUE(IsOk(client_->Sync(file)));
  EXPECT_TRUE(ReadFile("reserved") == bytes);
}

TEST_P(SpaceTest, PunchedClustersServeOtherFiles) {
  const NodeId file = MakeFile("full");
  std::string bytes = Fill(*client_, file, 64 * kKiB);
  ASSERT_TRUE(IsOk(client_->Sync(file)));
  constexpr uint32_t kPunch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
  ASSERT_TRUE(IsOk(client_->Do(SimClient::On(file, CallKind::kAllocate, kMiB, 20 * kMiB, kPunch))));
  bytes.replace(kMiB, 20 * kMiB, 20 * kMiB, '\0');
  EXPECT_GE(Fill(*client_, MakeFile("other"), 64 * kKiB).size(), 20 * kMiB);
  ASSERT_TRUE(IsOk(client_->SyncAll()));
  CutPower();
  EXPECT_TRUE(ReadFile("full") == bytes);
}

// What is left at the end is not always a whole number of packs.
TEST_P(SpaceTest, SmallFilesCanTakeTheLastMiBThatIsReportedFree) {
  const std::string bytes = Noise(256 * kKiB);
  for (uint64_t clusters = 0; clusters < fs::kPackClusters; ++clusters) {
    Boot(SimEngine::Format(Builtin(), 32 * kMiB + clusters * kClusterBytes));
    int count = 0;
    Status last;
    while ((last = client_->Write(MakeFile(std::to_string(count)), 0, bytes)).ok()) ++count;
    EXPECT_EQ(last.code(), ENOSPC);
    EXPECT_LT(client_->Usage().free_pages * kPageBytes, bytes.size()) << clusters;
    ASSERT_TRUE(IsOk(client_->SyncAll()));
    CutPower();
    while (count-- > 0) ASSERT_TRUE(ReadFile(std::to_string(count)) == bytes);
  }
}

// In some runs the volume fills while the file's blob is growing.
TEST_P(SpaceTest, ALargeFileCanTakeTheLastMiBThatIsReportedFree) {
  std::minstd_rand random(test::Seed());
  for (int run = 0; run < 16 * test::Effort(); ++run) {
    seed_ = random();
    Boot(SimEngine::Format(Builtin(), 32 * kMiB + run % fs::kPackClusters * kClusterBytes));
    Fill(*client_, MakeFile("full"), 64 * kKiB);
    ASSERT_LT(client_->Usage().free_pages * kPageBytes, 64 * kKiB) << "seed " << seed_;
    ASSERT_TRUE(IsOk(client_->SyncAll())) << "seed " << seed_;
  }
}

TEST_P(SpaceTest, AnUnlinkedFileKeepsItsSpaceUntilItsHolderDies) {
  const uint64_t free_pages = client_->Usage().free_pages;
  const std::string bytes = Noise(8 * kMiB);
  const NodeId file = MakeFile("file", bytes);
  {
    SimClient holder(*engine_);
    holder.Hold(file);
    ASSERT_TRUE(IsOk(client_->Unlink("file")));
    engine_->Wait(5 * kSecondNs);
    EXPECT_LE(client_->Usage().free_pages, free_pages - bytes.size() / kPageBytes);
    EXPECT_TRUE(*holder.Read(file, 0, bytes.size()) == bytes);
  }
  EXPECT_EQ(client_->Usage().free_pages, free_pages);
  EXPECT_EQ(crash::FindLeak(*engine_), "");
}

INSTANTIATE_FOR_POLLERS(SpaceTest);

}  // namespace
}  // namespace evfs
