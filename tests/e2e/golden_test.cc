// Volumes that earlier versions wrote. tests/golden/content.py says how they are made.
#include <filesystem>

#include "tests/support/volume_test.h"

namespace evfs::test {
namespace {

class GoldenTest : public VolumeTest {};
EVFS_TEST_EACH_DRIVER(GoldenTest);

TEST_P(GoldenTest, EveryVolumeOpensWholeAndTakesChanges) {
  const std::string folder = EVFS_SOURCE_DIR "/tests/golden";
  const Arguments show = {"/usr/bin/python3", folder + "/content.py", "show", mount()};
  int volumes = 0;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string path = entry.path();
    if (!path.ends_with(".img.gz")) continue;
    SCOPED_TRACE(path);
    ++volumes;
    const std::string expected = ReadFile(path.substr(0, path.rfind(".img.gz")) + ".txt");
    ASSERT_TRUE(Succeeds(Execute({{"sh", "-c", "zcat $0 > $1", path, image()}})));
    EXPECT_TRUE(Succeeds(Evfs({"fsck"})));
    EXPECT_TRUE(Prints(Preloaded(show), expected));
    ASSERT_TRUE(Succeeds(StopEngine()));
    EXPECT_TRUE(Prints(Preloaded(show), expected)) << "once it has been recovered";
    EXPECT_TRUE(
        Prints(Shell("cd $EVFS_MOUNT; rm -r journalled; echo new > new; cat new"), "new\n"));
    ASSERT_TRUE(Succeeds(StopEngine()));
    EXPECT_TRUE(Succeeds(Evfs({"fsck"})));
  }
  EXPECT_GE(volumes, 5);
}

TEST_P(GoldenTest, OnlyAnEngineMigratesAndThenTheVolumeGrows) {
  const std::string golden = EVFS_SOURCE_DIR "/tests/golden/v1-full.img.gz";
  ASSERT_TRUE(Succeeds(Execute({{"sh", "-c", "zcat $0 > $1", golden, image()}})));
  const std::string before = ReadFile(image());
  EXPECT_TRUE(Mentions(Evfs({"info"}), {"format  1", "can grow to 4"}));
  EXPECT_TRUE(Succeeds(Evfs({"backup", image(), Path("copy.img")})));
  EXPECT_TRUE(Mentions(Evfs({"info", Path("copy.img")}), {"format  1"}));
  EXPECT_TRUE(Refuses(Evfs({"grow", "--size", "1T"}), {"at most"}));
  EXPECT_TRUE(ReadFile(image()) == before);
  EXPECT_TRUE(Succeeds(
      Shell("cd $EVFS_MOUNT; head -c 3M /dev/urandom | dd of=reserved conv=notrunc,fsync")));
  EXPECT_NE(EngineLog().find("migrated the volume from format 1 to 2"), std::string::npos);
  EXPECT_TRUE(Succeeds(Evfs({"grow", "--size", "256M"})));
  EXPECT_TRUE(Succeeds(Shell("head -c 150M /dev/zero > $EVFS_MOUNT/more")));
  ASSERT_TRUE(Succeeds(StopEngine()));
  EXPECT_TRUE(Mentions(Evfs({"info"}), {"format  2", "size    256 MiB"}));
}

}  // namespace
}  // namespace evfs::test
