#include "evfs/engine/spin_credit.h"

#include <gtest/gtest.h>

namespace evfs::engine {
namespace {

class SpinCreditTest : public testing::Test {
 protected:
  // Gives the spin after the last.
  int64_t Call(int count, int64_t gap_ns, int64_t service_ns = kMicrosecondNs) {
    while (count-- > 0) {
      calls_.NoteCall(now_ns_ += gap_ns);
      calls_.NoteAnswers(1, now_ns_ += service_ns);
    }
    return calls_.ns();
  }
  // Gives whether the poller spins after it.
  bool WakeFor(int64_t bytes, int64_t slept_ns) {
    stream_.NoteWrites(bytes, slept_ns, now_ns_ += slept_ns);
    return stream_.Lasts(now_ns_);
  }

  int64_t now_ns_ = kSecondNs;
  CallCredit calls_;
  StreamCredit stream_;
};

TEST_F(SpinCreditTest, ALongRowEarnsTheLongestSpinThoughItsCallsMeetASleepingPoller) {
  EXPECT_EQ(Call(100, kMillisecondNs), kLongestSpinNs);
}

TEST_F(SpinCreditTest, AWaitForTheDeviceDoesNotEndARow) {
  EXPECT_EQ(Call(100, kMicrosecondNs, 10 * kMillisecondNs), kLongestSpinNs);
}

TEST_F(SpinCreditTest, ShortRowsEarnLittleHoweverManyThereAre) {
  Call(100, kMicrosecondNs);
  for (int row = 0; row < 100; ++row) {
    Call(1, 3 * kMillisecondNs);
    ASSERT_LT(Call(4, kMicrosecondNs), kLongestSpinNs / 4);
  }
}

TEST_F(SpinCreditTest, OnlyAQuickStreamEarnsASpinThoughBothWakeThePollerWithAsMuch) {
  for (int wake = 0; wake < 10; ++wake) ASSERT_FALSE(WakeFor(256 * kKiB, 2 * kMillisecondNs));
  EXPECT_TRUE(WakeFor(256 * kKiB, 200 * kMicrosecondNs));
  EXPECT_FALSE(stream_.Lasts(now_ns_ + 100 * kMicrosecondNs));
}

}  // namespace
}  // namespace evfs::engine
