// Programs on a volume on each kind of device.
#include <filesystem>

#include "tests/sim/host_disk.h"
#include "tests/sim/nvme_target.h"
#include "tests/support/volume_test.h"

namespace evfs::test {
namespace {

namespace fs = std::filesystem;

class AnyDeviceTest : public VolumeTest {
 protected:
  void SetUp() override {
    if (driver() == "spdk" && !HaveSpdk()) GTEST_SKIP() << "built without SPDK";
    environment()["EVFS_CACHE"] = "4M";
  }
  void TearDown() override {
    if (IsSkipped()) return;
    EXPECT_TRUE(Succeeds(Evfs({"stop"})));
    EXPECT_EQ(EngineLog().find("Sanitizer"), std::string::npos);
    if (HasFailure()) ADD_FAILURE() << EngineLog();
  }

  std::string BlankFile(const std::string& name) const {
    WriteFile(Path(name), "");
    fs::resize_file(Path(name), 128 << 20);
    return Path(name);
  }

  Outcome Fio(const std::string& flag) const {
    return Preloaded({"fio", flag, "--directory=" + mount(), "--verify=crc32c", "--verify_fatal=1",
                      "--verify_state_save=0", "--rw=randwrite", "--size=6m", "--bsrange=512-64k",
                      "--fsync=50", "--name=buffered", "--name=direct", "--direct=1"});
  }

  void ExpectDataOutlivesEngine(const std::string& device, Arguments mkfs_flags = {}) {
    environment()["EVFS_DEVICE"] = device;
    mkfs_flags.insert(mkfs_flags.begin(), {"mkfs", device});
    ASSERT_TRUE(Succeeds(Evfs(mkfs_flags)));
    EXPECT_TRUE(Refuses(Evfs({"mkfs", device}), {"--force"}));
    // One file is written on the first poller's channel, and one on the second's.
    environment()["EVFS_POLLERS"] = "2";
    ASSERT_TRUE(Succeeds(Fio("--minimal")));
    ASSERT_TRUE(Succeeds(Evfs({"stop"})));
    environment()["EVFS_POLLERS"] = "1";
    ASSERT_TRUE(Succeeds(Fio("--verify_only")));
    // The program holds the engine while it asks.
    EXPECT_TRUE(Refuses(Shell(fmt::format("exec 3<$EVFS_MOUNT; {}/evfs mkfs --force $EVFS_DEVICE",
                                          BuildDirectory())),
                        {"is in use"}));
    ASSERT_TRUE(Succeeds(Evfs({"backup", device, Path("served.img")})));
    ASSERT_TRUE(Succeeds(Evfs({"stop"})));
    ASSERT_TRUE(Succeeds(Evfs({"backup", device, Path("stopped.img")})));
    EXPECT_TRUE(Mentions(Evfs({"info"}), {"files   3"}));
    EXPECT_TRUE(Succeeds(Evfs({"fsck"})));
    const Environment own = environment();
    for (const char* copy : {"served.img", "stopped.img"}) {
      ExpectImageHoldsTheData(Path(copy));
      fs::remove(Path(copy));
    }
    environment() = own;
  }

  // While a program has the volume open. `enlarge` is a command that makes its device 256M long.
  void ExpectToGrow(const std::string& enlarge) {
    environment()["EVFS_POLLERS"] = "2";
    EXPECT_TRUE(Mentions(Shell(fmt::format(R"(exec 3<$EVFS_MOUNT; cat $EVFS_MOUNT/* > /dev/null
      {}; {}/evfs grow
      for name in one two; do head -c 100M <(yes) > $EVFS_MOUNT/$name; sync $EVFS_MOUNT/$name; done
      for name in one two; do cmp -n 100M <(yes) $EVFS_MOUNT/$name; done)",
                                           enlarge, BuildDirectory())),
                         {"to 256 MiB"}));
    ASSERT_TRUE(Succeeds(Evfs({"stop"})));
    EXPECT_TRUE(Succeeds(Evfs({"fsck"})));
  }

  void ExpectImageHoldsTheData(const std::string& path) {
    environment()["EVFS_DEVICE"] = path;
    environment()["EVFS_DRIVER"] = "builtin";
    EXPECT_TRUE(Succeeds(Fio("--verify_only")));
    EXPECT_TRUE(Succeeds(Evfs({"stop"})));
  }
};
EVFS_TEST_EACH_DRIVER(AnyDeviceTest);

TEST_P(AnyDeviceTest, BlockDevice) {
  for (const unsigned sector_bytes : {512, 4096}) {
    const LoopDevice loop(BlankFile("disk"), sector_bytes);
    if (loop.path().empty()) GTEST_SKIP() << loop.kWhyMissing;
    ExpectDataOutlivesEngine(loop.path());
    ExpectToGrow(
        fmt::format("truncate -s 256M {}; /usr/sbin/losetup -c {}", Path("disk"), loop.path()));
  }
}

TEST_P(AnyDeviceTest, PmemWithMsync) {
  ExpectDataOutlivesEngine("pmem:relative", {"--size", "128M"});
  ExpectToGrow("truncate -s 256M relative");
  ExpectImageHoldsTheData(Path("relative"));
}

TEST_P(AnyDeviceTest, PmemWithNonTemporalStores) {
  const Sandbox memory(driver(), "/dev/shm");
  environment()["PMEM_IS_PMEM_FORCE"] = "1";
  ExpectDataOutlivesEngine("pmem:" + memory.Path("pmem"), {"--size", "128M"});
  environment()["EVFS_DEVICE"] = BlankFile("unused");
}

class SpdkDeviceTest : public AnyDeviceTest {
 protected:
  // The examples name their files relative to themselves.
  void UseExample(const std::string& name) {
    fs::copy_file(EVFS_SOURCE_DIR "/conf/spdk/" + name, Path(name));
    environment()["EVFS_SPDK_CONF"] = name;
    BlankFile("a.img");
    BlankFile("b.img");
  }
};
INSTANTIATE_TEST_SUITE_P(, SpdkDeviceTest, testing::Values("spdk"),
                         [](const auto& driver) { return driver.param; });

TEST_P(SpdkDeviceTest, Raid0) {
  UseExample("raid0.json");
  ExpectDataOutlivesEngine("bdev:array");
}

TEST_P(SpdkDeviceTest, Raid1) {
  UseExample("raid1.json");
  ExpectDataOutlivesEngine("bdev:array");
  ExpectToGrow("truncate -s 256M a.img b.img");
  ExpectImageHoldsTheData(Path("a.img"));
  ExpectImageHoldsTheData(Path("b.img"));
}

TEST_P(SpdkDeviceTest, TheHeapFitsThePoolsThatSaveConfigWrites) {
  const auto configure = [this](uint64_t large_buffers) {
    WriteFile(Path("saved.json"), R"({"subsystems": [
      {"subsystem": "iobuf", "config": [{"method": "iobuf_set_options", "params": {"small_pool_count": 8192,
        "small_bufsize": 8192, "large_bufsize": 135168, "large_pool_count": )" +
                                      std::to_string(large_buffers) + R"(}}]},
      {"subsystem": "bdev", "config": [{"method": "bdev_set_options", "params": {"bdev_io_pool_size": 65535}},
        {"method": "bdev_aio_create", "params": {"name": "disk", "filename": "disk", "block_size": 4096}}]}]})");
  };
  BlankFile("disk");
  environment()["EVFS_SPDK_CONF"] = Path("saved.json");
  configure(1 << 30);
  EXPECT_TRUE(Refuses(Evfs({"mkfs", "bdev:disk"}), {"saved.json", "lower its pools"}));
  configure(1024);
  ExpectDataOutlivesEngine("bdev:disk");
}

TEST_P(SpdkDeviceTest, PmemBdev) {
  UseExample("pmem.json");
  ExpectDataOutlivesEngine("bdev:pmem");
  ExpectToGrow("truncate -s 256M a.img");
  ExpectImageHoldsTheData("pmem:" + Path("a.img"));
}

class NvmeTcpTest : public AnyDeviceTest {
 protected:
  void SetUp() override {
    AnyDeviceTest::SetUp();
    if (IsSkipped()) return;
    if (NvmeTarget::Program().empty()) GTEST_SKIP() << NvmeTarget::kWhyMissing;
    ASSERT_TRUE(target_.Start());
  }

  NvmeTarget target_{BlankFile("disk"), 512};
};
INSTANTIATE_TEST_SUITE_P(, NvmeTcpTest, testing::Values("spdk"),
                         [](const auto& driver) { return driver.param; });

TEST_P(NvmeTcpTest, HoldsAVolume) {
  ExpectDataOutlivesEngine(target_.device());
  ExpectImageHoldsTheData(Path("disk"));
}

TEST_P(NvmeTcpTest, TheVolumeIsWholeAfterTheTargetIsKilledUnderLoad) {
  environment()["EVFS_DEVICE"] = target_.device();
  ASSERT_TRUE(Succeeds(Evfs({"mkfs", target_.device()})));
  std::string steps = "0";
  for (int round = 0; round < 2; ++round) {
    Process writer(PreloadedCommand({Program("synced_writer"), mount(), steps, "1000000"}));
    ASSERT_TRUE(writer.WaitForOutput(std::to_string(std::stoull(steps) + 30) + "\n"));
    const auto killed_at = std::chrono::steady_clock::now();
    target_.Kill();
    const Outcome outcome = writer.Wait();
    ASSERT_EQ(outcome.status, 3) << "expected EIO, got " << outcome;
    EXPECT_LT(std::chrono::steady_clock::now() - killed_at, std::chrono::seconds(30));
    steps = outcome.out.substr(outcome.out.rfind('\n', outcome.out.size() - 2) + 1);
    steps.pop_back();

    // Once with the target still away, and once with it back.
    if (round == 0) Evfs({"stop"});
    ASSERT_TRUE(target_.Start());
    Evfs({"stop"});
    ASSERT_TRUE(Succeeds(Preloaded({Program("synced_writer"), mount(), steps, steps})));
    ASSERT_TRUE(Succeeds(Evfs({"stop"})));
    ASSERT_TRUE(Succeeds(Evfs({"fsck"})));
  }
}

}  // namespace
}  // namespace evfs::test
