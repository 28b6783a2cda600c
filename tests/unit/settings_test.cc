#include "evfs/base/settings.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "evfs/base/units.h"

namespace evfs {
namespace {

class SettingsTest : public testing::Test {
 protected:
  void SetUp() override { ClearVariables(); }
  void TearDown() override { ClearVariables(); }

  static void ClearVariables() {
    for (const char* name :
         {"EVFS_DEVICE", "EVFS_MOUNT", "EVFS_DRIVER", "EVFS_CACHE", "EVFS_DIRTY_RATIO",
          "EVFS_POLLERS", "EVFS_CONF", "EVFS_DEVICE_CACHE_SAFE", "EVFS_CPUS", "EVFS_LOG_LEVEL",
          "EVFS_SPIN", "EVFS_PAGING"}) {
      unsetenv(name);
    }
  }
};

TEST(SizeTest, AcceptsEverySpellingOfAUnit) {
  const std::pair<const char*, uint64_t> cases[] = {{"4G", 4 * kGiB},
                                                    {"4g", 4 * kGiB},
                                                    {"4GiB", 4 * kGiB},
                                                    {"4 GB", 4 * kGiB},
                                                    {"0", 0},
                                                    {"513", 513},
                                                    {"7B", 7},
                                                    {"3k", 3 * kKiB},
                                                    {"9mib", 9 * kMiB},
                                                    {"2T", 2048 * kGiB},
                                                    {"8191P", uint64_t{8191} << 50}};
  for (const auto& [text, bytes] : cases) {
    const Result<uint64_t> size = ParseSize("--size", text);
    ASSERT_TRUE(size.ok()) << size.status().message();
    EXPECT_EQ(*size, bytes) << text;
  }
}

TEST(SizeTest, RefusesJunkAndOverflowInOneLine) {
  for (const char* text :
       {"", "G", "-4G", "+4G", " 4G", "4 G B", "4,096M", "4X", "4Gi", "4GG", "1.5G", "0x10", "4\nG",
        "8192P", "18446744073709551616", "17179869184G"}) {
    const Result<uint64_t> size = ParseSize("--size", text);
    EXPECT_EQ(size.code(), EINVAL) << text;
    const std::string message = size.status().message();
    EXPECT_TRUE(message.starts_with("--size")) << message;
    EXPECT_EQ(message.find('\n'), std::string::npos) << message;
  }
}

TEST(SizeTest, FormatsForPeople) {
  EXPECT_EQ(FormatSize(0), "0 B");
  EXPECT_EQ(FormatSize(1023), "1023 B");
  EXPECT_EQ(FormatSize(4 * kGiB), "4 GiB");
  EXPECT_EQ(FormatSize(1536 * kKiB), "1.5 MiB");
  EXPECT_EQ(FormatSize(UINT64_MAX), "16.0 EiB");
}

TEST_F(SettingsTest, EmptyVariablesGiveTheDefaults) {
  for (const char* name : {"EVFS_CACHE", "EVFS_MOUNT", "EVFS_CONF"}) setenv(name, "", 1);
  const Result<Settings> settings = ReadSettings({});
  ASSERT_TRUE(settings.ok());
  EXPECT_EQ(settings->device, "");
  EXPECT_EQ(settings->driver, "");
  EXPECT_EQ(settings->cache_bytes / kMiB, UsableMemoryBytes() / 4 / kMiB);
  EXPECT_EQ(settings->dirty_percent, 20U);
  EXPECT_FALSE(settings->device_cache_safe);
  EXPECT_EQ(*ReadMount({}), "/evfs");
}

TEST_F(SettingsTest, ADeviceCacheIsSafeOnlyOnTheUsersWord) {
  setenv("EVFS_DEVICE_CACHE_SAFE", "0", 1);
  EXPECT_FALSE(ReadSettings({})->device_cache_safe);
  setenv("EVFS_DEVICE_CACHE_SAFE", "1", 1);
  EXPECT_TRUE(ReadSettings({})->device_cache_safe);
}

TEST_F(SettingsTest, AFlagBeatsAVariable) {
  setenv("EVFS_DEVICE", "variable.img", 1);
  setenv("EVFS_DRIVER", "spdk", 1);
  setenv("EVFS_CACHE", "junk", 1);
  setenv("EVFS_DIRTY_RATIO", "35%", 1);
  setenv("EVFS_POLLERS", "1", 1);
  const Result<Settings> settings = ReadSettings({.device = "flag.img", .cache = "8M"});
  ASSERT_TRUE(settings.ok());
  EXPECT_EQ(settings->device, "flag.img");
  EXPECT_EQ(settings->driver, "spdk");
  EXPECT_EQ(settings->cache_bytes, 8 * kMiB);
  EXPECT_EQ(settings->dirty_percent, 35U);
}

TEST_F(SettingsTest, ASpinIsATimeOrAlways) {
  EXPECT_EQ(ReadSettings({})->spin_ns, std::nullopt);
  const std::pair<const char*, int64_t> cases[] = {
      {"0", 0},           {"200us", 200'000}, {"200 \u00b5s", 200'000},
      {"3MS", 3'000'000}, {"1s", kSecondNs},  {"Always", INT64_MAX}};
  for (const auto& [text, ns] : cases) {
    const Result<Settings> settings = ReadSettings({.spin = text});
    ASSERT_TRUE(settings.ok()) << settings.status().message();
    EXPECT_EQ(settings->spin_ns, ns) << text;
    ExportSettings(*settings);
    EXPECT_EQ(ReadSettings({})->spin_ns, ns) << text;
  }
}

TEST_F(SettingsTest, ARefusalNamesTheVariable) {
  const std::pair<const char*, const char*> cases[] = {
      {"EVFS_CACHE", "1M"},           {"EVFS_CACHE", "5T"},
      {"EVFS_DIRTY_RATIO", "0"},      {"EVFS_DIRTY_RATIO", "101"},
      {"EVFS_DIRTY_RATIO", "0.2"},    {"EVFS_POLLERS", "65"},
      {"EVFS_POLLERS", "0"},          {"EVFS_DEVICE_CACHE_SAFE", "maybe"},
      {"EVFS_CPUS", "3-1"},           {"EVFS_CPUS", "1,"},
      {"EVFS_CPUS", "0-64"},          {"EVFS_CPUS", "1024"},
      {"EVFS_LOG_LEVEL", "loud"},     {"EVFS_DRIVER", "turbo"},
      {"EVFS_PAGING", "maybe"},       {"EVFS_SPIN", "200"},
      {"EVFS_SPIN", "-1us"},          {"EVFS_SPIN", "1.5ms"},
      {"EVFS_SPIN", "9999999999999s"}};
  for (const auto& [name, value] : cases) {
    setenv(name, value, 1);
    const Result<Settings> settings = ReadSettings({});
    EXPECT_EQ(settings.code(), EINVAL) << name << "=" << value;
    EXPECT_TRUE(std::string(settings.status().message()).starts_with(name));
    unsetenv(name);
  }
}

TEST_F(SettingsTest, ProcessorsAndPollersMustAgree) {
  const Result<Settings> settings = ReadSettings({.cpus = "7, 2-4"});
  ASSERT_TRUE(settings.ok());
  EXPECT_EQ(settings->cpus, (std::vector{7, 2, 3, 4}));
  EXPECT_EQ(settings->pollers, 4U);
  EXPECT_EQ(ReadSettings({.pollers = "3", .cpus = "0,1"}).code(), EINVAL);
}

TEST_F(SettingsTest, TheMountIsAbsoluteAndPlain) {
  EXPECT_EQ(*ReadMount({.mount = "//mnt///a.b/"}), "/mnt/a.b");
  for (const char* mount : {"evfs", "./evfs", "/", "//", "/a/../b", "/a/."}) {
    EXPECT_EQ(ReadMount({.mount = mount}).code(), EINVAL) << mount;
  }
}

TEST(UsableMemoryTest, IsTheLowestLimitOfAnyEnclosingGroup) {
  std::string root = testing::TempDir() + "evfs-cgroup-XXXXXX";
  ASSERT_NE(mkdtemp(root.data()), nullptr);
  const auto put = [&root](const std::string& path, const char* text) {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text;
  };
  EXPECT_GT(UsableMemoryBytes(root), 64 * kMiB);

  put("/proc/self/cgroup", "0::/outer/inner\n");
  put("/sys/fs/cgroup/outer/inner/memory.max", "max\n");
  put("/sys/fs/cgroup/outer/memory.max", "67108864\n");
  EXPECT_EQ(UsableMemoryBytes(root), 64 * kMiB);

  put("/sys/fs/cgroup/outer/inner/memory.high", "50331648\n");
  EXPECT_EQ(UsableMemoryBytes(root), 48 * kMiB);

  put("/proc/self/cgroup", "5:cpu,cpuacct:/outer\n4:memory:/old\n");
  put("/sys/fs/cgroup/memory/old/memory.limit_in_bytes", "33554432\n");
  EXPECT_EQ(UsableMemoryBytes(root), 32 * kMiB);
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace evfs
