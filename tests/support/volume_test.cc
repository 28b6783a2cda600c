#include "tests/support/volume_test.h"

#include <unistd.h>

#include <iostream>

namespace evfs::test {
namespace {

testing::AssertionResult HasPhrases(const Outcome& outcome, const Arguments& phrases) {
  for (const std::string& phrase : phrases) {
    if ((outcome.out + outcome.err).find(phrase) == std::string::npos) {
      return testing::AssertionFailure() << "expected \"" << phrase << "\", got " << outcome;
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace

bool HaveSpdk() {
#ifdef EVFS_HAVE_SPDK
  return true;
#else
  return false;
#endif
}

testing::AssertionResult Succeeds(const Outcome& outcome) {
  return testing::AssertionResult(outcome.ok()) << outcome;
}

testing::AssertionResult Prints(const Outcome& outcome, const std::string& out) {
  return testing::AssertionResult(outcome.ok() && outcome.out == out)
         << outcome << "--- expected stdout\n"
         << out;
}

testing::AssertionResult Refuses(const Outcome& outcome, const Arguments& phrases) {
  if (outcome.status == 0 || outcome.status >= 128) {
    return testing::AssertionFailure() << "expected an orderly failure, got " << outcome;
  }
  if (!outcome.err.starts_with("evfs: ") || outcome.err.find('\n') != outcome.err.size() - 1) {
    return testing::AssertionFailure() << "expected one line from evfs, got " << outcome;
  }
  return HasPhrases(outcome, phrases);
}

testing::AssertionResult Mentions(const Outcome& outcome, const Arguments& phrases) {
  return outcome.ok() ? HasPhrases(outcome, phrases) : Succeeds(outcome);
}

void VolumeTest::SetUp() {
  if (driver() == "spdk" && !HaveSpdk()) GTEST_SKIP() << "built without SPDK";
  ASSERT_TRUE(Succeeds(Format("1G")));
}

void VolumeTest::TearDown() {
  if (IsSkipped()) return;
  environment() = usual_environment_;
  EXPECT_TRUE(Succeeds(StopEngine()));
  if (expect_sound_volume_) {
    EXPECT_TRUE(Succeeds(Evfs({"fsck", image()})));
  }
  EXPECT_NE(access(mount().c_str(), F_OK), 0) << "a call on the mount reached the kernel";
  const std::string log = EngineLog();
  EXPECT_EQ(log.find("internal error"), std::string::npos);
  EXPECT_EQ(log.find("Sanitizer"), std::string::npos);
  if (HasFailure()) std::cout << "--- engine log\n" << log;
}

}  // namespace evfs::test
