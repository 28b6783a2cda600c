#include "evfs/engine/follower.h"

#include <gtest/gtest.h>

namespace evfs::engine {
namespace {

// The test's own thread stands in for the poller.
class FollowerTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(sched_getaffinity(0, sizeof(all_), &all_), 0);
    if (CPU_COUNT(&all_) < 2) GTEST_SKIP() << "needs two processors";
    while (!CPU_ISSET(caller_cpu_, &all_)) ++caller_cpu_;
  }
  void TearDown() override { sched_setaffinity(0, sizeof(all_), &all_); }

  // Calls come `gap_ns` apart, from that many threads in turn. Gives the processor that the poller
  // is then pinned to, or -1.
  int After(Rounds::Answers answers, int64_t gap_ns, size_t threads = 1, size_t calls = 100) {
    answers.count = 1;
    for (size_t call = 0; call < calls; ++call) {
      const Rounds::Work work = {
          .calls = 1, .caller = &callers_.at(call % threads), .caller_cpu = caller_cpu_};
      follower_.Note(work, answers, now_ns_ += gap_ns);
      follower_.Follow();
    }
    cpu_set_t set;
    EXPECT_EQ(sched_getaffinity(0, sizeof(set), &set), 0);
    return CPU_COUNT(&set) == 1 ? sched_getcpu() : -1;
  }

  cpu_set_t all_{};
  int caller_cpu_ = 0;
  cpu_set_t far_{};
  Follower follower_{far_};
  std::array<char, 2> callers_{};
  int64_t now_ns_ = 0;
};

TEST_F(FollowerTest, ItJoinsOnlyALoneThreadThatPausesOrWaitsForTheDevice) {
  constexpr int64_t kQuickNs = 50 * kMicrosecondNs;
  EXPECT_EQ(After({.waited = true}, kQuickNs), caller_cpu_);
  EXPECT_TRUE(follower_.takes_turns());
  EXPECT_EQ(After({}, kQuickNs), -1);
  EXPECT_EQ(After({.waited = true}, kQuickNs, 2), -1);
  EXPECT_FALSE(follower_.takes_turns());
  EXPECT_EQ(After({}, 3 * kMillisecondNs), caller_cpu_);
  EXPECT_FALSE(follower_.takes_turns());
}

TEST_F(FollowerTest, ItServesWaitsWithoutPauseWhereTheDriveInterrupts) {
  CPU_SET(caller_cpu_, &far_);
  const int cpu = After({.waited = true}, 50 * kMicrosecondNs);
  EXPECT_NE(cpu, caller_cpu_);
  EXPECT_GE(cpu, 0);
  EXPECT_TRUE(follower_.takes_turns());
  EXPECT_EQ(After({.waited = true}, 3 * kMillisecondNs), caller_cpu_);
  far_ = all_;
  EXPECT_EQ(After({.waited = true}, 50 * kMicrosecondNs), caller_cpu_);
}

TEST_F(FollowerTest, AQuickCallBetweenWaitsDoesNotMoveIt) {
  constexpr int64_t kQuickNs = 50 * kMicrosecondNs;
  CPU_SET(caller_cpu_, &far_);
  const int cpu = After({.waited = true}, kQuickNs);
  ASSERT_NE(cpu, caller_cpu_);
  EXPECT_EQ(After({}, kQuickNs, 1, 2), cpu);
  EXPECT_TRUE(follower_.takes_turns());
}

}  // namespace
}  // namespace evfs::engine
