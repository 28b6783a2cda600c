#include "evfs/client/names/listing.h"

#include <algorithm>

#include "evfs/shm/listing.h"

namespace evfs::client {
namespace {

// The engine answers if names are changing, and reports any failure.
Result<long> ListFrom(File& file, uint64_t& position, std::span<std::byte> records) {
  const shm::View& view = file.attachment().reader().view();
  if (file.attachment().reader().IsPredicted(file.node().inode))
    TRY(file.attachment().AwaitNames());
  const uint32_t seen = view.header().names.BeginRead();
  uint64_t next = position;
  const std::optional<size_t> listed = shm::ListDirectory(view, file.node().inode, next, records);
  if (listed && view.inode(file.node().inode).links != 0 && view.header().names.Unchanged(seen)) {
    position = next;
    return static_cast<long>(*listed);
  }
  const shm::Call call = {.kind = CallKind::kList,
                          .length_bytes = std::min(records.size(), shm::kMaxTransferBytes)};
  const QueuePairLease queue_pair = file.attachment().TakeQueuePair(QueuePairUse::kQuick);
  TRY_ASSIGN(const shm::Reply reply, queue_pair->Call(file.MakeCall(call, position)));
  std::copy_n(queue_pair->buffer(), std::min(reply.value, call.length_bytes), records.begin());
  position = reply.second;
  return static_cast<long>(reply.value);
}

}  // namespace

Result<long> List(File& file, std::span<std::byte> records) {
  if (!file.directory()) return Status(ENOTDIR);
  file.Report(IN_ACCESS);
  std::atomic<uint64_t>& position = file.description().offset_bytes;
  uint64_t at = position.load();
  while (true) {
    uint64_t next = at;
    TRY_ASSIGN(const long bytes, ListFrom(file, next, records));
    if (bytes == 0 || position.compare_exchange_strong(at, next)) return bytes;
  }
}

}  // namespace evfs::client
