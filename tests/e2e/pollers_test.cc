// Real programs on an engine with several pollers.
#include <filesystem>
#include <nlohmann/json.hpp>
#include <regex>

#include "tests/support/volume_test.h"

namespace evfs::test {
namespace {

class PollersTest : public VolumeTest {
 protected:
  void Start(int pollers) {
    environment()["EVFS_POLLERS"] = std::to_string(pollers);
    Serve();
  }

  nlohmann::json Pollers() {
    return nlohmann::json::parse(Evfs({"status", "--json"}).out).at("pollers");
  }

  // Runs fio on eight files, and expects each of two pollers to do its share of each figure.
  void ExpectShared(const Arguments& flags, const Arguments& figures) {
    Arguments fio = {"fio",
                     "--minimal",
                     "--directory=" + mount(),
                     "--name=job",
                     "--size=4m",
                     "--rw=randwrite",
                     "--verify=crc32c",
                     "--verify_fatal=1",
                     "--verify_state_save=0",
                     "--end_fsync=1"};
    fio.insert(fio.end(), flags.begin(), flags.end());
    const nlohmann::json before = Pollers();
    ASSERT_TRUE(Succeeds(Preloaded(fio)));
    const nlohmann::json after = Pollers();
    ASSERT_EQ(after.size(), 2U);
    for (const std::string& figure : figures) {
      const auto done = [&](int poller) {
        return after[poller][figure].get<double>() - before[poller][figure].get<double>();
      };
      EXPECT_NEAR(done(0) / (done(0) + done(1)), 0.5, 0.15) << figure << " in " << before << after;
    }
  }
};
EVFS_TEST_EACH_DRIVER(PollersTest);

TEST_P(PollersTest, TwoShareTheBufferedWritesOfEightFiles) {
  environment()["EVFS_CACHE"] = "16M";
  Start(2);
  ExpectShared({"--numjobs=8"}, {"writes", "device_requests"});
}

TEST_P(PollersTest, TwoShareTheDirectWritesOfEightFiles) {
  Start(2);
  ExpectShared({"--numjobs=8", "--direct=1"}, {"calls", "device_requests"});
}

TEST_P(PollersTest, OneQueueHasRequestsInFlightOnBoth) {
  Start(2);
  ExpectShared({"--nrfiles=8", "--size=32m", "--direct=1", "--ioengine=libaio", "--iodepth=32"},
               {"calls", "device_requests"});
}

TEST_P(PollersTest, AnUnlockHidesNoAnswerOfAnotherPoller) {
  Start(2);
  EXPECT_TRUE(Succeeds(Preloaded({"/usr/bin/python3", "-c", R"(
import fcntl, os
files = [os.open(f"{os.environ['EVFS_MOUNT']}/{n}", os.O_RDWR | os.O_CREAT) for n in range(2)]
for _ in range(5000):
    for fd in files:
        fcntl.lockf(fd, fcntl.LOCK_EX)
        fcntl.lockf(fd, fcntl.LOCK_UN)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_NORMAL))"})));
}

TEST_P(PollersTest, StatusAndTopShowEach) {
  Start(3);
  EXPECT_TRUE(
      Mentions(Evfs({"status"}), {"poller 0\n  busy ", "poller 2\n  busy ", "device requests"}));
  const Outcome top = Evfs({"top", "--count", "1", "--interval", "0.05"});
  EXPECT_TRUE(std::regex_search(top.out, std::regex(R"(POLLER .*\n(\d +\d+% +\d+% .*iB\n){3}\n)")))
      << top;
}

TEST_P(PollersTest, AnEngineOfTheMostPollersServesAndLeavesByItself) {
  environment()["EVFS_POLLERS"] = "64";
  EXPECT_TRUE(Prints(
      Shell("cd $EVFS_MOUNT; for n in $(seq 70); do echo $n > $n; done; sync *; cat 1 64 70"),
      "1\n64\n70\n"));
  EXPECT_TRUE(Eventually([&] { return !EngineNumber("pid"); }));
}

TEST_P(PollersTest, ADeviceThatHoldsNoVolumeEndsThemAll) {
  WriteFile(Path("blank"), "");
  std::filesystem::resize_file(Path("blank"), 64 << 20);
  EXPECT_TRUE(Refuses(Evfs({"serve", "--pollers", "3", Path("blank")}), {"not an EvFS volume"}));
}

}  // namespace
}  // namespace evfs::test
