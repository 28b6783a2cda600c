#include "evfs/posix/process/process.h"

#include "evfs/client/data/locks.h"
#include "evfs/client/runtime/exclusive.h"

namespace evfs::posix {
namespace {

EVFS_TABLE constinit DescriptorTable::Entries entries{};
constinit Process whole_process(entries);

// O_PATH on a socket: it cannot be read, written, mapped, searched or opened again.
[[gnu::noinline]] Result<KernelFd> OpenPlaceholder(const Attachment& attachment) {
  Text<64> link;
  link << "/proc/thread-self/fd/" << attachment.socket();
  Result<KernelFd> fd = OpenKernel(SYS_open, link.c_str(), O_PATH | O_CLOEXEC);
  if (fd.ok() || fd.code() == EMFILE) return fd;
  TRY_ASSIGN(const sockaddr_un address, client::EngineAddress(attachment.settings()));
  return OpenKernel(SYS_open, &address.sun_path, O_PATH | O_CLOEXEC);
}

}  // namespace

constinit const Setup* setup = nullptr;
constinit thread_local Process* Process::of_thread = &whole_process;

size_t Setup::IndexOf(const Attachment& attachment) const {
  size_t index = 0;
  while (&mount_storage[index].settings != &attachment.settings()) ++index;
  return index;
}

Result<KernelFd> Process::MakePlaceholder(const Attachment& attachment, bool close_on_exec) {
  if (!placeholder.valid()) [[unlikely]] {
    const client::Exclusive exclusive;
    if (!placeholder.valid()) {
      TRY_ASSIGN(KernelFd original, OpenPlaceholder(attachment));
      TRY_ASSIGN(placeholder, client::OwnFd::Keep(std::move(original)));
    }
  }
  TRY_ASSIGN(KernelFd fd, OpenKernel(SYS_fcntl, placeholder.get(),
                                     close_on_exec ? F_DUPFD_CLOEXEC : F_DUPFD, 0));
  TRY(descriptors.MakeRoom(fd.get()));
  return fd;
}

void Process::Install(int fd, File* file) { Drop(descriptors.Exchange(fd, file)); }

void Process::Drop(File* file) {
  if (file == nullptr) return;
  // A vfork child uses its parent's session, but the locks are not its own.
  if (parent == nullptr) client::DropProcessLocks(*file);
  file->Release();
}

void Process::LoadLimits() {
  rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
  Kernel(SYS_prlimit64, 0, RLIMIT_FSIZE, nullptr, &limit);
  max_file_bytes = limit.rlim_cur;
}

bool Process::borrows() const {
  for (const client::Volume& volume : volumes) {
    if (volume.current() != nullptr && volume.current()->borrows()) return true;
  }
  return false;
}

void Process::StopBorrowing() {
  for (const client::Volume& volume : volumes) {
    if (volume.current() != nullptr) volume.current()->session();
  }
}

Result<File*> UsableFile(int fd) {
  File* file = Process::current()->descriptors.Find(fd);
  if (file != nullptr) TRY(CheckUsable(*file));
  return file;
}

}  // namespace evfs::posix

evfs::client::LockFences* evfs::client::evfs_lock_fences_2() { return &own_lock_fences; }
