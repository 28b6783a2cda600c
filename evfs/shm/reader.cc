#include "evfs/shm/reader.h"

#include <algorithm>
#include <cstring>

#include "evfs/base/clock.h"
#include "evfs/shm/former_parent.h"
#include "evfs/shm/guarded.h"

namespace evfs::shm {

Answer Reader::Lookup(NodeId directory, std::string_view name, NodeId& found) const {
  const uint32_t hash = HashName(directory.inode, name);
  const NameBucket& bucket = view_.name_bucket_for(hash);
  // Pairs with the start of a split's changes: a bucket that is counted is seen to be changing.
  std::atomic_thread_fence(std::memory_order_acquire);
  const uint32_t seen = bucket.version.BeginRead();
  const EntryRef ref = view_.FindEntry(bucket, hash, directory.inode, name);
  const uint32_t number = ref != 0 ? view_.entry(ref).inode.get() : 0;
  if (number >= view_.geometry().max_inodes) return Answer::kRetry;
  // What stat() needs next comes side by side with the generation.
  __builtin_prefetch(&commons_->counters[LaneOf(number)]);
  __builtin_prefetch(&view_.header().watermarks[LaneOf(number)]);
  const NodeId node{number, view_.inode(number).generation};
  const bool same_directory = view_.inode(directory.inode).generation == directory.generation;
  if (!bucket.version.Unchanged(seen) || &view_.name_bucket_for(hash) != &bucket) {
    return Answer::kRetry;
  }
  if (ref == 0 || !same_directory) return Answer::kMissing;
  found = node;
  return Answer::kFound;
}

Answer Reader::Parent(NodeId directory, NodeId& found) const {
  const Version& names = view_.header().names;
  const uint32_t seen = names.BeginRead();
  const Inode& inode = view_.inode(directory.inode);
  const uint32_t number = inode.parent;
  const NodeId node =
      number != 0 ? NodeId{number, view_.inode(number).generation} : FormerParent(inode);
  const bool same_directory = inode.generation == directory.generation;
  if (!names.Unchanged(seen)) return Answer::kRetry;
  if (node.inode == 0 || !same_directory) return Answer::kMissing;
  found = node;
  return Answer::kFound;
}

Answer Reader::ReadText(NodeId node, Cell<EntryRef> Inode::* field, std::span<char> text,
                        size_t& length) const {
  const Version& names = view_.header().names;
  const uint32_t seen = names.BeginRead();
  const Inode& inode = view_.inode(node.inode);
  const EntryRef ref = inode.*field;
  const std::string_view own = ref != 0 ? view_.entry(ref).name().substr(0, kMaxSymlinkBytes) : "";
  own.copy(text.data(), text.size());
  const bool same_inode = inode.generation == node.generation;
  if (!names.Unchanged(seen)) return Answer::kRetry;
  if (!same_inode || (ref == 0 && node != kRoot)) return Answer::kMissing;
  length = own.size();
  return Answer::kFound;
}

bool Reader::FindName(NodeId node, uint32_t home, NodeId& directory,
                      std::span<char, kMaxNameBytes> name, size_t& length) const {
  const ViewGeometry& geometry = view_.geometry();
  // The lists may change under the search, so a lookup confirms what it finds.
  const auto leads_to_node = [&](const Entry& entry) {
    const uint32_t parent = entry.parent;
    if (entry.inode != node.inode || parent >= geometry.max_inodes) return false;
    directory = {parent, view_.inode(parent).generation};
    length = entry.name().copy(name.data(), name.size());
    NodeId found;
    Answer answer = Answer::kRetry;
    while (answer == Answer::kRetry && view_.engine_alive()) {
      answer = Lookup(directory, {name.data(), length}, found);
    }
    return answer == Answer::kFound && found == node;
  };
  const auto search = [&](EntryRef first, Cell<EntryRef> Entry::* next) {
    EntryRef ref = first;
    for (uint32_t steps = 0; ref != 0 && std::max(ref, steps) < geometry.entry_units; ++steps) {
      if (leads_to_node(view_.entry(ref))) return true;
      ref = view_.entry(ref).*next;
      if (ref == first) break;
    }
    return false;
  };
  if (home < geometry.max_inodes && search(view_.inode(home).first_child, &Entry::next_sibling)) {
    return true;
  }
  for (uint32_t bucket = 0; bucket < view_.header().name_buckets; ++bucket) {
    if (search(view_.name_bucket(bucket).first, &Entry::next_in_bucket)) return true;
  }
  return false;
}

Answer Reader::ReadAttributes(NodeId node, Attributes& attributes) const {
  const Inode& inode = view_.inode(node.inode);
  const uint32_t seen = inode.version.BeginRead();
  const uint32_t content_seen = inode.content_version.BeginRead();
  attributes = {.node = {node.inode, inode.generation},
                .mode = inode.mode,
                .links = inode.links,
                .uid = inode.uid,
                .gid = inode.gid,
                .device = inode.device,
                .backed_pages = S_ISREG(inode.mode) ? inode.backed_pages.get() : 0,
                .flags = inode.flags,
                .passes_on_acl = inode.passes_on_acl,
                .acl_reader = inode.acl != 0 ? this : nullptr,
                .size_bytes = inode.size_bytes,
                .atime_ns = inode.atime_ns,
                .mtime_ns = inode.mtime_ns,
                .ctime_ns = inode.ctime_ns};
  if (!inode.content_version.Unchanged(content_seen) || !inode.version.Unchanged(seen)) {
    return Answer::kRetry;
  }
  return attributes.node == node ? Answer::kFound : Answer::kMissing;
}

bool Reader::CopyFromPage(uint32_t inode, uint64_t offset_bytes, std::span<std::byte> piece) const {
  const auto page = static_cast<uint32_t>(offset_bytes / kPageBytes);
  const FrameId id =
      view_.FindFrame(view_.page_index(view_.sharding().OwnerOf(inode)), inode, page);
  if (id == 0) return false;
  const Frame& frame = view_.frame(id);
  const uint32_t seen = frame.version.BeginRead();
  if (frame.inode != inode || frame.page != page) return false;
  if (!GuardedCopy(piece.data(), view_.frame_bytes(id) + offset_bytes % kPageBytes, piece.size())) {
    return false;
  }
  commons_->NoteRead(id, offset_bytes);
  return frame.version.Unchanged(seen);
}

bool Reader::AnyMapped(uint32_t inode, uint64_t offset_bytes, size_t bytes) const {
  const uint64_t end =
      std::min<uint64_t>(offset_bytes + bytes, RoundUp(view_.inode(inode).size_bytes, kPageBytes));
  for (uint64_t page = offset_bytes / kPageBytes; page * kPageBytes < end; ++page) {
    if (view_.mapped_count(inode, page) != 0) return true;
  }
  // Pairs with the fence in MappedPages::Remove().
  std::atomic_thread_fence(std::memory_order_acquire);
  return false;
}

bool Reader::PagesCurrent(uint32_t inode, uint64_t offset_bytes, size_t bytes) const {
  const uint32_t lane = LaneOf(inode);
  const uint64_t watermark = Watermark(lane);
  const uint64_t first = offset_bytes / kPageBytes;
  const uint64_t end =
      std::min(DivideUp(offset_bytes + bytes, kPageBytes), first + Commons::kMarks);
  for (uint64_t page = first; page < end; ++page) {
    if (commons_->mark(lane, page).IsPast(watermark)) return false;
  }
  return true;
}

[[gnu::always_inline]] inline bool Reader::ReadContent(uint32_t inode, uint64_t offset_bytes,
                                                       size_t bytes, Content& content) const {
  const bool current = IsCurrent(inode);
  if (!current && !PagesCurrent(inode, offset_bytes, bytes)) return false;
  const Inode& file = view_.inode(inode);
  const uint32_t seen = file.content_version.BeginRead();
  content = {file.size_bytes, file.cuts};
  const uint32_t flags = file.flags;
  if (!file.content_version.Unchanged(seen)) return false;
  if ((flags & kInodeMappedWritable) != 0 &&
      ((flags & kInodeMappedWhole) != 0 || AnyMapped(inode, offset_bytes, bytes))) [[unlikely]] {
    return false;
  }
  return current || ((flags & kInodeChained) == 0 && offset_bytes + bytes <= content.size_bytes);
}

size_t Reader::CopyCached(uint32_t inode, uint64_t offset_bytes,
                          std::span<std::byte> buffer) const {
  size_t done = 0;
  while (done < buffer.size()) {
    const uint64_t at = offset_bytes + done;
    const size_t bytes = std::min<uint64_t>(buffer.size() - done, kPageBytes - at % kPageBytes);
    if (!CopyFromPage(inode, at, buffer.subspan(done, bytes))) break;
    done += bytes;
  }
  return done;
}

void Reader::Prefetch(uint32_t inode, uint64_t offset_bytes, size_t bytes) const {
  const uint64_t end = offset_bytes + bytes;
  for (uint64_t at = RoundDown(offset_bytes, kCacheLineBytes); at < end;) {
    const FrameId id =
        view_.FindFrame(view_.page_index(view_.sharding().OwnerOf(inode)), inode, at / kPageBytes);
    if (id == 0) return;
    const std::byte* const page = view_.frame_bytes(id);
    do {
      __builtin_prefetch(page + at % kPageBytes, 0, 2);
    } while ((at += kCacheLineBytes) < end && at % kPageBytes != 0);
  }
}

Reader::Copied Reader::ReadCached(uint32_t inode, uint64_t offset_bytes,
                                  std::span<std::byte> buffer) const {
  Content content;
  if (!ReadContent(inode, offset_bytes, buffer.size(), content)) return {};
  if (offset_bytes >= content.size_bytes) return {.complete = true};
  const size_t wanted = std::min<uint64_t>(buffer.size(), content.size_bytes - offset_bytes);
  const size_t done = CopyCached(inode, offset_bytes, buffer.first(wanted));
  // A truncation counts itself before it zeroes the end of a page that the size above still covers.
  if (view_.inode(inode).cuts != content.cuts) return {};
  return {.bytes = done, .complete = done == wanted};
}

Reader::Located Reader::Locate(uint32_t inode, uint64_t offset_bytes, size_t bytes) const {
  Content content;
  if (!ReadContent(inode, offset_bytes, bytes, content) || offset_bytes >= content.size_bytes ||
      (view_.inode(inode).flags & kInodeLocated) == 0) {
    return {};
  }
  const uint64_t end = std::min(offset_bytes + bytes, content.size_bytes);
  Located located{.cuts = content.cuts};
  for (uint64_t at = offset_bytes; at < end;) {
    const uint32_t cluster = at / kClusterBytes;
    const Extent& extent = view_.extent(inode, cluster);
    const uint32_t seen = extent.version.BeginRead();
    const bool described = extent.Describes(inode, content.cuts, cluster);
    const uint64_t place = extent.device_offset_bytes + at % kClusterBytes;
    const uint64_t cluster_end = RoundDown(at, kClusterBytes) + kClusterBytes;
    while (at < std::min(end, cluster_end) && extent.Has(at / kPageBytes)) {
      at = RoundDown(at, kPageBytes) + kPageBytes;
    }
    if (located.bytes == 0) located.device_offset_bytes = place;
    if (!extent.version.Unchanged(seen) || !described ||
        place != located.device_offset_bytes + located.bytes) {
      break;
    }
    located.bytes = std::min(at, end) - offset_bytes;
    if (at != cluster_end) break;
  }
  located.at_end = offset_bytes + located.bytes == content.size_bytes;
  return located;
}

bool Reader::IsStill(NodeId node, const Located& located) const {
  // The engine counts a cut, and dies, before anybody writes to the places that it gave up.
  std::atomic_thread_fence(std::memory_order_acquire);
  const Inode& inode = view_.inode(node.inode);
  const int64_t lease_end_ns = view_.header().lease_end_ns;
  return inode.cuts == located.cuts && inode.generation == node.generation &&
         view_.engine_alive() &&
         (lease_end_ns == INT64_MAX || ReadClockNs(CLOCK_BOOTTIME) < lease_end_ns);
}

}  // namespace evfs::shm
