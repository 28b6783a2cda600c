#include "evfs/posix/process/stand_ins.h"

#include <sys/socket.h>

#include "evfs/client/runtime/exclusive.h"

namespace evfs::posix {
namespace {

// The kernel remembers the path that a socket was bound to. So that spells out the socket's name,
// after this byte and with it for each slash. A name that does not fit is in a symlink.
constexpr char kSlash = '\x01';
constexpr std::string_view kNameLink = ".name";

Result<StandInPath> FolderOf(const Attachment& attachment) {
  TRY_ASSIGN(const int folder,
             Process::current()->volumes[setup->IndexOf(attachment)].MeetingFolder(attachment));
  return StandInPath() << kStandInPrefix << folder << "/";
}

std::string_view LastName(std::string_view path) { return path.substr(path.rfind('/') + 1); }

template <typename Number>
bool TakeNumber(std::string_view& text, Number& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  text = {end == text.end() ? end : end + 1, text.end()};
  return error == std::errc();
}

Status BindTo(int socket, const StandInPath& path) {
  TRY_ASSIGN(const sockaddr_un address, AddressOf(path.view()));
  TRY(TryKernel(SYS_bind, socket, &address, sizeof(address)));
  Kernel(SYS_chmod, path.c_str(), DEFFILEMODE);
  return {};
}

}  // namespace

Result<StandInPath> FindStandIn(const Attachment& attachment, shm::NodeId node) {
  TRY_ASSIGN(StandInPath folder, FolderOf(attachment));
  return folder << attachment.volume_id() << "-" << node.inode << "-" << node.generation;
}

[[gnu::noinline]] Result<StandInPath> MakeFifoStandIn(const Attachment& attachment,
                                                      shm::NodeId node) {
  TRY_ASSIGN(const StandInPath path, FindStandIn(attachment, node));
  const Result<long> made = TryKernel(SYS_mknod, path.c_str(), kFifoStandInMode, 0);
  if (made.ok()) Kernel(SYS_chmod, path.c_str(), kFifoStandInMode);
  if (!made.ok() && made.code() != EEXIST) return made.status();
  return path;
}

void RemoveStandIn(Attachment& attachment, const shm::Attributes& before) {
  if (!S_ISFIFO(before.mode) && !S_ISSOCK(before.mode)) return;
  if (shm::Attributes now; attachment.ReadAttributes(before.node, now).ok() && now.links != 0)
    return;
  Result<StandInPath> path = FindStandIn(attachment, before.node);
  if (!path.ok()) return;
  Kernel(SYS_unlink, path->c_str());
  if (S_ISSOCK(before.mode)) Kernel(SYS_unlink, (*path << kNameLink).c_str());
}

bool IsFifoStandIn(int fd) {
  struct stat about;
  about.st_mode = 0;
  return Kernel(SYS_fstat, fd, &about) == 0 && about.st_mode == kFifoStandInMode;
}

[[gnu::noinline]] Status FindFifo(int fd, client::PathEnd& path_end) {
  if (fd < 0 || !IsFifoStandIn(fd)) return Outside();
  client::PathBuffer buffer;
  TRY_ASSIGN(char* const target, buffer.Get());
  const long bytes =
      Kernel(SYS_readlink, (Text<32>() << kStandInPrefix << fd).c_str(), target, PATH_MAX);
  std::string_view name = LastName({target, static_cast<size_t>(std::max(bytes, 0L))});
  uint64_t volume_id = 0;
  shm::NodeId node;
  if (!TakeNumber(name, volume_id) || !TakeNumber(name, node.inode) ||
      !TakeNumber(name, node.generation)) {
    return Outside();
  }
  for (size_t index = 0; index < setup->mount_count; ++index) {
    const Result<Attachment*> attachment = Process::current()->volumes[index].AttachIfServed();
    if (!attachment.ok() || (*attachment)->volume_id() != volume_id ||
        node.inode >= (*attachment)->reader().view().geometry().max_inodes)
      continue;
    path_end.attachment = *attachment;
    if ((*attachment)->ReadAttributes(node, path_end.target).ok()) return {};
  }
  return Outside();
}

Result<sockaddr_un> AddressOf(std::string_view path) {
  sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = {}};
  if (path.size() >= sizeof(address.sun_path)) return Status(ENAMETOOLONG);
  path.copy(address.sun_path, path.size());
  return address;
}

Status BindStandIn(int socket, const Attachment& attachment, shm::NodeId node,
                   std::string_view name) {
  TRY_ASSIGN(const StandInPath path, FindStandIn(attachment, node));
  TRY_ASSIGN(StandInPath spelled, FolderOf(attachment));
  spelled << Kernel(SYS_gettid) << std::string_view(&kSlash, 1);
  const size_t start = spelled.size();
  spelled << name;
  if (spelled.overflowed() || name.find(kSlash) != name.npos) {
    TRY(BindTo(socket, path));
    return TryKernel(SYS_symlink, (SocketName() << name).c_str(),
                     (StandInPath(path) << kNameLink).c_str())
        .status();
  }
  std::replace(spelled.data() + start, spelled.data() + spelled.size(), '/', kSlash);
  // A thread of the same number may have been killed here.
  Kernel(SYS_unlink, spelled.c_str());
  TRY(BindTo(socket, spelled));
  return TryKernel(SYS_rename, spelled.c_str(), path.c_str()).status();
}

bool FindSocketName(std::string_view address, SocketName& name) {
  const std::string_view last = LastName(address);
  if (const size_t mark = last.find(kSlash); mark != last.npos) {
    name << last.substr(mark + 1);
    std::replace(name.data(), name.data() + name.size(), kSlash, '/');
    return true;
  }
  for (size_t index = 0; index < setup->mount_count && name.empty(); ++index) {
    const Result<Attachment*> attachment = Process::current()->volumes[index].AttachIfServed();
    Result<StandInPath> link = attachment.ok() ? FolderOf(**attachment) : attachment.status();
    if (!link.ok()) continue;
    name.Resize(std::max(Kernel(SYS_readlink, (*link << last << kNameLink).c_str(), name.data(),
                                name.capacity() - 1),
                         0L));
  }
  return !name.empty();
}

}  // namespace evfs::posix
