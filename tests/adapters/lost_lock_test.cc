// A program whose locks went with their engine cannot change the volume until it has closed them.
#include <csignal>

#include "tests/adapters/fuse_test.h"

namespace evfs::test {
namespace {

// $TOP is the volume's folder, and $END a command that ends its engine.
constexpr char kPrelude[] = R"(
import ctypes, errno, fcntl, mmap, os, sqlite3, struct, subprocess, sys
top = os.environ["TOP"]
def end_engine():
    subprocess.run(os.environ["END"], shell=True, check=True, cwd="/")
def refused(change):
    try:
        change()
    except OSError as failure:
        return failure.errno == errno.EIO
    return False
def range_lock(command):
    return lambda fd, kind: fcntl.fcntl(fd, command, struct.pack("hhqqi", kind, 0, 0, 0, 0))
def whole_lock(fd, kind):
    fcntl.flock(fd, fcntl.LOCK_UN if kind == fcntl.F_UNLCK else fcntl.LOCK_EX | fcntl.LOCK_NB)
kinds = range_lock(fcntl.F_SETLK), range_lock(fcntl.F_OFD_SETLK), whole_lock
def opened(name):
    return os.open(f"{top}/{name}", os.O_RDWR | os.O_CREAT)
def touch():
    os.close(opened("data"))
    os.utime(f"{top}/data")
)";

constexpr char kEveryChange[] = R"(
data = f"{top}/data"
changes = [
    lambda: os.write(opened("data"), b"x"), lambda: mmap.mmap(opened("data"), 0),
    lambda: os.posix_fallocate(opened("data"), 0, 9), lambda: os.truncate(data, 0),
    lambda: os.write(os.open(data, os.O_WRONLY | os.O_DIRECT), mmap.mmap(-1, 4096)),
    lambda: opened("new"), lambda: os.mkdir(f"{top}/new"), lambda: os.symlink("a", f"{top}/new"),
    lambda: os.link(data, f"{top}/new"), lambda: os.rename(data, f"{top}/new"),
    lambda: os.unlink(data), lambda: os.rmdir(f"{top}/folder"), lambda: os.chmod(data, 0o600),
    lambda: os.utime(data), lambda: os.setxattr(data, "user.b", b""),
    lambda: os.removexattr(data, "user.a")]
os.write(opened("data"), b"data")
os.setxattr(data, "user.a", b"")
os.mkdir(f"{top}/folder")
for lock in kinds:
    fd = opened("lock")
    copy = os.dup(fd)
    os.fsync(opened("data"))
    lock(fd, fcntl.F_WRLCK)
    end_engine()
    subprocess.run(["flock", "-n", f"{top}/lock", "touch", data], check=True)
    for index, change in enumerate(changes):
        assert refused(change), index
    assert open(data).read() == "data" and sorted(os.listdir(top)) == ["data", "folder", "lock"]
    os.close(copy)
    assert refused(touch) == (lock != kinds[0])
    os.close(fd)
    touch()
)";

constexpr char kNoLockNoBar[] = R"(
for lock in kinds:
    fd = opened("lock")
    lock(fd, fcntl.F_WRLCK)
    lock(fd, fcntl.F_UNLCK)
    os.fsync(fd)
    end_engine()
    touch()
)";

// The lock is the shell's, and each step is another program.
constexpr char kScript[] = R"(
os.fsync(opened("data"))
subprocess.run(["flock", f"{top}/lock", "bash", "-ec", """
    sync $TOP/lock; eval "$END"
    if rm $TOP/data || bash -c 'exec rm $TOP/data'; then exit 1; fi
    for fd in {3..9}; do eval "exec $fd>&-"; done
    rm $TOP/data"""], check=True)
)";

constexpr char kSqlite[] = R"py(
# It dies with a transaction half written, which only its journal can undo.
second = """
import os, sqlite3, sys
second = sqlite3.connect(sys.argv[1], isolation_level=None)
second.executescript('''INSERT INTO t VALUES(3); PRAGMA cache_size=1; BEGIN; UPDATE t SET x = 0;
                        INSERT INTO t VALUES(zeroblob(300000)), (zeroblob(300000))''')
os._exit(0)"""
for mode in "DELETE", "WAL":
    path = f"{top}/{mode}.db"
    first = sqlite3.connect(path, isolation_level=None)
    first.executescript(f"""PRAGMA journal_mode={mode}; CREATE TABLE t(x); INSERT INTO t VALUES(1);
                            BEGIN IMMEDIATE; INSERT INTO t VALUES(2)""")
    os.fsync(opened("data"))
    end_engine()
    subprocess.run([sys.executable, "-c", second, path], check=True)
    companion = path + ("-wal" if mode == "WAL" else "-journal")
    assert refused(lambda: os.unlink(companion))
    try:
        first.execute("COMMIT")
        sys.exit("it committed without its lock")
    except sqlite3.OperationalError:
        first.close()
    assert os.path.exists(companion)
    again = sqlite3.connect(path)
    assert again.execute("SELECT x FROM t").fetchall() == [(1,), (3,)]
    assert again.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    again.close()
)py";

template <typename Base>
class Losing : public Base {
 protected:
  // The engine is killed, or with `orderly` stopped.
  Outcome Python(const std::string& top, const char* script, bool orderly) {
    const std::string evfs = BuildDirectory() + "/evfs";
    Command command =
        this->PreloadedCommand({"/usr/bin/python3", "-c", std::string(kPrelude) + script});
    command.environment["TOP"] = top;
    command.environment["END"] =
        orderly ? evfs + " stop"
                : "pid=$(" + evfs + R"sh( status --json | grep -oP '"pid": *\K\d+' | head -1)
                   kill -KILL $pid
                   while grep -qs '^State:.[^Z]' /proc/$pid/task/*/status; do sleep 0.01; done)sh";
    return Execute(command);
  }  // namespace

  // See tests/programs/database_rival.cc.
  void ExpectDatabasesToSurvive(const std::string& device, const std::string& top) {
    for (const char* kind : {"rocksdb", "leveldb"}) {
      for (const bool orderly : {false, true}) {
        const std::string folder = top + "/" + kind + std::to_string(orderly);
        SCOPED_TRACE(folder);
        const auto rival = [&](const char* role) {
          return this->PreloadedCommand({Program("database_rival"), kind, device, folder, role});
        };
        Process first(rival("first"));
        ASSERT_TRUE(first.WaitForOutput("open")) << first.Wait();
        ASSERT_TRUE(orderly ? this->StopEngine().ok() : this->KillEngine());
        ASSERT_TRUE(Succeeds(Execute(rival("second"))));
        kill(first.pid(), SIGUSR1);
        // Debian builds RocksDB with its assertions, and one fires if its log cannot be closed.
        const Outcome end = first.Wait();
        EXPECT_TRUE(end.ok() || end.err.find("GetStatusForPrevError") != std::string::npos) << end;
        EXPECT_TRUE(Succeeds(Execute(rival("check"))));
      }
    }
  }
};  // namespace evfs::test

size_t Explanations(const std::string& text) {
  size_t count = 0;
  for (size_t at = 0; (at = text.find("has lost its locks", at)) != text.npos; ++at) ++count;
  return count;
}

using LostLockTest = Losing<AdapterTest>;
EVFS_TEST_EACH_DRIVER(LostLockTest);

TEST_P(LostLockTest, EveryChangeFailsUntilTheDescriptorsAreClosed) {
  for (const bool orderly : {false, true}) {
    ASSERT_TRUE(Succeeds(Shell("rm -rf $EVFS_MOUNT/*")));
    const Outcome outcome = Python(mount(), kEveryChange, orderly);
    EXPECT_TRUE(Succeeds(outcome));
    EXPECT_EQ(Explanations(outcome.err), 3) << "one line for each loss: " << outcome;
  }
}

TEST_P(LostLockTest, ALockThatWasGivenUpBarsNothing) {
  EXPECT_TRUE(Succeeds(Python(mount(), kNoLockNoBar, false)));
}

TEST_P(LostLockTest, TheBarIsInherited) { EXPECT_TRUE(Succeeds(Python(mount(), kScript, false))); }

TEST_P(LostLockTest, SqliteLeavesAnothersJournalAlone) {
  EXPECT_TRUE(Succeeds(Python(mount(), kSqlite, false)));
}

TEST_P(LostLockTest, DatabasesSurviveUnderThePreload) { ExpectDatabasesToSurvive("", mount()); }

TEST_P(LostLockTest, DatabasesSurviveOnTheirBackends) { ExpectDatabasesToSurvive(image(), ""); }

TEST_P(LostLockTest, ANewHandleIsBarredToo) {
  FileHandle lock = Open("lock");
  ASSERT_EQ(evfs_fsync(lock.get()), 0);
  ASSERT_EQ(evfs_lock(lock.get(), F_RDLCK, 0, 0, 0), 0);
  ASSERT_TRUE(KillEngine());
  Detach();
  const FileHandle file = Open("lock", O_RDWR | O_DIRECT);
  EXPECT_EQ(evfs_unlink(volume(), "lock"), -EIO);

  evfs_queue* queue = nullptr;
  ASSERT_EQ(evfs_queue_create(&queue), 0);
  alignas(4096) static const char kBlock[4096] = {};
  evfs_completion done = {};
  EXPECT_EQ(evfs_submit_pwrite(queue, file.get(), kBlock, sizeof(kBlock), 0, nullptr), 0);
  EXPECT_EQ(evfs_poll(queue, &done, 1, EVFS_FOREVER), 1);
  EXPECT_EQ(done.result, -EIO);
  evfs_queue_destroy(queue);

  lock.reset();
  EXPECT_EQ(evfs_unlink(volume(), "lock"), 0);
}

TEST_P(LostLockTest, ThePreloadAndTheCInterfaceBarEachOther) {
  environment()["LIBRARY"] = BuildDirectory() + "/libevfs_client.so";
  EXPECT_TRUE(Succeeds(Python(mount(), R"(
library = ctypes.CDLL(os.environ["LIBRARY"])
def attach():
    volume = ctypes.c_void_p()
    assert library.evfs_attach(None, None, ctypes.byref(volume), None, 0) == 0
    return volume
fd = opened("lock")
whole_lock(fd, fcntl.F_WRLCK)
end_engine()
assert library.evfs_mkdir(attach(), b"folder", 0o700) == -errno.EIO
os.close(fd)

file, zero = ctypes.c_void_p(), ctypes.c_int64(0)
assert library.evfs_open(attach(), b"lock", os.O_RDWR | os.O_CREAT, 0o600, ctypes.byref(file)) == 0
assert library.evfs_lock(file, fcntl.F_WRLCK, zero, zero, zero) == 0
end_engine()
assert refused(touch)
library.evfs_close(file)
touch()
)",
                              false)));
}

TEST_P(LostLockTest, AWaitThatTheEnginesStopEndsTakesNoLock) {
  const FileHandle holder = Open("lock");
  ASSERT_EQ(evfs_lock(holder.get(), F_WRLCK, 0, 0, 0), 0);
  const FileHandle waiter = Open("lock");
  const Process stopper(
      {{"sh", "-c", "sleep 0.2; exec $0 stop", BuildDirectory() + "/evfs"}, environment()});
  EXPECT_EQ(evfs_lock(waiter.get(), F_WRLCK, 0, 0, EVFS_FOREVER), -EIO);
  EXPECT_TRUE(Eventually([&] { return !IsRunning(stopper.pid()); }));
}

using MountedLostLockTest = Losing<FuseTest>;
EVFS_TEST_ONE_DRIVER(MountedLostLockTest);

TEST_P(MountedLostLockTest, EveryChangeFailsUntilTheDescriptorsAreClosed) {
  ASSERT_TRUE(Succeeds(Evfs({"mount", image(), folder_})));
  EXPECT_TRUE(Succeeds(Python(folder_, kEveryChange, false)));
  EXPECT_EQ(Explanations(EngineLog()), 3) << EngineLog();
}

TEST_P(MountedLostLockTest, OnlyThoseWhoHaveALockAreBarred) {
  Mount();
  EXPECT_TRUE(Succeeds(Python(folder_, kNoLockNoBar, true)));
  EXPECT_TRUE(Succeeds(Python(folder_, kScript, true)));
}

TEST_P(MountedLostLockTest, DatabasesSurvive) {
  // SQLite's WAL needs a shared mapping, which every kernel allows this way.
  Mount({"--kernel-cache"});
  ExpectDatabasesToSurvive("", folder_);
  EXPECT_TRUE(Succeeds(Python(folder_, kSqlite, false)));
}

}  // namespace
}  // namespace evfs::test
