// The edges of what the library reaches: every system call, static programs, and programs that it
// cannot get into. WorkloadTest has the real programs that go round libc.
#include <sys/statvfs.h>

#include <algorithm>
#include <sstream>

#include "tests/support/volume_test.h"

namespace evfs::test {
namespace {

class ReachTest : public VolumeTest {};
EVFS_TEST_EACH_DRIVER(ReachTest);

TEST_P(ReachTest, EveryCallIsServedOrRefusedOnPurpose) {
  const Outcome outcome =
      Preloaded({EVFS_SOURCE_DIR "/tests/calls/calls.py", kernel_dir(), mount()});
  ASSERT_TRUE(Succeeds(outcome));
  ASSERT_EQ(outcome.out.find("wrong:"), std::string::npos) << outcome.out;
  if (!outcome.out.empty()) GTEST_SKIP() << "this kernel is ahead of calls.txt; " << outcome.out;
}

// But for those that docs/programs.md lists as differing.
TEST_P(ReachTest, TheScenariosHoldInAStaticProgram) {
  EXPECT_TRUE(Succeeds(
      Evfs({"run", Program("static_scenarios"), mount(), "names", "data", "locks", "mappings",
            "faults", "processes", "threads", "watches", "sockets", "rings", "services",
            "-LengthsHaveLimits", "-BlockedCallsCanBeCancelled", "-BusyCallsCanBeCancelled"})));
}

// A fork copies the page tables of each mapping that has a changed page.
TEST_P(ReachTest, MostOfALargeProgramsCodeStaysInMappingsThatAreUnchanged) {
  const Outcome outcome = Shell(Foreign("far_calls") + " $EVFS_MOUNT/file");
  ASSERT_TRUE(Succeeds(outcome));
  EXPECT_EQ(Shell("cat $EVFS_MOUNT/file").out, "abc");
  uint64_t size_kib = 0;
  uint64_t changed_kib = 0;
  std::istringstream words(outcome.out);
  for (std::string word; words >> word;) {
    if (word == "Size:") words >> size_kib;
    if (word == "Anonymous:" && words >> word && word != "0") changed_kib += size_kib;
    // The program lies lowest, and its heap follows.
    if (word == "[heap]") break;
  }
  EXPECT_GT(changed_kib, 4096U);
  EXPECT_LT(changed_kib, 12 * 1024U) << "of 36 MiB";
}

TEST_P(ReachTest, ASetuidProgramGetsOneLine) {
  struct statvfs volume = {};
  ASSERT_EQ(statvfs(kernel_dir().c_str(), &volume), 0);
  if (geteuid() != 0 || (volume.f_flag & ST_NOSUID) != 0) {
    GTEST_SKIP() << "it takes root, and a folder that allows setuid programs";
  }
  const std::string program = Path("cat");
  ASSERT_TRUE(Succeeds(Execute({{"install", "-o", "nobody", "-m", "4755", "/bin/cat", program}})));
  for (const Outcome& outcome :
       {Evfs({"run", program, "/dev/null"}), Shell(program + " /dev/null")}) {
    EXPECT_TRUE(Mentions(outcome, {program, "setuid", mount(), "evfs mount"}));
    EXPECT_EQ(std::ranges::count(outcome.err, '\n'), 1) << outcome;
  }
}

TEST_P(ReachTest, FilesThatTheMountHidesGetAWarning) {
  ASSERT_TRUE(Succeeds(Execute({{"mkdir", mount()}})));
  EXPECT_EQ(Evfs({"run", "true"}).err, "");
  WriteFile(mount() + "/stray", "");
  EXPECT_TRUE(Mentions(Evfs({"run", "true"}), {"the kernel has files at " + mount()}));
  ASSERT_TRUE(Succeeds(Execute({{"rm", "-r", mount()}})));
}

TEST_P(ReachTest, DfNamesTheMount) {
  EXPECT_TRUE(Prints(Shell("df --output=fstype,target $EVFS_MOUNT | tail -1 | tr -s ' '"),
                     "evfs " + mount() + "\n"));
}

TEST_P(ReachTest, AWatchOutlivesItsEngineAndSaysThatEventsWereLost) {
  Process watcher(PreloadedCommand({"/usr/bin/python3", "-uc", R"(
import ctypes, os, select, struct
libc = ctypes.CDLL(None)
fd = libc.inotify_init()
libc.inotify_add_watch(fd, os.environb[b"EVFS_MOUNT"], 0x100)
print("watching")
while select.select([fd], [], []):
    event = os.read(fd, 32)
    print(hex(struct.unpack_from("iI", event)[1]), event[16:].rstrip(b"\0").decode()))"}));
  ASSERT_TRUE(watcher.WaitForOutput("watching")) << watcher.Wait();
  ASSERT_TRUE(KillEngine());
  ASSERT_TRUE(watcher.WaitForOutput("0x4000")) << watcher.Wait();
  ASSERT_TRUE(Succeeds(Shell("touch $EVFS_MOUNT/later")));
  EXPECT_TRUE(watcher.WaitForOutput("0x100 later")) << watcher.Wait();
}

TEST_P(ReachTest, AFileThatIsSentToAProcessWithoutTheLibraryGivesErrors) {
  Process receiver({{"/usr/bin/python3", "-uc", R"(
import os, socket, sys
server = socket.create_server(sys.argv[1], family=socket.AF_UNIX)
print("listening")
fd = socket.recv_fds(server.accept()[0], 1, 1)[1][0]
for call in lambda: os.write(fd, b"lost"), lambda: os.read(fd, 4):
    try: print(call())
    except OSError: print("refused"))",
                     Path("socket")}});
  ASSERT_TRUE(receiver.WaitForOutput("listening")) << receiver.Wait();
  ASSERT_TRUE(Succeeds(Preloaded({"/usr/bin/python3", "-c", R"(
import os, socket, sys
client = socket.socket(socket.AF_UNIX)
client.connect(sys.argv[1])
socket.send_fds(client, [b"x"], [os.open(sys.argv[2], os.O_RDWR | os.O_CREAT)]))",
                                  Path("socket"), mount() + "/file"})));
  EXPECT_TRUE(Prints(receiver.Wait(), "listening\nrefused\nrefused\n"));
}

}  // namespace
}  // namespace evfs::test
