// Ordinary programs print the same on the mount as in a kernel folder. Each script of
// tests/workloads runs in an empty working directory.
#include "tests/support/volume_test.h"

namespace evfs::test {
namespace {

class WorkloadTest : public VolumeTest {
 protected:
  void ExpectSameAsKernel(const std::string& name) {
    const auto in = [&name](const std::string& top) -> Arguments {
      return {"sh", "-ec", "mkdir $0; cd $0; exec \"$1\"", top + "/work",
              EVFS_SOURCE_DIR "/tests/workloads/" + name};
    };
    Command plain = PreloadedCommand(in(kernel_dir()));
    plain.environment.erase("LD_PRELOAD");
    const Outcome expected = Execute(plain);
    ASSERT_TRUE(Succeeds(expected)) << "in the kernel's folder";
    ASSERT_NE(expected.out, "");

    const Outcome found = Preloaded(in(mount()));
    ASSERT_TRUE(Succeeds(found));
    EXPECT_EQ(found.out, expected.out);
    EXPECT_EQ(found.err, expected.err);

    const std::string summary = "tar --sort=name -C $EVFS_MOUNT -cf - . | cksum";
    const Outcome before = Shell(summary);
    ASSERT_TRUE(Succeeds(StopEngine()));
    EXPECT_TRUE(Prints(Shell(summary), before.out)) << "after a restart";
  }
};
EVFS_TEST_EACH_DRIVER(WorkloadTest);

TEST_P(WorkloadTest, Shell) { ExpectSameAsKernel("shell.sh"); }
TEST_P(WorkloadTest, Coreutils) { ExpectSameAsKernel("coreutils.sh"); }
TEST_P(WorkloadTest, FindTarAndRsync) { ExpectSameAsKernel("archives.sh"); }
TEST_P(WorkloadTest, Git) { ExpectSameAsKernel("git.sh"); }
TEST_P(WorkloadTest, Make) { ExpectSameAsKernel("make.sh"); }
TEST_P(WorkloadTest, Libraries) { ExpectSameAsKernel("libraries.sh"); }
TEST_P(WorkloadTest, Python) { ExpectSameAsKernel("python.py"); }
TEST_P(WorkloadTest, Sqlite) { ExpectSameAsKernel("sqlite.sh"); }

}  // namespace
}  // namespace evfs::test
