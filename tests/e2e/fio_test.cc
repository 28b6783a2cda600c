// fio writes with checksums, and finds the data again after the engine restarts.
#include <fmt/core.h>

#include "tests/support/volume_test.h"

namespace evfs::test {
namespace {

class FioTest : public VolumeTest {
 protected:
  // A fio job file, with jobs that run one after the other.
  void AddJob(const std::string& name, const std::string& options) {
    jobs_ += fmt::format("[{}]\nstonewall\n{}\n", name, options);
  }

  Outcome Fio(const Arguments& flags) {
    WriteFile(Path("jobs.fio"), fmt::format("[global]\ndirectory={}\nverify=crc32c\n"
                                            "verify_fatal=1\nverify_state_save=0\nrandseed={}\n{}",
                                            mount(), Seed(), jobs_));
    Arguments arguments = {"fio", "--minimal", Path("jobs.fio")};
    arguments.insert(arguments.begin() + 1, flags.begin(), flags.end());
    return Preloaded(arguments);
  }

  void WriteRestartAndVerify() {
    ASSERT_TRUE(Succeeds(Fio({})));
    ASSERT_TRUE(Succeeds(StopEngine()));
    ASSERT_TRUE(Succeeds(Fio({"--verify_only"})));
  }

  // Every file is larger than the cache.
  void RandomWrites(bool direct, int processes) {
    environment()["EVFS_CACHE"] = "4M";
    const std::string common =
        fmt::format("rw=randwrite\nsize=5m\ndirect={:d}\nnumjobs={}\n", direct, processes);
    for (const int bytes : {512, 1024, 4096, 16384, 65536}) {
      // A direct write waits for the device, so only some of the small blocks are written.
      const std::string limit = direct && bytes < 4096 ? "number_ios=1000\n" : "";
      AddJob(fmt::format("blocks-{}", bytes), fmt::format("{}{}bs={}", common, limit, bytes));
    }
    AddJob("mixed", common + "bsrange=512-64k");
    WriteRestartAndVerify();
  }

  void WithEngine(const std::string& engine) {
    environment()["EVFS_CACHE"] = "4M";
    const std::string common = fmt::format(
        "ioengine={}\niodepth={}\nnumjobs=2\nrw=randwrite\nsize=6m\nbsrange=4k-64k\nfsync=100\n",
        engine, engine.ends_with("aio") || engine.starts_with("io_uring") ? 16 : 1);
    AddJob("buffered", common);
    AddJob("direct", common + "direct=1");
    WriteRestartAndVerify();
  }

 private:
  std::string jobs_;
};
EVFS_TEST_EACH_DRIVER(FioTest);

TEST_P(FioTest, BufferedWithOneJob) { RandomWrites(false, 1); }
TEST_P(FioTest, BufferedWithFourJobs) { RandomWrites(false, 4); }
TEST_P(FioTest, DirectWithOneJob) { RandomWrites(true, 1); }
TEST_P(FioTest, DirectWithFourJobs) { RandomWrites(true, 4); }

TEST_P(FioTest, SyncEngine) { WithEngine("sync"); }
TEST_P(FioTest, PsyncEngine) { WithEngine("psync"); }
TEST_P(FioTest, Pvsync2Engine) { WithEngine("pvsync2"); }
TEST_P(FioTest, LibaioEngine) { WithEngine("libaio"); }
TEST_P(FioTest, PosixaioEngine) { WithEngine("posixaio"); }
TEST_P(FioTest, MmapEngine) { WithEngine("mmap"); }

TEST_P(FioTest, IoUringEngine) { WithEngine("io_uring"); }
TEST_P(FioTest, IoUringEngineWithAllItsOptions) {
  WithEngine("io_uring\nregisterfiles\nfixedbufs\nsqthread_poll\niodepth_batch=4");
}

TEST_P(FioTest, ThreadsShareOneFile) {
  environment()["EVFS_CACHE"] = "4M";
  AddJob("threads",
         "thread\nnumjobs=4\nfilename=shared\nsize=3m\noffset_increment=3m\nrw=randwrite\nbs=1536");
  WriteRestartAndVerify();
}

TEST_P(FioTest, SyncedAndSparseWrites) {
  AddJob("o-sync", "rw=randwrite\nsize=1m\nbs=4k\nsync=1");
  AddJob("fsync", "rw=write\nsize=1m\nbs=512\nfsync=16\nfallocate=none");
  AddJob("fdatasync", "rw=randwrite\nsize=8m\nbs=16k\nfdatasync=8\nfallocate=none");
  AddJob("many-files", "rw=write\nnrfiles=200\nfilesize=12k\nbs=4k\nopenfiles=8");
  WriteRestartAndVerify();
}

TEST_P(FioTest, FileTenTimesTheCache) {
  constexpr uint64_t kCacheBytes = 16 << 20;
  environment()["EVFS_CACHE"] = std::to_string(kCacheBytes);
  AddJob("in-order", fmt::format("rw=write\nbs=128k\nfallocate=none\nsize={}", 10 * kCacheBytes));
  AddJob("at-random", fmt::format("rw=randwrite\nbs=32k\nsize={}", 10 * kCacheBytes));
  Serve();
  ASSERT_TRUE(Succeeds(Fio({})));
  EXPECT_LE(EngineNumber("used_bytes").value(), kCacheBytes);
  EXPECT_GT(EngineNumber("pages_evicted").value(), 9 * kCacheBytes / 4096);
  EXPECT_GT(EngineNumber("pages_read_ahead").value(), 0);
  ASSERT_TRUE(Succeeds(StopEngine()));
  EXPECT_TRUE(Succeeds(Fio({"--verify_only"})));
}

TEST_P(FioTest, VerifyingNoticesOneWrongByte) {
  AddJob("victim", "rw=randwrite\nsize=1m\nbs=4k\nfilename=victim");
  ASSERT_NO_FATAL_FAILURE(WriteRestartAndVerify());
  ASSERT_TRUE(
      Succeeds(Shell("printf wrong | dd of=$EVFS_MOUNT/victim bs=1 seek=70000 conv=notrunc")));
  const Outcome verified = Fio({"--verify_only"});
  EXPECT_NE(verified.status, 0);
  EXPECT_NE(verified.err.find("verify failed"), std::string::npos) << verified;
}

}  // namespace
}  // namespace evfs::test
