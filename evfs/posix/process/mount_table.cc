#include "evfs/posix/process/mount_table.h"

#include <sys/sysmacros.h>

#include "evfs/client/runtime/whole_file.h"

namespace evfs::posix {
namespace {

constinit std::atomic<uint32_t> open_tables = 0;

struct MountTable : Sidecar {
  static const Kind kKind;

  const char* path() const { return detailed ? "/proc/self/mountinfo" : "/proc/self/mounts"; }

  bool detailed = false;
};

// Two settings, in which any byte may be spelled with four.
using Line = Text<8 * client::SettingText::capacity() + 256>;

void AddField(Line& line, std::string_view text, std::string_view escaped) {
  for (const char& byte : text) {
    if (escaped.find(byte) == escaped.npos) {
      line << std::string_view(&byte, 1);
    } else {
      line << "\\" << byte / 64 << byte / 8 % 8 << byte % 8;
    }
  }
}

void Describe(size_t index, bool detailed, Line& line) {
  constexpr std::string_view kInPaths = " \t\n\\";
  constexpr std::string_view kInDevices = " \t\n\\#";
  constexpr std::string_view kOptions = ",nosuid,nodev,noatime";
  const Mount& mount = setup->mounts()[index];
  // Runtimes read this file as they start, which is no reason to start an engine.
  const Result<Attachment*> attachment = Process::current()->volumes[index].AttachIfServed();
  const std::string_view access =
      (attachment.ok() ? (*attachment)->read_only() : mount.settings.read_only) ? "ro" : "rw";
  if (!detailed) {
    AddField(line, mount.settings.device.view(), kInDevices);
    AddField(line << " ", mount.path.view(), kInPaths);
    line << " evfs " << access << kOptions << " 0 0\n";
    return;
  }
  struct statx parent = {};
  Kernel(SYS_statx, AT_FDCWD, (line << mount.folder()).c_str(), 0, STATX_MNT_ID, &parent);
  line.Clear();
  const dev_t device = attachment.ok() ? (*attachment)->device_number() : 0;
  line << MountNumber(index) << " " << parent.stx_mnt_id << " " << major(device) << ":"
       << minor(device) << " / ";
  AddField(line, mount.path.view(), kInPaths);
  AddField(line << " " << access << kOptions << " - evfs ", mount.settings.device.view(),
           kInDevices);
  line << " " << access << "\n";
}

Status Fill(int copy, const MountTable& table) {
  TRY_ASSIGN(const KernelFd real, OpenKernel(SYS_open, table.path(), O_RDONLY | O_CLOEXEC));
  TRY_ASSIGN(const client::PageVector<char> text, client::ReadWhole(real.get()));
  TRY_ASSIGN(const client::Pages room, client::Pages::Allocate(sizeof(Line)));
  TRY_ASSIGN(long end, TryKernel(SYS_pwrite64, copy, text.begin(), text.size(), 0));
  for (size_t index = 0; index < setup->mount_count; ++index) {
    if (setup->mounts()[index].settings.device.empty()) continue;
    Line& line = *new (room.get()) Line;
    Describe(index, table.detailed, line);
    TRY_ASSIGN(const long added, TryKernel(SYS_pwrite64, copy, line.c_str(), line.size(), end));
    end += added;
  }
  return TryKernel(SYS_ftruncate, copy, end).status();
}

// A reader that goes back to the start gets the table as it is then.
Outcome Rewind(RoutedSyscall& routed) {
  if (routed.call.number != SYS_lseek || routed[1].value != 0 ||
      static_cast<int>(routed[2]) != SEEK_SET) {
    return Outside();
  }
  if (const auto table = Sidecars::Find<MountTable>(routed[0])) TRY(Fill(routed[0], *table));
  return Outside();
}

constexpr Sidecar::Kind MountTable::kKind = {Rewind, [](Sidecar&) { --open_tables; }};

Status Replace(int fd, const KernelFd& with) {
  const bool closes = (Kernel(SYS_fcntl, fd, F_GETFD) & FD_CLOEXEC) != 0;
  return TryKernel(SYS_dup3, with.get(), fd, closes ? O_CLOEXEC : 0).status();
}

}  // namespace

bool MayNameMountTable(const char* path) {
  if (path == nullptr || !Readable(path)) return false;
  const char* last = path;
  for (; *path != '\0'; ++path) {
    if (*path == '/') last = path + 1;
  }
  return *last == 'm' && (After(last, "mounts") == path || After(last, "mountinfo") == path ||
                          After(last, "mtab") == path);
}

bool AnyMountTableOpen() { return open_tables.load(std::memory_order_relaxed) != 0; }

void WaitForMounts(int fd) {
  const MountTable* const table = Sidecars::Peek<MountTable>(fd);
  if (table == nullptr) return;
  const KernelFd real(Kernel(SYS_open, table->path(), O_RDONLY | O_CLOEXEC));
  if (Replace(fd, real).ok()) Sidecars::Remove(fd);
}

[[gnu::noinline]] Outcome OpenMountTable(int dirfd, const char* path, int flags) {
  TRY_ASSIGN(KernelFd opened, OpenKernel(SYS_openat, dirfd, path, flags));
  std::array<char, 64> link;
  const long bytes = Kernel(SYS_readlink, (Text<32>() << "/proc/self/fd/" << opened.get()).c_str(),
                            link.data(), link.size());
  const std::string_view real(link.data(), std::max(bytes, 0L));
  const bool detailed = real.ends_with("/mountinfo");
  if (!real.starts_with((Text<32>() << "/proc/" << Kernel(SYS_getpid) << "/").view()) ||
      !(detailed || real.ends_with("/mounts"))) {
    return opened.Release();
  }
  TRY_ASSIGN(const auto table, Sidecars::Make<MountTable>());
  ++open_tables;
  table->detailed = detailed;
  TRY_ASSIGN(const KernelFd copy, OpenKernel(SYS_memfd_create, "mounts", MFD_CLOEXEC));
  TRY(Fill(copy.get(), *table));
  TRY(Replace(opened.get(), copy));
  TRY(Sidecars::Install(opened.get(), *table));
  return opened.Release();
}

}  // namespace evfs::posix
