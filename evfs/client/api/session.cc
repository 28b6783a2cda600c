#include "evfs/client/api/session.h"

#include <pthread.h>
#include <sys/mman.h>

#include "evfs/client/api/allocate.h"
#include "evfs/client/runtime/complaints.h"
#include "evfs/client/runtime/exclusive.h"
#include "evfs/client/session/volume.h"

namespace evfs::api {
namespace {

using client::Exclusive;

// Under Exclusive.
constinit SharedAttachment* sessions = nullptr;

// The last line that was written to `fd`, without the program's name.
void ReadComplaint(int fd, client::SettingText& message) {
  std::array<char, 4096> bytes;
  const long end = std::max(Kernel(SYS_lseek, fd, 0, SEEK_END), 0L);
  const long start = std::max(end - static_cast<long>(bytes.size()), 0L);
  const long count = Kernel(SYS_pread64, fd, bytes.data(), bytes.size(), start);
  std::string_view text(bytes.data(), std::max(count, 0L));
  if (text.ends_with('\n')) text.remove_suffix(1);
  text.remove_prefix(text.rfind('\n') + 1);
  if (constexpr std::string_view kName = "evfs: "; text.starts_with(kName)) {
    text.remove_prefix(kName.size());
  }
  message << text;
}

}  // namespace

SharedAttachment* SharedAttachment::FindLive(const client::VolumeSettings& settings) {
  const Result<sockaddr_un> address = client::EngineAddress(settings);
  if (!address.ok()) return nullptr;
  for (SharedAttachment* session = sessions; session != nullptr; session = session->next_) {
    if (!session->attachment_->alive() || session->settings_.user != settings.user ||
        session->settings_.read_only != settings.read_only ||
        strcmp(session->address_.sun_path, address->sun_path) != 0) {
      continue;
    }
    // One whose count has reached 0 is about to end.
    for (uint64_t uses = session->uses_; uses != 0;) {
      if (session->uses_.compare_exchange_weak(uses, uses + 1)) return session;
    }
  }
  return nullptr;
}

// In the child of a fork, which must neither write to its parent's rings nor keep its locks.
void SharedAttachment::AbandonAll() {
  for (SharedAttachment* session = sessions; session != nullptr; session = session->next_) {
    session->attachment_->Retire();
    session->attachment_->fence().Withdraw();
  }
  Exclusive::Leave();
}

Status SharedAttachment::Start(client::SettingText& message) {
  static constinit bool watches_forks = false;
  if (!watches_forks) TRY(Status(pthread_atfork(Exclusive::Enter, Exclusive::Leave, AbandonAll)));
  watches_forks = true;

  TRY_ASSIGN(const KernelFd memory, OpenKernel(SYS_memfd_create, "evfs-complaints", MFD_CLOEXEC));
  TRY_ASSIGN(const KernelFd complaints, client::DuplicateHigh(memory.get()));
  client::Volume volume;
  volume.Configure(settings_);
  const int usual_fd = std::exchange(ThisThread(complaint_fd), complaints.get());
  const Result<client::Attachment*> attachment = volume.Attach();
  ThisThread(complaint_fd) = usual_fd;
  if (!attachment.ok()) {
    ReadComplaint(complaints.get(), message);
    return attachment.status();
  }
  attachment_ = *attachment;
  if (const Result<sockaddr_un> address = client::EngineAddress(settings_); address.ok()) {
    address_ = *address;
  }
  return {};
}

Result<AttachmentUse> SharedAttachment::Join(const client::VolumeSettings& settings,
                                             client::SettingText& message) {
  const Exclusive exclusive;
  if (SharedAttachment* live = FindLive(settings)) return AttachmentUse(live);
  TRY_ASSIGN(SharedAttachment * session, New<SharedAttachment>(settings));
  if (Status started = session->Start(message); !started.ok()) {
    Delete(session);
    return started;
  }
  session->next_ = std::exchange(sessions, session);
  return AttachmentUse(session);
}

void SharedAttachment::End() {
  const Exclusive exclusive;
  SharedAttachment** link = &sessions;
  while (*link != this) link = &(*link)->next_;
  *link = next_;
  attachment_->CloseDescriptors();
  attachment_->Destroy();
  Delete(this);
}

}  // namespace evfs::api
