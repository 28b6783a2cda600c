// What is installed: the programs, the manual pages, the completion and the unit.
#include <sys/socket.h>
#include <sys/un.h>

#include <csignal>

#include "tests/adapters/adapter_test.h"

namespace evfs::test {
namespace {

class InstallTest : public VolumeTest {
 protected:
  // With the built `evfs` in PATH, in the folder of the packaging files.
  Outcome Script(const std::string& script) {
    return Execute({{"bash", "-euc", script},
                    {{"PATH", BuildDirectory() + ":" + getenv("PATH")}, {"LC_ALL", "C"}},
                    EVFS_SOURCE_DIR "/packaging"});
  }
};
EVFS_TEST_ONE_DRIVER(InstallTest);

TEST_P(InstallTest, FromACloneAndFromThePackage) {
  Command command = {{EVFS_SOURCE_DIR "/tests/install/install.sh", EVFS_SOURCE_DIR, Path(""),
                      Effort() == 1 ? BuildDirectory() : ""}};
  command.arguments[2].pop_back();
  command.timeout *= 2;
  EXPECT_TRUE(Succeeds(Execute(command)));
}

TEST_P(InstallTest, TheManualPagesHaveEveryCommandFlagAndVariable) {
  EXPECT_TRUE(Prints(Script(R"sh(
    groff -man -ww -z -Tascii evfs.[0-9] evfs.conf.5 2>&1
    text=$(groff -man -Tascii -P-cbou -rLL=999n evfs.1 evfs.conf.5)
    commands=$(evfs --help | sed -n '/^Subcommands:/,/^$/s/^  \([a-z]\+\) .*/\1/p')
    for command in "" $commands; do
      [[ $text == *"evfs $command"* ]] || echo "$command"
      for flag in $(evfs $command --help | grep -o -- '--[a-z-]\+'); do
        [[ $text == *$flag* ]] || echo "$flag"
      done
    done
    for name in $(evfs --help | grep -o 'EVFS_[A-Z_]\+'); do
      grep -qix " *\(EVFS_\)\?${name#EVFS_}\( .*\)\?" <<<"$text" || echo "$name"
    done
    echo $commands | grep -o mkfs)sh"),
                     "mkfs\n"));
}

TEST_P(InstallTest, BashCompletesCommandsFlagsAndValues) {
  EXPECT_TRUE(Prints(Script(R"sh(
    source evfs.bash
    try() {
      COMP_WORDS=(evfs "$@") COMP_CWORD=$#
      _evfs evfs "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}" || true
      echo "${COMPREPLY[0]:-files}"
    }
    try mo; try --vers; try mount --fore; try run --driver b; try run -- db_ben; try fsck vol)sh"),
                     "mount\n--version\n--foreground\nbuiltin\ndb_bench\nfiles\n"));
}

// The unit is of Type=notify.
TEST_P(InstallTest, ServeTellsAServiceManagerWhenItIsReady) {
  const std::string path = environment()["EVFS_RUNTIME_DIR"] + "/notify";
  sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = {}};
  path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  const UniqueFd manager(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ASSERT_EQ(bind(manager.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)), 0);
  environment()["NOTIFY_SOCKET"] = path;
  Process engine(EvfsCommand({"serve", image()}));
  char message[16] = "";
  ASSERT_TRUE(Eventually([&] { return recv(manager.get(), message, 15, MSG_DONTWAIT) > 0; }));
  EXPECT_STREQ(message, "READY=1");
  EXPECT_EQ(EngineNumber("pid"), engine.pid());
  kill(engine.pid(), SIGTERM);
  EXPECT_TRUE(Succeeds(engine.Wait()));
}

}  // namespace
}  // namespace evfs::test
