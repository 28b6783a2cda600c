// How EvFS chooses to wait for a drive.
#include <gtest/gtest.h>

#include <fstream>
#include <thread>

#include "evfs/base/quicker_way.h"
#include "evfs/base/yield_pace.h"
#include "evfs/bdev/file_device.h"
#include "tests/sim/shared_disk.h"
#include "tests/unit/device_fixture.h"

namespace evfs {
namespace {

TEST(QuickerWayTest, ItKeepsToTheQuickerAndNoticesAChange) {
  QuickerWay way;
  const auto seconds_of_1000 = [&](int64_t first_cost, int64_t second_cost) {
    int seconds = 0;
    for (int count = 0; count < 1000; ++count) {
      const bool second = way.TakeSecond();
      const int64_t stall = count % 100 == 99 ? 100'000 : 0;
      way.Note(second, (second ? second_cost : first_cost) + stall);
      seconds += second ? 1 : 0;
    }
    return seconds;
  };
  EXPECT_GT(seconds_of_1000(4000, 1100), 970);
  EXPECT_LT(seconds_of_1000(900, 1100), 100);
  EXPECT_GT(seconds_of_1000(4000, 1100), 950);
}

TEST(YieldPaceTest, OnlyAThreadThatNobodyRelievesSpinsBetweenYields) {
  YieldPace pace;
  pace.Note(1000, 1300);
  EXPECT_FALSE(pace.due(2000));
  EXPECT_TRUE(pace.due(5000));
  pace.Note(5000, 9000);
  EXPECT_TRUE(pace.due(9000));
  EXPECT_TRUE(pace.pays(9000));
}

TEST(YieldPaceTest, ItLosesLittleToABusyThreadAndNoticesItsEnd) {
  YieldPace pace;
  int64_t lost_ns = 0;
  for (int64_t now_ns = 0; now_ns < kSecondNs; now_ns += 100 * kMicrosecondNs) {
    if (!pace.pays(now_ns)) continue;
    pace.Note(now_ns, now_ns + 4 * kMillisecondNs);
    lost_ns += 4 * kMillisecondNs;
  }
  EXPECT_LT(lost_ns, kSecondNs / 20);
  // The process may have been stopped.
  pace.Note(kSecondNs, 100 * kSecondNs);
  EXPECT_TRUE(pace.pays(101 * kSecondNs));
}

class DeviceWaitTest : public FolderTest {
 protected:
  std::unique_ptr<Device> NewDevice() {
    UniqueFd file(open(BlankFile(std::to_string(++files_)).c_str(), O_RDWR | O_CLOEXEC));
    return std::move(*MakeFileDevice(std::move(file), kMinDeviceBytes));
  }

  // The same as Waits(), for writes that come one by one and each take 2 ms.
  static long SlowWaits(Device& device, bool may_wait, int writes) {
    const PageBuffer page(kPageBytes);
    const iovec one = page.as_iovec();
    device.SetMayWait(may_wait);
    const long before = WriteCalls();
    for (int count = 0; count < writes; ++count) {
      const Outcome outcome = Launch(device.WriteDurably(0, {&one, 1}));
      RunScheduled();
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      while (RunScheduled() || device.in_flight() != 0) device.Poll();
      EXPECT_TRUE(IsOk(outcome->value_or(Status(EIO))));
    }
    return WriteCalls() - before;
  }

  // Of these durable writes, all at once after a plain one: how many the thread has waited for.
  long Waits(bool may_wait, size_t plain_bytes, size_t writes) {
    const std::unique_ptr<Device> device = NewDevice();
    const auto finish = [&](const std::vector<Outcome>& outcomes) {
      while (RunScheduled() || device->in_flight() != 0) device->Poll();
      for (const Outcome& each : outcomes) EXPECT_TRUE(IsOk(each->value_or(Status(EIO))));
    };
    const PageBuffer pages(plain_bytes);
    const iovec all = pages.as_iovec();
    const iovec one = {pages.data(), kPageBytes};
    finish({Launch(device->Write(0, {&all, 1}))});
    device->SetMayWait(may_wait);
    const long before = WriteCalls();
    std::vector<Outcome> outcomes(writes);
    for (Outcome& each : outcomes) each = Launch(device->WriteDurably(0, {&one, 1}));
    finish(outcomes);
    return WriteCalls() - before;
  }

  // Requests in a queue do not count. -1 if the kernel keeps no count.
  static long WriteCalls() {
    std::ifstream counts("/proc/thread-self/io");
    long count = 0;
    for (std::string name; counts >> name >> count;) {
      if (name == "syscw:") return count;
    }
    return -1;
  }

  int files_ = 0;
};

TEST_F(DeviceWaitTest, OnlyALoneRequestThatFlushesLittleHoldsThePoller) {
  if (WriteCalls() < 0) GTEST_SKIP() << "needs a kernel that counts each thread's I/O";
  EXPECT_EQ(Waits(true, kPageBytes, 1), 1);
  EXPECT_EQ(Waits(false, kPageBytes, 1), 0);
  EXPECT_EQ(Waits(true, kPageBytes, 2), 0);
  EXPECT_EQ(Waits(true, kMiB, 1), 0);
}

TEST_F(DeviceWaitTest, ASlowQueueIsNoSlowDeviceAndASlowDeviceGetsAnotherChance) {
  if (WriteCalls() < 0) GTEST_SKIP() << "needs a kernel that counts each thread's I/O";
  const std::unique_ptr<Device> device = NewDevice();
  EXPECT_EQ(SlowWaits(*device, false, 5), 0);
  EXPECT_EQ(SlowWaits(*device, true, 1), 1);
  EXPECT_EQ(SlowWaits(*device, true, 32), 2);
}

}  // namespace
}  // namespace evfs
