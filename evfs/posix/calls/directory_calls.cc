// Listing directories, and the working directory.

#include "evfs/client/names/listing.h"
#include "evfs/client/names/names.h"
#include "evfs/client/runtime/hidden_child.h"
#include "evfs/posix/calls/calls.h"

namespace evfs::posix {
namespace {

// Moves the kernel's working directory to where a relative path that is not intercepted finds and
// creates nothing. In the /proc folder of a process that has ended, even ".." fails.
Status ParkKernelDirectory(const Attachment& attachment) {
  long moved = -ENOENT;
  if (client::RunHiddenChild(CLONE_FS, [&] { moved = Kernel(SYS_chdir, "/proc/self"); }).ok() &&
      moved == 0) {
    return {};
  }
  // Without /proc, a removed directory is the next best.
  Text<256> folder;
  folder << attachment.settings().runtime_folder.view() << "/parked-" << Kernel(SYS_gettid);
  Kernel(SYS_mkdir, folder.c_str(), S_IRWXU);
  const Result<long> entered = TryKernel(SYS_chdir, folder.c_str());
  Kernel(SYS_rmdir, folder.c_str());
  return entered.status();
}

void SetDirectory(File* directory) {
  if (File* old = Process::current()->directory.exchange(directory)) old->Release();
}

Outcome Enter(RoutedSyscall& routed, Status found, const PathEnd& path_end) {
  const client::Exclusive exclusive;
  if (found.code() == kOutside) {
    TRY(routed.RunInKernel());
    SetDirectory(nullptr);
    return 0;
  }
  TRY(found);
  if (!S_ISDIR(path_end.target.mode)) return Status(ENOTDIR);
  TRY(Caller::Current().Check(path_end.target, X_OK));
  TRY_ASSIGN(File * directory,
             client::OpenUnchecked(*path_end.attachment, path_end.target.node, O_PATH));
  if (Process::current()->directory == nullptr) {
    if (Status parked = ParkKernelDirectory(*path_end.attachment); !parked.ok()) {
      directory->Release();
      return parked;
    }
  }
  SetDirectory(directory);
  return 0;
}

Outcome EnterPath(RoutedSyscall& routed) {
  PathEnd path_end;
  return Enter(routed, routed.path.FindExisting(0, path_end), path_end);
}

Outcome EnterDescriptor(RoutedSyscall& routed) {
  if (static_cast<int>(routed[0]) < 0) return Status(EBADF);
  Path path(routed[0], "");
  PathEnd path_end;
  return Enter(routed, path.FindExisting(AT_EMPTY_PATH, path_end), path_end);
}

Outcome GetDirectory(char* buffer, size_t bytes) {
  TRY_ASSIGN(const File* directory, WorkingDirectory());
  if (directory == nullptr) return Outside();
  client::PathCursor cursor("");
  TRY(PrependAbsolutePath(*directory, cursor));
  const size_t needed = cursor.rest().size() + 1;
  if (needed > PATH_MAX) return Status(ENAMETOOLONG);
  if (needed > bytes) return Status(ERANGE);
  TRY(CheckOutput(buffer, needed));
  std::memcpy(buffer, cursor.rest().data(), needed);
  return static_cast<long>(needed);
}

Outcome List(File& file, std::byte* records, uint32_t bytes) {
  TRY(CheckOutput(records, std::min<size_t>(bytes, shm::kMaxTransferBytes)));
  return client::List(file, {records, bytes});
}

bool WorksInMount() { return Process::current()->directory != nullptr; }

constexpr Route kRoutes[] = {
    OnFile(SYS_getdents64, [](RoutedSyscall& r) { return List(*r.file, r[1], r[2]); }),
    OnPath(SYS_chdir, Plain(0), EnterPath,
           [](const Route& route, Syscall& call) {
             return WorksInMount() ? Verdict::kServe : ScreenPaths(route, call);
           }),
    {SYS_fchdir,
     [](const Route&, Syscall& call) {
       return ServeIf(WorksInMount() || Concerns(call.Arg<int>(0)));
     },
     EnterDescriptor},
    {SYS_getcwd, [](const Route&, Syscall&) { return ServeIf(WorksInMount()); },
     [](RoutedSyscall& r) { return GetDirectory(r[0], r[1]); }},
};

}  // namespace

Routes DirectoryRoutes() { return kRoutes; }

}  // namespace evfs::posix
