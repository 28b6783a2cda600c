#include "evfs/client/session/engine_link.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <csignal>

#include "evfs/base/settings_file.h"
#include "evfs/client/runtime/complaints.h"
#include "evfs/client/runtime/hidden_child.h"

namespace evfs::client {
namespace {

template <typename... Args>
long Uninterrupted(long number, Args... args) {
  long result = 0;
  do {
    result = Kernel(number, args...);
  } while (result == -EINTR);
  return result;
}

// One message, with room for a few descriptors.
struct Message {
  Message(void* bytes, size_t size) : data{bytes, size} {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  iovec data;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(Greeting::kRegions * sizeof(int))> control{};
  msghdr header{};
};

Result<Greeting> Exchange(KernelFd socket, const shm::Hello& hello) {
  // An engine that refuses has answered and gone.
  const long sent = Uninterrupted(SYS_sendto, socket.get(), &hello, sizeof(hello), MSG_NOSIGNAL);
  if (sent < 0 && sent != -EPIPE && sent != -ECONNRESET) return Status(ECONNREFUSED);
  Greeting greeting;
  Message message(&greeting.welcome, sizeof(greeting.welcome));
  long bytes = -ECONNRESET;
  while (bytes == -ECONNRESET)
    bytes = Uninterrupted(SYS_recvmsg, socket.get(), &message.header, MSG_CMSG_CLOEXEC);
  if (bytes <= 0) return Status(ECONNREFUSED);
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&message.header); rights != nullptr) {
    const size_t count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
    const auto* fds = reinterpret_cast<const int*>(CMSG_DATA(rights));
    for (size_t i = 0; i < count; ++i) {
      KernelFd fd(fds[i]);
      if (i < greeting.regions.size()) greeting.regions[i] = std::move(fd);
    }
  }
  if (greeting.welcome.version != shm::kProtocolVersion) return Status(EPROTO);
  if (greeting.welcome.error != 0) return Status(greeting.welcome.error);
  if ((message.header.msg_flags & MSG_CTRUNC) != 0) return Status(EMFILE);
  greeting.socket = std::move(socket);
  return greeting;
}

// Returns only if it cannot, with the errno.
int BecomeStarter(const VolumeSettings& settings, bool quiet) {
  std::array<const char*, 64> variables{};
  size_t count = 0;
  for (std::string_view rest = settings.environment.view();
       !rest.empty() && count + 1 < variables.size(); rest.remove_prefix(rest.find('\0') + 1)) {
    variables[count++] = rest.data();
  }
  const std::array<const char*, 5> arguments = {"evfs", "serve", "--background",
                                                settings.device.c_str(), nullptr};
  Kernel(SYS_chdir, "/");
  Kernel(SYS_dup2, ThisThread(complaint_fd), 2);
  Kernel(SYS_close_range, 3, UINT_MAX, 0);
  const long null = Kernel(SYS_open, "/dev/null", O_RDWR);
  for (int fd = 0; fd <= 2; ++fd) {
    if (fd != 2 || quiet || Kernel(SYS_fcntl, fd, F_GETFD) != 0) Kernel(SYS_dup2, null, fd);
  }
  return static_cast<int>(
      -Kernel(SYS_execve, settings.program.c_str(), arguments.data(), variables.data()));
}

long Call(long number, long a, long b, long c, long d, long e) {
  return Kernel(number, a, b, c, d, e);
}

Result<shm::EngineAddress> Identify(const VolumeSettings& settings) {
  shm::EngineAddress address(Call);
  TRY(Status(address.Identify(settings.device.c_str(),
                              {settings.spdk_conf.view(), EngineVariable(settings, "CEPH_CONF="),
                               EngineVariable(settings, "CEPH_ARGS=")})));
  return address;
}

Result<Greeting> GreetOn(int connected, const shm::Hello& hello) {
  TRY(FromKernel(connected));
  return Exchange(KernelFd(connected), hello);
}

}  // namespace

std::string_view EngineVariable(const VolumeSettings& settings, std::string_view prefix) {
  for (std::string_view rest = settings.environment.view(); !rest.empty();
       rest.remove_prefix(rest.find('\0') + 1)) {
    if (rest.starts_with(prefix)) return rest.data() + prefix.size();
  }
  return {};
}

bool TakeReadOnly(VolumeSettings& settings) {
  const std::string_view text = EngineVariable(settings, "EVFS_READ_ONLY=");
  const std::optional<bool> on = text.empty() ? settings.read_only : ParseSwitch(text);
  settings.read_only = on.value_or(true);
  return on.has_value();
}

void SetUser(VolumeSettings& settings) {
  settings.user = Kernel(SYS_geteuid);
  if (settings.runtime_folder.empty())
    settings.runtime_folder << shm::DefaultRuntimeFolder(settings.user, Call).view();
}

KernelFd OpenRuntimeFolder(const VolumeSettings& settings) {
  const char* path = settings.runtime_folder.c_str();
  const auto open = [path] {
    return Kernel(SYS_open, path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  };
  const long user = Kernel(SYS_geteuid);
  KernelFd folder(open());
  if (!folder.valid() && user == settings.user && Kernel(SYS_mkdir, path, S_IRWXU) == 0)
    folder = KernelFd(open());
  struct stat about = {};
  if (Kernel(SYS_fstat, folder.get(), &about) != 0 || about.st_uid != user ||
      (about.st_mode & (S_IWGRP | S_IWOTH)) != 0)
    return {};
  return folder;
}

Result<sockaddr_un> EngineAddress(const VolumeSettings& settings) {
  TRY_ASSIGN(const shm::EngineAddress address, Identify(settings));
  if (const auto own =
          address.At(address.kOwnFolder, settings.runtime_folder.view(), settings.user))
    return *own;
  return Status(ENAMETOOLONG);
}

Result<Greeting> Greet(const VolumeSettings& settings, const shm::Hello& hello) {
  const Result<shm::EngineAddress> address = Identify(settings);
  if (!address.ok()) return Status(ECONNREFUSED);
  return GreetOn(address->Connect(settings.runtime_folder.view(), settings.user), hello);
}

// The device's path may be out of reach by now.
Result<Greeting> GreetAtBackDoor(const VolumeSettings& settings, int folder,
                                 const shm::Hello& hello) {
  Text<32> path;
  path << "/proc/self/fd/" << folder << "/" << shm::kBackDoor;
  sockaddr_un door = {.sun_family = AF_UNIX, .sun_path = {}};
  path.view().copy(door.sun_path, path.size());
  const Result<shm::EngineAddress> address = Identify(settings);
  return GreetOn(
      (address.ok() ? *address : shm::EngineAddress(Call)).ConnectTo(door, settings.user), hello);
}

Status SendDescriptor(int session_socket, shm::Hello hello, int fd) {
  Message message(&hello, sizeof(hello));
  message.header.msg_controllen = CMSG_SPACE(sizeof(int));
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), &fd, sizeof(int));
  const long sent = Uninterrupted(SYS_sendmsg, session_socket, &message.header, MSG_NOSIGNAL);
  return Status(sent < 0 ? ECONNREFUSED : 0);
}

Result<Greeting> GreetThrough(int session_socket, const shm::Hello& hello) {
  std::array<int, 2> ends{};
  TRY(TryKernel(SYS_socketpair, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()));
  KernelFd ours(ends[0]);
  TRY(SendDescriptor(session_socket, hello, KernelFd(ends[1]).get()));
  return Exchange(std::move(ours), hello);
}

Status StartEngine(const VolumeSettings& settings, bool quiet) {
  int error = 0;
  int status = -1;
  // An exec makes a child visible to its parent's wait(), so that parent is a hidden child too.
  const Result<int> outer = RunHiddenChild(0, [&] {
    const SignalAction default_action;
    Kernel(SYS_rt_sigaction, SIGCHLD, &default_action, nullptr, sizeof(SignalMask));
    const Result<int> inner = RunHiddenChild(0, [&] { error = BecomeStarter(settings, quiet); });
    if (inner.ok()) {
      status = *inner;
    } else {
      error = inner.code();
    }
  });
  if (!outer.ok()) error = outer.code();
  if (error != 0 && !quiet) {
    Complain("cannot run ", settings.program.view(), ": ", Status(error).message(),
             "; keep it in the same folder as libevfs.so");
  } else if (WIFSIGNALED(status) && !quiet) {
    Complain(settings.program.view(), " was killed by signal ", WTERMSIG(status),
             " as it started an engine; run 'evfs serve' outside this service");
  }
  return error == 0 && status == 0 ? Status() : Status(ENODEV);
}

}  // namespace evfs::client
