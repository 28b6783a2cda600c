#include "evfs/posix/maps/userfault.h"

#include "evfs/base/userfault.h"
#include "evfs/client/runtime/exclusive.h"

namespace evfs::posix {
namespace {

enum class State : uint8_t { kUntried, kOpen, kLacking };
constinit std::atomic<State> state = State::kUntried;
constinit client::OwnFd userfault;
constinit std::array<const Attachment*, kMaxMounts> shared_with{};

Status Open() {
  TRY_ASSIGN(KernelFd fd, OpenKernel(SYS_userfaultfd, kUserfaultFlags));
  uffdio_api api = {.api = UFFD_API, .features = kUserfaultFeatures};
  TRY(TryKernel(SYS_ioctl, fd.get(), UFFDIO_API, &api));
  TRY_ASSIGN(userfault, client::OwnFd::Keep(std::move(fd)));
  return {};
}

bool EnsureOpen() {
  if (state == State::kUntried) {
    const client::Exclusive exclusive;
    if (state != State::kUntried) return state == State::kOpen;
    const Status opened = Open();
    if (opened.code() != EMFILE) state = opened.ok() ? State::kOpen : State::kLacking;
  }
  return state == State::kOpen;
}

}  // namespace

bool CanPage(const Attachment& attachment) {
  return attachment.reader().view().header().paging && Process::current()->parent == nullptr &&
         EnsureOpen();
}

Status RaiseOnMissing(uintptr_t start, size_t bytes, bool watched) {
  if (!EnsureOpen()) return Status(ENOMEM);
  uffdio_register request = {
      .range = {start, bytes},
      .mode = UFFDIO_REGISTER_MODE_MISSING | (watched ? UFFDIO_REGISTER_MODE_WP : 0)};
  return Status(Kernel(SYS_ioctl, userfault.get(), UFFDIO_REGISTER, &request) == 0 ? 0 : ENOMEM);
}

void SharePageTables(Attachment& attachment) {
  if (std::exchange(shared_with[setup->IndexOf(attachment)], &attachment) == &attachment) return;
  const KernelFd tables(Kernel(SYS_open, "/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC));
  // A child that has only borrowed a session gets its own first.
  attachment.session();
  if (tables.valid()) {
    (void)client::SendDescriptor(attachment.socket(),
                                 {.kind = shm::HelloKind::kPageTables, .node = {}}, tables.get());
  }
}

void ForgetUserfault() {
  if (state != State::kOpen) return;
  userfault.Close();
  state = State::kUntried;
  shared_with = {};
}

}  // namespace evfs::posix
