// RocksDB's own tools and a LevelDB program, unmodified, with their databases on the mount.
#include <algorithm>

#include "tests/support/volume_test.h"

namespace evfs::test {
namespace {

constexpr int kKeys = 50'000;

class DatabaseTest : public VolumeTest {
 protected:
  // The buffers are small, so that a short run flushes and compacts many times.
  Arguments DbBench(const std::string& folder, const Arguments& flags) const {
    Arguments arguments = {"db_bench",
                           "--db=" + folder + "/db",
                           "--num=" + std::to_string(kKeys),
                           "--seed=" + std::to_string(Seed()),
                           "--write_buffer_size=262144",
                           "--target_file_size_base=524288",
                           "--max_bytes_for_level_base=2097152"};
    arguments.insert(arguments.end(), flags.begin(), flags.end());
    return arguments;
  }

  static Arguments Scan(const std::string& folder) {
    return {"ldb", "--db=" + folder + "/db", "--hex", "scan"};
  }

  // Runs db_bench on the mount and in a kernel folder. After a restart, both must scan the same.
  // Returns the number of keys.
  int64_t RunOnBoth(const Arguments& flags) {
    EXPECT_TRUE(Succeeds(Preloaded(DbBench(mount(), flags))));
    EXPECT_TRUE(Succeeds(Execute({DbBench(kernel_dir(), flags)})));
    EXPECT_TRUE(Succeeds(StopEngine()));
    const Outcome ours = Preloaded(Scan(mount()));
    const Outcome theirs = Execute({Scan(kernel_dir())});
    EXPECT_TRUE(ours.ok() && theirs.ok()) << ours.err << theirs.err;
    EXPECT_TRUE(ours.out == theirs.out) << "the scans differ";
    EXPECT_TRUE(Prints(Preloaded({"ldb", "--db=" + mount() + "/db", "checkconsistency"}), "OK\n"));
    return std::ranges::count(ours.out, '\n');
  }
};
EVFS_TEST_EACH_DRIVER(DatabaseTest);

TEST_P(DatabaseTest, RocksDbFillsInOrderAndFindsEveryKey) {
  ASSERT_EQ(RunOnBoth({"--benchmarks=fillseq,compact"}), kKeys);
  const Outcome read =
      Preloaded(DbBench(mount(), {"--benchmarks=readrandom", "--use_existing_db", "--threads=2"}));
  EXPECT_TRUE(Succeeds(read));
  EXPECT_NE(read.out.find("(50000 of 50000 found)"), std::string::npos) << read.out;
}

TEST_P(DatabaseTest, RocksDbFillsAtRandomWithASmallCache) {
  environment()["EVFS_CACHE"] = "4M";
  EXPECT_GT(RunOnBoth({"--benchmarks=fillrandom,overwrite,readrandom,compact"}), kKeys / 2);
}

// The keys are drawn at random from a thousandth of --num.
TEST_P(DatabaseTest, RocksDbSyncsEachWrite) {
  EXPECT_GT(RunOnBoth({"--benchmarks=fillsync", "--num=500000", "--writes=500"}), 250);
}

TEST_P(DatabaseTest, RocksDbWithDirectIo) {
  EXPECT_EQ(RunOnBoth({"--benchmarks=fillseq,compact,readseq", "--use_direct_reads",
                       "--use_direct_io_for_flush_and_compaction"}),
            kKeys);
}

TEST_P(DatabaseTest, LevelDbKeepsEveryKeyAcrossARestart) {
  environment()["EVFS_CACHE"] = "8M";
  const std::string database = mount() + "/db";
  const std::string keys = std::to_string(kKeys);
  ASSERT_TRUE(Succeeds(Preloaded({Program("leveldb_check"), "fill", database, keys})));
  ASSERT_TRUE(Succeeds(StopEngine()));
  EXPECT_TRUE(
      Prints(Preloaded({Program("leveldb_check"), "scan", database, keys}), keys + " keys\n"));
}

}  // namespace
}  // namespace evfs::test
