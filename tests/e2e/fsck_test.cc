// `evfs fsck`, its exit statuses, and what programs see of a damaged volume.
#include <array>
#include <cstring>
#include <sstream>

#include "tests/support/volume_test.h"

namespace evfs::test {
namespace {

class FsckTest : public VolumeTest {
 protected:
  void MakeFiles() {
    ASSERT_TRUE(Succeeds(Format("64M")));
    ASSERT_TRUE(Succeeds(Shell(R"(
      cd $EVFS_MOUNT
      mkdir first-folder-by-name; seq 300000 > first-folder-by-name/large
      mkdir other; for i in {1..2000}; do echo $i > other/$i; done)")));
  }

  // Wherever the image holds `text`. One page alone would be rebuilt from its parity.
  void ZeroPagesFrom(const std::string& text, size_t pages) {
    std::string bytes = ReadFile(image());
    ASSERT_NE(bytes.find(text), std::string::npos);
    for (size_t at = 0; (at = bytes.find(text, at)) != std::string::npos;) {
      bytes.replace(at / 4096 * 4096, pages * 4096, pages * 4096, '\0');
    }
    WriteFile(image(), bytes);
  }

  // It is the last page of the metadata, whose start and length the super block gives.
  void ZeroFirstMetadataParity() {
    std::string bytes = ReadFile(image());
    std::array<uint32_t, 2> region{};
    std::memcpy(region.data(), &bytes[48], sizeof(region));
    WriteFile(image(), bytes.replace(size_t{region[0] + region[1] - 1} * 4096, 4096, 4096, '\0'));
  }

  void ExpectCannotCheck(const Arguments& arguments, const Arguments& phrases, int status = 8) {
    const Outcome outcome = Evfs(arguments);
    EXPECT_TRUE(Refuses(outcome, phrases));
    EXPECT_EQ(outcome.status, status);
  }
};
EVFS_TEST_EACH_DRIVER(FsckTest);

TEST_P(FsckTest, VolumeOfAKilledEngineIsCleanAndLeftAlone) {
  ASSERT_NO_FATAL_FAILURE(MakeFiles());
  ASSERT_TRUE(Succeeds(Shell("sync -f $EVFS_MOUNT")));
  ASSERT_TRUE(KillEngine());
  const std::string before = ReadFile(image());
  EXPECT_TRUE(Mentions(Evfs({"fsck"}), {"clean", "2004 files"}));
  EXPECT_TRUE(Mentions(Evfs({"fsck", "--repair"}), {"clean"}));
  EXPECT_TRUE(ReadFile(image()) == before);
}

TEST_P(FsckTest, OneBadPageCostsNothingAndTheNextStartMendsIt) {
  ASSERT_NO_FATAL_FAILURE(MakeFiles());
  ASSERT_TRUE(Succeeds(StopEngine()));
  for (const std::string& text :
       {std::string("first-folder-by-name"), std::string("evfs.label\3\0\0\0", 14)}) {
    ASSERT_NO_FATAL_FAILURE(ZeroPagesFrom(text, 1));
    EXPECT_EQ(Evfs({"fsck"}).status, 4);
    EXPECT_TRUE(
        Succeeds(Shell("cd $EVFS_MOUNT; seq 300000 | cmp - first-*/large; cat other/{1..2000} | "
                       "cmp - <(seq 2000)")));
    ASSERT_TRUE(Succeeds(StopEngine()));
    EXPECT_TRUE(Mentions(Evfs({"fsck"}), {"clean"}));
  }
}

TEST_P(FsckTest, DamageIsRefusedThenFoundThenRepaired) {
  ASSERT_NO_FATAL_FAILURE(MakeFiles());
  ASSERT_TRUE(Succeeds(StopEngine()));
  ASSERT_NO_FATAL_FAILURE(ZeroPagesFrom("first-folder-by-name", 2));
  const std::string damaged = ReadFile(image());
  EXPECT_TRUE(Refuses(Evfs({"run", "--", "ls", mount()}), {"damaged", "evfs fsck"}));

  const Outcome found = Evfs({"fsck"});
  EXPECT_EQ(found.status, 4) << found;
  EXPECT_NE(found.out.find("evfs fsck --repair"), std::string::npos) << found;
  EXPECT_TRUE(ReadFile(image()) == damaged);

  const Outcome repaired = Evfs({"fsck", "--repair"});
  EXPECT_EQ(repaired.status, 1) << repaired;
  EXPECT_TRUE(Mentions(Evfs({"fsck"}), {"clean"}));
  EXPECT_TRUE(Prints(Shell("find $EVFS_MOUNT -name 1000 -exec cat {} +; echo a > $EVFS_MOUNT/new"),
                     "1000\n"))
      << repaired;
}

TEST_P(FsckTest, ACheckpointThatHasLostItsBlobIsFoundAgain) {
  ASSERT_NO_FATAL_FAILURE(MakeFiles());
  ASSERT_TRUE(Succeeds(StopEngine()));
  ASSERT_NO_FATAL_FAILURE(ZeroPagesFrom(std::string("evfs.label\3\0\0\0", 14), 1));
  ZeroFirstMetadataParity();
  EXPECT_TRUE(Refuses(Evfs({"run", "--", "ls", mount()}), {"damaged", "evfs fsck"}));
  const Outcome repaired = Evfs({"fsck", "--repair"});
  EXPECT_EQ(repaired.status, 1) << repaired;
  EXPECT_TRUE(Succeeds(Shell(R"(cd $EVFS_MOUNT; seq 300000 | cmp - first-folder-by-name/large
                                cat other/{1..2000} | cmp - <(seq 2000))")))
      << repaired;
}

TEST_P(FsckTest, TwoLostPagesOfACheckpointCostFewFilesAndEachIsNamedBeforehand) {
  ASSERT_NO_FATAL_FAILURE(MakeFiles());
  ASSERT_TRUE(Succeeds(Shell("touch -d @1234567890 $EVFS_MOUNT/other/1000")));
  ASSERT_TRUE(Succeeds(StopEngine()));
  const int64_t time_ns = 1'234'567'890'000'000'000;
  ASSERT_NO_FATAL_FAILURE(
      ZeroPagesFrom({reinterpret_cast<const char*>(&time_ns), sizeof(time_ns)}, 2));
  const Outcome preview = Evfs({"fsck"});
  const Outcome repaired = Evfs({"fsck", "--repair"});
  std::istringstream wrong(Shell(R"sh(cd $EVFS_MOUNT/other
    for i in {1..2000}; do { read -r line < $i && [[ $line == $i ]]; } || echo $i; done)sh")
                               .out);
  int count = 0;
  for (std::string name; wrong >> name; ++count) {
    EXPECT_NE(preview.out.find("Lost: \"/other/" + name + '"'), std::string::npos) << name;
    EXPECT_NE(repaired.out.find("Lost: \"/other/" + name + '"'), std::string::npos) << name;
  }
  EXPECT_GT(count, 0);
  EXPECT_LT(count, 120);
}

TEST_P(FsckTest, SaysWhyItCannotCheck) {
  ExpectCannotCheck({"fsck", "missing.img"}, {"missing.img", "does not exist"});
  WriteFile(Path("other.img"), std::string(40 << 20, 'x'));
  ExpectCannotCheck({"fsck", "--repair", "other.img"}, {"other.img", "not an EvFS volume"});
  ExpectCannotCheck({"fsck", "--fix"}, {"--fix", "evfs fsck --help"}, 16);
  Serve();
  ExpectCannotCheck({"fsck", "--repair"}, {"in use", "evfs stop"});
}

}  // namespace
}  // namespace evfs::test
