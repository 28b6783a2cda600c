// The evfs command when it is used as intended, and the life of an engine.
#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <list>

#include "tests/support/volume_test.h"

namespace evfs::test {
namespace {

namespace fs = std::filesystem;

TEST(HelpTest, EveryCommandIsListedAndExplainsItself) {
  const Sandbox sandbox("builtin");
  const Outcome help = sandbox.Evfs({"--help"});
  for (const std::string command :
       {"mkfs", "run", "serve", "status", "stop", "fsck", "top", "doctor"}) {
    EXPECT_TRUE(Mentions(help, {"  " + command + " "}));
    EXPECT_TRUE(Mentions(sandbox.Evfs({command, "--help"}), {"Usage: evfs " + command}));
  }
  EXPECT_TRUE(Prints(sandbox.Evfs({"--drivers"}), HaveSpdk() ? "spdk builtin\n" : "builtin\n"));
  EXPECT_TRUE(Mentions(sandbox.Evfs({"--version"}), {"EvFS ", "builtin", "volume format 2"}));
}

class CliTest : public VolumeTest {
 protected:
  Outcome RunShell(const std::string& script) { return Evfs({"run", "--", "sh", "-c", script}); }
};
EVFS_TEST_EACH_DRIVER(CliTest);

TEST_P(CliTest, MkfsMakesAPrivateImageOfTheGivenSize) {
  EXPECT_TRUE(Prints(Evfs({"mkfs", "new.img", "--size", "64M"}),
                     "Made an EvFS volume of 64 MiB on new.img\n"));
  EXPECT_EQ(fs::file_size(Path("new.img")), 64 << 20);
  EXPECT_EQ(fs::status(Path("new.img")).permissions(), fs::perms(0600));
}

TEST_P(CliTest, MkfsWithForceEmptiesAVolume) {
  ASSERT_TRUE(Succeeds(RunShell("echo old > $EVFS_MOUNT/old; sync $EVFS_MOUNT/old")));
  ASSERT_TRUE(Succeeds(StopEngine()));
  ASSERT_TRUE(Succeeds(Evfs({"mkfs", image(), "--force"})));
  EXPECT_TRUE(Prints(RunShell("ls -A $EVFS_MOUNT"), ""));
}

TEST_P(CliTest, RunPassesOnOutputArgumentsAndExitStatus) {
  EXPECT_TRUE(Prints(Evfs({"run", "--", "printf", "[%s]", "--help", "", "--", "a b"}),
                     "[--help][][--][a b]"));
  EXPECT_EQ(RunShell("exit 42").status, 42);
  EXPECT_EQ(RunShell("kill -TERM $$").status, 128 + SIGTERM);
  const Outcome missing = Evfs({"run", "--", "no-such-program"});
  EXPECT_TRUE(Refuses(missing, {"no-such-program", "PATH"}));
  EXPECT_EQ(missing.status, 127);
}

TEST_P(CliTest, RunFindsAProgramInTheMount) {
  ASSERT_TRUE(Succeeds(Shell("cp /bin/echo $EVFS_MOUNT")));
  EXPECT_TRUE(Prints(Evfs({"run", "--", mount() + "/echo", "inside"}), "inside\n"));
  EXPECT_EQ(Evfs({"run", "--", mount() + "/missing"}).status, 127);
}

TEST_P(CliTest, RunPassesOnSignals) {
  Process run(EvfsCommand(
      {"run", "--", "sh", "-c", "trap 'exit 7' TERM; echo waiting; while sleep 0.05; do :; done"}));
  ASSERT_TRUE(run.WaitForOutput("waiting"));
  kill(run.pid(), SIGTERM);
  EXPECT_EQ(run.Wait().status, 7);
}

TEST_P(CliTest, RunSyncsBeforeItReturns) {
  Serve();
  ASSERT_TRUE(Succeeds(RunShell("seq 300000 > $EVFS_MOUNT/numbers")));
  ASSERT_TRUE(KillEngine());
  EXPECT_TRUE(Succeeds(RunShell("seq 300000 | cmp - $EVFS_MOUNT/numbers")));
}

TEST_P(CliTest, RunFailsIfTheEngineDiedUnderTheCommand) {
  Serve();
  const char* script =
      "echo a > $EVFS_MOUNT/a; echo written; until [ -e killed ]; do sleep 0.05; done";
  Process run(EvfsCommand({"run", "--", "sh", "-c", script}));
  ASSERT_TRUE(run.WaitForOutput("written"));
  ASSERT_TRUE(KillEngine());
  WriteFile(Path("killed"), "");
  EXPECT_TRUE(Refuses(run.Wait(), {"died", "may be lost"}));
}

TEST_P(CliTest, FlagsBeatVariables) {
  environment()["EVFS_DEVICE"] = Path("missing.img");
  const std::string other = Path("other/mount");
  EXPECT_TRUE(Mentions(
      Evfs({"run", "--device", "volume.img", "--mount", other, "--cache", "8M", "--", "sh", "-c",
            "echo a > " + other + "/a && $0 status --json", BuildDirectory() + "/evfs"}),
      {"\"size_bytes\": 8388608"}));
  environment()["EVFS_DEVICE"] = image();
  EXPECT_TRUE(Prints(Shell("cat $EVFS_MOUNT/a"), "a\n"));
}

TEST_P(CliTest, RunMakesTheDefaultImageOnce) {
  environment().erase("EVFS_DEVICE");
  const Outcome first = RunShell("echo kept > $EVFS_MOUNT/f");
  EXPECT_TRUE(Mentions(first, {"made the default volume", Path("data/evfs/default.img")}));
  EXPECT_TRUE(Succeeds(Evfs({"stop"})));
  const Outcome second = RunShell("cat $EVFS_MOUNT/f");
  EXPECT_TRUE(Prints(second, "kept\n"));
  EXPECT_EQ(second.err, "");
  EXPECT_TRUE(Succeeds(Evfs({"stop"})));
}

TEST_P(CliTest, StatusDescribesTheEngine) {
  const Outcome none = Evfs({"status", "--json"});
  EXPECT_EQ(none.status, 3);
  EXPECT_NE(none.out.find("\"running\": false"), std::string::npos) << none;

  Process& engine = Serve();
  EXPECT_TRUE(Mentions(Evfs({"status"}), {"pid", driver(), "free", "256 MiB", "counters"}));
  EXPECT_TRUE(
      Succeeds(Execute({{"/usr/bin/python3", "-c", "import json, sys; json.loads(sys.argv[1])",
                         Evfs({"status", "--json"}).out}})));
  EXPECT_EQ(EngineNumber("pid"), engine.pid());
  const uint64_t free_bytes = EngineNumber("free_bytes").value();
  const uint64_t files = EngineNumber("files").value();
  ASSERT_TRUE(Succeeds(RunShell("head -c 20M /dev/urandom > $EVFS_MOUNT/f")));
  EXPECT_LE(EngineNumber("free_bytes").value(), free_bytes - (20 << 20));
  EXPECT_EQ(EngineNumber("files"), files + 1);
  EXPECT_GT(EngineNumber("writes").value(), 0);
}

TEST_P(CliTest, ServeLeavesInOrderOnASignalOrOnStop) {
  std::string expected;
  for (const int signal : {SIGINT, SIGTERM, 0}) {
    Process& engine = Serve();
    Process writer(PreloadedCommand(
        {"sh", "-c", "exec 3>> $EVFS_MOUNT/f; echo line >&3; echo written; exec sleep 100"}));
    ASSERT_TRUE(writer.WaitForOutput("written"));
    ASSERT_TRUE(signal == 0 ? StopEngine().ok() : kill(engine.pid(), signal) == 0);
    EXPECT_TRUE(Succeeds(engine.Wait()));
    expected += "line\n";
  }
  EXPECT_TRUE(Prints(Shell("cat $EVFS_MOUNT/f"), expected));
}

TEST_P(CliTest, StopIsFineWithNoEngine) {
  EXPECT_TRUE(Prints(StopEngine(), ""));
  environment().erase("EVFS_DEVICE");
  EXPECT_TRUE(Prints(Evfs({"stop"}), ""));
}

TEST_P(CliTest, EngineStartsOnDemandAndLeavesWhenUnused) {
  ASSERT_TRUE(Succeeds(Shell("ls / > /dev/null")));
  EXPECT_EQ(EngineNumber("pid"), std::nullopt);
  ASSERT_TRUE(Succeeds(Shell("echo kept > $EVFS_MOUNT/f")));
  const auto pid = static_cast<pid_t>(EngineNumber("pid").value());
  EXPECT_TRUE(Eventually([pid] { return !IsRunning(pid); }));
  EXPECT_TRUE(Prints(Shell("cat $EVFS_MOUNT/f"), "kept\n"));
}

TEST_P(CliTest, ProgramsThatStartTogetherShareOneEngine) {
  std::list<Process> writers;
  for (int i = 0; i < 8; ++i) {
    writers.emplace_back(PreloadedCommand({"sh", "-c", "echo line >> $EVFS_MOUNT/f"}));
  }
  for (Process& writer : writers) EXPECT_TRUE(Succeeds(writer.Wait()));
  EXPECT_TRUE(Prints(Shell("wc -l < $EVFS_MOUNT/f"), "8\n"));
}

TEST_P(CliTest, EveryNameOfAnImageLeadsToItsEngine) {
  Process& engine = Serve();
  fs::create_symlink(image(), Path("symbolic.img"));
  fs::create_hard_link(image(), Path("hard.img"));
  for (const char* name : {"./volume.img", "symbolic.img", "hard.img"}) {
    EXPECT_TRUE(Mentions(Evfs({"status", name}), {std::to_string(engine.pid())}));
  }
}

}  // namespace
}  // namespace evfs::test
