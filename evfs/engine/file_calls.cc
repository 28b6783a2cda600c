// The calls that a file's own poller serves.
#include <algorithm>
#include <span>

#include "evfs/base/huge_pages.h"
#include "evfs/engine/calls.h"
#include "evfs/fs/data/direct.h"
#include "evfs/fs/data/extents.h"
#include "evfs/fs/data/sync.h"
#include "evfs/shm/reader.h"

namespace evfs::engine {
namespace {

using shm::CallKind;
using Buffer = std::span<std::byte>;

// A drive takes a large transfer far faster in one piece than in many scattered pages.
void PrepareForDevice(const IncomingCall& incoming, Buffer buffer) {
  constexpr size_t kLargeBytes = 128 * kKiB;
  Channel& channel = *incoming.channel;
  if (buffer.size() < kLargeBytes || channel.calls_in_flight != 1 ||
      std::exchange(channel.buffer_tried, true))
    return;
  std::byte* const whole = channel.consumer.buffer();
  madvise(whole, kPageBytes, MADV_POPULATE_WRITE);
  MakeHugePage(whole);
}

Range RangeOf(const IncomingCall& incoming) {
  const uint64_t begin = incoming.descriptor.offset_bytes;
  return {begin, begin + std::min(incoming.call.length_bytes, UINT64_MAX - begin)};
}

Range PagesOf(const IncomingCall& incoming) {
  const Range range = RangeOf(incoming);
  return {RoundDown(std::min(range.begin, shm::kMaxFileBytes), kPageBytes),
          RoundUp(std::min(range.end, shm::kMaxFileBytes), kPageBytes)};
}

Task<Status> Sync(fs::Shard& shard, fs::File& file, const IncomingCall& incoming) {
  const fs::SyncScope scope =
      incoming.has(shm::kCallDataOnly) ? fs::SyncScope::kData : fs::SyncScope::kDataAndTimes;
  const bool ranged = incoming.call.kind == CallKind::kSync && incoming.call.length_bytes != 0;
  const Status synced =
      co_await fs::SyncFile(shard, file, scope, ranged ? PagesOf(incoming) : kEverything);
  if (incoming.descriptor.description >= shm::kMaxDescriptions) co_return synced;
  // Another open of the file may have taken the failure that was latched.
  shm::Cell<int32_t>& error =
      shard.commons.descriptions[incoming.descriptor.description].write_error;
  const int missed = error;
  if (missed != 0) error = 0;
  co_return synced.ok() ? Status(missed) : synced;
}

Task<Status> ServeRead(fs::Shard& shard, fs::File& file, const IncomingCall& incoming,
                       shm::Reply& reply) {
  CO_TRY_ASSIGN(const Buffer buffer, incoming.buffer());
  const uint64_t offset_bytes = incoming.descriptor.offset_bytes;
  if (incoming.has(shm::kCallDirect | shm::kCallLocate)) {
    const bool located = co_await shard.extents.Publish(file, offset_bytes);
    if (located && incoming.has(shm::kCallLocate)) co_return Status(EAGAIN);
  }
  if (incoming.has(shm::kCallDirect)) PrepareForDevice(incoming, buffer);
  Task<Result<uint64_t>> read = incoming.has(shm::kCallDirect)
                                    ? fs::ReadDirect(shard, file, offset_bytes, buffer)
                                    : shard.reads.Read(file, offset_bytes, buffer);
  CO_TRY_ASSIGN(reply.value, co_await read);
  co_return Status();
}

Task<Status> ServeWriteDirect(fs::Shard& shard, fs::File& file, const IncomingCall& incoming,
                              shm::Reply& reply) {
  CO_TRY_ASSIGN(const Buffer buffer, incoming.buffer());
  PrepareForDevice(incoming, buffer);
  fs::Write write{std::min(incoming.descriptor.offset_bytes, shm::kMaxFileBytes), buffer,
                  incoming.descriptor.time_ns};
  if (incoming.has(shm::kCallAppend)) write.offset_bytes = fs::Write::kAppend;
  CO_TRY(co_await fs::WriteDirect(shard, file, write));
  reply.value = write.offset_bytes + buffer.size();
  if (incoming.has(shm::kCallSync)) CO_TRY(co_await Sync(shard, file, incoming));
  co_return Status();
}

Task<Status> ServeAppend(fs::Shard& shard, fs::File& file, const IncomingCall& incoming,
                         shm::Reply& reply) {
  CO_TRY_ASSIGN(Buffer bytes, incoming.buffer());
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
                co_await shard.writes.Append(file, bytes, incoming.descriptor.time_ns));
  reply.value = written.size();
  reply.second = written.end;
  if (incoming.has(shm::kCallSync)) CO_TRY(co_await Sync(shard, file, incoming));
  co_return Status();
}

Task<Status> ServeFault(fs::Shard& shard, fs::File& file, const IncomingCall& incoming) {
  const Range range = PagesOf(incoming);
  if (incoming.call.length_bytes == 0) {
    return shard.pager.Fault(file, range.begin, static_cast<int>(incoming.call.mode));
  }
  return incoming.has(shm::kCallAhead) ? shard.pager.FillAhead(file, range)
                                       : shard.pager.Fill(file, range);
}

Task<Status> ServeWatch(fs::Shard& shard, fs::File& file, const IncomingCall& incoming) {
  const Range range = PagesOf(incoming);
  const uint64_t address = incoming.call.address;
  if (!file.mapping || range.size() == 0 || address % kPageBytes != 0 || address > INT64_MAX) {
    co_return Status(EINVAL);
  }
  if (incoming.call.kind == CallKind::kWatch) {
    co_await shard.stores.Watch(file, incoming.rings->number, address, range);
  } else {
    shard.stores.Unwatch(file, incoming.rings->number, {address, address + range.size()});
  }
  co_return Status();
}

void CountCached(fs::Shard& shard, const fs::File& file, Range pages, shm::Reply& reply) {
  using State = PageCache::State;
  for (const shm::FrameId frame :
       shard.cache.FramesOf(file.number, pages.begin / kPageBytes, pages.end / kPageBytes)) {
    const State state = shard.cache.state(frame);
    reply.value += state != State::kSuperseded;
    reply.second += state == State::kDirty;
    reply.third += state == State::kWriting;
  }
}

// Whether its records, or its commit, must follow a prediction that the first poller has yet to
// see.
bool MustFollowNames(const fs::Shard& shard, CallKind kind) {
  return (kind == CallKind::kSync || shm::MayChangeSize(kind)) && shard.owner != kFirstPoller &&
         !shm::Reader(shard.view, &shard.commons).IsLaneCurrent(shm::kNamesLane);
}

Task<Status> AwaitNames(fs::Volume& volume) {
  co_await volume.clients->AwaitRound();
  co_return Status();
}

// On the first poller: what a call that is meant for regular files gives on anything else.
Task<Status> ServeOnSpecial(fs::Volume& volume, CallKind kind, shm::NodeId node) {
  if (!volume.tree.Exists(node) || volume.tree.IsRegular(node.inode)) co_return Status(ENOENT);
  if (kind == CallKind::kSync) {
    volume.tree.SetMayBeSynced(node.inode, true);
    co_return co_await volume.journal.Commit();
  }
  if (kind == CallKind::kAdvise || kind == CallKind::kSyncRange || kind == CallKind::kCountCached)
    co_return Status();
  if (kind == CallKind::kMap) co_return Status(ENODEV);
  co_return Status(volume.tree.IsDirectory(node.inode) ? EISDIR : EINVAL);
}

}  // namespace

Task<Status> ServeFileCall(fs::Shard& shard, OnFirstPoller<fs::Volume> volume,
                           const IncomingCall& incoming, shm::Reply& reply) {
  const shm::Descriptor& descriptor = incoming.descriptor;
  const shm::Call& call = incoming.call;
  if (call.kind == CallKind::kAwaitWrites && shard.files.Find(descriptor.node) == nullptr) {
    co_return Status();
  }
  if (MustFollowNames(shard, call.kind)) CO_TRY(co_await volume.Ask(&AwaitNames));
  fs::File* const regular = shard.files.Open(descriptor.node);
  if (regular == nullptr) {
    co_return co_await volume.Ask([kind = call.kind, node = descriptor.node](fs::Volume& whole) {
      return ServeOnSpecial(whole, kind, node);
    });
  }
  const fs::FileUse use(*regular);
  fs::File& file = *use;
  Range range = RangeOf(incoming);

  switch (call.kind) {
    case CallKind::kAwaitWrites:
      if (incoming.has(shm::kCallAbandoned)) shard.mappings.Suspect(descriptor.node, range);
      co_await file.chain.Drain();
      if (incoming.has(shm::kCallStores)) {
        co_await shard.clients->NoticeDeaths();
        co_await shard.stores.ScanForStat(file);
      }
      co_return Status();
    case CallKind::kVerdict:
      co_await file.chain.Drain();
      co_return Status(incoming.channel->verdict);
    case CallKind::kRead:
      co_return co_await ServeRead(shard, file, incoming, reply);
    case CallKind::kWriteDirect:
      co_return co_await ServeWriteDirect(shard, file, incoming, reply);
    case CallKind::kAppend:
      co_return co_await ServeAppend(shard, file, incoming, reply);
    case CallKind::kTruncate:
      co_return co_await fs::Truncate(shard, file, descriptor.offset_bytes, descriptor.time_ns);
    case CallKind::kAllocate:
      co_return co_await fs::Allocate(shard, file, call.mode, range, descriptor.time_ns);
    case CallKind::kAdvise:
      if (call.length_bytes == 0) range.end = UINT64_MAX;
      co_return shard.reads.Advise(file, range, static_cast<int>(call.mode));
    case CallKind::kCountCached:
      co_await file.chain.Drain();
      CountCached(shard, file, PagesOf(incoming), reply);
      co_return Status();
    case CallKind::kSeek: {
      const auto whence = static_cast<int>(call.mode);
      CO_TRY_ASSIGN(reply.value, co_await fs::Seek(shard, file, range.begin, whence));
      co_return Status();
    }
    case CallKind::kSync:
      reply.value = file.has_unlogged_size();
      co_return co_await Sync(shard, file, incoming);
    case CallKind::kSyncRange:
      co_return co_await fs::SyncRange(shard, file, call.mode);
    case CallKind::kMap:
      co_return co_await shard.mappings.Map(file, range, call.flags);
    case CallKind::kFault:
      co_return co_await ServeFault(shard, file, incoming);
    case CallKind::kWatch:
    case CallKind::kUnwatch:
      co_return co_await ServeWatch(shard, file, incoming);
    default:
      co_return Status(ENOSYS);
  }
}

}  // namespace evfs::engine
