// Each driver opens, and carries on with, the other's volumes.
#include "tests/support/volume_test.h"

namespace evfs::test {
namespace {

// The parameter is the driver that formats the volume and writes first.
class DriversTest : public VolumeTest {
 protected:
  void SetUp() override {
    if (!HaveSpdk()) GTEST_SKIP() << "built without SPDK";
    VolumeTest::SetUp();
  }
};
EVFS_TEST_EACH_DRIVER(DriversTest);

TEST_P(DriversTest, TakeTurnsOnOneVolume) {
  std::string current = driver();
  for (uint64_t turn = 0; turn < 4; ++turn) {
    SCOPED_TRACE(current);
    environment()["EVFS_DRIVER"] = current;
    Serve();
    EXPECT_NE(Evfs({"status", "--json"}).out.find('"' + current + '"'), std::string::npos);
    if (turn > 0) {
      ASSERT_TRUE(
          Succeeds(Preloaded({Program("model"), "compare", mount(), kernel_dir(), "core"})));
    }
    ASSERT_TRUE(Succeeds(Preloaded({Program("model"), "run", mount(), kernel_dir(), "core",
                                    std::to_string(Seed() + turn), "1500", "1"})));
    ASSERT_TRUE(Succeeds(Shell(R"(
      head -c 3M /dev/urandom > piece
      for top in $EVFS_MOUNT kernel; do cat piece >> $top/grows; cp piece $top/replaced; done
      sync $EVFS_MOUNT/grows; sync -f $EVFS_MOUNT)")));
    // The second turn hands over a volume that needs recovery.
    if (turn == 1) {
      ASSERT_TRUE(KillEngine());
    } else {
      ASSERT_TRUE(Succeeds(StopEngine()));
    }
    current = current == "spdk" ? "builtin" : "spdk";
  }
}

}  // namespace
}  // namespace evfs::test
