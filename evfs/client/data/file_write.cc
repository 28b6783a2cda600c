// The writes of file_io.h.
#include <algorithm>

#include "evfs/client/data/file_io.h"
#include "evfs/client/data/transfer.h"
#include "evfs/client/names/attributes.h"
#include "evfs/client/session/meter.h"

namespace evfs::client {
namespace {

[[gnu::noinline]] Status AwaitVerdict(QueuePair& queue_pair, NodeId node) {
  return queue_pair.Call({.node = node, .call = {.kind = CallKind::kVerdict}}).status();
}

// `moves_offset` is for an append, which ignores `offset_bytes`.
Result<long> WriteToRing(File& file, Buffers buffers, uint64_t offset_bytes, int flags,
                         bool moves_offset) {
  const OutgoingCall owner = file.MakeCall({});
  shm::Descriptor write = {.flags = (flags & O_APPEND) != 0 ? shm::kWriteAppend : uint8_t{0},
                           .node = owner.node,
                           .time_ns = FileTimeNs(),
                           .description = moves_offset ? owner.description : 0,
                           .description_serial = owner.description_serial};
  const QueuePairLease queue_pair = file.attachment().TakeQueuePair(
      (flags & O_DSYNC) != 0 ? QueuePairUse::kDevice : QueuePairUse::kChange);
  Cursor cursor(buffers);
  size_t done = 0;
  while (done < buffers.bytes) {
    write.payload_bytes = std::min<size_t>(buffers.bytes - done, shm::kMaxWriteBytes);
    write.offset_bytes = offset_bytes + done;
    std::byte* payload = queue_pair->ReserveWrite(write.node, write.payload_bytes);
    if (payload == nullptr) return Status(EIO);
    const size_t wanted = write.payload_bytes;
    write.payload_bytes = cursor.Gather(payload, wanted);
    if (write.payload_bytes != wanted) [[unlikely]] {
      buffers.bytes = done + write.payload_bytes;
      if (buffers.bytes == 0) return Status(EFAULT);
      if (write.payload_bytes == 0) break;
    }
    if (!queue_pair->PublishWrite(write)) {
      const Status verdict = AwaitVerdict(*queue_pair, write.node);
      if (done == 0 && !verdict.ok()) return verdict;
      if (!verdict.ok()) break;
    }
    done += write.payload_bytes;
  }
  if ((flags & O_DSYNC) != 0) {
    const shm::Call sync = {.kind = CallKind::kSync,
                            .flags = SyncCallFlags(flags) & shm::kCallDataOnly};
    TRY(queue_pair->Call(file.MakeCall(sync)));
  }
  return static_cast<long>(done);
}

[[gnu::noinline]] Result<long> WriteDirect(File& file, Buffers buffers, uint64_t offset_bytes,
                                           int flags, bool moves_offset) {
  const bool append = (flags & O_APPEND) != 0;
  if (append) {
    TRY_ASSIGN(offset_bytes, SizeOf(file));
  }
  if (!AlignedForDirect(buffers, offset_bytes)) return Status(EINVAL);
  OutgoingCall outgoing = file.MakeCall({.kind = CallKind::kWriteDirect});
  outgoing.call.flags = SyncCallFlags(flags) | (append ? shm::kCallAppend : 0);
  const QueuePairLease queue_pair = file.attachment().TakeQueuePair(QueuePairUse::kDevice);
  Cursor cursor(buffers);
  for (size_t done = 0; done < buffers.bytes; done += outgoing.call.length_bytes) {
    outgoing.offset_bytes = offset_bytes + done;
    outgoing.call.length_bytes = std::min(buffers.bytes - done, shm::kMaxTransferBytes);
    if (cursor.Gather(queue_pair->buffer(), outgoing.call.length_bytes) !=
        outgoing.call.length_bytes) {
      return Partly(done, Status(EFAULT));
    }
    const Result<shm::Reply> reply = queue_pair->Call(outgoing);
    if (!reply.ok()) return Partly(done, reply.status());
    if (moves_offset) SetOffset(file, reply->value);
  }
  return static_cast<long>(buffers.bytes);
}

// In the ring, another thread's append could land between its pieces.
[[gnu::noinline]] Result<long> AppendWhole(File& file, Buffers buffers, int flags,
                                           bool moves_offset) {
  OutgoingCall outgoing = file.MakeCall({.kind = CallKind::kAppend, .flags = SyncCallFlags(flags)});
  const QueuePairLease queue_pair = file.attachment().TakeQueuePair(UseFor(outgoing.call));
  Cursor cursor(buffers);
  for (size_t done = 0; done < buffers.bytes;) {
    size_t bytes = std::min(buffers.bytes - done, shm::kMaxAppendBytes);
    shm::Reply reply;
    for (size_t sent = 0; sent < bytes; sent += outgoing.call.length_bytes) {
      outgoing.offset_bytes = sent;
      const size_t wanted = std::min(bytes - sent, shm::kMaxTransferBytes);
      outgoing.call.length_bytes = cursor.Gather(queue_pair->buffer(), wanted);
      if (outgoing.call.length_bytes != wanted) {
        bytes = sent + outgoing.call.length_bytes;
        buffers.bytes = done + bytes;
        if (bytes == 0) return Partly(done, Status(EFAULT));
      }
      const bool more = sent + outgoing.call.length_bytes < bytes;
      outgoing.call.flags = more ? shm::kCallMore : SyncCallFlags(flags);
      const Result<shm::Reply> answer = queue_pair->Call(outgoing);
      if (!answer.ok()) return Partly(done, answer.status());
      reply = *answer;
    }
    if (moves_offset) file.description().append_end_bytes = reply.second;
    done += reply.value;
    if (reply.value < bytes) return static_cast<long>(done);
  }
  return static_cast<long>(buffers.bytes);
}

Result<long> WriteAt(File& file, Buffers buffers, uint64_t offset_bytes, int flags,
                     bool moves_offset) {
  if (offset_bytes + buffers.bytes > shm::kMaxFileBytes) [[unlikely]] {
    if (offset_bytes + buffers.bytes > INT64_MAX) return Status(EINVAL);
    if (offset_bytes >= shm::kMaxFileBytes) return Status(EFBIG);
    buffers.bytes = shm::kMaxFileBytes - offset_bytes;
  }
  const Meter meter(file.attachment().session().activity, shm::Operation::kWrite);
  if ((flags & O_DIRECT) != 0) return WriteDirect(file, buffers, offset_bytes, flags, moves_offset);
  if (buffers.bytes > shm::kMaxWriteBytes && (flags & O_APPEND) != 0) {
    return AppendWhole(file, buffers, flags, moves_offset);
  }
  return WriteToRing(file, buffers, offset_bytes, flags, moves_offset);
}

}  // namespace

uint32_t SyncCallFlags(int flags) {
  if ((flags & O_DSYNC) == 0) return 0;
  return (flags & O_SYNC) == O_SYNC ? shm::kCallSync : shm::kCallSync | shm::kCallDataOnly;
}

Result<long> Write(File& file, Buffers buffers, int64_t offset_bytes, int flags) {
  if (!file.writable()) return Status(EBADF);
  if (buffers.bytes == 0) return 0;
  TRY(file.attachment().MayChange());
  if (file.set_id()) [[unlikely]] {
    TRY(DropSetId(file.attachment(), file.node(), Caller::Current()));
  }
  shm::Description& description = file.description();
  const bool append = (flags & O_APPEND) != 0;
  const bool own_offset = offset_bytes == kOwnOffset;
  uint64_t at = append ? 0 : offset_bytes;
  if (own_offset && !append) {
    TRY(UpdateOffset(file));
    at = description.offset_bytes.fetch_add(buffers.bytes);
  }
  Result<long> written = WriteAt(file, buffers, at, flags, own_offset && append);
  if (append && written.code() == EFBIG) [[unlikely]] {
    // The engine takes a piece whole or not at all, but Linux writes as much as fits.
    TRY_ASSIGN(at, SizeOf(file));
    if (at + buffers.bytes > shm::kMaxFileBytes)
      written = WriteAt(file, buffers, at, flags, own_offset);
  }
  if (written.ok()) file.Report(IN_MODIFY);
  if (!own_offset) return written;
  const size_t bytes = written.ok() ? *written : 0;
  if (!append) {
    uint64_t claimed = at + buffers.bytes;
    if (bytes != buffers.bytes)
      description.offset_bytes.compare_exchange_strong(claimed, at + bytes);
  } else if (bytes != 0 && (flags & O_DIRECT) == 0 &&
             (description.client_state & File::kOffsetAtAppend) == 0) {
    description.client_state |= File::kOffsetAtAppend;
  }
  return written;
}

}  // namespace evfs::client
