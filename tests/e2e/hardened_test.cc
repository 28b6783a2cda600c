// The library, and an engine that it starts, under the restrictions that services run with.
#include <filesystem>

#include "tests/support/volume_test.h"

namespace evfs::test {
namespace {

class HardenedTest : public VolumeTest {
 protected:
  // The library loads only once `wrapper` has applied its restrictions.
  Command Under(Arguments wrapper, const Arguments& arguments) const {
    Command command = PreloadedCommand({});
    wrapper.insert(wrapper.end(), {"env", "LD_PRELOAD=" + command.environment["LD_PRELOAD"]});
    wrapper.insert(wrapper.end(), arguments.begin(), arguments.end());
    command.environment.erase("LD_PRELOAD");
    command.arguments = wrapper;
    return command;
  }

  // Debian's units for PostgreSQL and MariaDB filter nothing.
  static Arguments RedisUnit() {
    const std::string old_place = Foreign("redis-server/lib");
    const std::string lib =
        std::filesystem::exists(old_place) ? old_place : Foreign("redis-server/usr/lib");
    return {EVFS_SOURCE_DIR "/tests/foreign/in_unit.py",
            lib + "/systemd/system/redis-server.service"};
  }

  // SPDK pins its reactors, which the unit forbids.
  void ServeIfSpdk() {
    if (driver() == "spdk") Serve();
  }

  void ExpectProgramsToWorkUnder(const Arguments& wrapper) {
    const Outcome outcome = Execute(Under(wrapper, {"bash", "-ec", R"(
      cd $EVFS_MOUNT; exec 3>shared
      $0/inline_dynamic; $0/inline_static; cp $0/inline_static .; ./inline_static
      $0/go_pure; $1 $PWD mappings watches sockets)",
                                                    Foreign(""), Program("scenarios")}));
    EXPECT_TRUE(Succeeds(outcome));
    EXPECT_EQ(outcome.err, "");
  }
};
EVFS_TEST_EACH_DRIVER(HardenedTest);

TEST_P(HardenedTest, RedisKeepsItsDataUnderItsUnit) {
  ServeIfSpdk();
  ASSERT_TRUE(Succeeds(Execute({{"ln", "-s", "/usr/bin/redis-check-rdb", Path("redis-server")}})));
  const Command server =
      Under(RedisUnit(), {Path("redis-server"), "--port", "0", "--unixsocket", mount() + "/socket",
                          "--dir", mount(), "--appendonly", "yes", "--appendfsync", "always"});
  const auto ask = [&](const std::string& words) {
    return Shell("redis-cli -s $EVFS_MOUNT/socket " + words);
  };
  {
    Process redis(server);
    ASSERT_TRUE(redis.WaitForOutput(" to accept connections")) << redis.Wait();
    ASSERT_TRUE(Succeeds(ask("-r 100 incr count")));
    ASSERT_TRUE(Succeeds(ask("bgrewriteaof")));
    ASSERT_TRUE(redis.WaitForOutput("rewrite finished successfully")) << redis.Wait();
    ASSERT_TRUE(Prints(ask("incr count"), "101\n"));
  }
  Process redis(server);
  ASSERT_TRUE(redis.WaitForOutput(" to accept connections")) << redis.Wait();
  EXPECT_TRUE(Prints(ask("get count"), "101\n"));
}

TEST_P(HardenedTest, ProgramsWorkUnderThatUnit) {
  ServeIfSpdk();
  EXPECT_EQ(Execute(Under(RedisUnit(), {"nice", "true"})).status, 128 + SIGSYS);
  ExpectProgramsToWorkUnder(RedisUnit());
}

TEST_P(HardenedTest, DoctorKnowsWhichDriverTheFilterAllows) {
  Command command = EvfsCommand({"doctor"});
  const Arguments unit = RedisUnit();
  command.arguments.insert(command.arguments.begin(), unit.begin(), unit.end());
  const Outcome outcome = Execute(command);
  EXPECT_EQ(outcome.status, driver() == "spdk" ? 1 : 0) << outcome;
  EXPECT_EQ(outcome.out.find("sched_setaffinity") != std::string::npos, driver() == "spdk");
  EXPECT_NE(outcome.out.find("ok    the library starts"), std::string::npos) << outcome;
}

TEST_P(HardenedTest, ProgramsWorkWhereTheKernelDeniesWriteAndExecute) {
  const Arguments wrapper = {"/usr/bin/python3", "-c", R"(
import ctypes, os, sys
PR_SET_MDWE = 65
if ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_long, (1, 0, 0, 0))): sys.exit(77)
os.execvp(sys.argv[1], sys.argv[1:]))"};
  if (Execute(Under(wrapper, {"true"})).status == 77) GTEST_SKIP() << "it needs Linux 6.3";
  ExpectProgramsToWorkUnder(wrapper);
}

// The setting belongs to the new pid namespace alone.
TEST_P(HardenedTest, ProgramsWorkWhereNoMemfdMayBeExecutable) {
  if (geteuid() != 0 || access("/proc/sys/vm/memfd_noexec", W_OK) != 0) {
    GTEST_SKIP() << "it needs root and Linux 6.3";
  }
  ExpectProgramsToWorkUnder({"unshare", "--pid", "--fork", "--mount-proc", "sh", "-ec",
                             "echo 2 >/proc/sys/vm/memfd_noexec; \"$@\"", "-"});
}

}  // namespace
}  // namespace evfs::test
