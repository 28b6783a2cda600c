#include "evfs/posix/process/stand_ins.h"

#include "evfs/client/runtime/exclusive.h"

namespace evfs::posix {

Status OpenStandIns(const Attachment& attachment) {
  const client::Exclusive exclusive;
  Process& process = *Process::current();
  if (process.stand_ins.valid()) return {};
  TRY_ASSIGN(
      const KernelFd runtime,
      OpenKernel(SYS_open, attachment.settings().runtime_folder.c_str(), O_PATH | O_CLOEXEC));
  // The runtime folder keeps others out. Within it, the modes in the mount decide.
  constexpr const char* kName = "stand-ins";
  if (Kernel(SYS_mkdirat, runtime.get(), kName, ACCESSPERMS) == 0) {
    Kernel(SYS_fchmodat, runtime.get(), kName, ACCESSPERMS);
  }
  TRY_ASSIGN(KernelFd folder, OpenKernel(SYS_openat, runtime.get(), kName,
                                         O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  TRY_ASSIGN(process.stand_ins, client::OwnFd::Keep(std::move(folder)));
  return {};
}

Result<StandInPath> FindStandIn(const Attachment& attachment, shm::NodeId node) {
  TRY(OpenStandIns(attachment));
  StandInPath path;
  path << "/proc/self/fd/" << Process::current()->stand_ins.get() << "/"
       << attachment.reader().view().header().volume_id << "-" << node.inode << "-"
       << node.generation;
  return path;
}

[[gnu::noinline]] Result<StandInPath> MakeFifoStandIn(const Attachment& attachment,
                                                      shm::NodeId node) {
  TRY_ASSIGN(const StandInPath path, FindStandIn(attachment, node));
  const Result<long> made = TryKernel(SYS_mknod, path.c_str(), S_IFIFO | DEFFILEMODE, 0);
  if (made.ok()) Kernel(SYS_chmod, path.c_str(), DEFFILEMODE);
  if (!made.ok() && made.code() != EEXIST) return made.status();
  return path;
}

void RemoveStandIn(Attachment& attachment, const shm::Attributes& before) {
  if (!S_ISFIFO(before.mode) && !S_ISSOCK(before.mode)) return;
  if (shm::Attributes now; attachment.ReadAttributes(before.node, now).ok() && now.links != 0)
    return;
  const Result<StandInPath> path = FindStandIn(attachment, before.node);
  if (path.ok()) Kernel(SYS_unlink, path->c_str());
}

}  // namespace evfs::posix
