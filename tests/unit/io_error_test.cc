// A device that fails reads, writes and flushes.
#include "evfs/fs/data/cached_writes.h"
#include "tests/sim/crash/power_cuts.h"
#include "tests/support/effort.h"
#include "tests/unit/engine_fixture.h"

namespace evfs {
namespace {

using shm::NodeId;

class IoErrorTest : public AnyPollersTest {
 protected:
  void FailAll(SimOp op, uint64_t min_bytes = 0) {
    engine_->device().hooks().fail = [=](const SimRequest& request) {
      return request.op == op && request.length_bytes >= min_bytes;
    };
  }
  void Mend() { engine_->device().hooks() = {}; }
};

TEST_P(IoErrorTest, AFailedWriteBackFailsTheNextFsyncAndIsRetried) {
  const std::string bytes = Noise(256 * kKiB);
  const NodeId file = MakeFile("file", bytes);
  FailAll(SimOp::kWrite, bytes.size());
  engine_->Wait(5 * kSecondNs);
  Mend();
  EXPECT_EQ(client_->Sync(file).code(), EIO);
  EXPECT_TRUE(IsOk(client_->Sync(file)));
  EXPECT_EQ(client_->SyncAll().code(), EIO);
  CutPower();
  EXPECT_TRUE(ReadFile("file") == bytes);
}

TEST_P(IoErrorTest, AFailedFlushEndsAllChanges) {
  const NodeId file = MakeFile("file", "synced");
  ASSERT_TRUE(IsOk(client_->Sync(file)));
  ASSERT_TRUE(IsOk(client_->Write(file, 6, " or not")));
  FailAll(SimOp::kFlush);
  EXPECT_EQ(client_->Sync(file).code(), EIO);
  Mend();
  EXPECT_EQ(client_->Sync(file).code(), EIO);
  EXPECT_EQ(client_->Make("other").code(), EIO);
  EXPECT_EQ(ReadFile("file"), "synced or not");
  CutPower();
  EXPECT_EQ(ReadFile("file"), "synced");
}

TEST_P(IoErrorTest, AnOverwriteThatFailsEndsAllChangesOnlyIfItsFlushMayHave) {
  const NodeId file = MakeFile("file", Noise(256 * kKiB));
  ASSERT_TRUE(IsOk(client_->SyncAll()));
  SimClient::Call sync = SimClient::On(file, shm::CallKind::kSync);
  sync.call.flags = shm::kCallDataOnly;
  const std::string second = Noise(3 * kPageBytes, 2);
  ASSERT_TRUE(IsOk(client_->Write(file, 0, second)));
  FailAll(SimOp::kWrite, second.size());
  EXPECT_EQ(client_->Do(sync).code(), EIO);
  Mend();
  EXPECT_TRUE(IsOk(client_->Do(sync)));

  ASSERT_TRUE(IsOk(client_->Write(file, 8 * kPageBytes, second)));
  FailAll(SimOp::kFlush);
  EXPECT_EQ(client_->Do(sync).code(), EIO);
  Mend();
  EXPECT_EQ(client_->Do(sync).code(), EIO);
  CutPower();
  EXPECT_TRUE(ReadFile("file").starts_with(second));
}

TEST_P(IoErrorTest, AFailedReadIsAnErrorAndIsNotCached) {
  const std::string bytes = Noise(2 * kMiB);
  const NodeId file = MakeFile("file", bytes);
  Boot(Stop());
  FailAll(SimOp::kRead);
  EXPECT_EQ(client_->Read(file, 0, 100).code(), EIO);
  EXPECT_EQ(client_->ReadDirect(file, kMiB, kPageBytes).code(), EIO);
  // It does not wait, so only fsync can tell that the rest of its page could not be read.
  std::ignore = client_->Write(file, kMiB + 10, "part of a page");
  EXPECT_EQ(client_->Sync(file).code(), EIO);
  Mend();
  EXPECT_TRUE(ReadFile("file") == bytes);
}

TEST_P(IoErrorTest, WritersDoNotHangOnACacheThatCannotBeCleaned) {
  const NodeId file = MakeFile("file");
  FailAll(SimOp::kWrite, 64 * kKiB);
  std::ignore = client_->Write(file, 0, Noise(16 * kMiB));
  EXPECT_EQ(client_->Sync(file).code(), EIO);
}

class RandomErrorTest : public DriverTest {
 protected:
  // Appends to two files until an error, and gives what of each was acknowledged as durable.
  static std::array<std::string, 2> AppendUntilError(SimEngine& engine, std::minstd_rand& random) {
    SimClient client(engine);
    const std::array files{*client.Make("0"), *client.Make("1")};
    EXPECT_TRUE(IsOk(client.SyncAll()));
    engine.device().hooks().fail = [&](const SimRequest& /*any*/) { return random() % 40 == 0; };
    std::array<std::string, 2> written;
    std::array<std::string, 2> synced;
    while (true) {
      const size_t which = random() % 2;
      const std::string bytes = Noise(1 + random() % (random() % 2 ? 300 : 250'000), random());
      if (!client.Write(files[which], fs::Write::kAppend, bytes).ok()) return synced;
      written[which] += bytes;
      if (random() % 3 != 0) continue;
      if (!client.Sync(files[which]).ok()) return synced;
      synced[which] = written[which];
    }
  }
};

TEST_P(RandomErrorTest, WhatWasSyncedSurvivesAndTheVolumeStaysSound) {
  const SimImage empty = SimEngine::Format(driver(), 64 * kMiB);
  for (uint64_t seed = test::Seed(); seed < test::Seed() + 100 * test::Effort(); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    std::minstd_rand random(seed);
    SimEngine failing(driver(), empty, seed);
    ASSERT_TRUE(IsOk(failing.Start({}, 1 + seed % 3)));
    const std::array<std::string, 2> synced = AppendUntilError(failing, random);
    std::ignore = failing.Stop();

    SimEngine engine(driver(), failing.device().CrashImage(seed), seed);
    const Result<fs::CheckReport> report = engine.Check(false);
    ASSERT_TRUE(IsOk(report.status()));
    ASSERT_EQ(report->problems, std::vector<std::string>());
    ASSERT_TRUE(IsOk(engine.Start()));
    SimClient client(engine);
    for (size_t which = 0; which < synced.size(); ++which) {
      const NodeId file = client.Find(std::to_string(which));
      ASSERT_TRUE(*client.Read(file, 0, synced[which].size()) == synced[which]);
    }
    ASSERT_EQ(crash::FindLeak(engine), "");
  }
}

INSTANTIATE_FOR_DRIVERS(RandomErrorTest);

INSTANTIATE_FOR_POLLERS(IoErrorTest);

}  // namespace
}  // namespace evfs
