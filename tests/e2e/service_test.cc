// An engine as an operator runs it: for other users, without its folder, and outside its starter's
// unit.
#include <fmt/core.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "tests/support/users_test.h"

namespace evfs::test {
namespace {

namespace fs = std::filesystem;

// As a server's worker, it gives up root. It then stores a file each time that the file "go"
// appears.
constexpr const char* kWorker = R"(
import os, sys, time
path = os.environ["EVFS_MOUNT"] + "/work"
os.mkdir(path)
os.chmod(path, 0o777)
os.sync()
os.setgroups([]); os.setgid(61002); os.setuid(61002)
for turn in "12":
    print("waiting", turn, flush=True)
    while not os.path.exists("go" + turn):
        time.sleep(0.02)
    with open(f"{path}/{turn}", "w") as file:
        os.fsync(file.fileno())
print(sorted(os.listdir(path))))";

class ServiceTest : public UsersTest {
 protected:
  // From here on, commands have a folder that is not the engine's.
  void ForgetFolder(uid_t user) {
    const std::string folder = runtime_ + "-" + std::to_string(user);
    fs::create_directory(folder);
    ASSERT_EQ(chown(folder.c_str(), user, user), 0);
    others_.push_back(folder);
    environment()["EVFS_RUNTIME_DIR"] = folder;
  }
  void TearDown() override {
    environment()["EVFS_RUNTIME_DIR"] = runtime_;
    UsersTest::TearDown();
    for (const std::string& folder : others_) fs::remove_all(folder);
  }

  const std::string runtime_ = runtime();
  std::vector<std::string> others_;
};
EVFS_TEST_EACH_DRIVER(ServiceTest);

TEST_P(ServiceTest, RootsEngineServesTheDevicesOwnerAndTheGroupAlone) {
  environment()["EVFS_GROUP"] = std::to_string(kGroup);
  Serve();
  environment().erase("EVFS_GROUP");
  const auto pid = EngineNumber("pid");
  ForgetFolder(kOwner);
  ASSERT_TRUE(Succeeds(PreloadedAs(
      kOwner,
      "cd $EVFS_MOUNT; echo open > open; echo shut > shut; chmod 600 shut; mkfifo -m 666 pipe")));
  Process reader(As(kOwner, {Path("evfs"), "run", "--", "cat", mount() + "/pipe"}));
  ForgetFolder(kMember);
  EXPECT_TRUE(Prints(
      PreloadedAs(kMember, "cd $EVFS_MOUNT; cat open; ! cat shut; echo hello > pipe"), "open\n"));
  EXPECT_TRUE(Prints(reader.Wait(), "hello\n"));
  EXPECT_TRUE(Succeeds(Execute(As(kMember, {Path("evfs"), "status"}))));
  EXPECT_TRUE(Refuses(Execute(As(kMember, {Path("evfs"), "stop"})), {"as root"}));
  ForgetFolder(kStranger);
  const Outcome read = PreloadedAs(kStranger, "cat $EVFS_MOUNT/open");
  EXPECT_TRUE(!read.ok() && read.err.find("EVFS_GROUP") != std::string::npos) << read;
  EXPECT_TRUE(Refuses(Execute(As(kStranger, {Path("evfs"), "status"})), {"EVFS_GROUP"}));
  ForgetFolder(0);
  EXPECT_EQ(EngineNumber("pid"), pid);
  EXPECT_TRUE(Refuses(Evfs({"serve", "--group", "no such"}), {"--group", "no group"}));
}

TEST_P(ServiceTest, RootFindsAndStopsAnotherUsersEngine) {
  Process engine(As(kOwner, {Path("evfs"), "serve"}));
  ASSERT_TRUE(engine.WaitForOutput("ready")) << engine.Wait();
  ForgetFolder(0);
  EXPECT_EQ(EngineNumber("pid"), engine.pid());
  EXPECT_TRUE(Succeeds(Shell("echo a > $EVFS_MOUNT/f")));
  EXPECT_TRUE(Succeeds(Evfs({"stop"})));
  EXPECT_TRUE(Succeeds(engine.Wait()));
}

TEST_P(ServiceTest, AnEngineOutOfReachIsNamedAndNotTakenForNone) {
  if (!Execute({{"unshare", "-n", "true"}}).ok()) GTEST_SKIP() << "cannot make namespaces here";
  Command command = EvfsCommand({"serve"});
  command.arguments.insert(command.arguments.begin(), {"unshare", "-n"});
  Process engine(command);
  ASSERT_TRUE(engine.WaitForOutput("ready")) << engine.Wait();
  EXPECT_EQ(EngineNumber("pid"), engine.pid());
  ForgetFolder(0);
  for (const char* name : {"stop", "status"})
    EXPECT_TRUE(Refuses(Evfs({name}), {"in use by", "EVFS_RUNTIME_DIR"}));
  kill(engine.pid(), SIGTERM);
  EXPECT_TRUE(Succeeds(engine.Wait()));
}

TEST_P(ServiceTest, TheStandardFoldersAreUsedAndReachedFromAnotherNetwork) {
  if (!Execute({{"unshare", "-mn", "true"}}).ok()) GTEST_SKIP() << "cannot make namespaces here";
  EXPECT_TRUE(Prints(Execute(As(0, {"unshare", "-m", "bash", "-euc", R"sh(
    mount -t tmpfs none /run; unset EVFS_RUNTIME_DIR
    owner() { setpriv --reuid 61001 --regid 61001 --clear-groups "$@"; }
    ./evfs serve --background; ls /run/evfs | grep -c 'sock$'
    unshare -n setpriv --reuid 61001 env LD_PRELOAD=$PWD/libevfs.so EVFS_RUNTIME_DIR=/run/none touch $EVFS_MOUNT/f
    ./evfs stop
    install -d -o 61001 /run/user/61001
    owner ./evfs serve --background; ls /run/user/61001/evfs | grep -c 'sock$'
    ./evfs run -- ls $EVFS_MOUNT; ./evfs stop)sh"})),
                     "1\n1\nf\n"));
}

TEST_P(ServiceTest, AWorkerThatGaveUpRootOutlivesItsEngines) {
  ASSERT_EQ(chown(image().c_str(), 0, 0), 0);
  Process worker(PreloadedCommand({"/usr/bin/python3", "-c", kWorker}));
  ASSERT_TRUE(worker.WaitForOutput("waiting 1")) << worker.Wait();
  ASSERT_TRUE(KillEngine());
  WriteFile(Path("go1"), "");
  ASSERT_TRUE(worker.WaitForOutput("waiting 2")) << worker.Wait();
  // As when a service manager restarts it.
  ASSERT_TRUE(Succeeds(StopEngine()));
  WriteFile(Path("go2"), "");
  Serve();
  EXPECT_TRUE(Mentions(worker.Wait(), {"['1', '2']"}));
}

TEST_P(ServiceTest, AnEngineLeavesItsStartersUnit) {
  const std::string top =
      fs::exists("/sys/fs/cgroup/unified") ? "/sys/fs/cgroup/unified" : "/sys/fs/cgroup";
  const std::string groups = ReadFile("/proc/self/cgroup");
  const size_t start = groups.rfind("0::") + 3;
  const std::string slice = fmt::format("{}{}/evfs-test-{}.slice", top,
                                        groups.substr(start, groups.size() - start - 1), getpid());
  std::error_code error;
  if (!fs::exists(top + "/cgroup.procs") || !fs::create_directories(slice + "/db.service", error))
    GTEST_SKIP() << "cannot make control groups here";
  EXPECT_TRUE(Succeeds(Shell("echo 0 > " + slice + "/db.service/cgroup.procs; ls $EVFS_MOUNT")));
  EXPECT_EQ(ReadFile(slice + "/db.service/cgroup.procs"), "");
  EXPECT_NE(ReadFile(slice + "/evfs-engines/cgroup.procs")
                .find(std::to_string(EngineNumber("pid").value_or(0))),
            std::string::npos);
  EXPECT_TRUE(Succeeds(StopEngine()));
  for (const char* name : {"/db.service", "/evfs-engines", ""})
    Eventually([&] { return rmdir((slice + name).c_str()) == 0 || errno == ENOENT; });
}

class EngineLifeTest : public VolumeTest {};
EVFS_TEST_EACH_DRIVER(EngineLifeTest);

TEST_P(EngineLifeTest, ItSurvivesTheRemovalOfItsFolder) {
  const std::string folder = environment()["EVFS_RUNTIME_DIR"];
  Process holder(
      PreloadedCommand({"bash", "-ec", R"(cd $EVFS_MOUNT; mkfifo pipe; exec 3<> pipe 3>&-; echo held
      until [[ -e go ]]; do sleep 0.05; done; cat pipe)"}));
  ASSERT_TRUE(holder.WaitForOutput("held")) << holder.Wait();
  const auto pid = EngineNumber("pid");
  fs::rename(folder, folder + ".gone");
  fs::remove_all(folder + ".gone");
  EXPECT_EQ(EngineNumber("pid"), pid);
  EXPECT_TRUE(Succeeds(Shell("cd $EVFS_MOUNT; touch go; echo through > pipe")));
  EXPECT_TRUE(Prints(holder.Wait(), "held\nthrough\n"));
  ASSERT_TRUE(Succeeds(StopEngine()));
  EXPECT_TRUE(Eventually([&] { return EngineLog().find("has left") != std::string::npos; }));
}

TEST_P(EngineLifeTest, ServeAndStopMindThoseWhoAreAttached) {
  const Command hold =
      PreloadedCommand({"bash", "-ec", "exec 3> $EVFS_MOUNT/f; echo held; exec sleep 100"});
  {
    Process holder(hold);
    ASSERT_TRUE(holder.WaitForOutput("held"));
    const std::string name = fmt::format("sleep ({})", holder.pid());
    ASSERT_TRUE(Eventually([&] { return Refuses(Evfs({"stop", "--if-idle"}), {name}); }));
    EXPECT_TRUE(Refuses(Evfs({"serve"}), {name}));
  }
  const auto lingering = EngineNumber("pid");
  Process& served = Serve();
  EXPECT_NE(lingering, served.pid());
  EXPECT_TRUE(Refuses(Evfs({"serve"}), {"in use"}));
  EXPECT_TRUE(Succeeds(Evfs({"stop", "--if-idle"})));
  EXPECT_TRUE(Succeeds(served.Wait()));

  Process holder(hold);
  ASSERT_TRUE(holder.WaitForOutput("held"));
  EXPECT_TRUE(Mentions(Evfs({"stop"}), {"cut off", fmt::format("({})", holder.pid())}));
}

TEST_P(EngineLifeTest, ItRunsOnAioWhereIoUringIsForbidden) {
  const auto contained = [this](const Arguments& arguments) {
    Command command = EvfsCommand(arguments);
    command.arguments.insert(command.arguments.begin(), Program("in_container"));
    return Execute(command);
  };
  environment()["EVFS_POLLERS"] = "2";
  environment()["EVFS_CACHE"] = "8M";
  EXPECT_TRUE(Mentions(contained({"doctor"}), {"through aio"}));
  EXPECT_TRUE(Mentions(contained({"run", "--", "sh", "-ec", R"(
      fio --name=check --directory=$EVFS_MOUNT --size=16M --numjobs=3 --rw=randwrite --fsync=500 --verify=crc32c --verify_state_save=0
      $0 backup $EVFS_DEVICE copy.img; $0 status --json; $0 doctor)",
                                  BuildDirectory() + "/evfs"}),
                       {R"("device_interface": "aio")", "through aio"}));
  EXPECT_TRUE(Succeeds(contained({"fsck", "copy.img"})));
}

TEST_P(EngineLifeTest, MetricsPassPromtoolWhateverTheNamesHold) {
  const std::string device = Path("a\"b\\c\nd\xff}.img");
  environment()["EVFS_DEVICE"] = device;
  ASSERT_TRUE(Succeeds(Evfs({"mkfs", device, "--size", "32M", "--label", "x\",y=\"\\"})));
  const auto metrics = [this] {
    Outcome outcome = Evfs({"status", "--prometheus"});
    WriteFile(Path("metrics"), outcome.out);
    EXPECT_TRUE(Succeeds(Execute({{"sh", "-c", "$0 check metrics < $1",
                                   Foreign("prometheus/usr/bin/promtool"), Path("metrics")}})))
        << outcome;
    return outcome;
  };
  const std::string label = "{device=\"" + Path("a\\\"b\\\\c\\nd\xef\xbf\xbd}.img\"");
  const auto line = [&](const char* name, int value) {
    return fmt::format("evfs_{}{}}} {}\n", name, label, value);
  };
  EXPECT_TRUE(metrics().out.ends_with(line("up", 0)));
  ASSERT_TRUE(Succeeds(Shell("cd $EVFS_MOUNT; echo a > a; sync a")));
  EXPECT_TRUE(Mentions(
      metrics(), {line("up", 1), line("recoveries_total", 0), line("no_space_errors_total", 0),
                  line("device_errors_total", 0), line("failed_write_backs_total", 0),
                  "operation=\"sync\",le=\"+Inf\"} 1\n"}));
  kill(static_cast<pid_t>(nlohmann::json::parse(Evfs({"status", "--json"}).out)["pid"]), SIGKILL);
  ASSERT_TRUE(Eventually([this] { return Evfs({"status"}).status == 3; }));
  ASSERT_TRUE(Succeeds(Shell("! fallocate -l 1G $EVFS_MOUNT/a")));
  EXPECT_TRUE(Mentions(metrics(), {line("recoveries_total", 1), line("no_space_errors_total", 1)}));
  EXPECT_EQ(Evfs({"status"}).out.find("\nd\xef"), std::string::npos);
  EXPECT_TRUE(Succeeds(Evfs({"stop"})));
  EXPECT_EQ(EngineLog().find("\nd\xff"), std::string::npos);
}

TEST_P(EngineLifeTest, FailuresOfTheDeviceAreCounted) {
  // The engine may no longer write the part of the image that holds the file's end.
  EXPECT_TRUE(Prints(Preloaded({"/usr/bin/python3", "-c", R"(
import os, resource, sys
fd = os.open(os.environ["EVFS_MOUNT"] + "/a", os.O_WRONLY | os.O_CREAT)
os.write(fd, bytes(100 << 20))
os.fsync(fd)
resource.prlimit(int(sys.argv[1]), resource.RLIMIT_FSIZE, (64 << 20, resource.RLIM_INFINITY))
os.pwrite(fd, bytes(4 << 20), 90 << 20)
try:
    os.fsync(fd)
except OSError:
    print("failed")
)",
                                std::to_string(Serve().pid())}),
                     "failed\n"));
  EXPECT_GT(EngineNumber("errors"), 0U);
  EXPECT_GT(EngineNumber("failed_write_backs"), 0U);
  ASSERT_TRUE(KillEngine());
}

}  // namespace
}  // namespace evfs::test
