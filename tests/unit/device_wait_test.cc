// How EvFS chooses to wait for a drive.
#include <gtest/gtest.h>

#include <fstream>

#include "evfs/base/quicker_way.h"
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

class DeviceWaitTest : public FolderTest {
 protected:
  // Of these durable writes, all at once after a plain one: how many the thread has waited for.
  long Waits(bool may_wait, size_t plain_bytes, size_t writes) {
    UniqueFd file(open(BlankFile(std::to_string(++files_)).c_str(), O_RDWR | O_CLOEXEC));
    const std::unique_ptr<Device> device =
        std::move(*MakeFileDevice(std::move(file), kMinDeviceBytes));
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

}  // namespace
}  // namespace evfs
