#include "evfs/engine/calls.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "evfs/base/huge_pages.h"
#include "evfs/engine/poller.h"
#include "evfs/fs/attributes.h"
#include "evfs/fs/cached_reads.h"
#include "evfs/fs/direct.h"
#include "evfs/fs/extents.h"
#include "evfs/fs/listing.h"
#include "evfs/fs/mappings.h"
#include "evfs/fs/names.h"
#include "evfs/fs/reclaimer.h"
#include "evfs/fs/sync.h"

namespace evfs::engine {
namespace {

using shm::CallKind;
using Buffer = std::span<std::byte>;

Result<Buffer> BufferOf(const Request& request) {
  const shm::Call& call = request.call;
  if (call.length_bytes > shm::kMaxTransferBytes ||
      call.buffer_offset > shm::kBufferBytes - call.length_bytes) {
    return Status(EINVAL);
  }
  return Buffer(request.channel->consumer.channel().buffer + call.buffer_offset, call.length_bytes);
}

// A drive takes a large transfer far faster in one piece than in many scattered pages.
void PrepareForDevice(const Request& request, Buffer buffer) {
  constexpr size_t kLargeBytes = 128 * kKiB;
  Channel& channel = *request.channel;
  if (buffer.size() < kLargeBytes || channel.calls_in_flight != 1 ||
      std::exchange(channel.buffer_tried, true))
    return;
  std::byte* const whole = channel.consumer.channel().buffer;
  madvise(whole, kPageBytes, MADV_POPULATE_WRITE);
  MakeHugePage(whole);
}

Range RangeOf(const Request& request) {
  const uint64_t begin = request.descriptor.offset_bytes;
  return {begin, begin + std::min(request.call.length_bytes, UINT64_MAX - begin)};
}

Task<Status> Sync(fs::Volume& volume, fs::File& file, const Request& request) {
  const fs::SyncScope scope =
      request.has(shm::kCallDataOnly) ? fs::SyncScope::kData : fs::SyncScope::kDataAndTimes;
  const Status synced = co_await fs::SyncFile(volume, file, scope);
  if (request.descriptor.description >= shm::kMaxDescriptions) co_return synced;
  // Another open of the file may have taken the failure that was latched.
  shm::Cell<int32_t>& error =
      volume.commons.descriptions[request.descriptor.description].write_error;
  const int missed = error;
  if (missed != 0) error = 0;
  co_return synced.ok() ? Status(missed) : synced;
}

Task<Status> ServeRead(fs::Volume& volume, fs::File& file, const Request& request,
                       shm::Reply& reply) {
  CO_TRY_ASSIGN(const Buffer buffer, BufferOf(request));
  if (request.has(shm::kCallDirect)) PrepareForDevice(request, buffer);
  const uint64_t offset_bytes = request.descriptor.offset_bytes;
  Task<Result<uint64_t>> read = request.has(shm::kCallDirect)
                                    ? fs::ReadDirect(volume, file, offset_bytes, buffer)
                                    : volume.reads.Read(file, offset_bytes, buffer);
  CO_TRY_ASSIGN(reply.value, co_await read);
  co_return Status();
}

Task<Status> ServeWriteDirect(fs::Volume& volume, fs::File& file, const Request& request,
                              shm::Reply& reply) {
  CO_TRY_ASSIGN(const Buffer buffer, BufferOf(request));
  PrepareForDevice(request, buffer);
  fs::Write write{std::min(request.descriptor.offset_bytes, shm::kMaxFileBytes), buffer,
                  request.descriptor.time_ns};
  if (request.has(shm::kCallAppend)) write.offset_bytes = fs::Write::kAppend;
  CO_TRY(co_await fs::WriteDirect(volume, file, write));
  reply.value = write.offset_bytes + buffer.size();
  if (request.has(shm::kCallSync)) CO_TRY(co_await Sync(volume, file, request));
  co_return Status();
}

Task<Status> ServeAppend(fs::Volume& volume, fs::File& file, const Request& request,
                         shm::Reply& reply) {
  CO_TRY_ASSIGN(Buffer bytes, BufferOf(request));
  std::vector<std::byte> parts = std::exchange(request.channel->append_parts, {});
  const uint64_t offset_bytes = request.descriptor.offset_bytes;
  // A thread may have abandoned an earlier one.
  if (offset_bytes == 0) parts.clear();
  if (offset_bytes != parts.size() || offset_bytes + bytes.size() > shm::kMaxAppendBytes) {
    co_return Status(EINVAL);
  }
  if (offset_bytes != 0 || request.has(shm::kCallMore)) {
    parts.insert(parts.end(), bytes.begin(), bytes.end());
    bytes = parts;
  }
  if (request.has(shm::kCallMore)) {
    request.channel->append_parts = std::move(parts);
    co_return Status();
  }
  CO_TRY_ASSIGN(const Range written,
                co_await volume.writes.Append(file, bytes, request.descriptor.time_ns));
  reply.value = written.size();
  reply.second = written.end;
  if (request.has(shm::kCallSync)) CO_TRY(co_await Sync(volume, file, request));
  co_return Status();
}

// What a call that is meant for regular files gives on anything else.
Task<Status> ServeOnSpecial(fs::Volume& volume, const Request& request) {
  const CallKind kind = request.call.kind;
  if (kind == CallKind::kSync) {
    volume.tree.SetMayBeSynced(request.descriptor.node.inode, true);
    co_return co_await volume.journal.Commit();
  }
  if (kind == CallKind::kSettle || kind == CallKind::kAdvise || kind == CallKind::kSyncRange) {
    co_return Status();
  }
  if (kind == CallKind::kMap) co_return Status(ENODEV);
  co_return Status(volume.tree.IsDirectory(request.descriptor.node.inode) ? EISDIR : EINVAL);
}

Task<Status> ServeFileCall(Poller& poller, const Request& request, shm::Reply& reply) {
  fs::Volume& volume = poller.volume();
  const shm::Descriptor& descriptor = request.descriptor;
  const shm::Call& call = request.call;
  if (!volume.tree.Exists(descriptor.node)) co_return Status(ENOENT);
  if (!volume.tree.IsRegular(descriptor.node.inode))
    co_return co_await ServeOnSpecial(volume, request);
  if (call.kind == CallKind::kSettle && volume.files.Find(descriptor.node.inode) == nullptr) {
    co_return Status();
  }
  const fs::FileUse use(volume.files.Get(descriptor.node.inode));
  fs::File& file = *use;
  Range range = RangeOf(request);

  switch (call.kind) {
    case CallKind::kSettle:
      co_await file.chain.Drain();
      if (request.has(shm::kCallStores)) {
        co_await poller.NoticeDeaths();
        co_await volume.mappings.ScanForStat(file);
      }
      co_return Status();
    case CallKind::kVerdict:
      co_await file.chain.Drain();
      co_return Status(request.channel->verdict);
    case CallKind::kRead:
      co_return co_await ServeRead(volume, file, request, reply);
    case CallKind::kWriteDirect:
      co_return co_await ServeWriteDirect(volume, file, request, reply);
    case CallKind::kAppend:
      co_return co_await ServeAppend(volume, file, request, reply);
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
      co_return co_await Sync(volume, file, request);
    case CallKind::kSyncRange:
      co_return co_await fs::SyncRange(volume, file, call.mode);
    case CallKind::kMap:
      co_return co_await volume.mappings.Map(file, range, request.has(shm::kCallWritable));
    default:
      co_return Status(ENOSYS);
  }
}

Task<Status> ServeMake(fs::Volume& volume, const Request& request, shm::Reply& reply) {
  const shm::Call& call = request.call;
  const bool open = request.has(shm::kCallOpen);
  if (open ? call.reference >= shm::kMaxReferences : call.name_bytes == 0) co_return Status(EINVAL);
  const fs::Name name{request.descriptor.node, request.name()};
  const fs::NewNode node{call.mode, call.uid, call.gid, call.device, request.other_name()};
  CO_TRY_ASSIGN(reply.node, co_await fs::Make(volume, name, node, request.descriptor.time_ns));
  if (open) request.session->shared.references[call.reference].Hold(reply.node);
  co_return Status();
}

fs::NewAttributes AttributesOf(const Request& request) {
  const shm::Call& call = request.call;
  fs::NewAttributes wanted;
  if (request.has(shm::kSetMode)) wanted.permissions = call.mode;
  if (request.has(shm::kSetUid)) wanted.uid = call.uid;
  if (request.has(shm::kSetGid)) wanted.gid = call.gid;
  if (request.has(shm::kSetAtime)) wanted.atime_ns = call.atime_ns;
  if (request.has(shm::kSetMtime)) wanted.mtime_ns = call.mtime_ns;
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

Task<Status> ServeBufferCall(Poller& poller, const Request& request, shm::Reply& reply) {
  fs::Volume& volume = poller.volume();
  const shm::NodeId node = request.descriptor.node;
  CO_TRY_ASSIGN(const Buffer buffer, BufferOf(request));
  switch (request.call.kind) {
    case CallKind::kUsage: {
      co_await poller.NoticeDeaths();
      const shm::VolumeUsage usage = co_await volume.reclaimer.MeasureUsage();
      co_return Deliver({reinterpret_cast<const char*>(&usage), sizeof(usage)}, buffer, reply);
    }
    case CallKind::kList: {
      reply.second = request.descriptor.offset_bytes;
      CO_TRY_ASSIGN(reply.value, fs::List(volume.tree, node, reply.second, buffer));
      co_return Status();
    }
    case CallKind::kGetXattr: {
      CO_TRY_ASSIGN(const std::string_view value, fs::GetXattr(volume.tree, node, request.name()));
      co_return Deliver(value, buffer, reply);
    }
    case CallKind::kListXattrs: {
      CO_TRY_ASSIGN(const std::string names, fs::ListXattrs(volume.tree, node));
      co_return Deliver(names, buffer, reply);
    }
    case CallKind::kSetXattr: {
      std::string name(request.name());
      std::string value(reinterpret_cast<const char*>(buffer.data()), buffer.size());
      co_return co_await fs::SetXattr(volume, node, std::move(name), std::move(value),
                                      request.call.mode, request.descriptor.time_ns);
    }
    default:
      co_return Status(ENOSYS);
  }
}

}  // namespace

Task<Status> ServeCall(Poller& poller, const Request& request, shm::Reply& reply) {
  fs::Volume& volume = poller.volume();
  const shm::Call& call = request.call;
  const fs::Name name{request.descriptor.node, request.name()};
  const int64_t time_ns = request.descriptor.time_ns;
  switch (call.kind) {
    case CallKind::kSettle:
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
      return ServeFileCall(poller, request, reply);
    case CallKind::kSyncVolume:
      return fs::SyncVolume(volume);
    case CallKind::kUsage:
    case CallKind::kList:
    case CallKind::kGetXattr:
    case CallKind::kSetXattr:
    case CallKind::kListXattrs:
      return ServeBufferCall(poller, request, reply);
    case CallKind::kMake:
      return ServeMake(volume, request, reply);
    case CallKind::kLink:
      return fs::Link(volume, name, call.other, time_ns);
    case CallKind::kUnlink:
      return fs::Unlink(volume, name, time_ns);
    case CallKind::kRemoveDirectory:
      return fs::RemoveDirectory(volume, name, time_ns);
    case CallKind::kRename:
      return fs::Rename(volume, name, {call.other, request.other_name()}, call.mode, time_ns);
    case CallKind::kSetAttributes:
      return fs::SetAttributes(volume, name.directory, AttributesOf(request), time_ns);
    case CallKind::kRemoveXattr:
      return fs::RemoveXattr(volume, name.directory, name.text, time_ns);
    case CallKind::kLock:
    case CallKind::kTestLock:
    case CallKind::kReleaseLocks:
    case CallKind::kCancel:
      return ServeLockCall(poller, request, reply);
    case CallKind::kGrantDescriptions:
      return Finished(
          poller.descriptions().Grant(*request.session, call.reference, call.length_bytes));
  }
  return Finished(Status(ENOSYS));
}

}  // namespace evfs::engine
