// Mappings of files that are larger than the cache, with userfaultfd and without.
#include <csignal>
#include <random>
#include <thread>

#include "tests/support/volume_test.h"

namespace evfs::test {
namespace {

constexpr uint64_t kCacheBytes = 4 << 20;

class PagingTest : public VolumeTest {
 protected:
  PagingTest() { environment()["EVFS_CACHE"] = std::to_string(kCacheBytes); }

  bool CanPage() const { return Mentions(Evfs({"doctor"}), {"mappings are filled on demand"}); }

  void ExpectAsOnKernel(const std::string& group, const std::string& wrapper = "env") {
    const Outcome expected = Execute({{Program("scenarios"), kernel_dir(), group}});
    ASSERT_TRUE(Succeeds(expected)) << "in the kernel's folder";
    EXPECT_TRUE(Prints(Preloaded({wrapper, Program("scenarios"), mount(), group}), expected.out));
  }

  // It has `m`, a mapping of a file of 64 MiB, and a function that reads a number of the status.
  Command Mapper(const std::string& script) const {
    return PreloadedCommand({"/usr/bin/python3", "-uc", R"(
import ctypes, json, mmap, os, signal, subprocess, sys, time
def status(part, key):
    return json.loads(subprocess.check_output([sys.argv[1], "status", "--json"]))[part][key]
fd = os.open(os.environ["EVFS_MOUNT"] + "/file", os.O_RDWR | os.O_CREAT)
for _ in range(64):
    os.write(fd, b"x" * (1 << 20))
m = mmap.mmap(fd, 0)
)" + script,
                             BuildDirectory() + "/evfs"});
  }

  void KillAgainAndAgain(const std::string& way) {
    constexpr uint64_t kRecords = 5 * kCacheBytes / 900;
    uint64_t done = 0;
    const auto writer = [&](uint64_t last) {
      return PreloadedCommand({Program("lmdb_writer"), mount(), std::to_string(kRecords),
                               std::to_string(done), std::to_string(last), way});
    };
    std::mt19937_64 random(Seed());
    // 100 of each in `make soak`.
    for (int round = 0; round < 10 * Effort(); ++round) {
      SCOPED_TRACE(round);
      Process running(writer(UINT32_MAX));
      ASSERT_TRUE(running.WaitForOutput(std::to_string(done + 2) + "\n")) << running.Wait();
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 50'000));
      ASSERT_TRUE(round % 2 == 0 ? KillEngine() : kill(running.pid(), SIGKILL) == 0);
      const Outcome outcome = running.Wait();
      ASSERT_FALSE(outcome.timed_out) << outcome.err;
      done = std::stoull(outcome.out.substr(outcome.out.rfind('\n', outcome.out.size() - 2) + 1));
    }
    EXPECT_TRUE(Succeeds(Execute(writer(done + 10))));
  }
};
EVFS_TEST_EACH_DRIVER(PagingTest);

#define SKIP_WITHOUT_PAGING() \
  if (!CanPage()) GTEST_SKIP() << "this needs Linux 6.7, and userfaultfd"

TEST_P(PagingTest, PagesComeAndGo) { ExpectAsOnKernel("paging"); }
TEST_P(PagingTest, BuffersAndSignals) { ExpectAsOnKernel("faults"); }

TEST_P(PagingTest, AllHoldsWithoutUserfaultfd) {
  const std::string filtered = Program("in_container");
  for (const char* group : {"mappings", "paging", "faults"}) ExpectAsOnKernel(group, filtered);
  Command doctor = EvfsCommand({"doctor"});
  doctor.arguments.insert(doctor.arguments.begin(), filtered);
  EXPECT_TRUE(Mentions(Execute(doctor), {"mappings are filled whole", "userfaultfd"}));
}

TEST_P(PagingTest, AProgramWithoutItSharesAFileWithOneThatPages) {
  SKIP_WITHOUT_PAGING();
  Command command = Mapper(R"(
os.ftruncate(fd, 0), os.ftruncate(fd, 64 << 20)
m[0] = 1
other = subprocess.Popen([sys.argv[2], sys.executable, "-c", """
import mmap, os, sys
m = mmap.mmap(os.open(os.environ["EVFS_MOUNT"] + "/file", os.O_RDWR), 32 << 20)
m[1 << 20] = m[0] + 1
print(flush=True), input()
assert m[2 << 20] == 3"""], stdin=-1, stdout=-1)
other.stdout.readline()
m[2 << 20] = m[1 << 20] + 1
assert m.find(b"x") == -1
other.communicate(b"\n")
m.flush()
sys.exit(other.returncode))");
  command.arguments.push_back(Program("in_container"));
  ASSERT_TRUE(Succeeds(Execute(command)));
  ASSERT_TRUE(KillEngine());
  EXPECT_TRUE(Prints(Shell("tr -d '\\0' < $EVFS_MOUNT/file"), "\1\2\3"));
}

TEST_P(PagingTest, ItCanBeTurnedOff) {
  environment()["EVFS_PAGING"] = "no";
  EXPECT_TRUE(Mentions(Evfs({"doctor"}), {"mappings are filled whole", "EVFS_PAGING"}));
  EXPECT_TRUE(
      Prints(Execute(Mapper("print(m.find(b'y'), status('counters', 'page_faults'))")), "-1 0\n"));
}

TEST_P(PagingTest, OnlyWhatIsTouchedIsRead) {
  SKIP_WITHOUT_PAGING();
  EXPECT_TRUE(Prints(Execute(Mapper(R"(
print(status("cache", "mapped_bytes"))
m.madvise(mmap.MADV_RANDOM)
print(m[9 << 20], status("cache", "mapped_bytes"))
m.madvise(mmap.MADV_NORMAL)
print(m.find(b"y"), status("counters", "page_faults") < (64 << 20) / (64 << 10)))")),
                     "0\n120 4096\n-1 True\n"));
}

TEST_P(PagingTest, AnExecKeepsThePagesOfItsArgumentsOnlyUntilItIsDone) {
  SKIP_WITHOUT_PAGING();
  EXPECT_TRUE(Prints(Execute(Mapper(R"(
libc = ctypes.CDLL(None)
start = ctypes.addressof(ctypes.c_char.from_buffer(m))
places = range(0, len(m), 1 << 20)
for place in places:
    m[place] = 0
arguments = (ctypes.c_void_p * (len(places) + 1))(*(start + place for place in places))
print(libc.posix_spawn(ctypes.byref(ctypes.c_int()), b"/bin/true", None, None, arguments, None))
print(os.wait()[1])
if os.fork() == 0:
    os._exit(libc.execv(b"/bin/true", arguments))
print(os.wait()[1])
present = (ctypes.c_char * (len(m) // 4096))()
for _ in range(600):
    assert libc.mincore(ctypes.c_void_p(start), len(m), present) == 0
    if sum(present.raw) <= 1024:
        sys.exit(0)
    time.sleep(0.1)
sys.exit("the pages are still pinned")
)")),
                     "0\n0\n0\n"));
}

TEST_P(PagingTest, MappedPagesAndTheCacheShareOneLimit) {
  SKIP_WITHOUT_PAGING();
  constexpr uint64_t kLargerCacheMiB = 16;
  environment()["EVFS_CACHE"] = std::to_string(kLargerCacheMiB) + "M";
  const pid_t engine = Serve().pid();
  Process mapper(Mapper(R"(
for at in range(0, len(m), 4096):
    m[at] = 0
print("stored")
time.sleep(100))"));
  ASSERT_TRUE(mapper.WaitForOutput("stored")) << mapper.Wait();
  const Outcome blocks = Execute({{"sh", "-c", R"(
    find /proc/$0/fd -lname '/memfd:evfs-[fv]*' -exec stat -Lc %b {} + | awk '{ sum += $1 } END { print sum }')",
                                   std::to_string(engine)}});
  // The rest of the view takes a little too.
  EXPECT_LT(std::stoull(blocks.out) * 512, (kLargerCacheMiB + 3) << 20);
  EXPECT_GT(EngineNumber("mapped_bytes"), (kLargerCacheMiB / 2) << 20);
}

TEST_P(PagingTest, TheCacheTakesBackWhatAnIdleMappingHolds) {
  SKIP_WITHOUT_PAGING();
  EXPECT_TRUE(Prints(Execute(Mapper(R"(
m.find(b"y")
before = status("cache", "mapped_bytes")
os.lseek(fd, 0, os.SEEK_SET)
while os.read(fd, 1 << 16):
    pass
print(status("cache", "mapped_bytes") < before / 4, status("cache", "size_bytes")))")),
                     "True " + std::to_string(kCacheBytes) + "\n"));
}

TEST_P(PagingTest, AFaultEndsInSigbusIfTheEngineDies) {
  SKIP_WITHOUT_PAGING();
  const pid_t engine = Serve().pid();
  Process mapper(Mapper("os.kill(" + std::to_string(engine) + R"(, signal.SIGSTOP)
print("stopped")
m.find(b"y"))"));
  ASSERT_TRUE(mapper.WaitForOutput("stopped")) << mapper.Wait();
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  ASSERT_EQ(kill(engine, SIGKILL), 0);
  EXPECT_EQ(mapper.Wait().status, 128 + SIGBUS);
}

TEST_P(PagingTest, OneThreadsMmapHoldsUpNoOther) {
  const pid_t engine = Serve().pid();
  EXPECT_TRUE(Prints(Execute(Mapper("engine = " + std::to_string(engine) + R"(
import threading
libc = ctypes.CDLL(None)
other = os.open(os.environ["EVFS_MOUNT"] + "/other", os.O_RDWR | os.O_CREAT)
null = ctypes.c_size_t(0)
libc.mmap.restype = ctypes.c_size_t
address = libc.mmap(null, ctypes.c_size_t(4096), 1, 1, fd, null)
os.kill(engine, signal.SIGSTOP)
threading.Thread(target=libc.mmap, args=(null, ctypes.c_size_t(4096), 1, 1, other, null)).start()
time.sleep(0.2)
print(libc.munmap(ctypes.c_size_t(address), ctypes.c_size_t(4096)), threading.active_count())
os.kill(engine, signal.SIGCONT))")),
                     "0 2\n"));
}

TEST_P(PagingTest, StoresOfAStoppedProgramReachTheDevice) {
  Process mapper(Mapper(R"(
m[5 << 20] = ord("a")
m.flush()
m[5 << 20] = m[40 << 20] = ord("b")
print("stored")
signal.raise_signal(signal.SIGSTOP))"));
  ASSERT_TRUE(mapper.WaitForOutput("stored")) << mapper.Wait();
  ASSERT_TRUE(Succeeds(Shell("sync $EVFS_MOUNT/file")));
  ASSERT_TRUE(KillEngine());
  EXPECT_TRUE(Prints(Shell("tr -d x < $EVFS_MOUNT/file"), "bb"));
}

TEST_P(PagingTest, LmdbSurvivesKills) { KillAgainAndAgain("write"); }
TEST_P(PagingTest, LmdbSurvivesKillsWhenItStoresThroughItsMapping) { KillAgainAndAgain("map"); }

}  // namespace
}  // namespace evfs::test
