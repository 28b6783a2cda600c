// The crash tests are only as good as the device under them.
#include <set>

#include "tests/unit/store_fixture.h"

namespace evfs {
namespace {

class SimDeviceTest : public testing::Test {
 protected:
  Status Run(Task<Status> task) {
    return RunTask(*SteppedDriver("builtin"), device_, std::move(task));
  }

  Status Write(uint64_t page, char value) {
    const PageBuffer bytes(kPageBytes);
    std::memset(bytes.data(), value, bytes.size());
    const iovec buffer = bytes.as_iovec();
    return Run(device_.Write(page * kPageBytes, {&buffer, 1}));
  }

  // The first byte of each `unit_bytes` of a page.
  static std::string Sample(const SimImage& image, uint64_t page, size_t unit_bytes = kPageBytes) {
    SimImage::Page bytes;
    image.Read(page * kPageBytes, bytes);
    std::string sample;
    for (size_t at = 0; at < kPageBytes; at += unit_bytes) sample += static_cast<char>(bytes[at]);
    return sample;
  }

  std::set<std::string> OutcomesOfTwoPages() const {
    std::set<std::string> outcomes;
    for (uint64_t seed = 0; seed < 200; ++seed) {
      const SimImage image = device_.CrashImage(seed);
      outcomes.insert(Sample(image, 0) + Sample(image, 1));
    }
    return outcomes;
  }

  void SetUp() override {
    ASSERT_TRUE(Write(0, 'o').ok() && Write(1, 'o').ok() && Run(device_.Flush()).ok());
    ASSERT_TRUE(Write(0, 'n').ok() && Write(1, 'n').ok());
  }

  SimDevice device_{kMiB, 1};
};

TEST_F(SimDeviceTest, DropsAndReordersUntilAFlush) {
  EXPECT_EQ(OutcomesOfTwoPages(), (std::set<std::string>{"oo", "on", "no", "nn"}));
  ASSERT_TRUE(Run(device_.Flush()).ok());
  EXPECT_EQ(OutcomesOfTwoPages(), std::set<std::string>{"nn"});
}

TEST_F(SimDeviceTest, TearsAtTheUnitAskedFor) {
  for (const size_t unit_bytes : {512, 8}) {
    std::set<size_t> cuts_within_sectors;
    for (uint64_t seed = 0; seed < 200; ++seed) {
      const std::string bytes = Sample(device_.CrashImage(seed, unit_bytes), 0, 1);
      for (size_t at = 1; at < bytes.size(); ++at) {
        if (bytes[at] != bytes[at - 1]) cuts_within_sectors.insert(at % 512);
      }
    }
    EXPECT_EQ(cuts_within_sectors.size(), 512 / unit_bytes);
  }
}

TEST_F(SimDeviceTest, AnIgnoredFlushSavesNothing) {
  device_.hooks().ignore_flush = [](const SimRequest&) { return true; };
  ASSERT_TRUE(Run(device_.Flush()).ok());
  EXPECT_EQ(OutcomesOfTwoPages().size(), 4);
}

TEST_F(SimDeviceTest, WhatAFailedFlushMissedStaysAtRisk) {
  device_.hooks().fail = [](const SimRequest& request) { return request.index == 1; };
  EXPECT_EQ(Run(device_.Flush()).code(), EIO);
  ASSERT_TRUE(Run(device_.Flush()).ok());
  EXPECT_EQ(OutcomesOfTwoPages().size(), 4);
}

}  // namespace
}  // namespace evfs
