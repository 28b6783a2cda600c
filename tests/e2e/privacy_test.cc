// An engine serves its own user and root, and a program trusts no other user's engine. The test
// plays both users, inside its sandbox.
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "evfs/shm/handshake.h"
#include "tests/support/users_test.h"

namespace evfs::test {
namespace {

namespace fs = std::filesystem;

// Asks to attach, with no check of its own, and prints how many descriptors it was handed.
constexpr const char* kAttach = R"(
import socket, struct, sys
with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as engine:
    engine.connect(sys.argv[1])
    try:
        engine.send(struct.pack("IIQQ", int(sys.argv[2]), 1, 0, 0))
        print(len(socket.recv_fds(engine, 4096, 8)[1]))
    except ConnectionError:
        print(0))";

// Stands where the engine should, and prints a line for each connection that tells it anything.
constexpr const char* kListen = R"(
import os, socket, sys
os.umask(0)
listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
listener.bind(sys.argv[1])
listener.listen()
print("listening", flush=True)
while True:
    with listener.accept()[0] as program:
        if program.recv(4096):
            print("was trusted", flush=True))";

class PrivacyTest : public UsersTest {};
EVFS_TEST_EACH_DRIVER(PrivacyTest);

TEST_P(PrivacyTest, AnotherUserCannotAttach) {
  Process engine(As(kOwner, {Path("evfs"), "serve"}));
  ASSERT_TRUE(engine.WaitForOutput("ready")) << engine.Wait();
  ASSERT_TRUE(
      Prints(PreloadedAs(kOwner, "echo private > $EVFS_MOUNT/f; cat $EVFS_MOUNT/f"), "private\n"));
  const Arguments attach = {"/usr/bin/python3", "-c", kAttach, SocketPath(),
                            std::to_string(shm::kProtocolVersion)};
  EXPECT_TRUE(Prints(Execute(As(kOwner, attach)), "4\n"));
  EXPECT_TRUE(Prints(Execute(As(0, attach)), "4\n"));
  EXPECT_NE(Execute(As(kStranger, attach)).err.find("PermissionError"), std::string::npos);

  // The engine does not rely on the folder's mode alone.
  fs::permissions(runtime(), fs::perms::all);
  fs::permissions(SocketPath(), fs::perms::all);
  EXPECT_TRUE(Prints(Execute(As(kStranger, attach)), "0\n"));
  const Outcome read = PreloadedAs(kStranger, "cat $EVFS_MOUNT/f");
  EXPECT_TRUE(!read.ok() && read.out.empty()) << read;
  EXPECT_TRUE(Refuses(Execute(As(kStranger, {Path("evfs"), "stop"})), {}));

  fs::permissions(runtime(), fs::perms::owner_all);
  EXPECT_TRUE(Prints(PreloadedAs(kOwner, "cat $EVFS_MOUNT/f"), "private\n"));
  EXPECT_TRUE(Succeeds(Execute(As(kOwner, {Path("evfs"), "stop"}))));
  EXPECT_TRUE(Succeeds(engine.Wait()));
}

TEST_P(PrivacyTest, AnotherUserCannotPoseAsTheEngine) {
  ASSERT_TRUE(Succeeds(PreloadedAs(kOwner, "ls $EVFS_MOUNT")));
  const std::string socket = SocketPath();
  ASSERT_TRUE(Succeeds(Execute(As(kOwner, {Path("evfs"), "stop"}))));

  // As if the stranger had made the folder first.
  fs::remove_all(runtime());
  fs::create_directory(runtime());
  fs::permissions(runtime(), fs::perms::all);
  ASSERT_EQ(chown(runtime().c_str(), kStranger, kStranger), 0);
  Process impostor(As(kStranger, {"/usr/bin/python3", "-c", kListen, socket}));
  ASSERT_TRUE(impostor.WaitForOutput("listening")) << impostor.Wait();

  const Outcome written = PreloadedAs(kOwner, "echo private > $EVFS_MOUNT/f");
  EXPECT_TRUE(!written.ok() && !written.timed_out && written.err.starts_with("evfs: ")) << written;
  for (const char* command : {"status", "serve"}) {
    EXPECT_TRUE(Refuses(Execute(As(kOwner, {Path("evfs"), command})), {"EVFS_RUNTIME_DIR"}));
  }
  kill(impostor.pid(), SIGKILL);
  EXPECT_EQ(impostor.Wait().out, "listening\n");
}

}  // namespace
}  // namespace evfs::test
