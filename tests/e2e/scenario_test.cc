// Each group of tests/programs/scenarios holds in a kernel folder, without the library, and then on
// the mount.
#include <unistd.h>

#include "tests/support/volume_test.h"

namespace evfs::test {
namespace {

class ScenarioTest : public VolumeTest {
 protected:
  static Arguments Scenarios(const std::string& folder, Arguments names) {
    names.insert(names.begin(), {Program("scenarios"), folder});
    return names;
  }

  void ExpectAsOnKernel(const std::string& group) {
    const Outcome expected = Execute({Scenarios(kernel_dir(), {group})});
    ASSERT_TRUE(Succeeds(expected)) << "in the kernel's folder";
    EXPECT_TRUE(Prints(Preloaded(Scenarios(mount(), {group})), expected.out));
  }

  // An allocator opens files and maps memory as it starts, before or after the library does.
  void ExpectToWorkWith(const std::string& allocator) {
    const std::string library = BuildDirectory() + "/libevfs.so";
    for (const std::string& both : {allocator + ":" + library, library + ":" + allocator}) {
      Command command = PreloadedCommand({"bash", "-ec", R"(
        grep -q "$1" /proc/$$/maps
        "$0" $(mktemp -d -p $EVFS_MOUNT) mappings ChildrenShareOffsetAndFlags \
          ForksWhileThreadsWork LibcFindsItsOwnWay)",
                                          Program("scenarios"), allocator});
      command.environment["LD_PRELOAD"] = both;
      EXPECT_TRUE(Succeeds(Execute(command))) << both;
    }
  }
};
EVFS_TEST_EACH_DRIVER(ScenarioTest);

TEST_P(ScenarioTest, Names) { ExpectAsOnKernel("names"); }
TEST_P(ScenarioTest, Data) { ExpectAsOnKernel("data"); }
TEST_P(ScenarioTest, Locks) { ExpectAsOnKernel("locks"); }
TEST_P(ScenarioTest, Mappings) { ExpectAsOnKernel("mappings"); }
TEST_P(ScenarioTest, Processes) { ExpectAsOnKernel("processes"); }
TEST_P(ScenarioTest, ThreadsAndSignals) { ExpectAsOnKernel("threads"); }
TEST_P(ScenarioTest, Races) { ExpectAsOnKernel("races"); }
TEST_P(ScenarioTest, AsynchronousIo) { ExpectAsOnKernel("async"); }
TEST_P(ScenarioTest, Watches) { ExpectAsOnKernel("watches"); }
TEST_P(ScenarioTest, SocketsAndFifos) { ExpectAsOnKernel("sockets"); }
TEST_P(ScenarioTest, Rings) { ExpectAsOnKernel("rings"); }
TEST_P(ScenarioTest, ChainsInRings) { ExpectAsOnKernel("chains"); }
TEST_P(ScenarioTest, Services) { ExpectAsOnKernel("services"); }

TEST_P(ScenarioTest, Permissions) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can act as other users";
  ExpectAsOnKernel("permissions");
}

TEST_P(ScenarioTest, Limits) {
  environment()["TEST_ENGINE"] = std::to_string(Serve().pid());
  EXPECT_TRUE(Succeeds(Preloaded(Scenarios(mount(), {"limits"}))));
}

TEST_P(ScenarioTest, Tables) { EXPECT_TRUE(Succeeds(Preloaded(Scenarios(mount(), {"tables"})))); }

TEST_P(ScenarioTest, WithJemalloc) { ExpectToWorkWith("libjemalloc.so.2"); }
TEST_P(ScenarioTest, WithTcmalloc) { ExpectToWorkWith("libtcmalloc_minimal.so.4"); }

TEST_P(ScenarioTest, MsyncedStoresSurviveTheEngine) {
  Process writer(PreloadedCommand({"/usr/bin/python3", "-uc", R"(
import mmap, os, time
fd = os.open(os.environ["EVFS_MOUNT"] + "/file", os.O_RDWR | os.O_CREAT)
os.ftruncate(fd, 3 << 20)
mapping = mmap.mmap(fd, 0)
mapping[:4] = mapping[-4:] = b"kept"
mapping.flush()
print("synced")
time.sleep(100))"}));
  ASSERT_TRUE(writer.WaitForOutput("synced")) << writer.Wait();
  ASSERT_TRUE(KillEngine());
  EXPECT_TRUE(Prints(Shell("tr -d '\\0' < $EVFS_MOUNT/file"), "keptkept"));
}

// Such a record leaves a page's CRC as it was, if that has the same polynomial.
TEST_P(ScenarioTest, AStoredRecordThatEndsInItsOwnChecksumIsSeen) {
  ASSERT_TRUE(Succeeds(Preloaded({"/usr/bin/python3", "-c", R"(
import mmap, os
for polynomial, size in (0xC96C5795D7870F42, 8), (0x9A6C9329AC4BC9B5, 8), (0x82F63B78, 4), (0xEDB88320, 4):
    def sealed(body):
        crc = 0
        for byte in body:
            crc ^= byte
            for _ in range(8):
                crc = crc >> 1 ^ (polynomial if crc & 1 else 0)
        return body + crc.to_bytes(size, "little")
    fd = os.open(f"{os.environ['EVFS_MOUNT']}/{polynomial}", os.O_RDWR | os.O_CREAT)
    os.write(fd, sealed(b"old").ljust(4096, b"\0"))
    with mmap.mmap(fd, 0) as mapping:
        mapping.write(sealed(b"new"))
        mapping.flush())"})));
  ASSERT_TRUE(KillEngine());
  EXPECT_TRUE(Prints(Shell("head -qc3 $EVFS_MOUNT/*"), "newnewnewnew"));
}

TEST_P(ScenarioTest, AProgramThatStaysOutsideStartsNoEngine) {
  ASSERT_TRUE(Succeeds(Preloaded(Scenarios(kernel_dir(), {"names", "processes", "mappings"}))));
  EXPECT_EQ(EngineNumber("pid"), std::nullopt);
  EXPECT_EQ(EngineLog(), "");
}

}  // namespace
}  // namespace evfs::test
