// The commands that look after a volume: mkfs with its flags, info, grow and backup.
#include <fmt/core.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "tests/support/volume_test.h"

namespace evfs::test {
namespace {

namespace fs = std::filesystem;

uint64_t TakenBytes(const std::string& path) {
  struct stat about = {};
  return stat(path.c_str(), &about) == 0 ? about.st_blocks * S_BLKSIZE : UINT64_MAX;
}

class UpkeepTest : public VolumeTest {
 protected:
  nlohmann::json Info() const { return nlohmann::json::parse(Evfs({"info", "--json"}).out); }

  // Runs evfs with a limit on the size of files, in KiB.
  Outcome Limited(const std::string& limit, const Arguments& arguments) const {
    Command command = EvfsCommand(arguments);
    command.arguments.insert(command.arguments.begin(),
                             {"bash", "-c", R"(ulimit -f $0; exec "$@")", limit});
    return Execute(command);
  }

  Outcome OnCopy(const Arguments& arguments) {
    environment()["EVFS_DEVICE"] = copy();
    Outcome outcome = Preloaded(arguments);
    EXPECT_TRUE(Succeeds(Evfs({"stop"})));
    EXPECT_TRUE(Succeeds(Evfs({"fsck"})));
    environment()["EVFS_DEVICE"] = image();
    return outcome;
  }

  std::string copy() const { return Path("copy.img"); }
};
EVFS_TEST_EACH_DRIVER(UpkeepTest);

TEST_P(UpkeepTest, InfoIsTheSameWithAndWithoutAnEngineAndWritesNothing) {
  const std::string label = "db \"one\" {} %s \xc3\xa9";
  ASSERT_TRUE(Succeeds(Evfs({"mkfs", image(), "--force", "--size", "64M", "--label", label})));
  Serve();
  ASSERT_TRUE(Succeeds(Shell("head -c 5M /dev/zero > $EVFS_MOUNT/file; sync $EVFS_MOUNT/file")));
  nlohmann::json served = Info();
  EXPECT_EQ(served["label"], label);
  EXPECT_EQ(served["size_bytes"], 64 << 20);
  EXPECT_EQ(served["files"], 2);
  EXPECT_EQ(std::exchange(served["running"], false), true);
  EXPECT_GT(EngineNumber("longest_turn_ns").value_or(0), 0U);
  ASSERT_TRUE(KillEngine());
  const std::string before = ReadFile(image());
  EXPECT_EQ(Info(), served);
  EXPECT_TRUE(ReadFile(image()) == before);

  for (const std::string& bad : {std::string("two\nlines"), std::string(129, 'x')}) {
    EXPECT_TRUE(Refuses(Evfs({"mkfs", copy(), "--label", bad}), {"--label"}));
  }
  WriteFile(copy(), std::string(1 << 20, 'x'));
  EXPECT_TRUE(Refuses(Evfs({"info", copy()}), {"not an EvFS volume"}));
}

TEST_P(UpkeepTest, ASparseImageTakesWhatIsUsedAndStaysSparseAsItGrows) {
  ASSERT_TRUE(Succeeds(Evfs({"mkfs", image(), "--force", "--sparse", "--size", "8G"})));
  ASSERT_TRUE(
      Succeeds(Shell("head -c 20M /dev/urandom > $EVFS_MOUNT/file; sync $EVFS_MOUNT/file")));
  EXPECT_TRUE(Mentions(Evfs({"grow", "--size", "512G"}), {"from 8 GiB to 512 GiB"}));
  EXPECT_LT(TakenBytes(image()), 64U << 20);
  EXPECT_TRUE(
      Refuses(Evfs({"mkfs", "pmem:" + copy(), "--sparse", "--size", "64M"}), {"cannot be sparse"}));
  EXPECT_FALSE(fs::exists(copy()));
  ASSERT_TRUE(Succeeds(Format("64M")));
}

TEST_P(UpkeepTest, AFailedMkfsLeavesNoFile) {
  EXPECT_TRUE(Refuses(Limited("1000", {"mkfs", copy(), "--size", "64M"}), {"cannot allocate"}));
  EXPECT_FALSE(fs::exists(copy()));
  // With so few descriptors it fails only once the file is there.
  int failures = 0;
  for (const char* limit : {"4", "5", "6"}) {
    Command command = EvfsCommand({"mkfs", copy(), "--size", "64M"});
    command.arguments.insert(command.arguments.begin(),
                             {"bash", "-c", R"(ulimit -n $0; exec "$@")", limit});
    const bool made = Execute(command).ok();
    failures += !made;
    EXPECT_EQ(fs::remove(copy()), made) << limit;
  }
  EXPECT_GT(failures, 0);
}

TEST_P(UpkeepTest, GrowsUnderAWriterAndRefusesWhatItCannotDo) {
  ASSERT_TRUE(Succeeds(Format("32M")));
  EXPECT_TRUE(Refuses(Evfs({"grow"}), {"fills its device already", "--size"}));
  EXPECT_TRUE(Mentions(Evfs({"grow", "--size", "40M"}), {"from 32 MiB to 40 MiB"}));
  Process writer(PreloadedCommand({Program("synced_writer"), mount(), "0", "400"}));
  ASSERT_TRUE(writer.WaitForOutput("10\n"));
  EXPECT_TRUE(Succeeds(Evfs({"grow", "--size", "100M"})));
  fs::resize_file(image(), 2048L << 20);
  EXPECT_TRUE(Mentions(Evfs({"grow"}), {"to 2 GiB"}));
  for (int served = 1; served >= 0; --served) {
    EXPECT_TRUE(Refuses(Evfs({"grow", "--size", "1G"}), {"cannot shrink"}));
    EXPECT_TRUE(Refuses(Evfs({"grow", "--size", "0"}), {"cannot shrink"}));
    EXPECT_TRUE(Refuses(Evfs({"grow", "--size", "1T"}), {"at most"}));
    EXPECT_TRUE(Mentions(Evfs({"grow", "--size", "2G"}), {"already"}));
    EXPECT_EQ(fs::file_size(image()), 2048UL << 20);
    if (served == 0) break;
    EXPECT_TRUE(Succeeds(writer.Wait()));
    ASSERT_TRUE(Succeeds(StopEngine()));
  }
  EXPECT_TRUE(Succeeds(Preloaded({Program("synced_writer"), mount(), "400", "400"})));
  EXPECT_TRUE(Succeeds(Shell("head -c 200M /dev/zero > $EVFS_MOUNT/large")));

  // Only the log at the device's end still says what the layout is.
  ASSERT_TRUE(Succeeds(StopEngine()));
  ASSERT_TRUE(Succeeds(
      Execute({{"dd", "if=/dev/zero", "of=" + image(), "bs=4k", "count=1", "conv=notrunc"}})));
  EXPECT_EQ(Evfs({"fsck", "--repair"}).status, 1);
  EXPECT_TRUE(Succeeds(Preloaded({Program("synced_writer"), mount(), "400", "400"})));
}

TEST_P(UpkeepTest, ABackupHasWhatWasSyncedAndOnlyWhatIsInUse) {
  ASSERT_TRUE(Succeeds(
      Shell("head -c 300M <(yes) > $EVFS_MOUNT/gone; sync $EVFS_MOUNT; rm $EVFS_MOUNT/gone")));
  Process writer(PreloadedCommand({Program("synced_writer"), mount(), "0", "1000000"}));
  ASSERT_TRUE(writer.WaitForOutput("100\n"));
  ASSERT_TRUE(Mentions(Evfs({"backup", image(), copy()}), {"Backed up"}));
  EXPECT_LT(TakenBytes(copy()), 100U << 20);
  EXPECT_TRUE(Refuses(Evfs({"backup", image(), copy()}), {"exists"}));
  EXPECT_TRUE(Refuses(Evfs({"backup", image(), image()}), {"exists"}));
  EXPECT_TRUE(Refuses(Evfs({"backup", image(), Path("no/such.img")}), {"cannot create"}));
  EXPECT_TRUE(Succeeds(OnCopy({"sh", "-c", "test $(ls $EVFS_MOUNT | wc -l) -gt 0"})));
}

TEST_P(UpkeepTest, AnInterruptedBackupLeavesNothingAndTheNextOneWorks) {
  Serve();
  ASSERT_TRUE(Succeeds(Shell("head -c 700M <(yes) > $EVFS_MOUNT/file")));
  int interrupted = 0;
  for (const bool kill_engine : {false, true}) {
    const uint64_t before = EngineNumber("read_bytes").value();
    Process backup(EvfsCommand({"backup", image(), copy()}));
    ASSERT_TRUE(
        Eventually([&] { return EngineNumber("read_bytes").value() > before + (8 << 20); }));
    kill_engine ? void(KillEngine()) : void(kill(backup.pid(), SIGKILL));
    // On a fast disk it may have ended first.
    const bool whole = backup.Wait().ok();
    interrupted += !whole;
    EXPECT_EQ(fs::remove(copy()), whole);
  }
  EXPECT_GT(interrupted, 0);
  EXPECT_TRUE(Refuses(Limited("100000", {"backup", image(), copy()}), {"cannot be 1 GiB long"}));
  EXPECT_FALSE(fs::exists(copy()));
  ASSERT_TRUE(Succeeds(Evfs({"backup", image(), copy()})));
  EXPECT_TRUE(Succeeds(OnCopy({"bash", "-c", "cmp -n 700M <(yes) $EVFS_MOUNT/file"})));
}

TEST_P(UpkeepTest, AVolumeThatIsNearlyFullTakesItsSizeManyTimesOver) {
  environment()["EVFS_CACHE"] = "32M";
  ASSERT_TRUE(Succeeds(Format("256M")));
  EXPECT_TRUE(Succeeds(Preloaded({Program("age"), mount(), std::to_string(5 * Effort())})));
}

TEST_P(UpkeepTest, ABusyRocksDbRecoversFromABackup) {
  const std::string database = "--db=" + mount() + "/db";
  Process bench(PreloadedCommand({"db_bench", database, "--benchmarks=fillseq", "--num=100000000",
                                  "--sync", "--batch_size=100", "--write_buffer_size=262144",
                                  "--target_file_size_base=524288"}));
  ASSERT_TRUE(bench.WaitForOutput("finished 50000 ops"));
  ASSERT_TRUE(Succeeds(Evfs({"backup", image(), copy()})));
  EXPECT_TRUE(Prints(OnCopy({"ldb", database, "checkconsistency"}), "OK\n"));
  // The keys are the numbers from 0 on, so the last tells how many there must be.
  EXPECT_TRUE(Succeeds(OnCopy({"bash", "-ec", R"(set -o pipefail
    read -r count last < <(ldb $0 --hex scan --no_value | awk 'END { print NR, substr($1, 1, 18) }')
    ((count >= 50000 && count == last + 1)))",
                               database})));
}

TEST_P(UpkeepTest, ABusyPostgreSqlRecoversFromABackup) {
  Command command{{EVFS_SOURCE_DIR "/tests/workloads/postgres_backup.sh", BuildDirectory(),
                   Foreign("postgresql"), driver()}};
  EXPECT_TRUE(Mentions(Execute(command), {"the books balance"}));
}

}  // namespace
}  // namespace evfs::test
