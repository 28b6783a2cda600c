// The fixture of the end-to-end tests.
//
//   class ShellTest : public VolumeTest {};
//   EVFS_TEST_EACH_DRIVER(ShellTest);
//
//   TEST_P(ShellTest, Redirects) {
//     EXPECT_TRUE(Prints(Shell("echo a > $EVFS_MOUNT/f; cat $EVFS_MOUNT/f"), "a\n"));
//   }
#pragma once

#include <gtest/gtest.h>

#include <string>

#include "tests/support/effort.h"
#include "tests/support/process.h"
#include "tests/support/sandbox.h"

namespace evfs::test {

bool HaveSpdk();

testing::AssertionResult Succeeds(const Outcome& outcome);
// Succeeds, with exactly `out` on standard output.
testing::AssertionResult Prints(const Outcome& outcome, const std::string& out);
// Succeeds, with all of `phrases` somewhere in its output.
testing::AssertionResult Mentions(const Outcome& outcome, const Arguments& phrases);
// Exits by itself with a failure, and one line on standard error that has all of `phrases`.
testing::AssertionResult Refuses(const Outcome& outcome, const Arguments& phrases);

// A sandbox with an empty 1 GiB volume and no engine yet. The parameter is the driver. The test
// also fails if its engine does not stop cleanly, if fsck then finds a problem, or if anything
// reached the kernel at the mount.
class VolumeTest : public testing::TestWithParam<std::string>, public Sandbox {
 protected:
  VolumeTest() : Sandbox(GetParam()) {}

  void SetUp() override;
  void TearDown() override;

  const std::string& driver() const { return GetParam(); }

  bool expect_sound_volume_ = true;

 private:
  const Environment usual_environment_ = environment();
};

}  // namespace evfs::test

// Runs the suite's tests once for each driver. Those of a driver that is not built are skipped.
#define EVFS_TEST_EACH_DRIVER(suite)                                    \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values("builtin", "spdk"), \
                           [](const auto& driver) { return driver.param; })
