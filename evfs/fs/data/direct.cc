#include "evfs/fs/data/direct.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "evfs/shm/descriptor.h"

namespace evfs::fs {
namespace {

enum class Direction : uint8_t { kRead, kWrite };

bool CanBypass(Shard& shard, const File& file, uint64_t offset_bytes,
               std::span<const std::byte> bytes) {
  const auto address = reinterpret_cast<uintptr_t>(bytes.data());
  if ((offset_bytes | bytes.size() | address) % kPageBytes != 0 || file.mapping) return false;
  for (uint64_t at = offset_bytes; at < offset_bytes + bytes.size(); at += kPageBytes) {
    const FrameId frame = shard.cache.Find(file.number, at / kPageBytes);
    if (frame != 0 && shard.cache.state(frame) != PageCache::State::kClean) return false;
  }
  return true;
}

Task<Status> TransferRun(BlobData& store, Direction direction, BlobAddress address, iovec buffer) {
  const std::span buffers(&buffer, 1);
  if (direction == Direction::kRead) {
    co_return co_await store.Read(address.blob, address.offset_bytes, buffers);
  }
  co_return co_await store.Write(address.blob, address.offset_bytes, buffers);
}

// A read gives zeroes for pages that are not valid.
Task<Status> Transfer(Shard& shard, File& file, Direction direction, uint32_t first,
                      std::span<std::byte> bytes) {
  const Layout& layout = shard.layouts[file.number];
  const auto on_device = [&](uint32_t page) {
    return direction == Direction::kWrite || layout.IsValid(page);
  };
  const uint32_t pages = bytes.size() / kPageBytes;
  TaskGroup runs;
  const TransferGate::Pass pass = file.gate.Enter(
      direction == Direction::kWrite ? TransferGate::kDirectWrite : TransferGate::kRead);
  for (uint32_t done = 0, count = 1; done < pages; done += std::exchange(count, 1)) {
    std::byte* const data = bytes.data() + done * kPageBytes;
    const uint32_t page = first + done;
    if (!on_device(page)) {
      std::memset(data, 0, kPageBytes);
      continue;
    }
    const BlobAddress start = shard.placement.Locate(file, page);
    while (done + count < pages && on_device(page + count) &&
           shard.placement.Locate(file, page + count).Continues(start, count)) {
      ++count;
    }
    runs.Spawn(TransferRun(shard.store, direction, start, {data, count * kPageBytes}));
  }
  const Status status = co_await runs.Join();
  shard.counters.direct_pages += pages;
  co_return status;
}

Task<Status> WriteThroughCache(Shard& shard, File& file, Write whole, Mutex::Guard turn) {
  for (size_t done = 0; done < whole.bytes.size(); done += shm::kMaxWriteBytes) {
    Write piece = whole;
    piece.offset_bytes += done;
    piece.bytes =
        whole.bytes.subspan(done, std::min<size_t>(whole.bytes.size() - done, shm::kMaxWriteBytes));
    CO_TRY(co_await shard.writes.WriteInTurn(file, piece));
  }
  turn.Unlock();
  const Mutex::Guard held = co_await file.flush.Lock();
  co_return co_await shard.write_back.Run(file);
}

}  // namespace

Task<Result<uint64_t>> ReadDirect(Shard& shard, File& file, uint64_t offset_bytes,
                                  std::span<std::byte> buffer) {
  co_await file.chain.Drain();
  const uint64_t size_bytes = file.inode.size_bytes;
  if (offset_bytes >= size_bytes) co_return 0;
  const uint64_t count = std::min<uint64_t>(buffer.size(), size_bytes - offset_bytes);
  const std::span pages =
      buffer.first(std::min<uint64_t>(buffer.size(), RoundUp(count, kPageBytes)));
  if (file.gate.moving() || !CanBypass(shard, file, offset_bytes, pages)) {
    co_return co_await shard.reads.Read(file, offset_bytes, buffer);
  }
  CO_TRY(co_await Transfer(shard, file, Direction::kRead, offset_bytes / kPageBytes, pages));
  std::ranges::fill(pages.subspan(count), std::byte{0});
  co_return count;
}

Task<Status> WriteDirect(Shard& shard, File& file, Write& write) {
  Mutex::Guard turn = co_await file.chain.Turn();
  const bool append = write.offset_bytes == Write::kAppend;
  if (append) {
    co_await file.gate.Await(TransferGate::kNoDirectWrites);
    write.offset_bytes = file.inode.size_bytes;
  }
  if (write.offset_bytes > shm::kMaxFileBytes - write.bytes.size()) co_return Status(EFBIG);
  const uint64_t end_bytes = write.offset_bytes + write.bytes.size();
  const uint32_t first = write.offset_bytes / kPageBytes;
  const uint32_t end = DivideUp(end_bytes, kPageBytes);
  if (write.bytes.empty()) co_return Status();
  CO_TRY(co_await shard.placement.Back(file, first, end, Space::Claim::kNew));

  // The cache sees to the gap in the file's last page.
  const uint64_t size_bytes = file.inode.size_bytes;
  if (first * kPageBytes > size_bytes && size_bytes % kPageBytes != 0) {
    Write extend{RoundUp(size_bytes, kPageBytes), {}, write.time_ns};
    CO_TRY(co_await shard.writes.WriteInTurn(file, extend));
  }

  Mutex::Guard held = co_await file.flush.Lock();
  std::vector<uint32_t> pages(end - first);
  std::iota(pages.begin(), pages.end(), first);
  CO_TRY(co_await shard.placement.AssignPlaces(file, pages));
  if (!CanBypass(shard, file, write.offset_bytes, write.bytes)) {
    held.Unlock();
    co_return co_await WriteThroughCache(shard, file, write, std::move(turn));
  }
  shard.cache.DropAll(shard.cache.FramesOf(file.number, first, end));
  held.Unlock();
  if (!append) turn.Unlock();

  const std::span bytes(const_cast<std::byte*>(write.bytes.data()), write.bytes.size());
  CO_TRY(co_await Transfer(shard, file, Direction::kWrite, first, bytes));
  shard.placement.NoteWritten(file, first, end);
  shard.writes.NoteModified(file, end_bytes, write.time_ns);
  co_return Status();
}

}  // namespace evfs::fs
