// New processes and threads. The child of a fork gets sessions of its own, made before it exists so
// that its files are never without a reference. A vfork child borrows its parent's, with its own
// tables.

#include <asm/prctl.h>
#include <linux/sched.h>

#include <new>

#include "evfs/client/data/pins.h"
#include "evfs/client/runtime/complaints.h"
#include "evfs/client/runtime/exclusive.h"
#include "evfs/posix/calls/aio_calls.h"
#include "evfs/posix/calls/route.h"
#include "evfs/posix/intercept/edited_code.h"
#include "evfs/posix/maps/fault_signals.h"
#include "evfs/posix/maps/paging.h"
#include "evfs/posix/process/foreign_threads.h"
#include "evfs/posix/uring/ring.h"

namespace evfs::posix {
namespace {

using client::Exclusive;
using client::FileTable;
using client::OwnDescriptors;

// From before a fork until after it, under Exclusive.
struct Fork {
  std::array<bool, kMaxMounts> prepared = {};
  std::array<std::optional<client::Heir>, kMaxMounts> heirs;
};
alignas(Fork) constinit std::byte fork_storage[sizeof(Fork)];
constinit Fork* fork_under_way = nullptr;

struct VforkChild : Process {
  VforkChild() : Process(entries) {}
  ~VforkChild() {
    entries.Free();
    own.Free();
  }

  DescriptorTable::Entries entries;
  OwnDescriptors own;
  OwnDescriptors* parents_own = nullptr;
  client::Pages memory;
  client::SignalMask mask = 0;
  alignas(16) std::byte stack[64 * kKiB];
};

uint64_t CloneFlags(const Syscall& call) {
  if (call.number == SYS_fork) return 0;
  if (call.number == SYS_vfork) return CLONE_VM | CLONE_VFORK;
  if (call.number == SYS_clone) return call.Arg<uint64_t>(0);
  // The kernel refuses a bad pointer.
  const auto* arguments = call.Arg<const clone_args*>(0);
  return Readable(arguments) ? arguments->flags : CLONE_VM;
}

// A child that shares memory and runs beside its parent is a thread, as far as the tables go.
bool MakesThread(uint64_t flags) {
  return (flags & CLONE_VM) != 0 &&
         (flags & (CLONE_VFORK | CLONE_FILES | CLONE_SETTLS)) != CLONE_VFORK;
}

[[gnu::hot]] Verdict ScreenClone(const Route&, Syscall& call) {
  return ServeIf(threads_are_foreign || !MakesThread(CloneFlags(call)));
}

Status MakeHeirs(Fork& fork, uint64_t flags) {
  for (size_t index = 0; index < setup->mount_count; ++index) {
    Attachment* attachment = Process::current()->volumes[index].current();
    if (attachment == nullptr || !attachment->alive()) continue;
    // Two processes cannot keep one table of descriptors in two memories.
    if ((flags & CLONE_FILES) != 0) return Status(EOPNOTSUPP);
    const bool needed = attachment->files().any_open();
    if (!needed && Kernel(SYS_geteuid) == attachment->settings().user) continue;
    Result<std::optional<client::Heir>> heir = attachment->PrepareFork();
    if (heir.ok()) {
      fork.prepared[index] = true;
      fork.heirs[index] = std::move(*heir);
    } else if (needed && attachment->alive()) {
      return Status(EAGAIN);
    }
  }
  return {};
}

[[gnu::hot]] void EndFork() {
  std::exchange(fork_under_way, nullptr)->~Fork();
  Exclusive::Leave();
}

Outcome BeginFork(uint64_t flags) {
  Exclusive::Enter();
  // A process that stays outside the mounts may have a filter that forbids its calls.
  if (Process::current()->uses_mounts()) ShedUnchangedCode();
  fork_under_way = new (fork_storage) Fork;
  Status made = MakeHeirs(*fork_under_way, flags);
  if (made.ok()) return Status(kWatch);
  EndFork();
  return made;
}

void RecountFiles(Attachment& attachment, shm::SessionMemory& session) {
  Process& process = *Process::current();
  const auto late = [&](File& file) {
    return &file.attachment() == &attachment && !FileTable::Recount(file, session);
  };
  attachment.files().ForgetUses();
  process.descriptors.ForEach([&](int fd, File& file) {
    if (!late(file)) return;
    process.descriptors.Exchange(fd, nullptr);
    Kernel(SYS_close, fd);
  });
  // These two change only under Exclusive, so they cannot be late.
  if (File* directory = process.directory) late(*directory);
  (void)mappings.ForEachIn(0, SIZE_MAX, [&](const Mapping& mapping) {
    late(*mapping.file);
    return Status();
  });
  attachment.files().CloseUnused(attachment.borrows() ? nullptr : &session);
}

[[gnu::hot]] void BecomeForkChild(Fork& fork) {
  Process::current()->parent = nullptr;
  KeepOwnThread();
  // Then the counts are right, and a child that leaves them alone copies fewer pages.
  const bool had_rings = ForgetRingRequests();
  const bool alone = !ForgetAioContexts() && !had_rings && !MayHaveThreads();
  FileTable::BecomeAnotherProcess();
  for (size_t index = 0; index < setup->mount_count; ++index) {
    client::Volume& volume = Process::current()->volumes[index];
    Attachment* attachment = volume.current();
    if (attachment == nullptr) continue;
    const Result<shm::SessionMemory*> session =
        fork.prepared[index] ? attachment->Become(std::move(fork.heirs[index])) : Status(EIO);
    if (session.ok()) {
      attachment->files().ForgetLocks();
      if (!alone || !attachment->borrows()) RecountFiles(*attachment, **session);
    } else {
      attachment->Retire();
      volume.set_current(nullptr);
    }
  }
  InheritMappings();
}

void Destroy(VforkChild* child) {
  child->~VforkChild();
  client::Pages::Free(child, sizeof(VforkChild));
}

Status CopyProcess(Process& parent, VforkChild* child) {
  const Exclusive exclusive;
  TRY(OwnDescriptors::current()->CopyTo(child->own));
  const int end = static_cast<int>(parent.descriptors.end());
  if (end != 0) TRY(child->descriptors.MakeRoom(end - 1));
  for (int fd = 0; fd < end; ++fd) {
    File* const file = parent.descriptors.Find(fd);
    if (file != nullptr && file->Retain()) child->descriptors.Exchange(fd, file);
  }
  if (File* directory = parent.directory; directory != nullptr && directory->Retain()) {
    child->directory = directory;
  }
  for (size_t index = 0; index < kMaxMounts; ++index)
    child->volumes[index].Borrow(parent.volumes[index]);
  child->umask = parent.umask;
  child->max_file_bytes = parent.max_file_bytes;
  child->placeholder = parent.placeholder;
  child->signals = parent.signals;
  child->parent = &parent;
  child->exec_memory = &child->memory;
  child->spare_stack_end = std::end(child->stack);
  return {};
}

[[gnu::noinline]] Outcome BeginVfork() {
  TRY_ASSIGN(client::Pages pages, client::Pages::Allocate(sizeof(VforkChild)));
  Process& parent = *Process::current();
  parent.StopBorrowing();
  auto* child = new (pages.Release()) VforkChild;
  // Until the two have parted, a handler would not know which of them it is in.
  child->mask = client::BlockSignals();
  if (const Status copied = CopyProcess(parent, child); !copied.ok()) {
    client::RestoreSignals(child->mask);
    Destroy(child);
    return copied;
  }
  child->parents_own = std::exchange(OwnDescriptors::current(), &child->own);
  Process::current() = child;
  return Status(kWatch);
}

// In the parent, once the child has called exec or ended.
void EndVfork(VforkChild* child) {
  Process::current() = child->parent;
  OwnDescriptors::current() = child->parents_own;
  Caller::Forget();
  ReleaseStackOf(child->exec_call);
  client::ReleasePins(child->exec_pins);
  const auto release = [child](File& file) {
    const client::Volume& volume = child->volumes[setup->IndexOf(file.attachment())];
    if (!volume.owns_current() || volume.current() != &file.attachment()) file.Release();
  };
  child->descriptors.ForEach([&](int, File& file) { release(file); });
  if (File* directory = child->directory) release(*directory);
  for (const client::Volume& volume : child->volumes) {
    if (volume.owns_current() && volume.current() != nullptr) volume.current()->Destroy();
  }
  Destroy(child);
}

[[gnu::hot]] Outcome Clone(RoutedSyscall& routed) {
  const uint64_t flags = CloneFlags(routed.call);
  if (MakesThread(flags)) return Status(BeginThread().ok() ? kWatch : EAGAIN);
  return (flags & CLONE_VM) != 0 ? BeginVfork() : BeginFork(flags);
}

// Go without cgo takes the thread pointer even where libc has been loaded.
Outcome SetThreadPointer(RoutedSyscall& routed) {
  const int command = routed[0];
  if (command == ARCH_SET_FS && !MayHaveThreads()) ExpectForeignThreads();
  if (command != ARCH_SET_GS || !threads_are_foreign) return Outside();
  Complain(
      "this program wants the GS register, which the library uses; run it without the "
      "library, and use 'evfs mount'");
  return Status(EPERM);
}

constexpr Route kRoutes[] = {
    {SYS_fork, ScreenClone, Clone},
    {SYS_vfork, ScreenClone, Clone},
    {SYS_clone, ScreenClone, Clone},
    {SYS_clone3, ScreenClone, Clone},
    {SYS_arch_prctl, ScreenNothing, SetThreadPointer},
};

}  // namespace

Routes ForkRoutes() { return kRoutes; }

extern "C" [[gnu::hot, gnu::used]] Verdict FinishSyscall(Syscall* call) {
  if (FinishThread(call->result)) return Verdict::kDone;
  const bool in_child = call->result == 0;
  // clone3() may have cleared the handlers.
  if (in_child && mappings.any_paged()) CatchFaults();
  if (Exclusive::Held() && fork_under_way != nullptr) {
    if (in_child) BecomeForkChild(*fork_under_way);
    EndFork();
    return Verdict::kDone;
  }
  auto* child = static_cast<VforkChild*>(Process::current());
  const client::SignalMask mask = child->mask;
  if (!in_child) EndVfork(child);
  client::RestoreSignals(mask);
  return Verdict::kDone;
}

}  // namespace evfs::posix
