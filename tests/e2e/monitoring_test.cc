// Counters, `evfs top`, the log, and what two versions say to each other.
#include <sys/socket.h>
#include <sys/un.h>

#include <csignal>
#include <filesystem>
#include <regex>
#include <thread>

#include "evfs/shm/handshake.h"
#include "tests/support/volume_test.h"

namespace evfs::test {
namespace {

namespace fs = std::filesystem;

class MonitoringTest : public VolumeTest {
 protected:
  // Evaluates Python over the status, which is `s`.
  Outcome FromStatus(const std::string& expression) {
    return Execute({{"/usr/bin/python3", "-c",
                     "import json, sys; s = json.loads(sys.argv[1]); print(" + expression + ")",
                     Evfs({"status", "--json"}).out}});
  }

  fs::path RuntimeFile(const std::string& extension) {
    for (const auto& entry : fs::directory_iterator(environment()["EVFS_RUNTIME_DIR"])) {
      if (entry.path().extension() == extension) return entry.path();
    }
    return {};
  }

  sockaddr_un SocketAddress() {
    sockaddr_un address{AF_UNIX, {}};
    RuntimeFile(".sock").native().copy(address.sun_path, sizeof(address.sun_path) - 1);
    return address;
  }
};
EVFS_TEST_EACH_DRIVER(MonitoringTest);

TEST_P(MonitoringTest, CountsAreExactAndOutliveTheirProcess) {
  Serve();
  Process program(PreloadedCommand({"/usr/bin/python3", "-uc", R"(
import os, threading, time
fd = os.open(os.environ['EVFS_MOUNT'] + '/f', os.O_RDWR | os.O_CREAT)
def work():
    for i in range(5000): os.pwrite(fd, b'x' * 4096, i % 100 * 4096)
threads = [threading.Thread(target=work) for _ in range(3)]
for thread in threads: thread.start()
for thread in threads: thread.join()
for _ in range(7): os.fsync(fd)
for _ in range(2000): os.pread(fd, 10, 0)
os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
os.pread(fd, 10, 0)
print('done')
time.sleep(100))"}));
  ASSERT_TRUE(program.WaitForOutput("done"));
  const std::string figures =
      "[[a['operations'][o]['count'] for o in ('read', 'write', 'sync')] + [a['read_misses']] for "
      "a in ";
  const std::string expected = "[[2001, 15000, 7, 1]]\n";
  EXPECT_TRUE(Prints(FromStatus(figures + "s['attached']]"), expected));
  EXPECT_TRUE(Prints(FromStatus("s['attached'][0]['pid']"), std::to_string(program.pid()) + "\n"));
  // The samples stand for all of the writes but the last few.
  EXPECT_TRUE(Prints(
      FromStatus(
          "13000 < sum(s['activity']['operations']['write']['latency_buckets'].values()) <= 15000"),
      "True\n"));
  EXPECT_TRUE(Prints(FromStatus("[t['written_bytes'] >= 409600 and t['read_bytes'] > 0 and "
                                "t['flushes'] > 0 for t in [s['device_traffic']]]"),
                     "[True]\n"));

  kill(program.pid(), SIGKILL);
  ASSERT_TRUE(Eventually([&] { return EngineNumber("processes") == 0; }));
  EXPECT_TRUE(Prints(FromStatus(figures + "[s['activity']]]"), expected));
}

TEST_P(MonitoringTest, TopShowsWhatHappensNowAndWhoDoesIt) {
  const Outcome none = Evfs({"top", "--count", "1", "--interval", "0.01"});
  EXPECT_EQ(none.status, 3);
  EXPECT_NE(none.out.find("No engine"), std::string::npos) << none;

  Serve();
  ASSERT_TRUE(Succeeds(Shell("echo a > $EVFS_MOUNT/f; sync $EVFS_MOUNT/f")));
  Process reader(
      PreloadedCommand({"bash", "-c", "echo on; while :; do read -r _ < $EVFS_MOUNT/f; done"}));
  ASSERT_TRUE(reader.WaitForOutput("on"));
  const Outcome top = Evfs({"top", "--count", "2", "--interval", "0.3"});
  ASSERT_TRUE(
      Mentions(top, {driver() + " driver", "hits 100.0%", "dirty", "flushes/s", "waiting"}));
  for (const std::string& pattern :
       {std::string(R"(\nread +[1-9]\S* +[0-9.]+ [num]s )"), std::string(R"(\nsync +0 +- +- +-\n)"),
        std::string(R"(\nPOLLER .*\n0 +\d+% +\d+% )"),
        std::to_string(reader.pid()) + R"( +[1-9]\S* +0 .* bash\n)"}) {
    EXPECT_TRUE(std::regex_search(top.out, std::regex(pattern))) << pattern << top;
  }
}

TEST_P(MonitoringTest, TheLogHasAPlaceLevelsAndALimit) {
  const auto log_at = [&](const char* level) {
    environment()["EVFS_LOG_LEVEL"] = level;
    EXPECT_TRUE(Succeeds(Shell("ls $EVFS_MOUNT")));
    EXPECT_TRUE(Mentions(Evfs({"status"}), {RuntimeFile(".log")}));
    EXPECT_TRUE(Succeeds(StopEngine()));
    return EngineLog();
  };
  EXPECT_EQ(log_at("warning"), "");
  const std::string info = log_at("info");
  EXPECT_TRUE(std::regex_search(info, std::regex(R"(^20\d\d-\S+Z info: engine \d+ serves )")))
      << info;
  EXPECT_EQ(info.find("debug:"), std::string::npos);

  fs::resize_file(RuntimeFile(".log"), 1 << 20);
  const std::string debug = log_at("debug");
  EXPECT_NE(debug.find("debug: session 1"), std::string::npos);
  EXPECT_LT(debug.size(), 4096U);
  EXPECT_TRUE(ReadFile(RuntimeFile(".old")).starts_with(info));
}

TEST_P(MonitoringTest, AnEngineRefusesAnotherVersionButStopsForIt) {
  Process& engine = Serve();
  const auto ask = [&](shm::HelloKind kind) {
    const sockaddr_un address = SocketAddress();
    const UniqueFd link(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    EXPECT_EQ(connect(link.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)), 0);
    const shm::Hello hello{.version = 0x09080701, .kind = kind, .node = {}};
    shm::Welcome welcome{.error = -1};
    send(link.get(), &hello, sizeof(hello), 0);
    recv(link.get(), &welcome, sizeof(welcome), 0);
    return welcome.error;
  };
  EXPECT_EQ(ask(shm::HelloKind::kAttach), EPROTO);
  EXPECT_NE(EngineLog().find("refused a program of EvFS 9.8.7"), std::string::npos);
  EXPECT_EQ(ask(shm::HelloKind::kStop), 0);
  EXPECT_TRUE(Succeeds(engine.Wait()));
}

TEST_P(MonitoringTest, AProgramAndTheCommandRefuseAnEngineOfAnotherVersion) {
  Serve();
  const sockaddr_un address = SocketAddress();
  ASSERT_TRUE(Succeeds(StopEngine()));
  const UniqueFd listener(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  ASSERT_EQ(bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)), 0);
  ASSERT_EQ(listen(listener.get(), 8), 0);
  std::thread stand_in([&listener] {
    for (UniqueFd link;
         (link = UniqueFd(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC))).valid();) {
      shm::Hello hello{.node = {}};
      const shm::Welcome welcome{.version = 0x09080701, .error = EPROTO};
      recv(link.get(), &hello, sizeof(hello), 0);
      send(link.get(), &welcome, sizeof(welcome), MSG_NOSIGNAL);
    }
  });
  EXPECT_TRUE(Refuses(Shell("test -e $EVFS_MOUNT"), {"another version", "evfs stop"}));
  EXPECT_TRUE(Refuses(Evfs({"run", "--", "true"}), {"version 9.8.7", "evfs stop"}));
  shutdown(listener.get(), SHUT_RDWR);
  stand_in.join();
  unlink(address.sun_path);
}

}  // namespace
}  // namespace evfs::test
