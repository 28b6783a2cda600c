// Random calls give the same results on the mount as in a kernel folder. See tests/programs/model.
#include <list>

#include "tests/support/volume_test.h"

namespace evfs::test {
namespace {

class ModelTest : public VolumeTest {
 protected:
  // Each process and thread has a seed of its own, and a failure prints it.
  void Explore(const std::string& groups, int processes, int threads, int steps) {
    std::list<Process> running;
    for (int i = 0; i < processes; ++i, seed_ += threads) {
      running.emplace_back(PreloadedCommand(
          {Program("model"), "run", mount(), kernel_dir(), groups, std::to_string(seed_),
           std::to_string(steps * Effort()), std::to_string(threads)}));
    }
    for (Process& process : running) ASSERT_TRUE(Succeeds(process.Wait()));
    ASSERT_TRUE(Succeeds(StopEngine()));
    ASSERT_TRUE(Succeeds(Preloaded({Program("model"), "compare", mount(), kernel_dir(), groups})))
        << "after a restart";
  }

 private:
  uint64_t seed_ = Seed();
};
EVFS_TEST_EACH_DRIVER(ModelTest);

TEST_P(ModelTest, CoreCalls) {
  for (int round = 0; round < 3 && !HasFailure(); ++round) Explore("core", 1, 1, 4000);
}

TEST_P(ModelTest, CoreCallsWithTheSmallestCache) {
  environment()["EVFS_CACHE"] = "4M";
  Explore("core", 1, 1, 6000);
}

TEST_P(ModelTest, AllCallsOnPersistentMemory) {
  environment()["EVFS_DEVICE"] = "pmem:" + image();
  environment()["PMEM_IS_PMEM_FORCE"] = "1";
  environment()["EVFS_CACHE"] = "4M";
  Explore("all", 1, 1, 5000);
}

TEST_P(ModelTest, CoreCallsFromSeveralProcessesAndThreads) {
  environment()["EVFS_CACHE"] = "16M";
  Explore("core", 2, 3, 1500);
}

TEST_P(ModelTest, AllCalls) {
  for (int round = 0; round < 3 && !HasFailure(); ++round) Explore("all", 1, 1, 5000);
}

TEST_P(ModelTest, AllCallsFromSeveralProcesses) {
  environment()["EVFS_CACHE"] = "8M";
  Explore("all", 3, 1, 3000);
}

TEST_P(ModelTest, AllCallsWithSeveralPollers) {
  environment()["EVFS_CACHE"] = "16M";
  for (const int pollers : {2, 3}) {
    environment()["EVFS_POLLERS"] = std::to_string(pollers);
    const std::string tasks = "/proc/" + std::to_string(Serve().pid()) + "/task";
    EXPECT_TRUE(Prints(Execute({{"sh", "-c", "cat $0/*/comm | grep -c evfs-poller-", tasks}}),
                       std::to_string(pollers - 1) + "\n"));
    Explore("all", 2, 2, 2000);
    ASSERT_TRUE(Succeeds(StopEngine()));
  }
}

TEST_P(ModelTest, CallsByOtherUsers) {
  if (geteuid() != 0) GTEST_SKIP() << "needs root";
  Explore("core,users", 2, 1, 5000);
}

TEST_P(ModelTest, AllCallsFromSeveralThreads) { Explore("all", 1, 4, 2000); }

}  // namespace
}  // namespace evfs::test
