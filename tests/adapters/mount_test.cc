// `evfs mount`, alone and beside programs that have the preload.
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>

#include <csignal>
#include <filesystem>
#include <list>
#include <sstream>

#include "tests/adapters/fuse_test.h"
#include "tests/sim/host_disk.h"

namespace evfs::test {
namespace {

bool KernelIsAtLeast(const char* release) {
  utsname system = {};
  uname(&system);
  return strverscmp(system.release, release) >= 0;
}

class MountTest : public FuseTest {
 protected:
  // See tests/programs/model. Afterwards the preload must see the same tree.
  void Explore(int processes, int threads, int steps, bool maps) {
    // FUSE has no O_TMPFILE before libfuse 3.17.
    const std::string groups =
        std::string("core,names,attributes,xattrs,holes,locks,copies,aio") + (maps ? ",mmap" : "");
    std::list<Process> running;
    for (int i = 0; i < processes; ++i) {
      running.emplace_back(Command{{Program("model"), "run", folder_, kernel_dir(), groups,
                                    std::to_string(Seed() + i * threads),
                                    std::to_string(steps * Effort()), std::to_string(threads)}});
    }
    for (Process& process : running) ASSERT_TRUE(Succeeds(process.Wait()));
    Unmount();
    ASSERT_TRUE(Succeeds(StopEngine()));
    EXPECT_TRUE(Succeeds(Preloaded({Program("model"), "compare", mount(), kernel_dir(), groups})));
  }
};
EVFS_TEST_ONE_DRIVER(MountTest);

TEST_P(MountTest, PassesTheModelTest) {
  Mount();
  Explore(1, 1, 5000, KernelIsAtLeast("6.6"));
}

TEST_P(MountTest, PassesTheModelTestFromSeveralProcessesWithTheKernelsCache) {
  Mount({"--kernel-cache", "--cache", "8M"});
  Explore(2, 2, 1200, /*maps=*/true);
}

TEST_P(MountTest, PassesTheModelTestWhenExclusive) {
  Mount({"--exclusive"});
  Explore(2, 2, 1200, /*maps=*/true);
}

TEST_P(MountTest, AnExclusiveOneAndOtherProgramsKeepEachOtherOut) {
  {
    Process other(PreloadedCommand({"sh", "-c", "cd $EVFS_MOUNT; echo in; exec sleep 100"}));
    ASSERT_TRUE(other.WaitForOutput("in"));
    EXPECT_TRUE(Refuses(Evfs({"mount", image(), folder_, "--exclusive"}), {"is in use"}));
  }
  Mount({"--exclusive"});
  const Outcome refused = Shell("echo lost > $EVFS_MOUNT/f");
  EXPECT_FALSE(refused.ok());
  EXPECT_NE(refused.err.find("is mounted with --exclusive"), std::string::npos) << refused;
  EXPECT_TRUE(Prints(
      Execute({{"sh", "-ec", "mkdir d; cd d; rmdir ../d; stat -c %h ."}, {}, folder_}), "0\n"));
  Unmount();
  EXPECT_TRUE(Prints(Shell("ls $EVFS_MOUNT"), ""));
}

TEST_P(MountTest, EnforcesAclsAndDropsSetIdBits) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can act as other users";
  for (const char* flag : {"--kernel-cache", "--exclusive"}) {
    Mount({"--allow-other", flag});
    EXPECT_TRUE(Prints(Execute({{"sh", "-ec", R"(
      other() { setpriv --reuid 7 --regid 7 --clear-groups sh -ec "$1"; }
      echo no > closed; chmod 600 closed; setfacl -dm u:7:rw .
      touch written cut; chmod u+s written cut
      other 'echo a >> written; truncate -s 1 cut; test ! -r closed'
      stat -c %a written cut; setfacl -k .; rm *)"},
                                {},
                                folder_}),
                       "664\n664\n"))
        << flag;
    Unmount();
  }
}

TEST_P(MountTest, ReturnsOnceMountedAndEndsOnUnmount) {
  ASSERT_TRUE(Prints(Evfs({"mount", "volume.img", "fuse"}), ""));
  WriteFile(folder_ + "/f", "kept");
  ASSERT_TRUE(Succeeds(Execute({{"fusermount3", "-u", folder_}})));
  // The engine leaves only when nothing is attached.
  EXPECT_TRUE(Eventually([&] { return !EngineNumber("pid"); }));
  EXPECT_TRUE(Prints(Shell("cat $EVFS_MOUNT/f"), "kept"));
}

TEST_P(MountTest, ASignalUnmountsIt) {
  Mount();
  kill(server_->pid(), SIGINT);
  EXPECT_TRUE(Succeeds(server_->Wait()));
  server_.reset();
  EXPECT_FALSE(mounted());
}

TEST_P(MountTest, RefusesWhatItCannotMount) {
  EXPECT_TRUE(Refuses(Evfs({"mount", image(), Path("none")}), {Path("none")}));
  EXPECT_TRUE(Refuses(Evfs({"mount", image(), image()}), {"Not a directory"}));
  EXPECT_TRUE(Refuses(Evfs({"mount", image(), Path("")}), {"would hide", image()}));
  EXPECT_TRUE(Refuses(Evfs({"mount", Path("none.img"), folder_}), {"none.img"}));
  Mount();
  kill(server_->pid(), SIGKILL);
  server_.reset();
  EXPECT_TRUE(Refuses(Evfs({"mount", image(), folder_}), {"fusermount3 -u"}));
}

TEST_P(MountTest, DataAndNamesAgreeWithThePreloadAtOnce) {
  Mount();
  EXPECT_TRUE(Succeeds(Preloaded({"/usr/bin/python3", "-c", R"(
import os
tops = [os.environ["FUSE"], os.environ["EVFS_MOUNT"]]
files = [os.open(top + "/f", os.O_RDWR | os.O_CREAT) for top in tops]
logs = [os.open(top + "/log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) for top in tops]
for step in range(1000):
    ours, theirs = step % 2, 1 - step % 2
    text = b"%08d" % step
    os.pwrite(files[ours], text, 0)
    assert os.pread(files[theirs], 99, 0) == text
    os.write(logs[ours], text)
    assert os.fstat(logs[theirs]).st_size == 8 * (step + 1)
    assert not os.path.exists(tops[theirs] + "/name")
    os.mkdir(tops[ours] + "/name")
    os.rename(tops[theirs] + "/name", tops[theirs] + "/other")
    assert sorted(os.listdir(tops[ours])) == ["f", "log", "other"]
    os.rmdir(tops[ours] + "/other")
assert open(tops[0] + "/log").read() == "".join("%08d" % step for step in range(1000))

# A file that is replaced all the time is always there, and whole.
if (child := os.fork()) == 0:
    while not os.path.exists(tops[1] + "/stop"):
        with open(tops[1] + "/new", "w") as new:
            new.write("whole!!!")
        os.rename(tops[1] + "/new", tops[1] + "/f")
    os._exit(0)
for _ in range(1000):
    assert len(open(tops[0] + "/f").read()) == 8
os.mkdir(tops[0] + "/stop")
assert os.waitpid(child, 0)[1] == 0
)"})));
}

TEST_P(MountTest, LocksMeetThoseOfOtherProcesses) {
  Mount();
  UniqueFd ours = OpenMounted("f");
  FileHandle theirs = Open("f");
  struct flock range = {F_WRLCK, SEEK_SET, 0, 10, 0};
  for (const int command : {F_SETLK, F_OFD_SETLK}) {
    ASSERT_EQ(fcntl(ours.get(), command, &range), 0);
    EXPECT_EQ(evfs_lock(theirs.get(), F_RDLCK, 9, 1, 0), -EAGAIN);
    EXPECT_TRUE(Prints(Shell(R"(python3 -c 'import fcntl, struct, sys
query = struct.pack("hhqqi", fcntl.F_WRLCK, 0, 0, 0, 0)
print(struct.unpack("hhqqi", fcntl.fcntl(open(sys.argv[1]), fcntl.F_GETLK, query))[4])' $FUSE/f)"),
                       std::to_string(getpid()) + "\n"));
    ours = OpenMounted("f");
    ASSERT_EQ(evfs_lock(theirs.get(), F_RDLCK, 9, 1, 30'000'000'000), 0);
    EXPECT_EQ(fcntl(ours.get(), command, &range), -1);
    theirs = Open("f");
  }

  ASSERT_EQ(flock(ours.get(), LOCK_EX), 0);
  EXPECT_EQ(Shell("flock -n $EVFS_MOUNT/f true").status, 1);
  EXPECT_EQ(Shell("flock -w 0.1 $FUSE/f true").status, 1) << "a signal must end the wait";
  // More waiters than the mount has threads.
  Process waiters(PreloadedCommand({"bash", "-ec", R"(
    for i in {1..20}; do flock $FUSE/f echo -n x & done; sleep 0.3; ls $FUSE; wait)"}));
  ASSERT_TRUE(waiters.WaitForOutput("f\n"));
  ours = UniqueFd();
  EXPECT_TRUE(Prints(waiters.Wait(), "f\n" + std::string(20, 'x')));
}

TEST_P(MountTest, ASharedMappingReachesOthersAtMsync) {
  Mount(KernelIsAtLeast("6.6") ? Arguments{} : Arguments{"--kernel-cache"});
  WriteFile(folder_ + "/f", "old");
  const UniqueFd file = OpenMounted("f");
  void* mapped = mmap(nullptr, 3, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  ASSERT_NE(mapped, MAP_FAILED) << strerror(errno);
  memcpy(mapped, "new", 3);
  EXPECT_EQ(msync(mapped, 3, MS_SYNC), 0);
  munmap(mapped, 3);
  ASSERT_TRUE(KillEngine());
  EXPECT_TRUE(Prints(Shell("cat $EVFS_MOUNT/f"), "new"));
}

TEST_P(MountTest, OutlivesItsEngine) {
  Mount();
  const UniqueFd file = OpenMounted("f", O_WRONLY | O_CREAT | O_SYNC);
  ASSERT_EQ(write(file.get(), "kept", 4), 4);
  ASSERT_TRUE(KillEngine());
  EXPECT_EQ(ReadFile(folder_ + "/f"), "kept");
  EXPECT_EQ(write(file.get(), "lost", 4), -1);
  EXPECT_EQ(errno, EIO);
  EXPECT_EQ(fsync(file.get()), -1);
}

TEST_P(MountTest, SyncMakesItDurable) {
  std::istringstream release(ReadFile("/proc/sys/kernel/osrelease"));
  std::pair<int, int> version;
  (release >> version.first).ignore() >> version.second;
  if (version < std::pair(6, 18)) GTEST_SKIP() << "needs Linux 6.18";
  WriteFile(Path("blank"), "");
  if (LoopDevice(Path("blank"), 512).path().empty()) GTEST_SKIP() << LoopDevice::kWhyMissing;
  Mount();
  const auto engine = static_cast<pid_t>(EngineNumber("pid").value_or(0));
  ASSERT_GT(engine, 1);
  WriteFile(folder_ + "/f", "kept");
  sync();
  ASSERT_EQ(kill(engine, SIGKILL), 0);
  ASSERT_TRUE(Eventually([engine] { return !IsRunning(engine); }));
  EXPECT_EQ(ReadFile(folder_ + "/f"), "kept");
  // Nothing of it may keep a killed process from ending.
  server_.reset();
}

TEST_P(MountTest, GivesBackTheSpaceOfFilesThatEitherSideRemoves) {
  Mount();
  for (const std::string& remover : {folder_, mount()}) {
    ASSERT_TRUE(Succeeds(Shell("fallocate -l 700M $FUSE/f; stat $FUSE/f; rm " + remover + "/f")));
    EXPECT_TRUE(Eventually([&] {
      struct statvfs about = {};
      return statvfs(folder_.c_str(), &about) == 0 && about.f_bavail > about.f_blocks * 3 / 4;
    }));
  }
}

TEST_P(MountTest, ServesIoUringAndRunsPrograms) {
  Mount();
  EXPECT_TRUE(Succeeds(Execute({{"fio", "--name=check", "--directory=" + folder_, "--size=4M",
                                 "--ioengine=io_uring", "--iodepth=8", "--direct=1",
                                 "--rw=randwrite", "--verify=crc32c", "--verify_state_save=0"}})));
  // ldconfig is linked statically.
  EXPECT_TRUE(
      Mentions(Shell("cp /sbin/ldconfig $EVFS_MOUNT; $FUSE/ldconfig --version"), {"GLIBC"}));
}

TEST_P(MountTest, IsPrivateUnlessOthersAreAllowed) {
  if (geteuid() != 0) GTEST_SKIP() << "needs root, to be another user";
  const auto as_other = [&](const std::string& script) {
    return Execute({{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "sh", "-ec",
                     "cd " + folder_ + "; " + script}});
  };
  ASSERT_EQ(chmod(Path("").c_str(), 0755), 0);
  ASSERT_TRUE(Succeeds(Shell(R"(cd $EVFS_MOUNT; chmod 1777 .; echo a >open; echo b >shut
                                chmod 4777 open; chmod 600 shut)")));
  Mount();
  EXPECT_FALSE(as_other("cat open").ok());
  Unmount();
  Mount({"--allow-other"});
  EXPECT_TRUE(
      Prints(as_other("cat open; echo >>open; touch own; stat -c '%u %a' open; stat -c %u own"),
             "a\n0 777\n65534\n"));
  EXPECT_FALSE(as_other("cat shut").ok());
  EXPECT_FALSE(as_other("rm -f shut").ok());
}

TEST_P(MountTest, MountAndFstabHonourOrRefuseEachOption) {
  if (geteuid() != 0 || !Execute({{"unshare", "-m", "true"}}).ok())
    GTEST_SKIP() << "cannot make a mount namespace here";
  ASSERT_TRUE(Succeeds(Shell("cp /bin/true $EVFS_MOUNT")));
  ASSERT_TRUE(Succeeds(StopEngine()));
  Command command = EvfsCommand({});
  command.arguments = {"unshare", "-m", "bash", "-euc", R"sh(
    mkdir helpers; ln -s "$0" helpers/mount.evfs; mount --bind helpers /sbin/
    ln $EVFS_DEVICE 'a b,c.img'
    echo "$PWD/a\\040b,c.img $FUSE evfs ro,allow_other,noexec,nofail,x-systemd.automount,cache=16M 0 0" > fstab
    before=$(md5sum < $EVFS_DEVICE)
    mount -a -T fstab; mount -a -T fstab
    findmnt -no SOURCE $FUSE | grep -o 'a b,c.img'
    findmnt -no OPTIONS $FUSE | grep -o '^ro\|noexec\|allow_other'
    "$0" status --json | grep -c '"size_bytes": 16777216'
    cmp /bin/true $FUSE/true; $FUSE/true || touch $FUSE/new || echo refused
    umount $FUSE; "$0" stop
    [[ $(md5sum < $EVFS_DEVICE) == "$before" ]]
    for option in sync strictatime colour cach=1G cache=; do
      mount -t evfs -o $option $EVFS_DEVICE $FUSE 2>&1 | grep -c "option \"$option\""
    done
    mount -t evfs $EVFS_DEVICE $FUSE; touch $FUSE/new; $FUSE/true; umount $FUSE)sh", BuildDirectory() + "/evfs"};
  EXPECT_TRUE(
      Prints(Execute(command), "a b,c.img\nro\nnoexec\nallow_other\n1\nrefused\n1\n1\n1\n1\n1\n"));
}

}  // namespace
}  // namespace evfs::test
