#include "evfs/posix/process/watcher.h"

namespace evfs::posix {

using shm::CallKind;

client::OutgoingCall MountWatcher::MakeCall(shm::Call call, shm::NodeId node) const {
  call.address = number_;
  return {.node = node, .call = call};
}

Result<Attachment*> MountWatcher::Connect(int fd) {
  TRY_ASSIGN(Attachment * attachment, Process::current()->volumes[index_].Attach());
  const int64_t engine_id = attachment->reader().view().header().engine_id;
  if (engine_id == engine_id_) return attachment;
  const uint64_t first = std::max<uint64_t>(last_number_, (index_ + 1) * kNumbersEach) + 1;
  TRY_ASSIGN(client::Greeting greeting,
             attachment->Greet({.kind = shm::HelloKind::kWatcher, .node = {}, .number = first}));
  Text<32> path;
  path << "/proc/self/fd/" << greeting.regions[0].get();
  TRY_ASSIGN(const long bell, TryKernel(SYS_inotify_add_watch, fd, path.c_str(), IN_ATTRIB));
  former_bell_ = std::exchange(bell_, static_cast<int32_t>(bell));
  TRY_ASSIGN(const client::OwnFd socket, client::OwnFd::Keep(std::move(greeting.socket)));
  std::exchange(socket_, socket).Close();
  engine_id_ = engine_id;
  number_ = greeting.welcome.number;
  for (const Watch& watch : watches_) {
    const shm::Call again = {.kind = CallKind::kAddWatch,
                             .mode = watch.mask,
                             .reference = static_cast<uint32_t>(watch.number)};
    // The events tell of one that fails.
    if (watch.mask != 0) (void)attachment->Call(MakeCall(again, watch.node));
  }
  return attachment;
}

MountWatcher::Watch* MountWatcher::Find(int32_t number) {
  Watch* const found = std::ranges::lower_bound(watches_, number, {}, &Watch::number);
  return found != watches_.end() && found->number == number ? found : nullptr;
}

void MountWatcher::Forget(int32_t number) {
  Watch* const watch = Find(number);
  if (watch == nullptr || std::exchange(watch->mask, 0) == 0 || 2 * ++ended_ < watches_.size())
    return;
  const Watch* const end = std::ranges::remove(watches_, 0U, &Watch::mask).begin();
  (void)watches_.Resize(end - watches_.begin());
  ended_ = 0;
}

Result<long> MountWatcher::Add(int fd, shm::NodeId node, uint32_t mask) {
  TRY_ASSIGN(Attachment * attachment, Connect(fd));
  TRY_ASSIGN(const shm::Reply reply,
             attachment->Call(MakeCall({.kind = CallKind::kAddWatch, .mode = mask}, node)));
  const auto number = static_cast<int32_t>(reply.value);
  if (Watch* const old = Find(number)) {
    old->mask = (mask & IN_MASK_ADD) != 0 ? old->mask | mask : mask;
  } else if (number > last_number_) {
    last_number_ = number;
    TRY(watches_.Add({number, mask, node}));
  }
  return number;
}

Status MountWatcher::Remove(int fd, int32_t number) {
  TRY_ASSIGN(Attachment * attachment, Connect(fd));
  Forget(number);
  return attachment
      ->Call(MakeCall({.kind = CallKind::kRemoveWatch, .reference = static_cast<uint32_t>(number)}))
      .status();
}

Result<size_t> MountWatcher::Take(int fd, std::span<std::byte> buffer) {
  const int32_t rung = bell_;
  TRY_ASSIGN(Attachment * attachment, Connect(fd));
  // A new engine has a bell of its own.
  if (bell_ != rung) return 0;
  const client::QueuePairLease queue_pair = attachment->TakeQueuePair(client::QueuePairUse::kQuick);
  const size_t room = std::min(buffer.size(), shm::kMaxTransferBytes);
  TRY_ASSIGN(const shm::Reply reply,
             queue_pair->Call(MakeCall({.kind = CallKind::kTakeEvents, .length_bytes = room})));
  const size_t bytes = std::min(room, reply.value);
  if (bytes == 0 && reply.second != 0) return Status(EINVAL);
  for (size_t at = 0; at < bytes;) {
    const auto& event = *reinterpret_cast<const inotify_event*>(queue_pair->buffer() + at);
    if ((event.mask & IN_IGNORED) != 0) Forget(event.wd);
    at += sizeof(event) + event.len;
  }
  if (!shm::GuardedCopy(buffer.data(), queue_pair->buffer(), bytes)) return Status(EFAULT);
  return bytes;
}

Result<size_t> MountWatcher::PendingBytes(int fd) {
  TRY_ASSIGN(Attachment * attachment, Connect(fd));
  TRY_ASSIGN(const shm::Reply reply,
             attachment->Call(MakeCall({.kind = CallKind::kTakeEvents, .flags = shm::kCallAhead})));
  return reply.value;
}

}  // namespace evfs::posix
