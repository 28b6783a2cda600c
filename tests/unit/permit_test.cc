// Locks that a program takes and drops by itself.
#include <fcntl.h>

#include <random>

#include "tests/unit/engine_fixture.h"

namespace evfs {
namespace {

using shm::CallKind;

class PermitTest : public EngineTest {
 protected:
  void SetUp() override {
    EngineTest::SetUp();
    file_ = MakeFile("file");
  }

  bool TryAlone(SimClient& client, uint32_t type, Range range) {
    return client.session().shared.permits.TrySet(file_, shm::LockKind::kProcess, 0, type,
                                                  range.begin, range.end);
  }
  SimClient::Call LockCall(uint32_t type, Range range, CallKind kind = CallKind::kLock) {
    return SimClient::On(file_, kind, range.begin, range.size(), type);
  }
  int Ask(SimClient& client, uint32_t type, Range range) {
    return client.Do(LockCall(type, range)).code();
  }

  shm::NodeId file_;
};

TEST_F(PermitTest, ALockThatWasTakenOnceNeedsNoEngine) {
  EXPECT_FALSE(TryAlone(*client_, F_WRLCK, {10, 20}));
  ASSERT_EQ(Ask(*client_, F_WRLCK, {10, 20}), 0);
  ASSERT_EQ(Ask(*client_, F_RDLCK, {30, 31}), 0);
  EXPECT_TRUE(TryAlone(*client_, F_RDLCK, {10, 20}));
  EXPECT_FALSE(TryAlone(*client_, F_UNLCK, {10, 15})) << "it would split a lock";
  EXPECT_TRUE(TryAlone(*client_, F_UNLCK, {0, UINT64_MAX}));
  EXPECT_TRUE(TryAlone(*client_, F_WRLCK, {10, 20}));
  EXPECT_FALSE(TryAlone(*client_, F_WRLCK, {30, 31})) << "that permit is for reading";
}

TEST_F(PermitTest, ReadersShareARangeAndAWriterRecallsTheirPermits) {
  SimClient reader(*engine_);
  SimClient writer(*engine_);
  for (SimClient* client : {&*client_, &reader}) ASSERT_EQ(Ask(*client, F_RDLCK, {0, 1}), 0);
  for (SimClient* client : {&*client_, &reader}) ASSERT_TRUE(TryAlone(*client, F_UNLCK, {0, 1}));
  ASSERT_TRUE(TryAlone(reader, F_RDLCK, {0, 1}));
  EXPECT_EQ(Ask(writer, F_WRLCK, {0, 5}), EAGAIN);
  EXPECT_FALSE(TryAlone(reader, F_UNLCK, {0, 1}));
  ASSERT_EQ(Ask(reader, F_UNLCK, {0, 1}), 0);
  EXPECT_EQ(Ask(writer, F_WRLCK, {0, 5}), 0);
  EXPECT_FALSE(TryAlone(*client_, F_RDLCK, {0, 1}));
}

TEST_F(PermitTest, NoneIsUsedWhileAnUnlockIsOnItsWay) {
  ASSERT_EQ(Ask(*client_, F_WRLCK, {0, 10}), 0);
  SimClient::Call unlock = LockCall(F_UNLCK, {0, 5});
  unlock.call.flags = shm::kCallNoReply;
  ++client_->session().shared.permits.unlocks_sent;
  client_->Submit(unlock);
  EXPECT_FALSE(TryAlone(*client_, F_WRLCK, {0, 10}));
  ASSERT_EQ(Ask(*client_, F_WRLCK, {0, 10}), 0);
  EXPECT_TRUE(TryAlone(*client_, F_UNLCK, {0, 10}));
}

TEST_F(PermitTest, AProgramCannotForgeAStrongerLock) {
  SimClient other(*engine_);
  ASSERT_EQ(Ask(other, F_RDLCK, {0, 1}), 0);
  other.session().shared.permits.SetFor(file_, 0).state = UINT64_MAX;
  EXPECT_EQ(Ask(*client_, F_WRLCK, {1, 2}), 0);
  EXPECT_EQ(Ask(*client_, F_WRLCK, {0, 1}), EAGAIN);
  EXPECT_EQ(Ask(*client_, F_RDLCK, {0, 1}), 0);
}

TEST_F(PermitTest, RandomLocksOfThreeProgramsAgreeWithATable) {
  constexpr uint64_t kBytes = 24;
  std::array<std::optional<SimClient>, 3> clients;
  std::array<std::array<uint32_t, kBytes>, 3> truth;
  std::minstd_rand random(test::Seed());
  int alone = 0;
  for (int step = 0; step < 30'000 * test::Effort(); ++step) {
    for (size_t index = 0; index < clients.size(); ++index) {
      if (clients[index] && random() % 2000 != 0) continue;
      clients[index].emplace(*engine_);
      truth[index].fill(F_UNLCK);
    }
    const size_t who = random() % 8 != 0 ? 0 : random() % 3;
    const uint32_t type = std::array{F_RDLCK, F_WRLCK, F_UNLCK, F_UNLCK}[random() % 4];
    const uint64_t begin = 2 * (random() % (kBytes / 2));
    const Range range{begin, begin + (random() % 10 != 0 ? 2 : 1 + random() % (kBytes - begin))};
    bool blocked = false;
    for (size_t other = 0; other < clients.size() && type != F_UNLCK; ++other) {
      for (uint64_t byte = range.begin; byte < range.end && other != who; ++byte) {
        blocked |=
            truth[other][byte] == F_WRLCK || (truth[other][byte] == F_RDLCK && type == F_WRLCK);
      }
    }
    if (type != F_UNLCK && random() % 20 == 0) {
      const auto found = clients[who]->Ask(LockCall(type, range, CallKind::kTestLock));
      ASSERT_EQ(found->value != F_UNLCK, blocked) << "step " << step;
      continue;
    }
    const bool permitted = TryAlone(*clients[who], type, range);
    alone += permitted;
    ASSERT_EQ(permitted ? 0 : Ask(*clients[who], type, range), blocked ? EAGAIN : 0)
        << "step " << step;
    if (!blocked) std::fill_n(&truth[who][range.begin], range.size(), type);
  }
  EXPECT_GT(alone, 3000);
}

}  // namespace
}  // namespace evfs
