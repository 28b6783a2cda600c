#include "evfs/engine/calls.h"

#include <span>

#include "evfs/engine/predictions.h"
#include "evfs/fs/names/attributes.h"
#include "evfs/fs/names/listing.h"
#include "evfs/fs/names/names.h"
#include "evfs/fs/space/reclaimer.h"
#include "evfs/shm/acl.h"

namespace evfs::engine {
namespace {

using shm::CallKind;
using Buffer = std::span<std::byte>;

Task<Status> ServeMake(fs::Volume& volume, const IncomingCall& incoming, shm::Reply& reply) {
  const shm::Call& call = incoming.call;
  const bool open = incoming.has(shm::kCallOpen);
  if (open ? call.reference >= shm::kMaxReferences : call.name_bytes == 0) co_return Status(EINVAL);
  const fs::Name name{incoming.descriptor.node, incoming.name()};
  const fs::NewNode node{call.mode,
                         call.uid,
                         call.gid,
                         call.device,
                         incoming.other_name(),
                         static_cast<uint32_t>(call.length_bytes)};
  CO_TRY_ASSIGN(reply.node, co_await fs::Make(volume, name, node, incoming.descriptor.time_ns));
  if (open) incoming.rings->shared.references[call.reference].Hold(reply.node);
  if (open && call.name_bytes != 0) RenewSpares(volume, *incoming.channel);
  co_return Status();
}

fs::NewAttributes AttributesOf(const IncomingCall& incoming) {
  const shm::Call& call = incoming.call;
  fs::NewAttributes wanted;
  if (incoming.has(shm::kSetMode)) wanted.permissions = call.mode;
  if (incoming.has(shm::kSetUid)) wanted.uid = call.uid;
  if (incoming.has(shm::kSetGid)) wanted.gid = call.gid;
  if (incoming.has(shm::kSetAtime)) wanted.atime_ns = call.atime_ns;
  if (incoming.has(shm::kSetMtime)) wanted.mtime_ns = call.mtime_ns;
  return wanted;
}

// An empty buffer asks for the size.
Status Deliver(std::string_view bytes, Buffer buffer, shm::Reply& reply) {
  reply.value = bytes.size();
  if (buffer.empty()) return {};
  if (bytes.size() > buffer.size()) return Status(ERANGE);
  bytes.copy(reinterpret_cast<char*>(buffer.data()), bytes.size());
  return {};
}

Task<Status> ServeBufferCall(const CallContext& context, const IncomingCall& incoming,
                             shm::Reply& reply) {
  fs::Volume& volume = context.volume;
  const shm::NodeId node = incoming.descriptor.node;
  CO_TRY_ASSIGN(const Buffer buffer, incoming.buffer());
  switch (incoming.call.kind) {
    case CallKind::kUsage: {
      co_await volume.clients->NoticeDeaths();
      const shm::VolumeUsage usage = co_await volume.reclaimer.MeasureUsage();
      co_return Deliver({reinterpret_cast<const char*>(&usage), sizeof(usage)}, buffer, reply);
    }
    case CallKind::kList: {
      reply.second = incoming.descriptor.offset_bytes;
      CO_TRY_ASSIGN(reply.value, fs::List(volume.tree, node, reply.second, buffer));
      co_return Status();
    }
    case CallKind::kGetXattr: {
      CO_TRY_ASSIGN(const std::string_view value, fs::GetXattr(volume.tree, node, incoming.name()));
      co_return Deliver(value, buffer, reply);
    }
    case CallKind::kListXattrs: {
      CO_TRY_ASSIGN(const std::string names, fs::ListXattrs(volume.tree, node));
      co_return Deliver(names, buffer, reply);
    }
    case CallKind::kSetXattr: {
      std::string name(incoming.name());
      std::string value(reinterpret_cast<const char*>(buffer.data()), buffer.size());
      if (shm::NamesAcl(name)) {
        co_return co_await fs::SetAcl(volume, node, std::move(name), std::move(value),
                                      incoming.has(shm::kCallDropSetGid),
                                      incoming.descriptor.time_ns);
      }
      co_return co_await fs::SetXattr(volume, node, std::move(name), std::move(value),
                                      incoming.call.mode, incoming.descriptor.time_ns);
    }
    default:
      co_return Status(ENOSYS);
  }
}

}  // namespace

Task<Status> ServeCall(const CallContext& context, const IncomingCall& incoming,
                       shm::Reply& reply) {
  fs::Volume& volume = context.volume;
  const shm::Call& call = incoming.call;
  const fs::Name name{incoming.descriptor.node, incoming.name()};
  const int64_t time_ns = incoming.descriptor.time_ns;
  switch (call.kind) {
    case CallKind::kSyncVolume:
      return fs::SyncVolume(volume);
    case CallKind::kUsage:
    case CallKind::kList:
    case CallKind::kGetXattr:
    case CallKind::kSetXattr:
    case CallKind::kListXattrs:
      return ServeBufferCall(context, incoming, reply);
    case CallKind::kMake:
      return ServeMake(volume, incoming, reply);
    case CallKind::kLink:
      return fs::Link(volume, name, call.other, time_ns);
    case CallKind::kUnlink:
      return fs::Unlink(volume, name, time_ns);
    case CallKind::kRemoveDirectory:
      return fs::RemoveDirectory(volume, name, time_ns);
    case CallKind::kRename:
      return fs::Rename(volume, name, {call.other, incoming.other_name()}, call.mode, time_ns);
    case CallKind::kSetAttributes:
      return fs::SetAttributes(volume, name.directory, AttributesOf(incoming), time_ns);
    case CallKind::kRemoveXattr:
      return fs::RemoveXattr(volume, name.directory, name.text, time_ns);
    case CallKind::kLock:
    case CallKind::kTestLock:
    case CallKind::kReleaseLocks:
    case CallKind::kCancel:
      return ServeLockCall(context, incoming, reply);
    case CallKind::kAssignDescriptions:
      return Finished(
          context.descriptions.Assign(incoming.rings->session, call.reference, call.length_bytes));
    case CallKind::kSetWriteHint:
      if (!volume.tree.Exists(name.directory)) return Finished(Status(ENOENT));
      volume.tree.inode(name.directory.inode).write_hint = call.mode;
      return Finished(Status());
    case CallKind::kAddWatch:
    case CallKind::kRemoveWatch:
    case CallKind::kTakeEvents:
    case CallKind::kReport:
    case CallKind::kReportClose:
      return Finished(ServeWatchCall(context, incoming, reply));
    case CallKind::kAwaitNames:
      // The round has applied them, and a search never suspends.
      return Finished(Status());
    default:
      return Finished(Status(ENOSYS));
  }
}

}  // namespace evfs::engine
