// Engines and programs that are killed, stopped or broken at random moments.
#include <algorithm>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <random>
#include <thread>

#include "tests/support/volume_test.h"

namespace evfs::test {
namespace {

// 200 in `make soak`.
int Kills() { return 10 * Effort(); }

uint64_t LastLineNumber(const std::string& text) {
  return std::stoull(text.substr(text.rfind('\n', text.size() - 2) + 1));
}

class KillTest : public VolumeTest {
 protected:
  KillTest() { environment()["EVFS_CACHE"] = "8M"; }

  void PauseUpTo(int milliseconds) {
    std::this_thread::sleep_for(std::chrono::microseconds(random_() % (milliseconds * 1000)));
  }

  // Checks the steps so far, then takes `steps` more.
  Command SyncedWriter(uint64_t steps) const {
    return PreloadedCommand({Program("synced_writer"), mount(), std::to_string(steps_done_),
                             std::to_string(steps_done_ + steps)});
  }

  testing::AssertionResult SyncedWriterCarriesOn() {
    const Outcome outcome = Execute(SyncedWriter(3));
    steps_done_ += 3;
    return Succeeds(outcome);
  }

  // What the engine holds for programs that come and go.
  size_t EngineDescriptors() const {
    const std::filesystem::directory_iterator descriptors(
        "/proc/" + std::to_string(EngineNumber("pid").value()) + "/fd");
    return std::distance(begin(descriptors), end(descriptors));
  }

  void NoteEmptyVolume() {
    files_when_empty_ = EngineNumber("files").value();
    free_when_empty_ = EngineNumber("free_bytes").value();
    descriptors_when_empty_ = EngineDescriptors();
  }

  // Shared blobs and checkpoints may keep a few clusters.
  void ExpectNothingLeaked() {
    constexpr uint64_t kSlackBytes = 4 << 20;
    ASSERT_TRUE(Succeeds(Shell("find $EVFS_MOUNT -mindepth 1 -delete; sync -f $EVFS_MOUNT")));
    EXPECT_TRUE(Eventually([&] {
      return EngineNumber("processes") == 0 && EngineNumber("files") == files_when_empty_ &&
             EngineNumber("free_bytes").value() + kSlackBytes >= free_when_empty_ &&
             EngineDescriptors() <= descriptors_when_empty_;
    })) << "at first "
        << files_when_empty_ << " files, " << free_when_empty_ << " bytes free, "
        << descriptors_when_empty_ << " descriptors; now " << EngineDescriptors()
        << " descriptors, " << Evfs({"status", "--json"});
  }

  uint64_t steps_done_ = 0;

 private:
  std::mt19937_64 random_{Seed()};
  uint64_t files_when_empty_ = 0;
  uint64_t free_when_empty_ = 0;
  size_t descriptors_when_empty_ = 0;
};
EVFS_TEST_EACH_DRIVER(KillTest);

TEST_P(KillTest, EngineKilledUnderASyncedWriter) {
  Serve();
  NoteEmptyVolume();
  for (int round = 0; round < Kills(); ++round) {
    SCOPED_TRACE(round);
    // After the first round, the writer starts the engine that recovers the volume.
    Process writer(SyncedWriter(1'000'000));
    ASSERT_TRUE(writer.WaitForOutput(std::to_string(steps_done_ + 1) + "\n")) << writer.Wait();
    PauseUpTo(100);
    ASSERT_TRUE(KillEngine());
    const Outcome outcome = writer.Wait();
    ASSERT_EQ(outcome.status, 3) << "expected EIO: " << outcome.err;
    steps_done_ = LastLineNumber(outcome.out);
    if (round % 3 == 0) {
      const Process killed_while_recovering(EvfsCommand({"serve"}));
      PauseUpTo(30);
    }
  }
  ASSERT_TRUE(SyncedWriterCarriesOn());
  ASSERT_TRUE(Succeeds(StopEngine()));
  Serve();
  ExpectNothingLeaked();
}

// The first path is long, so that the engine mostly dies while it is walked.
TEST_P(KillTest, TwoPathsThatMeetDifferentEnginesAreNotOnDifferentDevices) {
  Process program(PreloadedCommand({"/usr/bin/python3", "-uc", R"(
import errno, os
name = os.environ["EVFS_MOUNT"] + "/file"
far = os.environ["EVFS_MOUNT"] + "/folder/.." * 350 + "/file"
os.mkdir(os.environ["EVFS_MOUNT"] + "/folder")
os.fsync(os.open(name, os.O_CREAT))
for count in range(1, 100):
    witness = os.open(name, os.O_RDONLY)
    print("engine", count, "serves")
    try:
        while True:
            os.rename(far, name)
            os.fstat(witness)
    except OSError as error:
        assert error.errno == errno.EIO, error)"}));
  for (int round = 1; round <= 8; ++round) {
    ASSERT_TRUE(program.WaitForOutput("engine " + std::to_string(round) + " serves"))
        << program.Wait();
    ASSERT_TRUE(KillEngine());
  }
}

TEST_P(KillTest, RecoveryGivesBackTheMemoryThatItUsed) {
  constexpr uint64_t kFiles = 200'000;
  environment()["EVFS_CACHE"] = "1G";
  const auto own_bytes_after_kill = [&] {
    EXPECT_TRUE(KillEngine());
    Serve();
    const std::string status =
        ReadFile("/proc/" + std::to_string(EngineNumber("pid").value()) + "/status");
    return 1024 * std::stoull(status.substr(status.find("RssAnon:") + strlen("RssAnon:")));
  };
  ASSERT_TRUE(Succeeds(Format("4G")));
  Serve();
  const uint64_t empty_bytes = own_bytes_after_kill();
  ASSERT_TRUE(
      Succeeds(Preloaded({Program("many_files"), "make", mount(), std::to_string(kFiles)})));
  EXPECT_LT(own_bytes_after_kill(), empty_bytes + 140 * kFiles);
}

TEST_P(KillTest, EngineKilledUnderDbBenchWithSync) {
  const std::string database = "--db=" + mount() + "/db";
  for (int round = 0; round < Kills(); ++round) {
    SCOPED_TRACE(round);
    Process bench(PreloadedCommand({"db_bench", database, "--benchmarks=fillseq", "--sync",
                                    "--num=10000000", "--value_size=1000", "--stats_interval=5",
                                    "--write_buffer_size=65536", "--stats_per_interval=0"}));
    // A progress line has "(5,N) ops", once N writes have returned.
    ASSERT_TRUE(bench.WaitForOutput(") ops and")) << bench.Wait();
    PauseUpTo(100);
    ASSERT_TRUE(KillEngine());
    kill(bench.pid(), SIGKILL);
    const std::string progress = bench.Wait().err;
    const uint64_t acknowledged =
        std::stoull(progress.substr(progress.rfind(',', progress.rfind(") ops and")) + 1));

    // Keys are big-endian numbers from 0, so the last one tells whether any is missing.
    const Outcome scan = Preloaded({"ldb", database, "--hex", "scan", "--no_value"});
    ASSERT_TRUE(Succeeds(scan));
    const uint64_t keys = std::count(scan.out.begin(), scan.out.end(), '\n');
    ASSERT_GE(keys, acknowledged);
    ASSERT_EQ(std::stoull(scan.out.substr(scan.out.rfind("0x"), 18), nullptr, 16), keys - 1);
  }
}

TEST_P(KillTest, UnsyncedWritesReachTheDeviceWithinFiveSeconds) {
  Process writer(PreloadedCommand(
      {"sh", "-c", "exec 3> $EVFS_MOUNT/f; echo kept >&3; echo written; exec sleep 100"}));
  ASSERT_TRUE(writer.WaitForOutput("written"));
  const auto engine = static_cast<pid_t>(EngineNumber("pid").value());
  // A second more, for a busy machine.
  std::this_thread::sleep_for(std::chrono::seconds(6));
  ASSERT_EQ(kill(engine, SIGKILL), 0);
  ASSERT_TRUE(Eventually([engine] { return !IsRunning(engine); }));
  EXPECT_TRUE(Prints(Shell("cat $EVFS_MOUNT/f"), "kept\n"));
}

TEST_P(KillTest, KilledProgramLosesNothingThatWriteAccepted) {
  const Outcome killed = Shell(R"(
    exec 3> $EVFS_MOUNT/f
    for ((i = 1; i <= 5000; i++)); do echo $i >&3; done
    kill -KILL $$)");
  ASSERT_EQ(killed.status, 128 + SIGKILL) << killed;
  EXPECT_TRUE(Succeeds(Shell("seq 5000 | cmp - $EVFS_MOUNT/f")));
}

TEST_P(KillTest, StoppedAndKilledProgramsHoldNobodyUp) {
  const pid_t engine = Serve().pid();
  NoteEmptyVolume();
  for (int round = 0; round < 2 * Kills(); ++round) {
    SCOPED_TRACE(round);
    Process victim(PreloadedCommand({Program("churn"), mount()}));
    ASSERT_TRUE(victim.WaitForOutput("busy")) << victim.Wait();
    PauseUpTo(20);
    kill(victim.pid(), round % 2 == 0 ? SIGSTOP : SIGKILL);
    ASSERT_TRUE(Succeeds(Shell(R"(
      cd $EVFS_MOUNT
      echo bystander >> shared; sync shared; cksum shared; truncate -s 1M shared
      echo bystander > mine; mv mine renamed; ls -f
      for round in 1 2 3 4; do : > contested; rm -f contested moved; done)")));
    ASSERT_TRUE(SyncedWriterCarriesOn());
    kill(victim.pid(), SIGCONT);
    PauseUpTo(5);
    kill(victim.pid(), SIGKILL);
    const Outcome outcome = victim.Wait();
    ASSERT_EQ(outcome.status, 128 + SIGKILL) << outcome;
  }
  EXPECT_TRUE(
      Succeeds(Preloaded({"/usr/bin/python3", "-c",
                          "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'w'), fcntl.LOCK_EX)",
                          mount() + "/briefly-locked"})));
  ASSERT_EQ(EngineNumber("pid"), engine);
  ExpectNothingLeaked();
}

TEST_P(KillTest, GarbageInARingHurtsNobodyElse) {
  const pid_t engine = Serve().pid();
  NoteEmptyVolume();
  ASSERT_TRUE(SyncedWriterCarriesOn());
  ASSERT_TRUE(Succeeds(Shell("mkdir $EVFS_MOUNT/own")));
  constexpr uint64_t kRounds = 40;
  for (int batch = 0; batch < 3 * Effort(); ++batch) {
    ASSERT_TRUE(
        Succeeds(Preloaded({Program("scribble"), mount() + "/own",
                            std::to_string(Seed() + batch * kRounds), std::to_string(kRounds)})));
    ASSERT_TRUE(SyncedWriterCarriesOn());
  }
  ASSERT_EQ(EngineNumber("pid"), engine);
  ExpectNothingLeaked();
}

}  // namespace
}  // namespace evfs::test
