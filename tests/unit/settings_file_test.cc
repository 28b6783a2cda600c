#include <fmt/format.h>

#include <set>

#include "evfs/base/settings.h"
#include "evfs/bdev/device_name.h"
#include "tests/unit/device_fixture.h"

namespace evfs {
namespace {

using testing::ElementsAre;

class SettingsFileTest : public FolderTest {
 protected:
  void TearDown() override {
    for (const char* name : {"EVFS_CONF", "EVFS_CACHE"}) unsetenv(name);
  }

  void Use(const std::string& text) {
    setenv("EVFS_CONF", WriteFile("evfs.conf", text).c_str(), 1);
  }

  // "MOUNT DEVICE CACHE" for each mount, with paths from the test's folder.
  std::vector<std::string> Mounts(SettingFlags flags = {}) const {
    const Result<std::vector<MountSetting>> mounts = ReadMounts(flags);
    if (!mounts.ok()) return {mounts.status().message()};
    std::vector<std::string> lines;
    for (const MountSetting& mount : *mounts) {
      std::string device = flags.device = mount.device;
      if (const size_t at = device.find(Path("")); at != device.npos) {
        device.erase(at, Path("").size());
      }
      lines.push_back(
          fmt::format("{} {} {}M", mount.path, device, ReadSettings(flags)->cache_bytes / kMiB));
    }
    return lines;
  }

  static constexpr char kTwo[] =
      "cache = 8M\n[a]\ndevice = a.img\nmount = /a\n[/b]\ndevice = pmem:b.img\ncache = 16M\n";
};

TEST_F(SettingsFileTest, ReadsTheSameHoweverItWasSavedOrTyped) {
  for (const char* text : {
           "[x]\ndevice = pmem:a b#1.img\nmount = /data\ncache = 4G\ndirty_ratio = 35\ndriver = "
           "spdk",
           "\ufeff[x]\r\ndevice=pmem:a b#1.img\r\nmount=/data\r\ncache=4g\r\ndirty_ratio=35\r\n"
           "driver=spdk\r\n",
           "[x]\rdevice = pmem:a b#1.img\rmount = /data\rcache = 4GiB\rdirty_ratio = 35%\r"
           "driver = spdk",
           "[X]\nDEVICE = PMEM:a b#1.img\nMount = /data\nCache = 4 GB\nDirty-Ratio = 35 %\n"
           "Driver = SPDK",
           "[x]\ndevice = \"pmem:a b#1.img\"\nmount = '/data'\ncache = \"4 GB\" # big\n"
           "dirty ratio = \u201c35\u201d\ndriver = \u2018spdk\u2019",
           "; a note\n\n  [ /data/ ]  # here\n\tdevice\t=\tpmem:a b#1.img  ; there\n"
           " cache\u00a0=\u00a04\u00a0G\u00a0\ndirty_ratio: 35\ndriver = spdk\npollers =\n",
           "EVFS_DEVICE=pmem:a b#1.img\nEVFS_MOUNT=//data\nEVFS_CACHE=4096M\nEVFS_DIRTY_RATIO=35\n"
           "EVFS_DRIVER=spdk\n",
       }) {
    SCOPED_TRACE(text);
    Use(text);
    ASSERT_THAT(Mounts(), ElementsAre("/data pmem:a b#1.img 4096M"));
    const Settings settings = *ReadSettings({});
    EXPECT_EQ(settings.device, "pmem:" + Path("a b#1.img"));
    EXPECT_EQ(settings.dirty_percent, 35U);
    EXPECT_EQ(settings.driver, "spdk");
    EXPECT_EQ(*ReadMount({}), "/data");
  }
}

TEST_F(SettingsFileTest, AMistakeIsReportedWithItsLine) {
  using namespace std::string_literals;
  std::string nine;
  for (int i = 0; i < 9; ++i) nine += fmt::format("[/m{0}]\ndevice = {0}\n", i);
  std::filesystem::create_symlink(BlankFile("a"), Path("link"));
  const std::pair<std::string, const char*> cases[] = {
      {"[a]\r\n\r\ndevice = a\r\ncach = 4G\r\n", ":4: \"cach\" is not a setting"},
      {"[a]\ndevice = a\ncache = lots", ":3: cache \"lots\" is not a size"},
      {"cache = 1.5G\n[a]\ndevice = a\ncache = 1G", ":1: cache \"1.5G\" is not a size"},
      {"[/a]\ndevice = a\n[/b]\ndevice = b\ndriver = turbo", ":5: driver \"turbo\" is not known"},
      {"device = a\npollers = 2\ncpus = 1", ":3: cpus \"1\" does not fit 2 pollers"},
      {"device = a\ndevice = b", ":2: \"device\" is set twice"},
      {"[a\ndevice = a", ":1: \"[a\" is no section"},
      {"[a]\ndevice a", ":2: \"device a\" is no setting"},
      {"[a]\ndevice = \"a", ":2: \"device = \\\"a\" has a stray quote"},
      {"\n[a]\nmount = /a", ":2: this mount has no device"},
      {"device = a\n[b]\ndevice = b", ":1: \"device\" belongs to one mount"},
      {"device = a\nmount = data", ":2: \"data\" is a relative path"},
      {"device = ~/a.img", ":1: \"~/a.img\" needs a shell"},
      {"device = " + std::string(1024, 'a'), "is too long"},
      {"[a]\ndevice = a\n[b]\ndevice = b", ":3: \"/evfs\" overlaps an earlier mount"},
      {"[/a]\ndevice = a\n[/a/b]\ndevice = b", ":3: \"/a/b\" overlaps"},
      {"[/a]\ndevice = a\n[/b]\ndevice = link", "link\" is an earlier mount's device"},
      {"", ":1: the file is empty"},
      {nine, ":17: \"/m8\" is one mount too many"},
      {"\xff\xfe[\0a\0]\0"s, ":1: the text is not UTF-8"},
      {std::string(65537, '\n'), "over 64 KiB"}};
  for (const auto& [text, complaint] : cases) {
    Use(text);
    EXPECT_THAT(ReadSettings({.device = Path("a")}).status(), FailsWith(EINVAL, complaint));
  }
  setenv("EVFS_CONF", Path("").c_str(), 1);
  EXPECT_THAT(ReadSettings({}).status(), FailsWith(EINVAL, "cannot read"));
}

TEST_F(SettingsFileTest, FlagsAndVariablesBeatTheFile) {
  Use(kTwo);
  EXPECT_THAT(Mounts(), ElementsAre("/a a.img 8M", "/b pmem:b.img 16M"));
  // By another name of its device, and by its mount.
  BlankFile("b.img");
  EXPECT_THAT(Mounts({.device = Path("./b.img"), .mount = "/c"}),
              ElementsAre("/c ./b.img 16M", "/a a.img 8M"));
  EXPECT_THAT(Mounts({.device = "/x", .mount = "/b"}), ElementsAre("/b /x 16M", "/a a.img 8M"));
  EXPECT_THAT(Mounts({.device = "/x"}),
              ElementsAre("/evfs /x 8M", "/a a.img 8M", "/b pmem:b.img 16M"));
  setenv("EVFS_CACHE", "32M", 1);
  EXPECT_THAT(Mounts(), ElementsAre("/a a.img 32M", "/b pmem:b.img 32M"));

  Use("[/a]\ndevice = a.img");
  EXPECT_THAT(Mounts({.device = "/x"}), ElementsAre("/a /x 32M"));
  EXPECT_THAT(Mounts({.mount = "/c"}), ElementsAre("/c a.img 32M"));
  EXPECT_THAT(Mounts({.device = "/x", .mount = "/c"}), ElementsAre("/c /x 32M", "/a a.img 32M"));
}

TEST_F(SettingsFileTest, NeverGuessesAmongSeveralMounts) {
  Use(kTwo);
  EXPECT_THAT(ReadDevice({}).status(), FailsWith(EINVAL, "several mounts"));
  EXPECT_THAT(ReadDevice({.mount = "/c"}).status(), FailsWith(EINVAL, "is not a mount in"));
  EXPECT_EQ(*ReadDevice({.mount = "/a/"}), Path("a.img"));
}

TEST_F(SettingsFileTest, ASafeCacheIsSaidOfOneDeviceOnly) {
  Use("device = bdev:a\ndevice_cache_safe = Yes");
  EXPECT_TRUE(ReadSettings({})->device_cache_safe);
  EXPECT_TRUE(ReadSettings({.device = "bdev:a"})->device_cache_safe);
  EXPECT_FALSE(ReadSettings({.device = "bdev:b"})->device_cache_safe);
}

TEST_F(SettingsFileTest, TheExamplesLoadAndCoverEveryKindOfDevice) {
  std::set<DeviceKind> kinds;
  for (const auto& entry : std::filesystem::directory_iterator(EVFS_SOURCE_DIR "/conf")) {
    if (entry.is_directory()) continue;
    SCOPED_TRACE(entry.path());
    setenv("EVFS_CONF", entry.path().c_str(), 1);
    const Result<std::vector<MountSetting>> mounts = ReadMounts({});
    ASSERT_TRUE(IsOk(mounts.status()));
    ASSERT_FALSE(mounts->empty());
    for (const MountSetting& mount : *mounts) {
      const Result<DeviceName> name = ParseDeviceName(mount.device);
      ASSERT_TRUE(IsOk(name.status()));
      kinds.insert(name->kind);
      EXPECT_EQ(std::filesystem::exists(*ReadSpdkConf(mount.device)),
                name->kind == DeviceKind::kBdev);
    }
  }
  EXPECT_EQ(kinds.size(), 5U);
}

}  // namespace
}  // namespace evfs
