// Each mistake gets one line that names the cause and the way out, and changes nothing.
#include <fcntl.h>
#include <sys/file.h>

#include <filesystem>

#include "tests/support/volume_test.h"

namespace evfs::test {
namespace {

namespace fs = std::filesystem;

class BadInputTest : public VolumeTest {
 protected:
  // `evfs run`, and a program that has only the library, both refuse and say why.
  void ExpectProgramsRefused(const Arguments& phrases) {
    EXPECT_TRUE(Refuses(Evfs({"run", "--", "touch", "ran"}), phrases));
    EXPECT_FALSE(fs::exists(Path("ran")));
    Outcome preloaded = Preloaded({"mkdir", mount() + "/folder"});
    // What follows the first line is the program's own complaint.
    preloaded.err.resize(std::min(preloaded.err.size(), preloaded.err.find("mkdir: ")));
    EXPECT_TRUE(Refuses(preloaded, phrases));
  }

  void ExpectAllRefused(const Arguments& phrases) {
    ExpectProgramsRefused(phrases);
    EXPECT_TRUE(Refuses(Evfs({"serve"}), phrases));
  }

  std::string UseDevice(const std::string& name) {
    return environment()["EVFS_DEVICE"] = Path(name);
  }
};
EVFS_TEST_EACH_DRIVER(BadInputTest);

TEST_P(BadInputTest, MissingDevice) {
  const std::string device = UseDevice("missing.img");
  ExpectAllRefused({device, "does not exist", "evfs mkfs"});
  EXPECT_TRUE(Refuses(Evfs({"status"}), {device, "does not exist"}));
  EXPECT_FALSE(fs::exists(device));
  EXPECT_TRUE(Refuses(Evfs({"mkfs", "missing/v.img"}), {"missing/v.img", "folder that exists"}));
}

TEST_P(BadInputTest, NoDeviceNamed) {
  environment().erase("EVFS_DEVICE");
  EXPECT_TRUE(Refuses(Evfs({"serve"}), {"no device", "EVFS_DEVICE"}));
  const Outcome preloaded = Preloaded({"ls", mount()});
  EXPECT_NE(preloaded.status, 0);
  EXPECT_NE(preloaded.err.find("EVFS_DEVICE"), std::string::npos) << preloaded;
  EXPECT_FALSE(fs::exists(Path("data")));
}

TEST_P(BadInputTest, DeviceIsAFolder) {
  const std::string device = UseDevice("kernel");
  ExpectAllRefused({device, "neither an image file nor a block device"});
}

TEST_P(BadInputTest, DeviceIsNoVolume) {
  const std::string device = UseDevice("other.img");
  for (const std::string& content : {std::string(), std::string("notes\n"),
                                     std::string(40 << 20, '\0'), std::string(40 << 20, 'x')}) {
    SCOPED_TRACE(content.size());
    WriteFile(device, content);
    ExpectAllRefused({device, "not an EvFS volume", "evfs mkfs"});
    EXPECT_TRUE(ReadFile(device) == content);
  }
}

TEST_P(BadInputTest, ImageCutShort) {
  expect_sound_volume_ = false;
  fs::resize_file(image(), 512 << 20);
  ExpectAllRefused({image(), "complete copy"});
  EXPECT_EQ(fs::file_size(image()), 512 << 20);
}

TEST_P(BadInputTest, DeviceHeldByAnotherProgram) {
  const UniqueFd holder(open(image().c_str(), O_RDONLY | O_CLOEXEC));
  ASSERT_EQ(flock(holder.get(), LOCK_EX), 0);
  ExpectAllRefused({image(), "in use", "evfs stop"});
}

TEST_P(BadInputTest, DeviceHeldByAnEngine) {
  Serve();
  ASSERT_TRUE(Succeeds(Shell("echo kept > $EVFS_MOUNT/f")));
  EXPECT_TRUE(Refuses(Evfs({"serve"}), {image(), "in use", "evfs stop"}));
  EXPECT_TRUE(Refuses(Evfs({"mkfs", image(), "--force"}), {image(), "in use", "evfs stop"}));
  EXPECT_TRUE(Prints(Shell("cat $EVFS_MOUNT/f"), "kept\n"));
}

TEST_P(BadInputTest, MkfsKeepsDataUnlessForced) {
  ASSERT_TRUE(Succeeds(Shell("echo kept > $EVFS_MOUNT/f")));
  ASSERT_TRUE(Succeeds(StopEngine()));
  EXPECT_TRUE(Refuses(Evfs({"mkfs", image()}), {image(), "holds data", "--force"}));
  EXPECT_TRUE(Prints(Shell("cat $EVFS_MOUNT/f"), "kept\n"));

  const std::string content = std::string(40 << 20, '\0') + "data near the end";
  WriteFile(Path("other.img"), content);
  EXPECT_TRUE(Refuses(Evfs({"mkfs", "other.img", "--size", "32M"}), {"holds data", "--force"}));
  EXPECT_TRUE(ReadFile(Path("other.img")) == content);
  EXPECT_TRUE(Succeeds(Evfs({"mkfs", "other.img", "--size", "32M", "--force"})));
}

TEST_P(BadInputTest, BadVolumeSize) {
  const std::pair<const char*, Arguments> sizes[] = {
      {"big", {"--size", "not a size", "4G"}},
      {"1.5G", {"--size", "whole number"}},
      {"4X", {"--size", "not a size"}},
      {"", {"--size", "empty"}},
      {"0", {"too small", "at least"}},
      {"1M", {"too small", "at least"}},
      {"99999999999999999999", {"too large", "smaller"}},
      {"900T", {"smaller size"}}};
  for (const auto& [size, phrases] : sizes) {
    EXPECT_TRUE(Refuses(Evfs({"mkfs", "new.img", "--size", size}), phrases)) << size;
    EXPECT_FALSE(fs::exists(Path("new.img"))) << size;
  }
}

TEST_P(BadInputTest, BadCacheSettings) {
  environment()["EVFS_CACHE"] = "lots";
  ExpectAllRefused({"EVFS_CACHE", "not a size", "512M"});
  environment()["EVFS_CACHE"] = "4K";
  ExpectAllRefused({"EVFS_CACHE", "out of range", "4 MiB"});
  environment()["EVFS_CACHE"] = "8M";
  environment()["EVFS_DIRTY_RATIO"] = "101";
  ExpectAllRefused({"EVFS_DIRTY_RATIO", "1 to 100"});
}

TEST_P(BadInputTest, BadMount) {
  EXPECT_TRUE(Refuses(Evfs({"run", "--mount", "/", "--", "true"}), {"--mount", "absolute path"}));
  EXPECT_TRUE(Refuses(Evfs({"run", "--mount", Path(""), "--", "true"}), {"hide its own device"}));
  environment()["EVFS_MOUNT"] = "relative";
  ExpectProgramsRefused({"EVFS_MOUNT", "relative", "absolute path"});
}

TEST_P(BadInputTest, DriverThatIsNotInTheBuild) {
  environment()["EVFS_DRIVER"] = "turbo";
  ExpectAllRefused({"turbo", "builtin"});
  if (HaveSpdk()) return;
  environment()["EVFS_DRIVER"] = "spdk";
  ExpectAllRefused({"SPDK", "builtin"});
  EXPECT_TRUE(Refuses(Evfs({"mkfs", "new.img"}), {"SPDK", "builtin"}));
  EXPECT_FALSE(fs::exists(Path("new.img")));
}

TEST(UsageTest, MistakesPointToTheHelp) {
  const Sandbox sandbox("builtin");
  const std::pair<Arguments, Arguments> mistakes[] = {
      {{}, {"no command", "evfs --help"}},
      {{"format"}, {"format", "evfs --help"}},
      {{"mkfs"}, {"DEVICE", "evfs mkfs --help"}},
      {{"status", "--yaml"}, {"--yaml", "evfs status --help"}},
      {{"run"}, {"no program", "after --"}}};
  for (const auto& [arguments, phrases] : mistakes) {
    const Outcome outcome = sandbox.Evfs(arguments);
    EXPECT_TRUE(Refuses(outcome, phrases));
    EXPECT_EQ(outcome.status, 2);
  }
}

}  // namespace
}  // namespace evfs::test
