#include "evfs/client/data/file_io.h"

#include <algorithm>

#include "evfs/client/data/transfer.h"
#include "evfs/client/names/attributes.h"
#include "evfs/client/session/meter.h"

namespace evfs::client {
namespace {

[[gnu::noinline]] Result<size_t> ReadFromEngine(File& file, Cursor& cursor, uint64_t offset_bytes,
                                                size_t bytes, uint32_t flags) {
  const QueuePairLease queue_pair = file.attachment().TakeQueuePair(QueuePairUse::kDevice);
  const shm::Call call = {.kind = CallKind::kRead, .flags = flags, .length_bytes = bytes};
  TRY_ASSIGN(const shm::Reply reply, queue_pair->Call(file.MakeCall(call, offset_bytes)));
  bytes = std::min(bytes, reply.value);
  const size_t copied = cursor.Scatter(queue_pair->buffer(), bytes);
  if (copied == 0 && bytes != 0) return Status(EFAULT);
  return copied;
}

using Copied = shm::Reader::Copied;

Copied ReadFromDevice(File& file, uint64_t offset_bytes, std::span<std::byte> buffer) {
  Attachment& attachment = file.attachment();
  const NodeId node = file.node();
  const auto located = attachment.reader().Locate(node.inode, offset_bytes, buffer.size());
  DeviceReader* const device = located.bytes != 0 ? attachment.device() : nullptr;
  if (device == nullptr) return {};
  if (device->fd() >= 0 && ((offset_bytes | buffer.size()) % kPageBytes != 0 ||
                            (mapping_hooks.is_paged != nullptr &&
                             mapping_hooks.is_paged(buffer.data(), buffer.size())))) {
    return {};
  }
  buffer = buffer.first(device->fd() >= 0 ? RoundUp(located.bytes, kPageBytes) : located.bytes);
  const bool good = device->Read(attachment.reader().view(), located.device_offset_bytes, buffer) &&
                    attachment.reader().IsStill(node, located);
  // The program must not find what is not its file's, even beyond the count.
  const std::span<std::byte> rest = buffer.subspan(good ? located.bytes : 0);
  (void)shm::GuardedZero(rest.data(), rest.size());
  return good ? Copied{located.bytes, located.at_end} : Copied{};
}

[[gnu::noinline]] Copied ReadOwn(File& file, uint64_t offset_bytes, std::span<std::byte> buffer) {
  const auto own = file.attachment()
                       .TakeQueuePair(QueuePairUse::kQuick)
                       ->ReadOwn(file.node(), offset_bytes, buffer);
  return {own.value_or(0), own.has_value()};
}

// Pages that the file's memfd has are the newest, whatever is pending.
[[gnu::noinline]] Copied ReadMapped(File& file, uint64_t offset_bytes,
                                    std::span<std::byte> buffer) {
  const shm::Reader& reader = file.attachment().reader();
  const uint32_t number = file.node().inode;
  const shm::Inode& inode = reader.view().inode(number);
  const bool current = reader.IsCurrent(number);
  const uint32_t seen = inode.content_version.BeginRead();
  const uint64_t size_bytes = inode.size_bytes;
  const uint64_t end = std::min(offset_bytes + buffer.size(), size_bytes);
  uint64_t at = offset_bytes;
  while (at < end && reader.AnyMapped(number, at, 1))
    at = std::min(end, RoundUp(at + 1, kPageBytes));
  if (at == offset_bytes || mapping_hooks.copy == nullptr ||
      !mapping_hooks.copy(file.connection(), file.node(), offset_bytes,
                          buffer.first(at - offset_bytes), shm::Access::kRead) ||
      !inode.content_version.Unchanged(seen)) {
    return {};
  }
  return {at - offset_bytes, current && at == size_bytes};
}

bool IsDeviceMapped(const Attachment& attachment) {
  return attachment.reader().view().header().device.access == shm::DeviceAccess::kMapped;
}

// A scan works on each block before it reads the next, which can come from memory meanwhile. The
// processor sees to smaller and larger reads by itself.
void PrefetchIfScanning(File& file, uint64_t offset_bytes, size_t bytes) {
  if (bytes < kPageBytes / 8 || bytes > kPageBytes) return;
  static constinit thread_local uint64_t threads_next_bytes = 0;
  const uint64_t end = offset_bytes + bytes;
  if (std::exchange(ThisThread(threads_next_bytes), end) != offset_bytes) return;
  file.attachment().reader().Prefetch(file.node().inode, end, bytes);
}

// As much of the front of the buffer as needs no call.
Copied ReadAlone(File& file, uint64_t offset_bytes, std::span<std::byte> buffer, bool direct) {
  const shm::Reader& reader = file.attachment().reader();
  if (direct) return ReadFromDevice(file, offset_bytes, buffer);
  Copied copied = reader.ReadCached(file.node().inode, offset_bytes, buffer);
  if (copied.complete || copied.bytes != 0) [[likely]] {
    PrefetchIfScanning(file, offset_bytes, copied.bytes);
    return copied;
  }
  if ((reader.view().inode(file.node().inode).flags & shm::kInodeMapped) != 0) {
    copied = ReadMapped(file, offset_bytes, buffer);
    if (copied.bytes != 0) return copied;
  }
  if (IsDeviceMapped(file.attachment())) copied = ReadFromDevice(file, offset_bytes, buffer);
  if (copied.bytes != 0 || reader.IsCurrent(file.node().inode)) return copied;
  return ReadOwn(file, offset_bytes, buffer);
}

Result<long> ReadAt(File& file, Buffers buffers, uint64_t offset_bytes, int open_flags) {
  const bool direct = (open_flags & O_DIRECT) != 0;
  if (offset_bytes + buffers.bytes > INT64_MAX) return Status(EINVAL);
  if (direct && !AlignedForDirect(buffers, offset_bytes)) {
    TRY_ASSIGN(const uint64_t size_bytes, SizeOf(file));
    if (offset_bytes < size_bytes && buffers.bytes != 0) return Status(EINVAL);
    return 0;
  }
  Attachment& attachment = file.attachment();
  const Meter meter(attachment.session().activity, shm::Operation::kRead);
  Cursor cursor(buffers);
  bool missed = false;
  bool located = false;
  size_t done = 0;
  while (done < buffers.bytes) {
    const std::span<std::byte> run = cursor.Peek(buffers.bytes - done);
    // The engine reads many small buffers in one request.
    const bool scattered = direct && run.size() != buffers.bytes - done;
    const Copied copied = scattered ? Copied{} : ReadAlone(file, offset_bytes + done, run, direct);
    if (!attachment.alive()) return Status(EIO);
    cursor.Skip(copied.bytes);
    done += copied.bytes;
    if (copied.complete && copied.bytes != run.size()) break;
    if (copied.bytes != 0) {
      located = false;
      continue;
    }
    if ((open_flags & (kOnlyCached | O_DIRECT)) == kOnlyCached) [[unlikely]] {
      if (std::exchange(missed, true)) return Partly(done, Status(EAGAIN));
      // That applies the writes that are pending, and starts to read what is missing.
      const shm::Call ahead = {.kind = CallKind::kAdvise,
                               .mode = POSIX_FADV_WILLNEED,
                               .length_bytes = buffers.bytes - done};
      TRY(attachment.Call(file.MakeCall(ahead, offset_bytes + done)));
      continue;
    }
    if (!std::exchange(missed, true)) Meter::CountReadMiss(attachment.session().activity);
    const size_t wanted = std::min(buffers.bytes - done, shm::kMaxTransferBytes);
    const bool locates =
        !direct && !located && IsDeviceMapped(attachment) && attachment.device() != nullptr;
    const uint32_t flags = direct ? shm::kCallDirect : locates ? shm::kCallLocate : 0;
    const Result<size_t> got = ReadFromEngine(file, cursor, offset_bytes + done, wanted, flags);
    located = locates && got.code() == EAGAIN;
    if (located) continue;
    if (!got.ok()) return Partly(done, got.status());
    done += *got;
    if (*got < wanted) break;
  }
  return static_cast<long>(done);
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

Result<long> Read(File& file, Buffers buffers, int64_t offset_bytes, int flags) {
  if (!file.readable()) return Status(EBADF);
  if (!file.regular()) return Status(EISDIR);
  const bool own_offset = offset_bytes == kOwnOffset;
  if (own_offset) TRY(UpdateOffset(file));
  std::atomic<uint64_t>& offset = file.description().offset_bytes;
  uint64_t at = own_offset ? offset.load(std::memory_order_relaxed) : offset_bytes;
  while (true) {
    TRY_ASSIGN(const long got, ReadAt(file, buffers, at, flags));
    if (got != 0) file.Report(IN_ACCESS);
    // Those who share the offset each get different bytes.
    if (!own_offset || got == 0 || offset.compare_exchange_strong(at, at + got)) return got;
  }
}

Result<uint64_t> SizeOf(File& file) {
  Attributes attributes;
  TRY(file.attachment().ReadWrittenAttributes(file.node(), attributes));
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
    TRY_ASSIGN(const shm::Reply reply, file.attachment().Call(file.MakeCall(seek, target)));
    target = reply.value;
  } else if (whence != SEEK_SET) {
    return Status(EINVAL);
  }
  if (target > limit) return Status(EINVAL);
  SetOffset(file, target);
  return static_cast<long>(target);
}

}  // namespace evfs::client
