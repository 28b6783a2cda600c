// Several programs on one engine, some of which stop, die or write garbage.
#include <dirent.h>
#include <fcntl.h>

#include "evfs/fs/data/cached_writes.h"
#include "tests/sim/crash/power_cuts.h"
#include "tests/sim/garbage.h"
#include "tests/support/effort.h"
#include "tests/unit/engine_fixture.h"

namespace evfs {
namespace {

using shm::CallKind;
using shm::NodeId;
using SessionTest = AnyPollersTest;

TEST_P(SessionTest, WritesFromSeveralRingsApplyInTheOrderOfTheCalls) {
  const NodeId file = MakeFile("file", ".");
  SimClient other(*engine_);
  ASSERT_TRUE(IsOk(other.Write(file, fs::Write::kAppend, ".")));
  std::string expected = "..";
  std::minstd_rand random(test::Seed());
  for (int count = 0; count < 500; ++count) {
    const std::string text = std::to_string(count);
    ASSERT_TRUE(IsOk((random() % 2 ? other : *client_).Write(file, fs::Write::kAppend, text)));
    expected += text;
  }
  EXPECT_EQ(ReadFile("file"), expected);
}

// A thread waits for that before it reuses a ring that a signal handler has jumped out of.
TEST_P(SessionTest, ARingEmptiesThoughAnothersWriteIsChainedBehindItsLast) {
  const NodeId file = MakeFile("file", Noise(kPageBytes));
  Boot(Stop());
  SimClient other(*engine_);
  ASSERT_TRUE(IsOk(client_->Write(file, 1, "a")));
  ASSERT_TRUE(IsOk(other.Write(file, 2, "b")));
  engine_->Settle();
  ASSERT_EQ(counters().chained_events, 2U);
  EXPECT_EQ(client_->ring().head, client_->ring().tail);
  EXPECT_EQ(other.ring().head, other.ring().tail);
}

TEST_P(SessionTest, WhatADeadProgramWroteIsKept) {
  const NodeId file = MakeFile("file", "before");
  engine_->Settle();
  ASSERT_TRUE(IsOk(SimClient(*engine_).Write(file, 0, "BEF")));
  EXPECT_EQ(ReadFile("file"), "BEFore");
}

TEST_P(SessionTest, ATicketThatIsNeverUsedHoldsNobodyUp) {
  const NodeId file = MakeFile("file", "a");
  engine_->volume().commons.counters[shm::LaneOf(file.inode)].Begin();
  ASSERT_TRUE(IsOk(client_->Write(file, 1, "b")));
  EXPECT_EQ(ReadFile("file"), "ab");
  EXPECT_TRUE(client_->reader().IsCurrent(file.inode));
}

TEST_P(SessionTest, GarbageHarmsNeitherTheVolumeNorOtherPrograms) {
  constexpr int kPrograms = 20;
  const SimImage empty = Stop();
  uint64_t calls = 0;
  uint64_t seed = test::Seed();
  for (int run = 0; run < 15 * test::Effort(); ++run) {
    Boot(empty);
    for (int program = 0; program < kPrograms; ++program, ++seed) {
      SCOPED_TRACE(fmt::format("seed {}", seed));
      const NodeId file = MakeFile(fmt::format("file-{}", seed));
      client_->Hold(file);
      SendGarbage(*engine_, Noise(4096, seed));
      const Status written = client_->Write(file, 0, "mine");
      // Garbage may spell a valid call that takes all the space.
      if (written.code() == ENOSPC) break;
      ASSERT_TRUE(IsOk(written));
      ASSERT_EQ(*client_->Read(file, 0, 4), "mine");
    }
    calls += counters().calls;
    // Garbage may spell an append past the largest size, which the next sync reports.
    const Status synced = client_->Do(SimClient::On(shm::kRoot, CallKind::kSyncVolume));
    ASSERT_TRUE(synced.ok() || synced.code() == EFBIG) << "seed " << seed;
    SimEngine stopped(Builtin(), Stop());
    ASSERT_EQ(stopped.Check(false)->problems, std::vector<std::string>()) << "seed " << seed;
  }
  EXPECT_GT(calls, 2000U) << "the garbage got no further than the first check";
}

TEST_P(SessionTest, AListingShowsEachNameThatStaysExactlyOnce) {
  for (int number = 0; number < 600; ++number) MakeFile(fmt::format("{}", number));
  std::map<std::string, int> seen;
  uint64_t position = 0;
  for (int round = 0;; ++round) {
    const shm::Reply reply =
        *client_->Ask(SimClient::On(shm::kRoot, CallKind::kList, position, 256));
    if (reply.value == 0) break;
    position = reply.second;
    for (size_t at = 0; at < reply.value;) {
      const auto* entry = reinterpret_cast<const dirent64*>(client_->buffer() + at);
      ++seen[entry->d_name];
      at += entry->d_reclen;
    }
    std::ignore = client_->Unlink(fmt::format("{}", 599 - 10 * round));
    MakeFile(fmt::format("new{}", round));
  }
  for (int number = 0; number < 600; ++number) {
    if (number % 10 == 9) continue;
    EXPECT_EQ(seen[std::to_string(number)], 1) << number;
  }
}

TEST_P(SessionTest, ALockPassesOnWhenItsHolderDiesAndDeadlocksAreRefused) {
  const NodeId file = MakeFile("file");
  const auto lock = [file](uint64_t byte, uint32_t flags) {
    SimClient::Call call = SimClient::On(file, CallKind::kLock, byte, 1, F_WRLCK);
    call.call.flags = flags;
    return call;
  };
  ASSERT_TRUE(IsOk(client_->Do(lock(0, 0))));
  const std::atomic<uint32_t>& bell = client_->session().shared.lock_bell(0);
  {
    SimClient other(*engine_);
    ASSERT_TRUE(IsOk(other.Do(lock(1, 0))));
    EXPECT_EQ(client_->Do(lock(1, shm::kCallWait)).code(), EAGAIN);
    EXPECT_EQ(other.Do(lock(0, shm::kCallWait)).code(), EDEADLK);
    EXPECT_EQ(bell, 0);
    // The first has not asked again, so it waits no longer.
    engine_->Wait(4 * shm::kLockRetryNs);
    EXPECT_EQ(other.Do(lock(0, shm::kCallWait)).code(), EAGAIN);
  }
  engine_->Settle();
  EXPECT_EQ(bell, 1);
  EXPECT_TRUE(IsOk(client_->Do(lock(1, shm::kCallWait))));
}

// No time passes here, so no commit is the timer's.
TEST_P(SessionTest, RemovingOrRenamingASyncedFileCommitsAtOnce) {
  const auto await_commit = [this] {
    engine_->StepUntil([this] { return !engine_->volume().journal.committing(); });
  };
  for (const char* name : {"removed", "renamed", "replaced"}) {
    ASSERT_TRUE(IsOk(client_->Sync(MakeFile(name, name))));
  }
  const uint64_t commits = counters().commits;
  MakeFile("scratch", "scratch");
  ASSERT_TRUE(IsOk(client_->Rename("scratch", "temporary")));
  ASSERT_TRUE(IsOk(client_->Unlink("temporary")));
  await_commit();
  EXPECT_EQ(counters().commits, commits) << "a file that was never synced costs no commit";

  ASSERT_TRUE(IsOk(client_->Unlink("removed")));
  await_commit();
  CutPower();
  EXPECT_EQ(ReadFile("removed"), "(missing)");
  ASSERT_TRUE(IsOk(client_->Rename("renamed", "moved")));
  await_commit();
  CutPower();
  EXPECT_EQ(ReadFile("moved"), "renamed");
  MakeFile("new", "new");
  ASSERT_TRUE(IsOk(client_->Rename("new", "replaced")));
  await_commit();
  CutPower();
  EXPECT_EQ(ReadFile("replaced"), "new");
}

TEST_P(SessionTest, AnUnlockComesBeforeTheCallsThatFollowIt) {
  const NodeId file = MakeFile("file");
  // Its ring is scanned second.
  SimClient holder(*engine_);
  ASSERT_TRUE(IsOk(holder.Do(SimClient::On(file, CallKind::kLock, 0, 1, F_WRLCK))));
  holder.Submit(SimClient::On(file, CallKind::kLock, 0, 1, F_UNLCK));
  EXPECT_TRUE(IsOk(client_->Do(SimClient::On(file, CallKind::kLock, 0, 1, F_WRLCK))));
}

TEST_P(SessionTest, AnUnlockCountsEvenIfItsSenderEndsAtOnce) {
  SimClient::Call call = SimClient::On(MakeFile("file"), CallKind::kLock, 0, 0, F_WRLCK);
  call.call.flags = shm::kCallFlock;
  shm::Reference& reference =
      client_->session().shared.references[client_->Hold(call.descriptor.node)];
  ASSERT_TRUE(IsOk(client_->Do(SimClient::On({}, CallKind::kAssignDescriptions, 0, 1))));
  call.descriptor.description = reference.description;
  ASSERT_TRUE(IsOk(client_->Do(call)));
  call.call.mode = F_UNLCK;
  SimClient(*engine_).Submit(call);
  engine_->Settle();
  EXPECT_TRUE(engine_->sessions().locks().empty());
}

TEST_P(SessionTest, DescriptionsOfDeadProgramsAreReused) {
  constexpr uint32_t kEach = 1000;
  uint32_t highest = 0;
  for (int program = 0; program < 50; ++program) {
    SimClient client(*engine_);
    shm::SessionMemory& shared = client.session().shared;
    shm::SessionMemory::Raise(shared.reference_count, kEach);
    ASSERT_TRUE(IsOk(client.Do(SimClient::On({}, CallKind::kAssignDescriptions, 0, kEach))));
    std::set<uint32_t> granted;
    for (uint32_t index = 0; index < kEach; ++index)
      granted.insert(shared.references[index].description);
    ASSERT_EQ(granted.size(), kEach);
    highest = std::max(highest, *granted.rbegin());
  }
  EXPECT_LT(highest, 5 * kEach);
}

INSTANTIATE_FOR_POLLERS(SessionTest);

}  // namespace
}  // namespace evfs
