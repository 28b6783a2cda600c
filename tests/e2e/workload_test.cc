// Ordinary programs print the same on the mount as in a kernel folder. Each script of
// tests/workloads runs in an empty working directory.
#include "tests/support/volume_test.h"

namespace evfs::test {
namespace {

class WorkloadTest : public VolumeTest {
 protected:
  void ExpectSameAsKernel(const std::string& name) {
    environment()["TEST_SEED"] = std::to_string(Seed());
    environment()["TEST_FOREIGN"] = Foreign("");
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

    const std::string summary =
        "tar --acls --format=pax --pax-option=delete=atime,delete=ctime,exthdr.name=x --sort=name "
        "-C $EVFS_MOUNT -cf - . | cksum";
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
TEST_P(WorkloadTest, Multiprocessing) { ExpectSameAsKernel("sockets.py"); }
TEST_P(WorkloadTest, InlineSystemCalls) { ExpectSameAsKernel("inline.sh"); }
TEST_P(WorkloadTest, Busybox) { ExpectSameAsKernel("busybox.sh"); }
TEST_P(WorkloadTest, Go) { ExpectSameAsKernel("go.sh"); }
TEST_P(WorkloadTest, Rustix) { ExpectSameAsKernel("rustix.sh"); }
TEST_P(WorkloadTest, Etcd) { ExpectSameAsKernel("etcd.py"); }
TEST_P(WorkloadTest, MariaDb) { ExpectSameAsKernel("mariadb.sh"); }
TEST_P(WorkloadTest, RandomWatches) { ExpectSameAsKernel("watches.py"); }
TEST_P(WorkloadTest, RandomLimitedPaths) { ExpectSameAsKernel("resolve.py"); }

TEST_P(WorkloadTest, RandomAcls) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can act as other users";
  ExpectSameAsKernel("acls.py");
}

}  // namespace
}  // namespace evfs::test
