#include "evfs/client/file_io.h"

#include <algorithm>

#include "evfs/client/attributes.h"
#include "evfs/client/meter.h"

namespace evfs::client {
namespace {

// A place in the program's buffers.
class Cursor {
 public:
  explicit Cursor(Buffers buffers) : piece_(buffers.pieces) {}

  // The bytes that come next in a row: at least one, and at most `limit`.
  std::span<std::byte> Peek(size_t limit) {
    for (; used_ == piece_->iov_len; ++piece_) used_ = 0;
    return {static_cast<std::byte*>(piece_->iov_base) + used_,
            std::min(limit, piece_->iov_len - used_)};
  }
  void Skip(size_t bytes) { used_ += bytes; }

  void Gather(std::byte* to, size_t bytes) {
    while (bytes != 0) {
      const std::span<std::byte> run = Peek(bytes);
      std::memcpy(to, run.data(), run.size());
      Skip(run.size());
      to += run.size();
      bytes -= run.size();
    }
  }
  void Scatter(const std::byte* from, size_t bytes) {
    while (bytes != 0) {
      const std::span<std::byte> run = Peek(bytes);
      std::memcpy(run.data(), from, run.size());
      Skip(run.size());
      from += run.size();
      bytes -= run.size();
    }
  }

 private:
  const iovec* piece_;
  size_t used_ = 0;
};

// What was moved before a failure counts as success.
Result<long> Partly(size_t done, const Status& failure) {
  if (done == 0) return failure;
  return static_cast<long>(done);
}

[[gnu::noinline]] Status FetchAppendOffset(File& file) {
  shm::Description& description = file.description();
  TRY(file.attachment().Settle(file.node()));
  description.offset_bytes = description.append_end_bytes.get();
  description.client_state &= ~File::kOffsetAtAppend;
  return {};
}

Status UpdateOffset(File& file) {
  const uint32_t state = file.description().client_state.load(std::memory_order_relaxed);
  return (state & File::kOffsetAtAppend) == 0 ? Status() : FetchAppendOffset(file);
}

void SetOffset(File& file, uint64_t offset_bytes) {
  shm::Description& description = file.description();
  description.offset_bytes.store(offset_bytes, std::memory_order_relaxed);
  if ((description.client_state & File::kOffsetAtAppend) != 0) {
    description.client_state &= ~File::kOffsetAtAppend;
  }
}

[[gnu::noinline]] Result<size_t> ReadFromEngine(File& file, Cursor& cursor, uint64_t offset_bytes,
                                                size_t bytes, bool direct) {
  const PortLease port = file.attachment().TakePort(PortUse::kDevice);
  const shm::Call call = {
      .kind = CallKind::kRead, .flags = direct ? shm::kCallDirect : 0, .length_bytes = bytes};
  TRY_ASSIGN(const shm::Reply reply, port->Call(file.MakeRequest(call, offset_bytes)));
  bytes = std::min(bytes, reply.value);
  cursor.Scatter(port->buffer(), bytes);
  return bytes;
}

Result<long> ReadAt(File& file, Buffers buffers, uint64_t offset_bytes, bool direct) {
  if (offset_bytes + buffers.bytes > INT64_MAX) return Status(EINVAL);
  if (direct && !AlignedForDirect(buffers, offset_bytes)) {
    TRY_ASSIGN(const uint64_t size_bytes, SizeOf(file));
    if (offset_bytes < size_bytes && buffers.bytes != 0) return Status(EINVAL);
    return 0;
  }
  const Attachment& attachment = file.attachment();
  const Meter meter(attachment.session().activity, shm::Operation::kRead);
  const uint32_t inode = file.node().inode;
  Cursor cursor(buffers);
  bool missed = false;
  size_t done = 0;
  while (done < buffers.bytes) {
    if (!direct) {
      const std::span<std::byte> run = cursor.Peek(buffers.bytes - done);
      const auto copied = attachment.reader().ReadCached(inode, offset_bytes + done, run);
      if (!attachment.alive()) return Status(EIO);
      cursor.Skip(copied.bytes);
      done += copied.bytes;
      if (copied.bytes == run.size()) continue;
      if (copied.complete) break;
    }
    if (!std::exchange(missed, true)) Meter::CountReadMiss(attachment.session().activity);
    const size_t wanted = std::min(buffers.bytes - done, shm::kMaxTransferBytes);
    const Result<size_t> got = ReadFromEngine(file, cursor, offset_bytes + done, wanted, direct);
    if (!got.ok()) return Partly(done, got.status());
    done += *got;
    if (*got < wanted) break;
  }
  return static_cast<long>(done);
}

[[gnu::noinline]] Status AwaitVerdict(Port& port, NodeId node) {
  return port.Call({.node = node, .call = {.kind = CallKind::kVerdict}}).status();
}

// `moves_offset` is for an append, which ignores `offset_bytes`.
Result<long> WriteToRing(File& file, Buffers buffers, uint64_t offset_bytes, int flags,
                         bool moves_offset) {
  const Request owner = file.MakeRequest({});
  shm::Descriptor write = {.flags = (flags & O_APPEND) != 0 ? shm::kWriteAppend : uint8_t{0},
                           .node = owner.node,
                           .time_ns = FileTimeNs(),
                           .description = moves_offset ? owner.description : 0,
                           .description_serial = owner.description_serial};
  const PortLease port =
      file.attachment().TakePort((flags & O_DSYNC) != 0 ? PortUse::kDevice : PortUse::kChange);
  Cursor cursor(buffers);
  size_t done = 0;
  while (done < buffers.bytes) {
    write.payload_bytes = std::min<size_t>(buffers.bytes - done, shm::kMaxWriteBytes);
    write.offset_bytes = offset_bytes + done;
    std::byte* payload = port->Reserve(write.payload_bytes);
    if (payload == nullptr) return Status(EIO);
    cursor.Gather(payload, write.payload_bytes);
    if (!port->PublishWrite(write)) {
      const Status verdict = AwaitVerdict(*port, write.node);
      if (done == 0 && !verdict.ok()) return verdict;
      if (!verdict.ok()) break;
    }
    done += write.payload_bytes;
  }
  if ((flags & O_DSYNC) != 0) {
    const shm::Call sync = {.kind = CallKind::kSync,
                            .flags = SyncCallFlags(flags) & shm::kCallDataOnly};
    TRY(port->Call(file.MakeRequest(sync)));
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
  Request request = file.MakeRequest({.kind = CallKind::kWriteDirect});
  request.call.flags = SyncCallFlags(flags) | (append ? shm::kCallAppend : 0);
  const PortLease port = file.attachment().TakePort(PortUse::kDevice);
  Cursor cursor(buffers);
  for (size_t done = 0; done < buffers.bytes; done += request.call.length_bytes) {
    request.offset_bytes = offset_bytes + done;
    request.call.length_bytes = std::min(buffers.bytes - done, shm::kMaxTransferBytes);
    cursor.Gather(port->buffer(), request.call.length_bytes);
    const Result<shm::Reply> reply = port->Call(request);
    if (!reply.ok()) return Partly(done, reply.status());
    if (moves_offset) SetOffset(file, reply->value);
  }
  return static_cast<long>(buffers.bytes);
}

// In the ring, another thread's append could land between its pieces.
[[gnu::noinline]] Result<long> AppendWhole(File& file, Buffers buffers, int flags,
                                           bool moves_offset) {
  Request request = file.MakeRequest({.kind = CallKind::kAppend, .flags = SyncCallFlags(flags)});
  const PortLease port = file.attachment().TakePort(UseFor(request.call));
  Cursor cursor(buffers);
  for (size_t done = 0; done < buffers.bytes;) {
    const size_t bytes = std::min(buffers.bytes - done, shm::kMaxAppendBytes);
    shm::Reply reply;
    for (size_t sent = 0; sent < bytes; sent += request.call.length_bytes) {
      request.offset_bytes = sent;
      request.call.length_bytes = std::min(bytes - sent, shm::kMaxTransferBytes);
      const bool more = sent + request.call.length_bytes < bytes;
      request.call.flags = more ? shm::kCallMore : SyncCallFlags(flags);
      cursor.Gather(port->buffer(), request.call.length_bytes);
      const Result<shm::Reply> answer = port->Call(request);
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

bool AlignedForDirect(Buffers buffers, uint64_t offset_bytes) {
  uint64_t bits = offset_bytes | buffers.bytes;
  size_t seen = 0;
  for (const iovec* piece = buffers.pieces; seen < buffers.bytes; seen += piece++->iov_len) {
    if (piece->iov_len != 0) bits |= reinterpret_cast<uintptr_t>(piece->iov_base) | piece->iov_len;
  }
  return bits % kDirectAlignmentBytes == 0;
}

uint32_t SyncCallFlags(int flags) {
  if ((flags & O_DSYNC) == 0) return 0;
  return (flags & O_SYNC) == O_SYNC ? shm::kCallSync : shm::kCallSync | shm::kCallDataOnly;
}

Result<long> Read(File& file, Buffers buffers, int64_t offset_bytes, int flags) {
  if (!file.readable()) return Status(EBADF);
  if (!file.regular()) return Status(EISDIR);
  const bool own_offset = offset_bytes == kOwnOffset;
  if (own_offset) TRY(UpdateOffset(file));
  std::atomic<uint64_t>& offset = file.description().offset_bytes;
  uint64_t at = own_offset ? offset.load(std::memory_order_relaxed) : offset_bytes;
  while (true) {
    TRY_ASSIGN(const long got, ReadAt(file, buffers, at, (flags & O_DIRECT) != 0));
    // Those who share the offset each get different bytes.
    if (!own_offset || got == 0 || offset.compare_exchange_strong(at, at + got)) return got;
  }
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

Result<uint64_t> SizeOf(File& file) {
  Attributes attributes;
  TRY(file.attachment().Settle(file.node()));
  TRY(file.attachment().ReadAttributes(file.node(), attributes));
  return attributes.size_bytes;
}

Result<long> Seek(File& file, int64_t offset_bytes, int whence) {
  const uint64_t limit = file.directory() ? INT64_MAX : shm::kMaxFileBytes;
  uint64_t target = offset_bytes;
  if (whence == SEEK_CUR) {
    TRY(UpdateOffset(file));
    std::atomic<uint64_t>& offset = file.description().offset_bytes;
    uint64_t at = offset.load(std::memory_order_relaxed);
    do {
      target = at + offset_bytes;
      if (target > limit) return Status(EINVAL);
    } while (target != at && !offset.compare_exchange_weak(at, target));
    return static_cast<long>(target);
  }
  if (whence == SEEK_END) {
    TRY_ASSIGN(const uint64_t size_bytes, file.directory() ? limit : SizeOf(file));
    target += size_bytes;
  } else if ((whence == SEEK_DATA || whence == SEEK_HOLE) && file.regular()) {
    if (offset_bytes < 0) return Status(ENXIO);
    const shm::Call seek = {.kind = CallKind::kSeek, .mode = static_cast<uint32_t>(whence)};
    TRY_ASSIGN(const shm::Reply reply, file.attachment().Call(file.MakeRequest(seek, target)));
    target = reply.value;
  } else if (whence != SEEK_SET) {
    return Status(EINVAL);
  }
  if (target > limit) return Status(EINVAL);
  SetOffset(file, target);
  return static_cast<long>(target);
}

}  // namespace evfs::client
