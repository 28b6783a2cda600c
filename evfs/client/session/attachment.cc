#include "evfs/client/session/attachment.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <new>

#include "evfs/client/runtime/complaints.h"

namespace evfs::client {
namespace {

// Most processes have no other. It comes first of the tables, so that what the child of a fork
// changes in it shares a page with the small variables.
[[gnu::section(".lbss.0")]] alignas(Attachment) constinit std::byte first[sizeof(Attachment)];
constinit std::atomic<bool> first_taken = false;

Result<void*> TakeMemory() {
  if (!first_taken.exchange(true)) return static_cast<void*>(first);
  TRY_ASSIGN(Pages memory, Pages::Allocate(sizeof(Attachment)));
  return memory.Release();
}

bool IsChange(const shm::Call& call) {
  switch (call.kind) {
    case CallKind::kTruncate:
    case CallKind::kAllocate:
    case CallKind::kMake:
    case CallKind::kLink:
    case CallKind::kUnlink:
    case CallKind::kRemoveDirectory:
    case CallKind::kRename:
    case CallKind::kSetAttributes:
    case CallKind::kRemoveXattr:
      return true;
    default:
      return (call.flags & shm::kCallWritable) != 0;
  }
}

}  // namespace

Result<Pages> Attachment::MapSession(const Greeting& greeting, const shm::View& view) {
  return Pages::Share(greeting.regions[Greeting::kSession].get(),
                      shm::SessionMemory::BytesFor(view.sharding().pollers()),
                      PROT_READ | PROT_WRITE);
}

Result<Attachment*> Attachment::Make(const VolumeSettings& settings, Pages view, Pages commons) {
  TRY_ASSIGN(void* const memory, TakeMemory());
  auto* attachment = new (memory) Attachment;
  attachment->settings_ = &settings;
  attachment->reader_ = shm::Reader(shm::View(view.get()), commons.get<shm::Commons>());
  attachment->view_ = std::move(view);
  attachment->commons_ = std::move(commons);
  attachment->volume_id_ = attachment->reader_.view().header().volume_id;
  attachment->read_only_ = settings.read_only || attachment->reader_.view().header().read_only;
  attachment->fence_.Enlist(HasLostLocks, attachment, attachment->volume_id_);
  return attachment;
}

Result<Attachment*> Attachment::CreateLost(const VolumeSettings& settings, uint64_t volume_id) {
  TRY_ASSIGN(Pages view, Pages::Allocate(sizeof(shm::ViewHeader)));
  TRY_ASSIGN(Pages commons, Pages::Allocate(sizeof(shm::Commons)));
  TRY_ASSIGN(Pages session, Pages::Allocate(shm::SessionMemory::BytesFor(1)));
  view.get<shm::ViewHeader>()->geometry.sharding = shm::Sharding();
  view.get<shm::ViewHeader>()->volume_id = volume_id;
  TRY_ASSIGN(Attachment * attachment, Make(settings, std::move(view), std::move(commons)));
  attachment->session_ = std::move(session);
  attachment->fence_.AlertOthers();
  return attachment;
}

Result<Attachment*> Attachment::Create(const VolumeSettings& settings, Greeting greeting) {
  TRY_ASSIGN(Pages view, Pages::Share(greeting.regions[Greeting::kView].get(),
                                      greeting.welcome.view_bytes, PROT_READ));
  TRY_ASSIGN(Pages commons, Pages::Share(greeting.regions[Greeting::kCommons].get(),
                                         greeting.welcome.commons_bytes, PROT_READ | PROT_WRITE));
  TRY_ASSIGN(Pages session, MapSession(greeting, shm::View(view.get())));
  TRY_ASSIGN(Attachment * attachment, Make(settings, std::move(view), std::move(commons)));
  KernelFd bell = std::move(greeting.regions[Greeting::kBell]);
  const Status taken = attachment->TakeSession(greeting, std::move(session));
  const Result<OwnFd> kept = taken.ok() ? OwnFd::Keep(std::move(bell)) : taken;
  if (!kept.ok()) {
    attachment->CloseDescriptors();
    attachment->Destroy();
    return kept.status();
  }
  attachment->bell_ = *kept;
  return attachment;
}

Status Attachment::TakeSession(Greeting& greeting, Pages session) {
  session_ = std::move(session);
  // They are mapped by now, and the socket needs a free number to move to.
  greeting.regions = {};
  lock_owner_ = greeting.welcome.lock_owner;
  this->session().pid = static_cast<int32_t>(Kernel(SYS_getpid));
  TRY_ASSIGN(socket_, OwnFd::Keep(std::move(greeting.socket)));
  return {};
}

dev_t Attachment::device_number() const {
  // The kernel numbers its own deviceless file systems from 1, and never gets this far.
  constexpr uint32_t kFirstMinor = 1 << 19;
  return makedev(0, kFirstMinor + volume_id_ % kFirstMinor);
}

[[gnu::cold, gnu::noinline]] Status Attachment::Gone() {
  fence_.ExplainLoss();
  return Status(EIO);
}

bool Attachment::HasLostLocks(void* attachment) {
  Attachment& self = *static_cast<Attachment*>(attachment);
  if (self.alive()) return false;
  bool lost = false;
  self.files_.ForEachLostLock([&lost](const File&) { lost = true; });
  if (lost && self.fence_.TakeTurnToExplain()) {
    Complain("the engine for ", self.settings().device.view(),
             " has stopped, and this process has lost its locks; it cannot change the volume until "
             "it has closed the files that held them");
  }
  return lost;
}

void Attachment::Destroy() {
  fence_.Withdraw();
  queue_pairs_.Free();
  files_.Free();
  this->~Attachment();
  if (AsWord(this) != AsWord(&first)) Pages::Free(this, sizeof(Attachment));
}

void Attachment::CloseDescriptors() {
  socket_.Close();
  bell_.Close();
  lent_socket_.Close();
  lends_ = false;
  device_.Retire();
}

void Attachment::Retire() {
  broken_ = true;
  if (borrows() && !making_own_session_) queue_pairs_.Reset();
  making_own_session_ = true;
  // The files remember what they find, since the commons are about to go.
  files_.ForEachLostLock([](const File&) {});
  fence_.AlertOthers();
  CloseDescriptors();
  // Other threads may still be looking at the regions, so they become an empty volume.
  for (const Pages* region : {&view_, &commons_, &session_}) {
    Result<Pages> blank = Pages::Allocate(region->bytes());
    if (!blank.ok()) continue;
    if (region == &view_) blank->get<shm::ViewHeader>()->name_buckets = 1;
    region->ReplaceWith(std::move(*blank));
  }
  stop_borrowing_ = nullptr;
}

Result<shm::Reply> Attachment::Call(const OutgoingCall& outgoing) {
  if (IsChange(outgoing.call)) TRY(MayChange());
  return TakeQueuePair(UseFor(outgoing.call))->Call(outgoing);
}

Result<shm::Reply> Attachment::Change(const OutgoingCall& outgoing, const Attributes& subject) {
  TRY(MayChange());
  Result<shm::Reply> reply =
      TakeQueuePair(QueuePairUse::kChange)
          ->Change(outgoing, {subject.node, subject.mode, subject.uid, subject.gid});
  // Its events are to be there once it returns.
  const uint32_t second = outgoing.call.kind == CallKind::kRename ? outgoing.call.other.inode : 0;
  if ((reader_.Watched(outgoing.node.inode) | reader_.Watched(second) |
       reader_.Watched(subject.node.inode)) != 0) [[unlikely]] {
    TRY(AwaitNames());
  }
  return reply;
}

Status Attachment::AwaitWrites(NodeId node) {
  if (reader_.IsCurrent(node.inode)) return {};
  return Call({.node = node, .call = {.kind = CallKind::kAwaitWrites}}).status();
}

[[gnu::noinline]] Status Attachment::AwaitNames() {
  return Call({.node = shm::kRoot, .call = {.kind = CallKind::kAwaitNames}}).status();
}

Status Attachment::ReadAttributes(NodeId node, Attributes& attributes) {
  const bool predicted = reader_.IsPredicted(node.inode);
  TRY(ReadAppliedAttributes(node, attributes));
  if (!predicted || S_ISDIR(attributes.mode)) return {};
  TRY(AwaitNames());
  return ReadAppliedAttributes(node, attributes);
}

Status Attachment::ReadWrittenAttributes(NodeId node, Attributes& attributes) {
  if (reader_.IsPredicted(node.inode)) TRY(AwaitNames());
  const bool current = reader_.IsCurrent(node.inode);
  TRY(ReadAppliedAttributes(node, attributes));
  if (current || !S_ISREG(attributes.mode)) return {};
  if (TakeQueuePair(QueuePairUse::kQuick)->Amend(attributes)) return {};
  TRY(AwaitWrites(node));
  return ReadAppliedAttributes(node, attributes);
}

Status Attachment::ReadCurrentAttributes(NodeId node, Attributes& attributes) {
  TRY(ReadWrittenAttributes(node, attributes));
  if ((attributes.flags & shm::kInodeMappedWritable) == 0) return {};
  TRY(Call({.node = node, .call = {.kind = CallKind::kAwaitWrites, .flags = shm::kCallStores}}));
  return ReadAppliedAttributes(node, attributes);
}

Status Attachment::RefuseChange() {
  if (!settings_->read_only && !refused_change_.exchange(true)) {
    Complain("the engine for ", settings_->device.view(),
             " is read-only; to write, end it with 'evfs stop'");
  }
  return Status(EROFS);
}

}  // namespace evfs::client
