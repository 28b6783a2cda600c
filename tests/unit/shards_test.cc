// What pollers share out, and what must hold between them while one is slow.
#include <fcntl.h>

#include "tests/sim/crash/power_cuts.h"
#include "tests/unit/engine_fixture.h"

namespace evfs {
namespace {

using shm::CallKind;
using shm::NodeId;

constexpr uint32_t kLongStall = 2000;

class ShardsTest : public EngineTest {
 protected:
  ShardsTest() {
    pollers_ = 3;
    seed_ = test::Seed();
  }

  PollerId OwnerOf(NodeId file) { return engine_->volume().view.sharding().OwnerOf(file.inode); }

  // Its thread has an allowance there, so that writes return at once.
  NodeId MakeFileOn(PollerId poller, const std::string& name, std::string_view bytes = "old") {
    NodeId file;
    do {
      file = MakeFile(fmt::format("spare-{}", ++spares_));
    } while (OwnerOf(file) != poller);
    EXPECT_TRUE(IsOk(client_->Rename(fmt::format("spare-{}", spares_), name)));
    for (int count = 0; count < 2; ++count) {
      EXPECT_TRUE(IsOk(client_->Write(file, 0, bytes)));
      engine_->Settle();
    }
    return file;
  }

  // The write stays in the ring for a long time.
  void WriteToStalled(NodeId file, uint64_t offset_bytes, std::string_view bytes) {
    const uint64_t verdicts = client_->verdicts();
    engine_->Stall(OwnerOf(file), kLongStall);
    ASSERT_TRUE(IsOk(client_->Write(file, offset_bytes, bytes)));
    ASSERT_EQ(client_->verdicts(), verdicts);
  }

 private:
  int spares_ = 0;
};

TEST_F(ShardsTest, NewFilesAreSpreadWhateverIsMadeBetweenThem) {
  for (int others = 0; others < 6; ++others) {
    std::array<int, 3> files{};
    for (int number = 0; number < 30; ++number) {
      const std::string name = fmt::format("{}-{}", others, number);
      ++files[OwnerOf(MakeFile(name))];
      for (int other = 0; other < others; ++other) {
        const std::string other_name = fmt::format("{}-{}", name, other);
        ASSERT_TRUE(client_->Make(other_name, other % 2 == 0 ? S_IFDIR : S_IFREG).ok());
        ASSERT_TRUE(other % 2 == 0 || client_->Unlink(other_name).ok());
      }
    }
    EXPECT_GE(std::ranges::min(files), 9) << others;
  }
}

TEST_F(ShardsTest, AStalledPollerHoldsUpNeitherNamesNorOthersFiles) {
  const NodeId file = MakeFileOn(1, "file");
  ASSERT_TRUE(IsOk(client_->SyncAll()));
  engine_->Stall(2, UINT32_MAX);
  ASSERT_TRUE(IsOk(client_->Write(file, 0, "new")));
  ASSERT_TRUE(IsOk(client_->Rename("file", "moved")));
  ASSERT_TRUE(IsOk(client_->Sync(file)));
  const SimImage synced = engine_->device().durable();
  engine_->Stall(2, 0);
  Boot(synced);
  EXPECT_EQ(ReadFile("moved"), "new");
}

TEST_F(ShardsTest, ARenameOverAnotherFileWaitsForTheWritesBeforeIt) {
  MakeFile("target", "target");
  WriteToStalled(MakeFileOn(2, "source"), 0, "new content");
  ASSERT_TRUE(IsOk(client_->Rename("source", "target")));
  ASSERT_TRUE(IsOk(client_->Sync(shm::kRoot)));
  CutPower();
  EXPECT_EQ(ReadFile("target"), "new content");
}

TEST_F(ShardsTest, ATruncationIsInTheJournalBeforeTheNamesThatFollowIt) {
  const NodeId file = MakeFileOn(1, "file");
  ASSERT_TRUE(IsOk(client_->Sync(file)));
  const fs::Journal::Mark before = engine_->volume().journal.appended();
  engine_->Stall(kFirstPoller, kLongStall);
  ASSERT_TRUE(IsOk(client_->Do(SimClient::On(file, CallKind::kTruncate))));
  EXPECT_GT(engine_->volume().journal.appended(), before);
}

TEST_F(ShardsTest, SyncfsAndStatfsSeeTheWritesBeforeThem) {
  const NodeId file = MakeFileOn(1, "file");
  const uint64_t free_pages = client_->Usage().free_pages;
  WriteToStalled(file, kPageBytes, Noise(10 * kPageBytes));
  EXPECT_EQ(client_->Usage().free_pages, free_pages - 10);

  WriteToStalled(file, 0, "new");
  ASSERT_TRUE(IsOk(client_->SyncAll()));
  CutPower();
  EXPECT_EQ(ReadFile("file").substr(0, 3), "new");
}

TEST_F(ShardsTest, ALateWriteUndoesNoTimeThatWasSetAfterIt) {
  const NodeId file = MakeFileOn(2, "file");
  WriteToStalled(file, 0, "new");
  engine_->Skip(kMillisecondNs);
  ASSERT_TRUE(IsOk(client_->Link("file", "link")));
  EXPECT_EQ(client_->Stat(file).ctime_ns, engine_->now_ns());

  WriteToStalled(file, 0, "NEW");
  SimClient::Call call = SimClient::On(file, CallKind::kSetAttributes);
  call.call.flags = shm::kSetMtime;
  call.call.mtime_ns = 7;
  ASSERT_TRUE(IsOk(client_->Do(call)));
  EXPECT_EQ(client_->Stat(file).mtime_ns, 7);
}

TEST_F(ShardsTest, AWriteSetsTheChangeTimeAfterTheClockWasSetBack) {
  engine_->Skip(3600 * kSecondNs);
  const NodeId file = MakeFileOn(1, "file");
  engine_->Skip(-60 * kSecondNs);
  ASSERT_TRUE(IsOk(client_->Write(file, 0, "new")));
  EXPECT_EQ(client_->Stat(file).ctime_ns, engine_->now_ns());
}

TEST_F(ShardsTest, ALateWriteReachesNoFileThatReusesTheInode) {
  const NodeId gone = MakeFileOn(1, "gone");
  ASSERT_TRUE(IsOk(client_->Unlink("gone")));
  engine_->StepUntil([this] {
    engine_->volume().reclaimer.ReapOrphans();
    Mailbox::current()->Send();
    return true;
  });
  // Its poller lets go of it, but the first does not hear of that yet.
  engine_->Stall(kFirstPoller, kLongStall);
  engine_->Step(100);
  ASSERT_TRUE(IsOk(client_->Write(gone, 0, "late")));
  client_->Usage();
  const NodeId next = MakeFileOn(1, "next", "");
  ASSERT_EQ(next.inode, gone.inode);
  std::ignore = client_->Write(gone, 0, "later");
  EXPECT_EQ(ReadFile("next"), "");
  EXPECT_EQ(crash::FindLeak(*engine_), "");
}

// One shard has given its part, and goes on while the checkpoint waits for another's.
TEST_F(ShardsTest, ACheckpointAgreesWithWhatAShardLogsWhileItIsGathered) {
  for (const bool snapshot : {false, true}) {
    const std::string name = snapshot ? "snapshot" : "increment";
    const NodeId file = MakeFileOn(1, name);
    ASSERT_TRUE(IsOk(client_->Sync(file)));
    engine_->Stall(2, kLongStall);
    bool started = false;
    engine_->StepUntil([&] {
      if (!started)
        engine_->volume().background.Spawn(snapshot ? engine_->volume().journal.Snapshot()
                                                    : engine_->volume().journal.Checkpoint());
      return std::exchange(started, true);
    });
    engine_->Step(100);
    ASSERT_TRUE(IsOk(client_->Write(file, 0, "synced meanwhile")));
    ASSERT_TRUE(IsOk(client_->Sync(file)));
    CutPower();
    EXPECT_EQ(ReadFile(name), "synced meanwhile");
  }
}

TEST_F(ShardsTest, AFailedJournalEndsChangesOnEveryPoller) {
  const NodeId file = MakeFileOn(2, "file");
  engine_->device().hooks().fail = [](const SimRequest& request) {
    return request.op == SimOp::kFlush;
  };
  ASSERT_EQ(client_->Sync(shm::kRoot).code(), EIO);
  engine_->Settle();
  EXPECT_EQ(client_->Do(SimClient::On(file, CallKind::kTruncate, 1)).code(), EIO);
  EXPECT_EQ(client_->WriteDirect(file, 0, Noise(kPageBytes)).code(), EIO);
}

TEST_F(ShardsTest, AllThatIsAcceptedFromManyWritersFitsAndFillsTheVolume) {
  struct Writer {
    NodeId file;
    std::string accepted = {};
    bool full = false;
  };
  std::minstd_rand random(test::Seed());
  for (int run = 0; run < 4 * test::Effort(); ++run) {
    seed_ = random();
    Boot(SimEngine::Format(Builtin(), 96 * kMiB));
    std::vector<Writer> writers;
    while (writers.size() < 9) writers.push_back({MakeFile(std::to_string(writers.size()))});
    {
      std::array<SimClient, 2> clients{SimClient(*engine_), SimClient(*engine_)};
      while (!std::ranges::all_of(writers, &Writer::full)) {
        Writer& writer = writers[random() % writers.size()];
        const std::string piece = Noise(1 + random() % 200'000, random());
        const Status status = clients[random() % 2].Write(writer.file, fs::Write::kAppend, piece);
        ASSERT_TRUE(status.ok() || status.code() == ENOSPC) << status.message();
        if (status.ok()) writer.accepted += piece;
        writer.full = !status.ok();
      }
    }
    EXPECT_LT(client_->Usage().free_pages, kClusterPages) << "seed " << seed_;
    ASSERT_TRUE(IsOk(client_->SyncAll())) << "seed " << seed_;
    CutPower();
    for (size_t index = 0; index < writers.size(); ++index) {
      ASSERT_TRUE(ReadFile(std::to_string(index)) == writers[index].accepted) << "seed " << seed_;
    }
  }
}

TEST_F(ShardsTest, TheCacheGoesToWhicheverFileIsBusy) {
  constexpr uint64_t kFileBytes = 12 * kMiB;
  const std::array files{MakeFileOn(1, "one", Noise(kFileBytes)),
                         MakeFileOn(2, "two", Noise(kFileBytes))};
  Boot(Stop(), {.cache_bytes = 16 * kMiB});
  for (const NodeId file : files) {
    uint64_t filled = 0;
    for (int pass = 0; pass < 8; ++pass) {
      filled = counters().pages_filled;
      for (uint64_t at = 0; at < kFileBytes; at += 64 * kKiB)
        ASSERT_TRUE(client_->Read(file, at, 64 * kKiB).ok());
    }
    EXPECT_EQ(counters().pages_filled, filled) << "it does not stay cached";
    engine_->Settle();
    uint64_t frames = 0;
    for (const engine::PollerReport& report : engine_->Survey()) frames += report.cache_frames;
    EXPECT_EQ(frames * kPageBytes, 16 * kMiB);
  }
}

TEST_F(ShardsTest, MappingsShareOneLimit) {
  const std::array files{MakeFileOn(1, "one", Noise(5 * kMiB)),
                         MakeFileOn(2, "two", Noise(2 * kMiB))};
  Boot(Stop(), {.max_mapped_bytes = 6 * kMiB});
  for (const NodeId file : files) client_->Hold(file, shm::kReferenceMapped);
  EXPECT_TRUE(IsOk(client_->Do(SimClient::On(files[0], CallKind::kMap, 0, 5 * kMiB))));
  EXPECT_EQ(client_->Do(SimClient::On(files[1], CallKind::kMap, 0, 2 * kMiB)).code(), ENOMEM);
}

TEST_F(ShardsTest, TheMostPollersGetByWithTheSmallestCache) {
  pollers_ = kMaxPollers;
  Boot(Stop(), {.dirty_percent = 100});
  const std::string bytes = Noise(kMiB + 100);
  for (const char* name : {"a", "b", "c"}) {
    const NodeId file = MakeFile(name, bytes.substr(0, 200'000));
    ASSERT_TRUE(IsOk(client_->Write(file, 200'000, bytes.substr(200'000))));
    ASSERT_TRUE(IsOk(client_->Sync(file)));
  }
  pollers_ = 1;
  CutPower();
  for (const char* name : {"a", "b", "c"}) EXPECT_TRUE(ReadFile(name) == bytes) << name;
}

TEST_F(ShardsTest, AnEventInAnotherPollersRingIsGarbage) {
  const NodeId file = MakeFileOn(1, "file");
  const NodeId other = MakeFileOn(2, "other");
  {
    SimClient mistaken(*engine_);
    mistaken.Submit(SimClient::On(file, CallKind::kTruncate));
    reinterpret_cast<shm::Descriptor*>(mistaken.ring().bytes)->node = other;
    engine_->Settle();
    const uint32_t serial = mistaken.Submit(mistaken.At("file", CallKind::kUnlink));
    engine_->Settle();
    EXPECT_FALSE(mistaken.Poll(serial)) << "the first poller still serves it";
  }
  EXPECT_EQ(ReadFile("other"), "old");
}

}  // namespace
}  // namespace evfs
