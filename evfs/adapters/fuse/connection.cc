#include "evfs/adapters/fuse/connection.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>

#include <atomic>
#include <system_error>
#include <thread>

#include "evfs/adapters/fuse/sync_listener.h"
#include "evfs/base/clock.h"
#include "evfs/client/data/storage.h"

namespace evfs::fuse {
namespace {

// Any more than these end once they have nothing to do.
constexpr int kIdleThreads = 16;
// A call is often several requests, and waking a thread for one is half of what it takes.
constexpr int64_t kSpinNs = 50 * kMicrosecondNs;

// The one that Connect() was given.
Mount* served_mount = nullptr;

void Negotiate(void*, fuse_conn_info* connection) {
  // Without these, the kernel truncates and clears set-id bits by requests of its own.
  connection->want &= ~(FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_HANDLE_KILLPRIV);
  connection->want &= ~(FUSE_CAP_SPLICE_READ | FUSE_CAP_ASYNC_DIO);
  connection->want |= FUSE_CAP_POSIX_ACL | FUSE_CAP_DONT_MASK;
}

// Since Linux 6.6, a file that bypasses the page cache can be mapped shared if the file system
// asks, and since protocol 7.47 root can ask to hear of syncfs(). Debian 12's libfuse cannot ask,
// so the flags are added to its first reply, which is to FUSE_INIT. Older kernels ignore them. The
// third spares each cached write a request for the file's capabilities.
ssize_t WriteReply(int fd, iovec* pieces, int count, void*) {
  constexpr uint32_t kDirectIoAllowMmap = 1 << (36 - 32);
  constexpr uint32_t kHasSyncfs = 1 << (44 - 32);
  static std::atomic<bool> replied = false;
  if (!replied.load() && !replied.exchange(true) && count == 2 &&
      pieces[1].iov_len == sizeof(fuse_init_out)) {
    auto& init = *static_cast<fuse_init_out*>(pieces[1].iov_base);
    init.flags2 |= kDirectIoAllowMmap | kHasSyncfs;
    if (served_mount->exclusive) init.flags |= FUSE_HANDLE_KILLPRIV_V2;
  }
  return writev(fd, pieces, count);
}

// For the thread whose turn it is to read.
int64_t spin_until_ns = 0;

ssize_t ReadRequest(int fd, void* buffer, size_t bytes, void*) {
  // A caller on this processor may need several yields. One elsewhere takes that long to come back.
  constexpr uint32_t kFirstYields = 3;
  constexpr uint32_t kTriesPerYield = 8;
  for (uint32_t tries = 0;; ++tries) {
    if (MonotonicNs() >= spin_until_ns) {
      pollfd requests = {fd, POLLIN, 0};
      poll(&requests, 1, -1);
    } else if (tries != 0 && (tries <= kFirstYields || tries % kTriesPerYield == 0)) {
      sched_yield();
    }
    const ssize_t got = read(fd, buffer, bytes);
    if (got >= 0 || errno != EAGAIN) return got;
  }
}

// libfuse does not know FUSE_SYNCFS.
void Process(fuse_session* session, const fuse_buf& request) {
  const auto& header = *static_cast<fuse_in_header*>(request.mem);
  if (header.opcode != FUSE_SYNCFS) return fuse_session_process_buf(session, &request);
  Attachment* attachment = served_mount->engines.current();
  const Status synced = attachment != nullptr ? client::SyncVolume(*attachment) : Status(EIO);
  const fuse_out_header reply = {sizeof(reply), -synced.code(), header.unique};
  // It fails only if nobody waits any more.
  std::ignore = write(fuse_session_fd(session), &reply, sizeof(reply));
}

void ListenForSync() {
  UniqueFd connection = MakeSyncListener();
  if (!connection.valid()) return;
  std::string program = "evfs";
  char* words[] = {program.data(), nullptr};
  fuse_args arguments = FUSE_ARGS_INIT(1, words);
  const fuse_lowlevel_ops none = {};
  fuse_session* session = fuse_session_new(&arguments, &none, sizeof(none), nullptr);
  const std::string name = "/dev/fd/" + std::to_string(connection.get());
  if (session == nullptr || fuse_session_mount(session, name.c_str()) != 0) return;
  std::thread([session, connection = std::move(connection)] {
    for (fuse_buf request = {};;) {
      const int bytes = fuse_session_receive_buf(session, &request);
      if (bytes > 0) Process(session, request);
      if (bytes <= 0 && bytes != -EINTR && bytes != -EAGAIN) return;
    }
  }).detach();
}

// Threads that wait to read a request. There is always one, however many others are blocked.
std::atomic<int> idle_threads = 0;

void StartThread(fuse_session* session, const std::function<void()>& on_end);

// Whether the thread that has read a request serves it before any other is read.
//
// close() does not wait for its release. Serving that first lets later requests see the file's
// locks gone, which libfuse's own loop would not. And while one thread makes all the requests,
// waking another to read the next would only cost time.
bool KeepsTurn(const fuse_in_header& header) {
  static uint32_t last_caller = 0;
  switch (header.opcode) {
    case FUSE_RELEASE:
    case FUSE_RELEASEDIR:
    case FUSE_FORGET:
    case FUSE_BATCH_FORGET:
      return true;
    case FUSE_FSYNC:
    case FUSE_FSYNCDIR:
    case FUSE_SYNCFS:
    case FUSE_FALLOCATE:
      return false;
    default:
      return std::exchange(last_caller, header.pid) == header.pid;
  }
}

void ServeRequests(fuse_session* session, const std::function<void()>& on_end) {
  static std::mutex reading;
  std::unique_lock turn(reading, std::defer_lock);
  fuse_buf request = {};
  while (true) {
    if (!turn) turn.lock();
    const int bytes = fuse_session_receive_buf(session, &request);
    if (bytes == -EINTR || bytes == -EAGAIN) continue;
    if (bytes <= 0) {
      on_end();
      break;
    }
    if (KeepsTurn(*static_cast<fuse_in_header*>(request.mem))) {
      Process(session, request);
      spin_until_ns = MonotonicNs() + kSpinNs;
      continue;
    }
    turn.unlock();
    if (--idle_threads == 0) StartThread(session, on_end);
    Process(session, request);
    if (idle_threads >= kIdleThreads) break;
    ++idle_threads;
  }
  free(request.mem);
}

void StartThread(fuse_session* session, const std::function<void()>& on_end) {
  ++idle_threads;
  try {
    std::thread(ServeRequests, session, on_end).detach();
  } catch (const std::system_error&) {
    // Requests wait for the threads that there are.
    --idle_threads;
  }
}

}  // namespace

fuse_session* Connect(Mount& mount, const std::string& name, const std::string& folder,
                      const std::string& kernel_options) {
  served_mount = &mount;
  fuse_lowlevel_ops handlers = {.init = Negotiate};
  AddNameHandlers(handlers);
  AddAttributeHandlers(handlers);
  AddFileHandlers(handlers);
  AddLockHandlers(handlers);

  std::string options = "-osubtype=evfs,default_permissions,noatime,nodev,nosuid,";
  options += kernel_options + ",fsname=";
  for (const char letter : name) {
    if (letter == ',' || letter == '\\') options += '\\';
    options += letter;
  }
  std::string program = "evfs";
  char* words[] = {program.data(), options.data(), nullptr};
  fuse_args arguments = FUSE_ARGS_INIT(2, words);
  fuse_session* session = fuse_session_new(&arguments, &handlers, sizeof(handlers), &mount);
  fuse_opt_free_args(&arguments);
  if (session == nullptr || fuse_session_mount(session, folder.c_str()) != 0) return nullptr;

  const fuse_custom_io io = {.writev = WriteReply, .read = ReadRequest};
  const int fd = fuse_session_fd(session);
  if (fcntl(fd, F_SETFL, O_NONBLOCK) == 0 && fuse_session_custom_io(session, &io, fd) == 0) {
    return session;
  }
  fuse_session_unmount(session);
  return nullptr;
}

void StartServing(fuse_session* session, const std::function<void()>& on_end) {
  ListenForSync();
  for (int count = 0; count < kIdleThreads; ++count) StartThread(session, on_end);
}

}  // namespace evfs::fuse
