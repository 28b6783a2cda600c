// Messages between pollers, and which poller has which inode.
#include <gtest/gtest.h>

#include <semaphore>
#include <string>
#include <thread>

#include "evfs/base/per_poller.h"
#include "evfs/shm/sharding.h"

namespace evfs {
namespace {

class MessagesTest : public testing::Test {
 protected:
  // One turn of the poller, which begins with `work`.
  void Turn(PollerId poller, const std::function<void()>& work = [] {}) {
    Mailbox::Become(&(*group_)[poller]);
    work();
    Mailbox::current()->Deliver();
    RunScheduled();
    Mailbox::current()->Send();
  }
  void Say(PollerId to, char letter) {
    TellLater(to, [this, letter] { heard_ += letter; });
  }

  const std::unique_ptr<Mailbox::Group> group_ = Mailbox::MakeGroup(3);
  std::string heard_;
};

TEST_F(MessagesTest, ToOneselfIsAPlainCall) {
  Turn(1, [this] {
    Say(1, 'a');
    EXPECT_EQ(heard_, "a");
  });
}

TEST_F(MessagesTest, APausedSenderWaitsAndKeepsItsOrder) {
  Turn(1, [this] {
    Say(0, 'a');
    Tell(0, [] { Mailbox::current()->Pause(1); });
    Say(0, 'b');
  });
  Turn(2, [this] {
    Say(0, 'x');
    Tell(0, [] { Mailbox::current()->Resume(); });
  });
  Turn(1, [this] { Say(0, 'c'); });
  Turn(0);
  EXPECT_EQ(heard_, "ax");
  Turn(0);
  EXPECT_EQ(heard_, "axbc");
}

TEST_F(MessagesTest, OnlyAnUrgentOneOrManyWakeTheReceiver) {
  int wakes = 0;
  group_->front().SetWaker([&wakes] { ++wakes; });
  group_->front().AnnounceSleep();
  Turn(1, [this] { Say(0, 'a'); });
  EXPECT_EQ(wakes, 0);
  Turn(1, [] { Tell(0, [] {}); });
  Turn(1, [] { Tell(0, [] {}); });
  EXPECT_EQ(wakes, 1);

  group_->front().AnnounceSleep();
  for (int count = 0; count < 5000; ++count) Turn(1, [this] { Say(0, 'a'); });
  EXPECT_EQ(wakes, 2);
}

TEST_F(MessagesTest, AReplicaIsCurrentForTheMessageThatFollows) {
  std::optional<Replicated<int>> table;
  int seen = 0;
  Turn(0, [&] {
    table.emplace().Set(5, 42);
    Tell(2, [&] { seen = (*table)[5] + (*table)[9]; });
  });
  Turn(2);
  EXPECT_EQ(seen, 42);
}

Task<> CountOnTheNext(int rounds, int& count, std::atomic<int>& finished) {
  for (int round = 1; round <= rounds; ++round) {
    const int counted =
        co_await Ask((ThisPoller() + 1) % 3, [&count] { return Finished(++count); });
    EXPECT_EQ(counted, round);
  }
  ++finished;
}

// No sleep here has a timeout.
TEST_F(MessagesTest, ThreadsThatSleepAnswerEveryQuestion) {
  constexpr int kRounds = 20'000;
  std::array<int, 3> counts{};
  std::atomic<int> finished = 0;
  std::deque<std::counting_semaphore<>> bells;
  for (Mailbox& mailbox : *group_) {
    mailbox.SetWaker([&bell = bells.emplace_back(0)] { bell.release(); });
  }
  const auto run = [&](PollerId id) {
    Mailbox& mailbox = (*group_)[id];
    Turn(id, [&] { Detach(CountOnTheNext(kRounds, counts[id], finished)); });
    while (finished < 3) {
      mailbox.AnnounceSleep();
      if (!mailbox.Deliver().any) bells[id].acquire();
      mailbox.AnnounceAwake();
      Turn(id);
    }
    for (auto& bell : bells) bell.release();
  };
  std::array threads{std::thread(run, 0), std::thread(run, 1), std::thread(run, 2)};
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(counts, (std::array{kRounds, kRounds, kRounds}));
}

TEST(ShardingTest, LanesGoRoundAndIndexesLeadBack) {
  for (uint32_t pollers = 1; pollers <= kMaxPollers; ++pollers) {
    const shm::Sharding sharding(pollers);
    for (const uint32_t first : {0U, 16'000'000U}) {
      for (uint32_t inode = first; inode < first + 3 * shm::kLanes; ++inode) {
        ASSERT_EQ(sharding.OwnerOf(inode), shm::LaneOf(inode) % pollers) << pollers;
        ASSERT_EQ(sharding.InodeAt(sharding.OwnerOf(inode), sharding.IndexOf(inode)), inode);
      }
    }
  }
}

}  // namespace
}  // namespace evfs
