// A thread reads what it has written before the poller has applied it.
#include <fcntl.h>

#include <random>

#include "tests/unit/engine_fixture.h"

namespace evfs {
namespace {

using shm::CallKind;
using shm::NodeId;

constexpr uint64_t kAppend = fs::Write::kAppend;

class OwnWritesTest : public AnyPollersTest {
 protected:
  // Leaves the client with an allowance, and keeping its writes.
  NodeId Prepare(std::string_view content) {
    const NodeId file = MakeFile("file", content);
    EXPECT_TRUE(client_->Write(file, 0, content).ok());
    EXPECT_EQ(ReadFile("file"), content);
    engine_->Settle();
    return file;
  }
  // Leaves `writer` between the two bumps of a write.
  void BeginBumping(SimClient& writer, NodeId file) {
    writer.session().shared.channels[0].bumping.Begin(shm::LaneOf(file.inode));
    CounterOf(file).Begin();
  }
  shm::Commons::Counter& CounterOf(NodeId file) {
    return engine_->volume().commons.counters[shm::LaneOf(file.inode)];
  }
};
INSTANTIATE_FOR_POLLERS(OwnWritesTest);

TEST_P(OwnWritesTest, AReadAndAStatNeedNoPoller) {
  const NodeId file = Prepare("0123456789");
  const uint64_t writes = counters().writes;
  engine_->Skip(kSecondNs);
  ASSERT_TRUE(IsOk(client_->Write(file, 2, "ab")));
  ASSERT_TRUE(IsOk(client_->Write(file, kAppend, std::string(kPageBytes, 'x'))));
  ASSERT_TRUE(IsOk(client_->Write(file, 3, "CD")));
  EXPECT_EQ(*client_->Read(file, 0, 12), "01aCD56789xx");
  const shm::Attributes early = client_->Stat(file);
  EXPECT_EQ(counters().writes, writes);

  engine_->Settle();
  const shm::Attributes late = client_->Stat(file);
  EXPECT_EQ(late.size_bytes, kPageBytes + 10);
  EXPECT_EQ(std::tie(early.size_bytes, early.backed_pages, early.mtime_ns, early.ctime_ns),
            std::tie(late.size_bytes, late.backed_pages, late.mtime_ns, late.ctime_ns));
}

TEST_P(OwnWritesTest, AWriterThatHasStoppedBetweenItsBumpsMayComeFirst) {
  const NodeId file = Prepare("start");
  SimClient stopped(*engine_);
  BeginBumping(stopped, file);
  engine_->Wait(2 * kSecondNs);
  ASSERT_EQ(client_->Stat(file).size_bytes, 5U);
  const uint64_t answers = client_->own_answers();
  ASSERT_TRUE(IsOk(client_->Write(file, kAppend, "end")));
  EXPECT_EQ(ReadFile("file"), "startend");
  EXPECT_EQ(client_->own_answers(), answers);
}

TEST_P(OwnWritesTest, WritersThatDieBetweenTheirBumpsLeaveTheLaneAsQuickAsBefore) {
  const NodeId file = Prepare("start");
  for (int death = 0; death < 3; ++death) {
    SimClient killed(*engine_);
    BeginBumping(killed, file);
  }
  engine_->Wait(2 * kSecondNs);
  const uint64_t answers = client_->own_answers();
  ASSERT_TRUE(IsOk(client_->Write(file, kAppend, "end")));
  EXPECT_EQ(*client_->Read(file, 5, 10), "end");
  EXPECT_GT(client_->own_answers(), answers);
}

TEST_P(OwnWritesTest, ACallThatWaitsForTheDeviceIsNotTakenForADeadWriter) {
  const NodeId file = Prepare("start");
  const uint32_t serial =
      client_->Submit(SimClient::On(file, CallKind::kWriteDirect, kPageBytes, kPageBytes));
  bool was_between = false;
  engine_->StepUntil([&] {
    was_between |= !shm::Commons::Counter::NobodyBetween(CounterOf(file).Read());
    engine_->Skip(fs::kUpkeepIntervalNs);
    return client_->Poll(serial).has_value();
  });
  EXPECT_TRUE(was_between);
  EXPECT_TRUE(shm::Commons::Counter::NobodyBetween(CounterOf(file).Read()));
}

TEST_P(OwnWritesTest, AnAbandonedWriteDoesNotComeBackOverALaterOne) {
  const NodeId file = Prepare("start");
  const uint64_t tail = client_->ring().tail;
  ASSERT_TRUE(IsOk(client_->Write(file, 0, "stale")));
  client_->ring().tail = tail;
  SimClient other(*engine_);
  ASSERT_TRUE(IsOk(other.Write(file, 0, "fresh")));
  engine_->Settle();
  client_->DropUnpublished();
  ASSERT_TRUE(IsOk(client_->Write(file, kAppend, "!")));
  EXPECT_EQ(*other.Read(file, 0, 10), "fresh!");
}

TEST_P(OwnWritesTest, AnAppendThatHasFailedLeavesNoSizeBehind) {
  const NodeId file = Prepare("start");
  ASSERT_TRUE(IsOk(client_->SyncAll()));
  ASSERT_TRUE(IsOk(client_->Do(SimClient::On(file, CallKind::kAdvise, 0, 0, POSIX_FADV_DONTNEED))));
  engine_->device().hooks().fail = [](const SimRequest& request) {
    return request.op == SimOp::kRead;
  };
  ASSERT_TRUE(IsOk(client_->Write(file, kAppend, "lost")));
  engine_->Settle();
  engine_->device().hooks() = {};
  ASSERT_TRUE(IsOk(client_->Write(file, kAppend, "kept")));
  EXPECT_EQ(client_->Stat(file).size_bytes, 9U);
  EXPECT_EQ(ReadFile("file"), "startkept");
  EXPECT_EQ(client_->Sync(file).code(), EIO);
}

TEST_P(OwnWritesTest, RandomCallsOfTwoProgramsAgreeWithAString) {
  std::string truth = "start";
  const NodeId file = Prepare(truth);
  SimClient other(*engine_);
  std::minstd_rand random(seed_);
  for (int step = 0; step < 20'000 * test::Effort(); ++step) {
    SimClient& client = random() % 40 == 0 ? other : *client_;
    const uint64_t offset = random() % (truth.size() + (random() % 30 == 0 ? 9000 : 1));
    const std::string bytes = Noise(1 + random() % (random() % 50 == 0 ? 200'000 : 300), random());
    const uint32_t choice = truth.size() > 3 * kMiB ? 0 : random() % 200;
    if (choice == 0) {
      truth.resize(offset);
      ASSERT_TRUE(IsOk(client.Do(SimClient::On(file, CallKind::kTruncate, offset))));
    } else if (choice == 1) {
      ASSERT_TRUE(IsOk(client.SyncAll()));
      ASSERT_TRUE(
          IsOk(client.Do(SimClient::On(file, CallKind::kAdvise, 0, 0, POSIX_FADV_DONTNEED))));
    } else if (choice < 10) {
      engine_->Step(random() % 4);
    } else if (choice < 110) {
      const uint64_t at = choice < 50 ? truth.size() : offset;
      truth.resize(std::max(truth.size(), at + bytes.size()));
      truth.replace(at, bytes.size(), bytes);
      ASSERT_TRUE(IsOk(client.Write(file, choice < 50 ? kAppend : at, bytes)));
    } else if (choice < 130) {
      const shm::Attributes early = client.Stat(file);
      ASSERT_EQ(early.size_bytes, truth.size()) << "step " << step;
      if (choice > 112) continue;
      engine_->Settle();
      ASSERT_EQ(early.backed_pages, client.Stat(file).backed_pages) << "step " << step;
    } else {
      const uint64_t at = choice < 160 ? offset : truth.size() - std::min(truth.size(), 500UL);
      ASSERT_EQ(*client.Read(file, at, bytes.size()),
                truth.substr(std::min(at, truth.size()), bytes.size()))
          << "step " << step;
    }
  }
  EXPECT_GT(client_->own_answers(), 1000U);
}

}  // namespace
}  // namespace evfs
