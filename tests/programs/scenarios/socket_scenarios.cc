// Sockets and FIFOs with names in the folder, and files that are sent through sockets.
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/statfs.h>
#include <sys/un.h>

#include <cstddef>
#include <cstdio>
#include <cstring>

#include "tests/programs/scenarios/scenario.h"

namespace evfs::scenario {
namespace {

using std::string;

struct Address {
  Address() = default;
  explicit Address(const string& path) { path.copy(local.sun_path, sizeof(local.sun_path)); }
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&local); }
  string path() const {
    CHECK(bytes == offsetof(sockaddr_un, sun_path) + strlen(local.sun_path) + 1);
    return local.sun_path;
  }

  sockaddr_un local = {.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t bytes = sizeof(local);
};

int Bound(int type, const string& path) {
  const int fd = socket(AF_UNIX, type, 0);
  CHECK(bind(fd, Address(path).get(), sizeof(sockaddr_un)) == 0);
  return fd;
}

string NameOf(int fd, decltype(getsockname) ask = getsockname) {
  Address address;
  CHECK(ask(fd, address.get(), &address.bytes) == 0);
  return address.path();
}

void SocketsKnowTheirNames() {
  CHECK(mkdir("in", 0755) == 0);
  for (const string& name : {string("in/server"), string(105, 'n')}) {
    const int server = Bound(SOCK_STREAM, name);
    const int client = Bound(SOCK_STREAM, name + "c");
    CHECK(listen(server, 1) == 0 && connect(client, Address(name).get(), sizeof(sockaddr_un)) == 0);
    Address peer;
    const int accepted = accept(server, peer.get(), &peer.bytes);
    CHECK(peer.path() == name + "c" && NameOf(accepted) == name && NameOf(server) == name);
    CHECK(InChild([&] { CHECK(NameOf(client, getpeername) == name); }) == 0);
  }
  const int gone = Bound(SOCK_STREAM, "gone");
  CHECK(unlink("gone") == 0 && NameOf(gone) == "gone");
}

void DatagramsAreSentByName() {
  const int server = Bound(SOCK_DGRAM, "server");
  const int client = Bound(SOCK_DGRAM, "client");
  const string link = Elsewhere() + "/link";
  CHECK(symlink((WorkingDirectory() + "/server").c_str(), link.c_str()) == 0);
  CHECK(sendto(client, "1", 1, 0, Address(link).get(), sizeof(sockaddr_un)) == 1);
  char byte = '2';
  iovec piece = {&byte, 1};
  Address to("server");
  mmsghdr messages[2] = {};
  for (mmsghdr& each : messages) each.msg_hdr = {to.get(), to.bytes, &piece, 1, nullptr, 0, 0};
  CHECK(sendmsg(client, &messages[0].msg_hdr, 0) == 1);
  CHECK(sendmmsg(client, messages, 2, 0) == 2 && messages[1].msg_len == 1);
  Address from;
  CHECK(recvfrom(server, &byte, 1, 0, from.get(), &from.bytes) == 1 && byte == '1' &&
        from.path() == "client");
  CHECK(sendto(server, "r", 1, 0, from.get(), from.bytes) == 1 && Read(client, 1) == "r");
  CHECK(recvmmsg(server, messages, 2, 0, nullptr) == 2 && string(to.local.sun_path) == "client");
  CHECK_FAILS(sendto(client, "x", 1, 0, Address("missing").get(), sizeof(sockaddr_un)), ENOENT);
  CHECK(close(server) == 0);
  CHECK_FAILS(sendto(client, "x", 1, 0, Address("server").get(), sizeof(sockaddr_un)),
              ECONNREFUSED);
}

void AnOpenFifoIsItsName() {
  CHECK(mkfifo("fifo", 0644) == 0);
  const int fd = open("fifo", O_RDWR);
  CHECK(rename("fifo", "moved") == 0 && fchmod(fd, 0600) == 0);
  const timespec times[] = {{5, 0}, {7, 0}};
  CHECK(futimens(fd, times) == 0);
  const struct stat named = StatOf("moved");
  struct stat opened = StatOf(fd);
  CHECK(named.st_mode == (S_IFIFO | 0600) && named.st_mtime == 7 &&
        std::memcmp(&named, &opened, sizeof(named)) == 0);
  struct statx about = {};
  CHECK(statx(fd, "", AT_EMPTY_PATH, STATX_INO, &about) == 0 && about.stx_ino == named.st_ino);
  struct statfs here = {};
  struct statfs there = {};
  CHECK(statfs(".", &here) == 0 && fstatfs(fd, &there) == 0 && here.f_type == there.f_type);
  CHECK(LinkTarget("/proc/self/fd/" + std::to_string(fd)) == WorkingDirectory() + "/moved");
}

struct Channel {
  Channel() { CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0); }

  void Send(const std::vector<int>& fds, bool batched = false) {
    mmsghdr message = Message(fds.size());
    cmsghdr* rights = CMSG_FIRSTHDR(&message.msg_hdr);
    rights->cmsg_len = CMSG_LEN(fds.size() * sizeof(int));
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), fds.data(), fds.size() * sizeof(int));
    CHECK((batched ? sendmmsg(ends[0], &message, 1, 0) : sendmsg(ends[0], &message.msg_hdr, 0)) ==
          1);
    CHECK(std::memcmp(CMSG_DATA(rights), fds.data(), fds.size() * sizeof(int)) == 0);
  }
  std::vector<int> Receive(size_t count, int flags = 0) {
    mmsghdr message = Message(count);
    CHECK(recvmsg(ends[1], &message.msg_hdr, flags) == 1);
    std::vector<int> fds(count);
    std::memcpy(fds.data(), CMSG_DATA(CMSG_FIRSTHDR(&message.msg_hdr)), count * sizeof(int));
    return fds;
  }
  mmsghdr Message(size_t count) {
    return {{nullptr, 0, &piece, 1, control, CMSG_SPACE(count * sizeof(int)), 0}, 0};
  }

  int ends[2] = {};
  char byte = 0;
  iovec piece = {&byte, 1};
  alignas(cmsghdr) char control[256] = {};
};

void FilesAreSentToAnotherProcess() {
  Channel channel;
  const pid_t receiver = Fork([&] {
    const std::vector<int> fds = channel.Receive(3, MSG_CMSG_CLOEXEC);
    CHECK(fcntl(fds[0], F_GETFD) == FD_CLOEXEC && (fcntl(fds[0], F_GETFL) & O_ACCMODE) == O_RDWR);
    Write(fds[0], "second");
    Write(fds[1], "p");
    CHECK(mkdirat(fds[2], "made", 0755) == 0);
    CHECK(string(static_cast<char*>(mmap(nullptr, 5, PROT_READ, MAP_SHARED, fds[0], 0)), 5) ==
          "first");
  });
  const int file = Create("file");
  Write(file, "first");
  int pipe_ends[2];
  CHECK(pipe(pipe_ends) == 0);
  channel.Send({file, pipe_ends[1], open(".", O_PATH)}, /*batched=*/true);
  CHECK(Wait(receiver) == 0 && Read(pipe_ends[0], 1) == "p" && S_ISDIR(StatOf("made").st_mode));
  Write(file, "third");
  CHECK(Get("file") == "firstsecondthird");
}

void AFileOnItsWayOutlivesItsSenderAndItsName() {
  Channel channel;
  Put("locked", "");
  CHECK(InChild([&] {
          const int locked = open("locked", O_RDONLY);
          CHECK(flock(locked, LOCK_EX) == 0);
          channel.Send({Create("file", "kept"), locked});
          CHECK(unlink("file") == 0);
        }) == 0);
  struct statfs volume = {};
  // That frees whatever nobody holds.
  CHECK(statfs(".", &volume) == 0);
  const int rival = open("locked", O_RDONLY);
  CHECK_FAILS(flock(rival, LOCK_EX | LOCK_NB), EWOULDBLOCK);
  const std::vector<int> fds = channel.Receive(2);
  CHECK(statfs(".", &volume) == 0 && ReadAt(fds[0], 9, 0) == "kept" && fcntl(fds[0], F_GETFD) == 0);
  CHECK_FAILS(flock(rival, LOCK_EX | LOCK_NB), EWOULDBLOCK);
  CHECK(close(fds[1]) == 0 && flock(rival, LOCK_EX | LOCK_NB) == 0);

  // One that is never received goes with the socket.
  channel.Send({rival});
  CHECK(close(rival) == 0 && close(channel.ends[1]) == 0 &&
        flock(open("locked", O_RDONLY), LOCK_EX) == 0);
}

}  // namespace

Scenarios SocketScenarios() {
  return {SCENARIO(SocketsKnowTheirNames), SCENARIO(DatagramsAreSentByName),
          SCENARIO(AnOpenFifoIsItsName), SCENARIO(FilesAreSentToAnotherProcess),
          SCENARIO(AFileOnItsWayOutlivesItsSenderAndItsName)};
}

}  // namespace evfs::scenario
