#include "evfs/shm/own_writes.h"

#include <algorithm>
#include <cstring>

#include "evfs/shm/guarded.h"

namespace evfs::shm {
namespace {

using Counter = Commons::Counter;

constexpr uint32_t kWritesPerUse = 4096;
// Of one read.
constexpr size_t kMaxLayers = 32;

uint64_t CountOf(const Reader& reader, NodeId node) {
  return reader.commons().counters[LaneOf(node.inode)].Read();
}

}  // namespace

OwnWrites::Run& OwnWrites::RunFor(NodeId node) {
  if (runs_[latest_run_].node == node) return runs_[latest_run_];
  Run* run = std::ranges::find(runs_, node, &Run::node);
  if (run == std::end(runs_)) run = std::ranges::min_element(runs_, {}, &Run::newest);
  latest_run_ = run - runs_;
  return *run;
}

[[gnu::noinline]] void OwnWrites::Prepare(const Reader& reader, NodeId node) {
  --writes_left_;
  Run& run = RunFor(node);
  const uint64_t count = CountOf(reader, node);
  if (run.node == node && run.count == count) return;
  // One who is between the bumps could still come first, and move the end of the file.
  if (!Counter::NobodyBetween(count) || reader.Watermark(LaneOf(node.inode)) != count) return;
  const Inode& file = reader.view().inode(node.inode);
  const uint32_t seen = file.content_version.BeginRead();
  const uint64_t size_bytes = file.size_bytes;
  const uint64_t prefix_pages = file.backed_prefix_pages;
  const bool solid = file.backed_pages == prefix_pages && size_bytes <= prefix_pages * kPageBytes;
  const bool chained = (file.flags & kInodeChained) != 0;
  if (!file.content_version.Unchanged(seen) || chained) return;
  run = {.node = node, .count = count, .size_bytes = size_bytes, .solid = solid};
}

[[gnu::noinline]] void OwnWrites::Note(const Descriptor& write, uint64_t count,
                                       const std::byte* payload, uint64_t last_tail) {
  Run& run = RunFor(write.node);
  if (run.node != write.node || write.ticket != run.count || count != run.count + Counter::kStep) {
    return;
  }
  const uint64_t offset = (write.flags & kWriteAppend) != 0 ? run.size_bytes : write.offset_bytes;
  const uint64_t end = offset + write.payload_bytes;
  const uint64_t number = ++newest_;
  writes_[number % kWrites] = {count, offset, end, payload, last_tail, run.newest};
  run.newest = number;
  run.solid = run.solid && offset <= RoundUp(run.size_bytes, kPageBytes);
  run.size_bytes = std::max(run.size_bytes, end);
  run.time_ns = write.time_ns;
  // If a signal handler jumps out before this, the run is broken.
  std::atomic_signal_fence(std::memory_order_release);
  run.count = count;
}

const OwnWrites::Run* OwnWrites::Find(const Reader& reader, NodeId node, uint64_t& watermark) {
  writes_left_ = kWritesPerUse;
  const Run& run = RunFor(node);
  watermark = reader.Watermark(LaneOf(node.inode));
  const uint32_t flags = reader.view().inode(node.inode).flags;
  // Pairs with the end of the inode's Version::Change: a finished chain's work is visible.
  std::atomic_thread_fence(std::memory_order_acquire);
  const bool usable = run.node == node && run.newest != 0 && run.count == CountOf(reader, node) &&
                      (flags & (kInodeChained | kInodeMappedWritable)) == 0;
  return usable ? &run : nullptr;
}

std::optional<size_t> OwnWrites::Read(const Reader& reader, NodeId node, uint64_t offset_bytes,
                                      std::span<std::byte> buffer, uint64_t tail) {
  uint64_t watermark = 0;
  const Run* run = Find(reader, node, watermark);
  if (run == nullptr) return std::nullopt;
  if (offset_bytes >= run->size_bytes) return 0;
  const uint64_t end = std::min(offset_bytes + buffer.size(), run->size_bytes);
  buffer = buffer.first(end - offset_bytes);

  const Write* layers[kMaxLayers];
  size_t count = 0;
  bool covered = false;
  for (uint64_t number = run->newest; number != 0 && !covered;) {
    if (newest_ - number >= kWrites) return std::nullopt;
    const Write& write = writes_[number % kWrites];
    if (write.count <= watermark) break;
    number = write.previous;
    if (write.offset_bytes >= end || write.end_bytes <= offset_bytes) continue;
    if (count == kMaxLayers || tail > write.last_tail) return std::nullopt;
    layers[count++] = &write;
    covered = write.offset_bytes <= offset_bytes && write.end_bytes >= end;
  }

  // The poller may be applying those writes meanwhile, which makes no difference.
  if (!covered) {
    const uint64_t applied_end = reader.view().inode(node.inode).size_bytes;
    const size_t bytes = std::clamp(applied_end, offset_bytes, end) - offset_bytes;
    if (reader.CopyCached(node.inode, offset_bytes, buffer.first(bytes)) != bytes) {
      return std::nullopt;
    }
    if (!GuardedZero(buffer.data() + bytes, buffer.size() - bytes) ||
        CountOf(reader, node) != run->count)
      return std::nullopt;
  }
  while (count != 0) {
    const Write& write = *layers[--count];
    const uint64_t from = std::max(write.offset_bytes, offset_bytes);
    if (!GuardedCopy(&buffer[from - offset_bytes], write.payload + (from - write.offset_bytes),
                     std::min(write.end_bytes, end) - from)) {
      return std::nullopt;
    }
  }
  return buffer.size();
}

bool OwnWrites::Amend(const Reader& reader, Attributes& attributes) {
  uint64_t watermark = 0;
  const Run* run = Find(reader, attributes.node, watermark);
  // Once all is applied, a call may have set the times.
  if (run == nullptr || !run->solid || watermark >= run->count) return false;
  const uint64_t size_bytes = attributes.size_bytes = run->size_bytes;
  attributes.backed_pages =
      std::max<uint64_t>(attributes.backed_pages, DivideUp(size_bytes, kPageBytes));
  attributes.mtime_ns = run->time_ns;
  attributes.ctime_ns = std::max(attributes.ctime_ns, run->time_ns);
  return true;
}

}  // namespace evfs::shm
