// What a program does without the engine, and how the engine waits for it.
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <array>
#include <csignal>
#include <thread>

#include "tests/support/volume_test.h"

namespace evfs::test {
namespace {

class AloneTest : public VolumeTest {
 protected:
  void UsePmem() { environment()["EVFS_DEVICE"] = "pmem:" + image(); }

  void ExpectNoWait(const std::string& access) {
    ASSERT_TRUE(Succeeds(Shell("ls $EVFS_MOUNT")));
    const auto engine = static_cast<pid_t>(EngineNumber("pid").value());
    Command command = PreloadedCommand({Program("alone"), mount(), std::to_string(engine), access});
    command.timeout = std::chrono::seconds(30);
    EXPECT_TRUE(Succeeds(Execute(command)));
    kill(engine, SIGCONT);
    EXPECT_TRUE(
        Prints(Shell("cd $EVFS_MOUNT; stat -c '%n %s' *"), "locked 0\nlog 200\ntable 3145728\n"));
  }

  // The volume is small, so that freed space is reused at once.
  void ExpectNoForeignBytes(const std::string& access) {
    ASSERT_TRUE(Succeeds(Format("32M")));
    const auto reader = [&](int seconds) {
      return PreloadedCommand({Program("racing_reader"), mount(), std::to_string(seconds), access});
    };
    ASSERT_TRUE(Succeeds(Execute(reader(2 * Effort()))));
    for (int round = 0; round < 3 * Effort(); ++round) {
      Process slow(reader(100));
      ASSERT_TRUE(slow.WaitForOutput("busy")) << slow.Wait();
      kill(-slow.pid(), SIGSTOP);
      ASSERT_TRUE(KillEngine());
      ASSERT_TRUE(
          Succeeds(Shell("cd $EVFS_MOUNT; rm -f *; sync .; "
                         "head -c 9M /dev/zero | tr '\\0' F > other; sync other; rm other")));
      kill(-slow.pid(), SIGCONT);
      // It may have been between two files, and then goes on with the next engine.
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      kill(-slow.pid(), SIGKILL);
      const Outcome outcome = slow.Wait();
      ASSERT_EQ(outcome.err.find("own bytes"), std::string::npos) << outcome;
    }
  }

  static std::string AllowedProcessors(pid_t pid) {
    const std::string status = ReadFile("/proc/" + std::to_string(pid) + "/status");
    const size_t start = status.find('\t', status.find("Cpus_allowed_list")) + 1;
    return status.substr(start, status.find('\n', start) - start);
  }
  // It ends with the thread still attached.
  Command CallsFrom(int cpu, const std::string& pause) const {
    return PreloadedCommand({"/usr/bin/python3", "-uc", R"(
import os, sys, time
os.sched_setaffinity(0, {int(sys.argv[1])})
for _ in range(50):
    os.chmod(os.environ["EVFS_MOUNT"], 0o755)
    time.sleep(float(sys.argv[2]))
print("done"); time.sleep(100))",
                             std::to_string(cpu), pause});
  }
};
EVFS_TEST_EACH_DRIVER(AloneTest);

TEST_P(AloneTest, AServersCallsNeedNoEngine) { ExpectNoWait("direct"); }

TEST_P(AloneTest, NorDoTheyOnPersistentMemory) {
  UsePmem();
  ExpectNoWait("mapped");
}

TEST_P(AloneTest, PersistentMemoryIsReadPastTheCache) {
  UsePmem();
  ASSERT_TRUE(Succeeds(Shell("seq 2000000 > $EVFS_MOUNT/large; seq 100 > $EVFS_MOUNT/small")));
  ASSERT_TRUE(Succeeds(Evfs({"stop"})));
  ASSERT_TRUE(Succeeds(Shell("cd $EVFS_MOUNT; cmp large <(seq 2000000); diff small <(seq 100)")));
  EXPECT_EQ(EngineNumber("used_bytes"), 0);
}

TEST_P(AloneTest, AProgramCannotWriteToTheDevice) {
  const char* script = R"(
import ctypes, mmap, os
fd = os.open(os.environ["EVFS_MOUNT"] + "/file", os.O_RDWR | os.O_CREAT | os.O_DIRECT)
page = mmap.mmap(-1, 4096)
os.pwrite(fd, page, 0)
for _ in range(3):
    os.preadv(fd, [page], 0)
image = os.environ["EVFS_DEVICE"].removeprefix("pmem:")
for name in os.listdir("/proc/self/fd"):
    if os.path.realpath("/proc/self/fd/" + name) == image:
        print("open", int(open("/proc/self/fdinfo/" + name).read().split()[3], 8) & os.O_ACCMODE)
for line in open("/proc/self/maps"):
    if image in line:
        start = ctypes.c_void_p(int(line.split("-")[0], 16))
        print(line.split()[1], ctypes.CDLL(None).mprotect(start, 4096, mmap.PROT_WRITE)))";
  EXPECT_TRUE(Prints(Preloaded({"/usr/bin/python3", "-c", script}), "open 0\n"));
  ASSERT_TRUE(Succeeds(StopEngine()));
  UsePmem();
  EXPECT_TRUE(Prints(Preloaded({"/usr/bin/python3", "-c", script}), "r--s -1\n"));
}

TEST_P(AloneTest, ADirectReadNeverSeesAnotherFile) { ExpectNoForeignBytes("direct"); }

TEST_P(AloneTest, NorDoesAReadOfPersistentMemory) {
  UsePmem();
  ExpectNoForeignBytes("mapped");
}

TEST_P(AloneTest, ALookupIsRightWhileNamesChangeBesideIt) {
  EXPECT_TRUE(Succeeds(Preloaded({Program("racing_names"), mount(), "40000"})));
}

TEST_P(AloneTest, APollerSpinsForAsLongAsItIsTold) {
  const auto sleeps_during_calls = [this](const std::string& spin) {
    environment()["EVFS_SPIN"] = spin;
    Serve();
    Process caller(CallsFrom(sched_getcpu(), "0.005"));
    EXPECT_TRUE(caller.WaitForOutput("done")) << caller.Wait();
    const uint64_t sleeps = EngineNumber("sleeps").value();
    EXPECT_TRUE(Succeeds(StopEngine()));
    return sleeps;
  };
  EXPECT_EQ(sleeps_during_calls("always"), 0U);
  EXPECT_GT(sleeps_during_calls("20us"), 20U);
}

TEST_P(AloneTest, APollerFollowsALoneCallerWithinItsOwnProcessors) {
  cpu_set_t all;
  ASSERT_EQ(sched_getaffinity(0, sizeof(all), &all), 0);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &all)) cpus.push_back(cpu);
  }
  if (cpus.size() < 2) GTEST_SKIP() << "needs two processors";
  const auto expect_on = [this](int caller_cpu, pid_t engine, int poller_cpu) {
    Process caller(CallsFrom(caller_cpu, "0.003"));
    ASSERT_TRUE(caller.WaitForOutput("done")) << caller.Wait();
    EXPECT_TRUE(Eventually([&] { return AllowedProcessors(engine) == std::to_string(poller_cpu); }))
        << AllowedProcessors(engine);
  };
  environment()["EVFS_POLLERS"] = "1";
  const pid_t free = Serve().pid();
  expect_on(cpus[0], free, cpus[0]);
  expect_on(cpus[1], free, cpus[1]);
  ASSERT_TRUE(Succeeds(StopEngine()));
  environment()["EVFS_CPUS"] = std::to_string(cpus[0]);
  expect_on(cpus[1], Serve().pid(), cpus[0]);
}

TEST_P(AloneTest, APollerAsksForShortTimeSlicesAndKeepsWhatItWasGiven) {
  const auto slice_ns = [](pid_t pid) {
    std::array<uint64_t, 6> attributes{};
    EXPECT_EQ(syscall(SYS_sched_getattr, pid, &attributes, sizeof(attributes), 0), 0);
    return attributes[3];
  };
  if (slice_ns(0) == 0) GTEST_SKIP() << "needs Linux 6.12";
  const auto started_by = [this](const std::string& starter) {
    EXPECT_TRUE(Succeeds(StopEngine()));
    EXPECT_TRUE(Succeeds(Shell("exec " + starter + " ls $EVFS_MOUNT")));
    return static_cast<pid_t>(EngineNumber("pid").value());
  };
  const pid_t niced = started_by("nice -n 40");
  EXPECT_TRUE(Eventually([&] { return slice_ns(niced) == 100'000; }));
  EXPECT_EQ(getpriority(PRIO_PROCESS, niced), 19);
  EXPECT_EQ(sched_getscheduler(started_by("chrt --batch 0")), SCHED_BATCH);
}

TEST_P(AloneTest, AThreadThatCannotMoveToTheDriveSeldomTries) {
  const char* script = R"(
import os
def reads():
    return int(open("/proc/self/io").read().split("read_bytes:")[1].split()[0]) // 4096
fd = os.open(os.environ["EVFS_MOUNT"] + "/file", os.O_WRONLY | os.O_CREAT | os.O_DSYNC)
for cpu in sorted(os.sched_getaffinity(0))[:2]:
    os.sched_setaffinity(0, {cpu})
    before = reads()
    for _ in range(500):
        os.pwrite(fd, bytes(4096), 0)
    assert reads() - before <= 20 and os.sched_getaffinity(0) == {cpu}, reads() - before)";
  if (access("/proc/self/io", R_OK) != 0) GTEST_SKIP() << "needs a kernel that counts I/O";
  EXPECT_TRUE(Succeeds(Preloaded({"/usr/bin/python3", "-c", script})));
}

TEST_P(AloneTest, TheCacheReusesThePagesOfRemovedFilesBeforeItGrows) {
  environment()["EVFS_CACHE"] = "1G";
  environment()["EVFS_POLLERS"] = "1";
  const pid_t engine = Serve().pid();
  ASSERT_TRUE(
      Succeeds(Shell("cd $EVFS_MOUNT; for _ in $(seq 60); do "
                     "dd if=/dev/zero of=file bs=1M count=8 && rm file || exit; done")));
  const std::string status = ReadFile("/proc/" + std::to_string(engine) + "/status");
  const uint64_t shared_kib =
      std::stoull(status.substr(status.find("RssShmem:") + strlen("RssShmem:")));
  EXPECT_LT(shared_kib, 200 * 1024U);
}

}  // namespace
}  // namespace evfs::test
