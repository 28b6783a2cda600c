// Using a volume without writing to its device.
#include "tests/sim/host_disk.h"
#include "tests/support/users_test.h"

namespace evfs::test {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRefusedChanges = R"(
import errno, os
os.chdir(os.environ["EVFS_MOUNT"])
assert open("small").read() == "synced\n" and not os.access("small", os.W_OK)
assert os.statvfs(".").f_flag & os.ST_RDONLY and " evfs ro," in open("/proc/mounts").read()
for change in '''open("new", "w"); open("small", "a"); os.open("small", os.O_TRUNC); os.mkdir("d"); os.unlink("small")
os.rename("small", "b"); os.link("small", "b"); os.symlink("small", "b"); os.chmod("small", 0); os.utime("small")
os.truncate("small", 0); os.setxattr("small", "user.a", b""); os.open(".", os.O_TMPFILE | os.O_RDWR)'''.replace("\n", "; ").split("; "):
    try:
        eval(change)
        print(change)
    except OSError as error:
        assert error.errno == errno.EROFS, (change, error))";

class ReadOnlyTest : public UsersTest {
 protected:
  // Leaves a volume that needs recovery.
  void StoreAndKill() {
    ASSERT_TRUE(Succeeds(Format("64M")));
    Serve();
    ASSERT_TRUE(Succeeds(
        Shell("cd $EVFS_MOUNT; seq 900000 > large; sync large; echo synced > small; sync small")));
    ASSERT_TRUE(KillEngine());
  }
  Outcome RunReadOnly(const std::string& script) const {
    return Evfs({"run", "--read-only", "--", "bash", "-ec", script});
  }
};
EVFS_TEST_EACH_DRIVER(ReadOnlyTest);

TEST_P(ReadOnlyTest, RecoveryHappensInMemoryOnEachKindOfDevice) {
  ASSERT_NO_FATAL_FAILURE(StoreAndKill());
  const std::string before = ReadFile(image());
  const LoopDevice loop(image(), 4096);
  WriteFile(Path("spdk.json"),
            R"({"subsystems": [{"subsystem": "bdev", "config": [{"method": "bdev_aio_create",
      "params": {"name": "a", "filename": "volume.img", "block_size": 4096}}]}]})");
  environment()["EVFS_SPDK_CONF"] = Path("spdk.json");
  for (const std::string& device :
       {image(), "pmem:" + image(), std::string(driver() == "spdk" ? "bdev:a" : image()),
        loop.path()}) {
    if (device.empty()) GTEST_SKIP() << loop.kWhyMissing;
    environment()["EVFS_DEVICE"] = device;
    EXPECT_TRUE(
        Prints(Evfs({"run", "--read-only", "--", "/usr/bin/python3", "-c", kRefusedChanges}), ""))
        << device;
    EXPECT_TRUE(
        Succeeds(RunReadOnly("seq 900000 | cmp $EVFS_MOUNT/large; dd if=$EVFS_MOUNT/large "
                             "iflag=direct bs=1M | cmp $EVFS_MOUNT/large")));
    EXPECT_TRUE(Refuses(Evfs({"grow", "--size", "128M"}), {"read-only"}));
    EXPECT_TRUE(Succeeds(Evfs({"stop"})));
    EXPECT_TRUE(Succeeds(Evfs({"fsck"})));
    EXPECT_TRUE(ReadFile(image()) == before) << device;
  }
}

TEST_P(ReadOnlyTest, ReadAccessIsEnough) {
  ASSERT_NO_FATAL_FAILURE(StoreAndKill());
  fs::permissions(image(), fs::perms::owner_read);
  fs::remove_all(runtime());
  fs::create_directory(runtime());
  ASSERT_EQ(chown(runtime().c_str(), kOwner, kOwner), 0);
  const auto owner = [this](Arguments arguments) {
    arguments.insert(arguments.begin(), Path("evfs"));
    return Execute(As(kOwner, arguments));
  };
  EXPECT_TRUE(Mentions(owner({"fsck"}), {"clean"}));
  EXPECT_TRUE(Succeeds(owner({"info"})));
  EXPECT_TRUE(Succeeds(owner({"backup", image(), runtime() + "/copy.img"})));
  EXPECT_TRUE(Refuses(owner({"fsck", "--repair"}), {"Permission denied"}));
  EXPECT_TRUE(Prints(owner({"run", "--read-only", "--", "cat", mount() + "/small"}), "synced\n"));
  EXPECT_TRUE(Succeeds(owner({"stop"})));
}

TEST_P(ReadOnlyTest, ReadersAndWritersEachGetWhatTheyAskedFor) {
  ASSERT_NO_FATAL_FAILURE(StoreAndKill());
  // An idle engine makes way, and a busy one says why it does not.
  EXPECT_TRUE(
      Mentions(RunReadOnly("exec 3< $EVFS_MOUNT/small; ! EVFS_READ_ONLY= touch $EVFS_MOUNT/new"),
               {"is read-only; to write"}));
  EXPECT_TRUE(Succeeds(Shell("touch $EVFS_MOUNT/other")));
  Serve();
  EXPECT_TRUE(
      Prints(Evfs({"run", "--read-only", "--", "/usr/bin/python3", "-c", kRefusedChanges}), ""));
  WriteFile(Path("conf"), "Read-Only = Yes\r\n");
  environment()["EVFS_CONF"] = Path("conf");
  EXPECT_TRUE(Prints(Preloaded({"/usr/bin/python3", "-c", kRefusedChanges}), ""));
  for (const Arguments& command :
       {Arguments{"mkfs", image(), "--force"}, {"grow"}, {"fsck", "--repair"}})
    EXPECT_TRUE(Refuses(Evfs(command), {"read_only"}));
  WriteFile(Path("conf"), "read_only = ja\n");
  EXPECT_TRUE(Refuses(Preloaded({"true"}), {"conf:1", "yes or no"}));
  environment().erase("EVFS_CONF");
  environment()["EVFS_READ_ONLY"] = "ja";
  EXPECT_TRUE(Refuses(Preloaded({"true"}), {"EVFS_READ_ONLY", "yes or no"}));
}

TEST_P(ReadOnlyTest, AReaderOfASharedDiskEndsOnceAnotherWrites) {
  ASSERT_NO_FATAL_FAILURE(StoreAndKill());
  const LoopDevice here(image(), 4096);
  const LoopDevice there(image(), 4096);
  if (there.path().empty()) GTEST_SKIP() << there.kWhyMissing;
  Process reader(EvfsCommand({"serve", "--read-only", here.path()}));
  ASSERT_TRUE(reader.WaitForOutput("ready")) << reader.Wait();
  EXPECT_TRUE(Succeeds(Evfs({"run", "--device", there.path(), "--", "rm", mount() + "/large"})));
  EXPECT_TRUE(Succeeds(Evfs({"stop", there.path()})));
  environment()["EVFS_DEVICE"] = here.path();
  EXPECT_FALSE(RunReadOnly("cat $EVFS_MOUNT/large").ok());
  EXPECT_NE(reader.Wait().err.find("has begun to write"), std::string::npos);
}

}  // namespace
}  // namespace evfs::test
