#include "evfs/fs/names/name_index.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "evfs/base/cpu.h"

namespace evfs::fs {
namespace {

uint32_t UnitsFor(size_t text_bytes) {
  return DivideUp(sizeof(shm::Entry) + text_bytes, shm::kEntryUnitBytes);
}

}  // namespace

NameIndex::NameIndex(shm::View view)
    : view_(view), free_lists_(UnitsFor(shm::kMaxSymlinkBytes) + 1) {
  view_.header().name_buckets = 1;
}

bool NameIndex::HasRoom(size_t text_bytes, bool replaying) const {
  const uint32_t units = UnitsFor(text_bytes);
  const uint32_t limit = view_.geometry().entry_units / (replaying ? 1 : 2);
  return end_ + units <= limit || free_lists_[units] != 0;
}

bool NameIndex::HasRoomForLongest(uint64_t names) const {
  return end_ + names * UnitsFor(shm::kMaxNameBytes) <= view_.geometry().entry_units / 2;
}

EntryRef NameIndex::Store(std::string_view text) {
  const uint32_t units = UnitsFor(text.size());
  EntryRef ref = free_lists_[units];
  if (ref != 0) {
    free_lists_[units] = view_.entry(ref).next_sibling;
  } else {
    ref = std::exchange(end_, end_ + units);
  }
  shm::Entry* const next = &view_.entry(free_lists_[units] != 0 ? free_lists_[units] : end_);
  PrefetchForWrite(next);
  PrefetchForWrite(next + 1);
  shm::Entry& entry = view_.entry(ref);
  entry.name_bytes = text.size();
  text.copy(reinterpret_cast<char*>(&entry + 1), text.size());
  huge_pages_.NoteUsed(uint64_t{end_} * shm::kEntryUnitBytes);
  ++entries_;
  text_bytes_ += text.size();
  return ref;
}

void NameIndex::Discard(EntryRef ref) {
  shm::Entry& entry = view_.entry(ref);
  entry.parent = 0;
  entry.next_in_bucket = 0;
  entry.next_sibling = std::exchange(free_lists_[UnitsFor(entry.name_bytes)], ref);
  --entries_;
  text_bytes_ -= entry.name_bytes;
}

void NameIndex::PutInBucket(EntryRef ref) {
  shm::Entry& entry = view_.entry(ref);
  shm::NameBucket& bucket = view_.name_bucket_for(entry.hash);
  entry.next_in_bucket = bucket.first;
  bucket.first = ref;
  bucket.likely_inode = entry.inode;
}

void NameIndex::SplitBucket() {
  const uint32_t added = view_.header().name_buckets;
  const uint32_t index = added - std::bit_floor(added);
  // Buckets are split in their order, but their entries lie anywhere.
  constexpr uint32_t kAhead = 32;
  PrefetchForWrite(&view_.entry(view_.name_bucket(std::min(index + kAhead, added)).first));
  shm::NameBucket& split = view_.name_bucket(index);
  const shm::Version::Change old_half(split.version);
  const shm::Version::Change new_half(view_.name_bucket(added).version);
  EntryRef ref = split.first;
  split.first = 0;
  view_.header().name_buckets = added + 1;
  while (ref != 0) PutInBucket(std::exchange(ref, view_.entry(ref).next_in_bucket.get()));
  bucket_pages_.NoteUsed(uint64_t{added} * sizeof(shm::NameBucket));
}

void NameIndex::Grow(uint64_t entries) {
  // A second entry in a bucket costs its lookups two more cache misses.
  constexpr uint64_t kBucketsPerEntry = 2;
  // Every lookup reads the count, so it changes in bursts.
  constexpr uint64_t kBurst = 128;
  const uint64_t wanted =
      std::min<uint64_t>(RoundUp(kBucketsPerEntry * entries, kBurst), view_.geometry().max_inodes);
  while (view_.header().name_buckets < wanted) SplitBucket();
}

void NameIndex::Expect(uint64_t entries, uint32_t directory, std::string_view name) {
  Grow(entries);
  const uint32_t hash = shm::HashName(directory, name);
  PrefetchForWrite(&view_.name_bucket_for(hash));
  const uint32_t earlier = std::exchange(expected_[expected_count_++ % expected_.size()], hash);
  __builtin_prefetch(&view_.entry(view_.name_bucket_for(earlier).first));
}

NameIndex::Change::Change(NameIndex& index, uint32_t hash, uint32_t other_hash)
    : all_(index.view_.header().names) {
  index.Grow(index.entries_);
  shm::Version& version = index.view_.name_bucket_for(hash).version;
  shm::Version& other = index.view_.name_bucket_for(other_hash).version;
  first_.emplace(version);
  if (&other != &version) second_.emplace(other);
}

uint32_t NameIndex::NextPosition(uint32_t directory) {
  const EntryRef newest = Newest(directory);
  if (newest == 0) return 1;
  uint32_t position = view_.entry(newest).position + 1;
  if (position < kEndPosition - 1) return position;
  position = 1;
  for (EntryRef ref = Oldest(directory); ref != 0; ref = Newer(ref)) {
    view_.entry(ref).position = position++;
  }
  return position;
}

EntryRef NameIndex::Add(uint32_t directory, std::string_view name, uint32_t inode) {
  const EntryRef ref = Store(name);
  shm::Entry& entry = view_.entry(ref);
  entry.hash = shm::HashName(directory, name);
  entry.parent = directory;
  entry.inode = inode;
  entry.position = NextPosition(directory);
  PutInBucket(ref);

  const EntryRef oldest = Oldest(directory);
  entry.next_sibling = oldest != 0 ? oldest : ref;
  entry.previous_sibling = oldest != 0 ? Newest(directory) : ref;
  view_.entry(entry.previous_sibling).next_sibling = ref;
  view_.entry(entry.next_sibling).previous_sibling = ref;
  if (oldest == 0) view_.inode(directory).first_child = ref;
  return ref;
}

void NameIndex::Remove(EntryRef ref) {
  shm::Entry& entry = view_.entry(ref);
  shm::Cell<EntryRef>* link = &view_.name_bucket_for(entry.hash).first;
  while (*link != ref) link = &view_.entry(*link).next_in_bucket;
  *link = entry.next_in_bucket;

  if (Oldest(entry.parent) == ref) view_.inode(entry.parent).first_child = Newer(ref);
  view_.entry(entry.previous_sibling).next_sibling = entry.next_sibling;
  view_.entry(entry.next_sibling).previous_sibling = entry.previous_sibling;
  Discard(ref);
}

EntryRef NameIndex::Newer(EntryRef ref) const {
  const shm::Entry& entry = view_.entry(ref);
  return entry.next_sibling != Oldest(entry.parent) ? entry.next_sibling.get() : 0;
}

EntryRef NameIndex::Newest(uint32_t directory) const {
  const EntryRef oldest = Oldest(directory);
  return oldest != 0 ? view_.entry(oldest).previous_sibling.get() : 0;
}

}  // namespace evfs::fs
