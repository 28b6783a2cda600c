#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <string>

#include "evfs/base/result.h"
#include "evfs/blob/drivers.h"
#include "tests/sim/run_task.h"

namespace evfs {

// Runs a suite under each driver, and skips the one that is not built.
class DriverTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (std::ranges::count(BuiltDrivers(), GetParam()) == 0) {
      GTEST_SKIP() << "the " << GetParam() << " driver is not built";
    }
  }
  static Driver& driver() { return *SteppedDriver(GetParam()); }
};

inline testing::AssertionResult IsOk(const Status& status) {
  if (status.ok()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << status.message();
}

}  // namespace evfs

#define INSTANTIATE_FOR_DRIVERS(suite)                                         \
  INSTANTIATE_TEST_SUITE_P(Drivers, suite, testing::Values("builtin", "spdk"), \
                           [](const auto& about) { return about.param; })
