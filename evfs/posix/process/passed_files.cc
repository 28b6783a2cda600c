#include "evfs/posix/process/passed_files.h"

#include "evfs/client/runtime/complaints.h"
#include "evfs/shm/ticket.h"

namespace evfs::posix {
namespace {

Result<KernelFd> IssueFor(int fd) {
  File* const file = Process::current()->descriptors.Find(fd);
  if (file == nullptr || !file->Retain()) return Status(EBADF);
  Attachment& attachment = file->attachment();
  Result<client::Greeting> greeting = [&] {
    const client::Exclusive exclusive;
    const client::FileTable::HandOver shared(attachment.files());
    return attachment.Greet({.kind = shm::HelloKind::kTicket,
                             .node = file->node(),
                             .number = file->MakeCall({}).description});
  }();
  file->Release();
  if (!greeting.ok()) return greeting.status();
  return std::move(greeting->regions[0]);
}

Status Redeem(int fd, bool close_on_exec, Attachment& attachment, const shm::Ticket& ticket) {
  Process& process = *Process::current();
  TRY(process.descriptors.MakeRoom(fd));
  TRY_ASSIGN(const KernelFd placeholder, process.MakePlaceholder(attachment, true));
  TRY_ASSIGN(File * file, attachment.files().Receive(attachment, ticket.node, ticket.description));
  Kernel(SYS_dup3, placeholder.get(), fd, close_on_exec ? O_CLOEXEC : 0);
  process.Install(fd, file);
  return {};
}

}  // namespace

Tickets::~Tickets() {
  for (const int fd : issued_) Kernel(SYS_close, fd);
}

Status Tickets::Issue(msghdr& message) {
  TRY_ASSIGN(control_, client::Pages::Allocate(message.msg_controllen));
  message.msg_control = std::memcpy(control_.get(), message.msg_control, message.msg_controllen);
  Status failure;
  ForEachPassed(message, [&](int& fd) {
    if (!failure.ok() || !Concerns(fd)) return;
    Result<KernelFd> ticket = IssueFor(fd);
    failure = ticket.ok() ? issued_.Add(ticket->get()) : ticket.status();
    if (failure.ok()) fd = ticket->Release();
  });
  return failure;
}

void RedeemTicket(int fd, bool close_on_exec) {
  struct stat about = {};
  Kernel(SYS_fstat, fd, &about);
  const std::optional<shm::Ticket> ticket = shm::Ticket::From(about);
  for (size_t index = 0; ticket && index < setup->mount_count; ++index) {
    const Result<Attachment*> attachment = Process::current()->volumes[index].AttachIfServed();
    if (!attachment.ok() || (*attachment)->reader().view().header().engine_id != ticket->engine_id)
      continue;
    // Nobody but an engine's user can make such a file.
    if (about.st_uid != (*attachment)->reader().view().header().engine_user &&
        about.st_uid != setup->mounts()[index].settings.user)
      continue;
    if (const Status redeemed = Redeem(fd, close_on_exec, **attachment, *ticket); !redeemed.ok()) {
      Complain("cannot take a file that came through a socket: ", redeemed.message(),
               "; check 'ulimit -n'");
    }
    return;
  }
}

}  // namespace evfs::posix
