// One device that engines in several places can reach, and mirrors whose members differ.
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "tests/sim/host_disk.h"
#include "tests/sim/nvme_target.h"
#include "tests/support/volume_test.h"

namespace evfs::test {
namespace {

namespace fs = std::filesystem;

std::string BlankFile(const std::string& path) {
  WriteFile(path, "");
  fs::resize_file(path, 128 << 20);
  return path;
}

// This sandbox is one place. The other has a runtime folder of its own, and its own way to the
// disk.
class SharingTest : public testing::TestWithParam<std::string>, public Sandbox {
 protected:
  SharingTest() : Sandbox(driver()) {}
  static std::string driver() { return GetParam() == "disk" ? "builtin" : "spdk"; }

  void SetUp() override {
    BlankFile(Path("disk"));
    if (GetParam() == "disk") {
      for (Sandbox* place : {static_cast<Sandbox*>(this), &other_}) {
        loops_.push_back(std::make_unique<LoopDevice>(Path("disk"), 4096));
        if (loops_.back()->path().empty()) GTEST_SKIP() << LoopDevice::kWhyMissing;
        place->environment()["EVFS_DEVICE"] = loops_.back()->path();
      }
    } else {
      if (!HaveSpdk()) GTEST_SKIP() << "built without SPDK";
      if (NvmeTarget::Program().empty()) GTEST_SKIP() << NvmeTarget::kWhyMissing;
      ASSERT_TRUE(target_.Start());
      WriteFile(Path("spdk.json"), R"({"subsystems": [{"subsystem": "bdev", "config": [)" +
                                       target_.AttachCall() + "]}]}");
      environment()["EVFS_DEVICE"] = target_.device();
      other_.environment()["EVFS_DEVICE"] = "bdev:targetn1";
      other_.environment()["EVFS_SPDK_CONF"] = Path("spdk.json");
    }
    ASSERT_TRUE(Succeeds(Evfs({"mkfs", environment()["EVFS_DEVICE"]})));
  }
  void TearDown() override {
    holder_.reset();
    if (IsSkipped()) return;
    EXPECT_TRUE(Succeeds(other_.Evfs({"stop"})));
    EXPECT_TRUE(Succeeds(Evfs({"fsck"})));
    if (HasFailure()) ADD_FAILURE() << EngineLog() << other_.EngineLog();
  }

  // Starts an engine here, and has it make a file.
  void Hold(const Arguments& prefix = {}) {
    Command command = EvfsCommand({"serve"});
    command.arguments.insert(command.arguments.begin(), prefix.begin(), prefix.end());
    holder_.emplace(command);
    ASSERT_TRUE(holder_->WaitForOutput("ready;")) << holder_->Wait();
    ASSERT_TRUE(Succeeds(Shell("echo first > $EVFS_MOUNT/first; sync $EVFS_MOUNT/first")));
  }

  std::vector<std::unique_ptr<LoopDevice>> loops_;
  NvmeTarget target_{Path("disk"), 4096};
  Sandbox other_{driver()};
  std::optional<Process> holder_;
};
INSTANTIATE_TEST_SUITE_P(, SharingTest, testing::Values("disk", "nvme"),
                         [](const auto& way) { return way.param; });

TEST_P(SharingTest, ASecondEngineMkfsAndFsckAreRefusedWithTheHoldersHost) {
  // The target is on this namespace's loopback.
  const Arguments apart{"unshare",
                        GetParam() == "disk" ? "-un" : "-u",
                        "sh",
                        "-c",
                        R"(echo elsewhere > /proc/sys/kernel/hostname && exec "$@")",
                        "sh"};
  Arguments trial = apart;
  trial.emplace_back("true");
  if (!Execute({trial}).ok()) GTEST_SKIP() << "cannot make namespaces here";
  ASSERT_NO_FATAL_FAILURE(Hold(apart));
  for (const Arguments& command :
       {Arguments{"run", "--", "ls", other_.mount()}, Arguments{"fsck"},
        Arguments{"fsck", "--repair"},
        Arguments{"mkfs", "--force", other_.environment()["EVFS_DEVICE"]}}) {
    EXPECT_TRUE(Refuses(other_.Evfs(command), {"in use", "elsewhere"})) << command[0];
  }
  EXPECT_TRUE(Succeeds(Shell("echo more >> $EVFS_MOUNT/first")));
  ASSERT_TRUE(Succeeds(Evfs({"stop"})));
  EXPECT_TRUE(Prints(other_.Shell("cat $EVFS_MOUNT/first"), "first\nmore\n"));
  EXPECT_EQ(other_.EngineLog().find("taking over"), std::string::npos);
}

TEST_P(SharingTest, AHolderThatDiedOnThisMachineIsNotWaitedFor) {
  ASSERT_NO_FATAL_FAILURE(Hold());
  holder_.reset();
  EXPECT_TRUE(Prints(other_.Shell("cat $EVFS_MOUNT/first"), "first\n"));
  EXPECT_EQ(other_.EngineLog().find("taking over"), std::string::npos);
}

class SharedDiskTest : public SharingTest {};
INSTANTIATE_TEST_SUITE_P(, SharedDiskTest, testing::Values("disk"),
                         [](const auto& way) { return way.param; });

TEST_P(SharedDiskTest, AHolderThatDiedInAContainerIsNotWaitedFor) {
  if (!Execute({{"unshare", "-npf", "true"}}).ok()) GTEST_SKIP() << "cannot make namespaces here";
  ASSERT_NO_FATAL_FAILURE(Hold({"unshare", "-npf"}));
  holder_.reset();
  EXPECT_TRUE(Prints(Shell("cat $EVFS_MOUNT/first"), "first\n"));
  EXPECT_EQ(EngineLog().find("taking over"), std::string::npos);
  EXPECT_TRUE(Succeeds(Evfs({"stop"})));
}

// To the other place, a paused holder is like one on a machine that has died.
TEST_P(SharingTest, APausedHolderIsTakenOverAndWritesNothingMore) {
  ASSERT_NO_FATAL_FAILURE(Hold());
  // A target fences off the writes that are on their way at the pause, and a disk cannot.
  const std::string before_pause = GetParam() == "disk" ? "sync -f $EVFS_MOUNT" : "seq 3000000 >&3";
  ASSERT_EQ(mkfifo(Path("pipe").c_str(), 0600), 0);
  Process writer(PreloadedCommand({"bash", "-ec", "exec 3>>$EVFS_MOUNT/first; " + before_pause + R"(
      echo waiting; until [[ -e go ]]; do read -t 0.1 <> pipe || :; done
      seq 100000 | dd conv=fsync >&3)"}));
  ASSERT_TRUE(writer.WaitForOutput("waiting"));
  kill(holder_->pid(), SIGSTOP);
  ASSERT_TRUE(Succeeds(other_.Shell("cd $EVFS_MOUNT; seq 9 > first; seq 200000 > second")));
  EXPECT_NE(other_.EngineLog().find("taking over"), std::string::npos);
  ASSERT_TRUE(Succeeds(other_.Evfs({"stop"})));

  const std::string before = ReadFile(Path("disk"));
  WriteFile(Path("go"), "");
  kill(holder_->pid(), SIGCONT);
  EXPECT_FALSE(writer.Wait().ok());
  const Outcome end = holder_->Wait();
  EXPECT_NE(end.status, 0);
  EXPECT_NE(end.err.find("has taken the device over"), std::string::npos) << end;
  EXPECT_TRUE(ReadFile(Path("disk")) == before);
  EXPECT_TRUE(Succeeds(other_.Shell("cd $EVFS_MOUNT; seq 9 | cmp first; seq 200000 | cmp second")));
}

class MirrorFilesTest : public VolumeTest {
 protected:
  void SetUp() override {
    if (!HaveSpdk()) GTEST_SKIP() << "built without SPDK";
    fs::copy_file(EVFS_SOURCE_DIR "/conf/spdk/raid1.json", Path("raid1.json"));
    environment()["EVFS_SPDK_CONF"] = Path("raid1.json");
    environment()["EVFS_DEVICE"] = "bdev:array";
    for (const char* member : kMembers) BlankFile(Path(member));
    ASSERT_TRUE(Succeeds(Evfs({"mkfs", "bdev:array"})));
  }
  void TearDown() override {
    if (HasFailure()) ADD_FAILURE() << EngineLog();
  }

  void Store(const std::string& word) {
    ASSERT_TRUE(Succeeds(Shell("cd $EVFS_MOUNT; seq -f '" + word + " %g' 300000 > f; sync f")));
    ASSERT_TRUE(Succeeds(Evfs({"stop"})));
  }
  // From the mirror at once, and from each member when the engine has left by itself.
  void ExpectEverywhere(const std::string& word) {
    const std::string check = "seq -f '" + word + " %g' 300000 | cmp $EVFS_MOUNT/f";
    EXPECT_TRUE(Succeeds(Shell(check)));
    ASSERT_TRUE(Eventually([this] { return !Evfs({"status"}).ok() && Evfs({"fsck"}).ok(); }));
    for (const char* member : kMembers) {
      fs::copy_file(Path(member), image(), fs::copy_options::overwrite_existing);
      environment()["EVFS_DEVICE"] = image();
      EXPECT_TRUE(Succeeds(Shell(check))) << member;
      EXPECT_TRUE(Succeeds(StopEngine()));
    }
    environment()["EVFS_DEVICE"] = "bdev:array";
  }
  // As a member is that was last written before mirrors had labels.
  static void EraseRecords(const std::string& path) {
    std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
    file.seekp(4096) << std::string(size_t{3} * 4096, '\0');
  }

  static constexpr std::array kMembers{"a.img", "b.img"};
};
INSTANTIATE_TEST_SUITE_P(, MirrorFilesTest, testing::Values("spdk"),
                         [](const auto& driver) { return driver.param; });

TEST_P(MirrorFilesTest, AnOlderCopyOfAMemberIsRebuiltAndNeverBelieved) {
  for (const bool labelled : {true, false}) {
    for (const char* stale : kMembers) {
      ASSERT_NO_FATAL_FAILURE(Store("old"));
      fs::copy_file(Path(stale), Path("copy"));
      ASSERT_NO_FATAL_FAILURE(Store("new"));
      fs::rename(Path("copy"), Path(stale));
      for (const char* member : kMembers) {
        if (!labelled) EraseRecords(Path(member));
      }
      ASSERT_NO_FATAL_FAILURE(ExpectEverywhere("new")) << stale;
    }
  }
  EXPECT_NE(EngineLog().find("is being rebuilt"), std::string::npos);
}

TEST_P(MirrorFilesTest, MembersThatWentSeparateWaysAreRefusedUntilOneIsGivenUp) {
  for (const char* member : kMembers) {
    environment()["EVFS_DEVICE"] = Path(member);
    ASSERT_NO_FATAL_FAILURE(Store(member));
  }
  environment()["EVFS_DEVICE"] = "bdev:array";
  EXPECT_TRUE(Refuses(Evfs({"run", "--", "ls", mount()}), {"\"a\"", "\"b\"", "first MiB"}));
  ASSERT_TRUE(Succeeds(Execute(
      {{"dd", "if=/dev/zero", "of=" + Path("a.img"), "bs=1M", "count=1", "conv=notrunc"}})));
  ExpectEverywhere("b.img");
}

}  // namespace
}  // namespace evfs::test
