#include "evfs/engine/calls.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "evfs/base/huge_pages.h"
#include "evfs/fs/data/cached_reads.h"
#include "evfs/fs/data/direct.h"
#include "evfs/fs/data/extents.h"
#include "evfs/fs/data/mappings.h"
#include "evfs/fs/data/sync.h"
#include "evfs/fs/names/attributes.h"
#include "evfs/fs/names/listing.h"
#include "evfs/fs/names/names.h"
#include "evfs/fs/space/reclaimer.h"

namespace evfs::engine {
namespace {

using shm::CallKind;
using Buffer = std::span<std::byte>;

Result<Buffer> BufferOf(const IncomingCall& incoming) {
  const shm::Call& call = incoming.call;
  if (call.length_bytes > shm::kMaxTransferBytes ||
      call.buffer_offset > shm::kBufferBytes - call.length_bytes) {
    return Status(EINVAL);
  }
  return Buffer(incoming.channel->consumer.channel().buffer + call.buffer_offset,
                call.length_bytes);
}

// A drive takes a large transfer far faster in one piece than in many scattered pages.
void PrepareForDevice(const IncomingCall& incoming, Buffer buffer) {
  constexpr size_t kLargeBytes = 128 * kKiB;
  Channel& channel = *incoming.channel;
  if (buffer.size() < kLargeBytes || channel.calls_in_flight != 1 ||
      std::exchange(channel.buffer_tried, true))
    return;
  std::byte* const whole = channel.consumer.channel().buffer;
  madvise(whole, kPageBytes, MADV_POPULATE_WRITE);
  MakeHugePage(whole);
}

Range RangeOf(const IncomingCall& incoming) {
  const uint64_t begin = incoming.descriptor.offset_bytes;
  return {begin, begin + std::min(incoming.call.length_bytes, UINT64_MAX - begin)};
}

Task<Status> Sync(fs::Volume& volume, fs::File& file, const IncomingCall& incoming) {
  const fs::SyncScope scope =
      incoming.has(shm::kCallDataOnly) ? fs::SyncScope::kData : fs::SyncScope::kDataAndTimes;
  const Status synced = co_await fs::SyncFile(volume, file, scope);
  if (incoming.descriptor.description >= shm::kMaxDescriptions) co_return synced;
  // Another open of the file may have taken the failure that was latched.
  shm::Cell<int32_t>& error =
      volume.commons.descriptions[incoming.descriptor.description].write_error;
  const int missed = error;
  if (missed != 0) error = 0;
  co_return synced.ok() ? Status(missed) : synced;
}

Task<Status> ServeRead(fs::Volume& volume, fs::File& file, const IncomingCall& incoming,
                       shm::Reply& reply) {
  CO_TRY_ASSIGN(const Buffer buffer, BufferOf(incoming));
  if (incoming.has(shm::kCallDirect)) PrepareForDevice(incoming, buffer);
  const uint64_t offset_bytes = incoming.descriptor.offset_bytes;
  Task<Result<uint64_t>> read = incoming.has(shm::kCallDirect)
                                    ? fs::ReadDirect(volume, file, offset_bytes, buffer)
                                    : volume.reads.Read(file, offset_bytes, buffer);
  CO_TRY_ASSIGN(reply.value, co_await read);
  co_return Status();
}

Task<Status> ServeWriteDirect(fs::Volume& volume, fs::File& file, const IncomingCall& incoming,
                              shm::Reply& reply) {
  CO_TRY_ASSIGN(const Buffer buffer, BufferOf(incoming));
  PrepareForDevice(incoming, buffer);
  fs::Write write{std::min(incoming.descriptor.offset_bytes, shm::kMaxFileBytes), buffer,
                  incoming.descriptor.time_ns};
  if (incoming.has(shm::kCallAppend)) write.offset_bytes = fs::Write::kAppend;
  CO_TRY(co_await fs::WriteDirect(volume, file, write));
  reply.value = write.offset_bytes + buffer.size();
  if (incoming.has(shm::kCallSync)) CO_TRY(co_await Sync(volume, file, incoming));
  co_return Status();
}

Task<Status> ServeAppend(fs::Volume& volume, fs::File& file, const IncomingCall& incoming,
                         shm::Reply& reply) {
  CO_TRY_ASSIGN(Buffer bytes, BufferOf(incoming));
  std::vector<std::byte> parts = std::exchange(incoming.channel->append_parts, {});
  const uint64_t offset_bytes = incoming.descriptor.offset_bytes;
  // A thread may have abandoned an earlier one.
  if (offset_bytes == 0) parts.clear();
  if (offset_bytes != parts.size() || offset_bytes + bytes.size() > shm::kMaxAppendBytes) {
    co_return Status(EINVAL);
  }
  if (offset_bytes != 0 || incoming.has(shm::kCallMore)) {
    parts.insert(parts.end(), bytes.begin(), bytes.end());
    bytes = parts;
  }
  if (incoming.has(shm::kCallMore)) {
    incoming.channel->append_parts = std::move(parts);
    co_return Status();
  }
  CO_TRY_ASSIGN(const Range written,
                co_await volume.writes.Append(file, bytes, incoming.descriptor.time_ns));
  reply.value = written.size();
  reply.second = written.end;
  if (incoming.has(shm::kCallSync)) CO_TRY(co_await Sync(volume, file, incoming));
  co_return Status();
}

// What a call that is meant for regular files gives on anything else.
Task<Status> ServeOnSpecial(fs::Volume& volume, const IncomingCall& incoming) {
  const CallKind kind = incoming.call.kind;
  if (kind == CallKind::kSync) {
    volume.tree.SetMayBeSynced(incoming.descriptor.node.inode, true);
    co_return co_await volume.journal.Commit();
  }
  if (kind == CallKind::kAwaitWrites || kind == CallKind::kAdvise || kind == CallKind::kSyncRange) {
    co_return Status();
  }
  if (kind == CallKind::kMap) co_return Status(ENODEV);
  co_return Status(volume.tree.IsDirectory(incoming.descriptor.node.inode) ? EISDIR : EINVAL);
}

Task<Status> ServeFileCall(const CallContext& context, const IncomingCall& incoming,
                           shm::Reply& reply) {
  fs::Volume& volume = context.volume;
  const shm::Descriptor& descriptor = incoming.descriptor;
  const shm::Call& call = incoming.call;
  if (!volume.tree.Exists(descriptor.node)) co_return Status(ENOENT);
  if (!volume.tree.IsRegular(descriptor.node.inode))
    co_return co_await ServeOnSpecial(volume, incoming);
  if (call.kind == CallKind::kAwaitWrites && volume.files.Find(descriptor.node.inode) == nullptr) {
    co_return Status();
  }
  const fs::FileUse use(volume.files.Get(descriptor.node.inode));
  fs::File& file = *use;
  Range range = RangeOf(incoming);

  switch (call.kind) {
    case CallKind::kAwaitWrites:
      co_await file.chain.Drain();
      if (incoming.has(shm::kCallStores)) {
        co_await context.notice_deaths();
        co_await volume.mappings.ScanForStat(file);
      }
      co_return Status();
    case CallKind::kVerdict:
      co_await file.chain.Drain();
      co_return Status(incoming.channel->verdict);
    case CallKind::kRead:
      co_return co_await ServeRead(volume, file, incoming, reply);
    case CallKind::kWriteDirect:
      co_return co_await ServeWriteDirect(volume, file, incoming, reply);
    case CallKind::kAppend:
      co_return co_await ServeAppend(volume, file, incoming, reply);
    case CallKind::kTruncate:
      co_return co_await fs::Truncate(volume, file, descriptor.offset_bytes, descriptor.time_ns);
    case CallKind::kAllocate:
      co_return co_await fs::Allocate(volume, file, call.mode, range, descriptor.time_ns);
    case CallKind::kAdvise:
      if (call.length_bytes == 0) range.end = UINT64_MAX;
      co_return volume.reads.Advise(file, range, static_cast<int>(call.mode));
    case CallKind::kSeek: {
      const auto whence = static_cast<int>(call.mode);
      CO_TRY_ASSIGN(reply.value, co_await fs::Seek(volume, file, range.begin, whence));
      co_return Status();
    }
    case CallKind::kSync:
      co_return co_await Sync(volume, file, incoming);
    case CallKind::kSyncRange:
      co_return co_await fs::SyncRange(volume, file, call.mode);
    case CallKind::kMap:
      co_return co_await volume.mappings.Map(file, range, incoming.has(shm::kCallWritable));
    default:
      co_return Status(ENOSYS);
  }
}

Task<Status> ServeMake(fs::Volume& volume, const IncomingCall& incoming, shm::Reply& reply) {
  const shm::Call& call = incoming.call;
  const bool open = incoming.has(shm::kCallOpen);
  if (open ? call.reference >= shm::kMaxReferences : call.name_bytes == 0) co_return Status(EINVAL);
  const fs::Name name{incoming.descriptor.node, incoming.name()};
  const fs::NewNode node{call.mode, call.uid, call.gid, call.device, incoming.other_name()};
  CO_TRY_ASSIGN(reply.node, co_await fs::Make(volume, name, node, incoming.descriptor.time_ns));
  if (open) incoming.session->shared.references[call.reference].Hold(reply.node);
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
  CO_TRY_ASSIGN(const Buffer buffer, BufferOf(incoming));
  switch (incoming.call.kind) {
    case CallKind::kUsage: {
      co_await context.notice_deaths();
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
    case CallKind::kAwaitWrites:
    case CallKind::kVerdict:
    case CallKind::kRead:
    case CallKind::kWriteDirect:
    case CallKind::kAppend:
    case CallKind::kTruncate:
    case CallKind::kAllocate:
    case CallKind::kAdvise:
    case CallKind::kSeek:
    case CallKind::kSync:
    case CallKind::kSyncRange:
    case CallKind::kMap:
      return ServeFileCall(context, incoming, reply);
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
          context.descriptions.Assign(*incoming.session, call.reference, call.length_bytes));
  }
  return Finished(Status(ENOSYS));
}

}  // namespace evfs::engine
