// The bytes that EvFS keeps in blobs. docs/format.md specifies them.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

#include "evfs/base/units.h"

namespace evfs::fs {

inline constexpr uint32_t kFormatVersion = 2;

// A cluster that has no slot in its file's blob lies page by page in packs, which files share.
inline constexpr uint32_t kPackClusters = 4;
inline constexpr uint32_t kPackPages = kPackClusters * kClusterPages;
inline constexpr uint32_t kEndBlock = 1U << 30;

// The size that a directory shows.
inline constexpr uint64_t kDirectoryBytes = kPageBytes;

enum class BlobKind : uint32_t { kSuper = 1, kJournal, kCheckpoint, kPack, kFile };

// Of the name that a user gives to a volume, which follows the super blob's label.
inline constexpr size_t kMaxVolumeLabelBytes = 128;

// A blob's label. Later versions keep the super blob's first two fields where they are.
struct Label {
  BlobKind kind{};
  // kSuper: the format version. kFile: the inode's generation. Otherwise 0.
  uint32_t detail = 0;
  // kSuper: the volume id. kCheckpoint: its number, from 1. kPack: that of its first pack, from
  // 1. kFile: the inode number.
  uint64_t number = 0;

  std::string Encode() const { return {reinterpret_cast<const char*>(this), sizeof(*this)}; }
  static std::optional<Label> Decode(std::string_view bytes) {
    if (bytes.size() < sizeof(Label)) return std::nullopt;
    Label label;
    std::memcpy(&label, bytes.data(), sizeof(label));
    return label;
  }
};
static_assert(sizeof(Label) == 16);

enum class SegmentKind : uint32_t {
  kAnchor = 0x41465645,   // "EVFA"
  kJournal = 0x4a465645,  // "EVFJ"
  // Of a checkpoint. A page of parity follows it.
  kCheckpoint = 0x50465645,  // "EVFP"
  // The same with none, as in format 1.
  kBareCheckpoint = 0x43465645,  // "EVFC"
};

// A segment starts on a page and is padded with zeroes to whole pages. It counts whole or not at
// all.
struct SegmentHeader {
  bool Is(SegmentKind wanted) const {
    return kind == wanted ||
           (kind == SegmentKind::kBareCheckpoint && wanted == SegmentKind::kCheckpoint);
  }

  // Of the rest of the header and the payload.
  uint32_t crc = 0;
  SegmentKind kind{};
  uint64_t volume_id = 0;
  // kAnchor, kJournal: how many checkpoints have been taken. kCheckpoint: the blob's number.
  uint64_t epoch = 0;
  // Where in its blob the segment starts.
  uint32_t page = 0;
  uint32_t payload_bytes = 0;
};
static_assert(sizeof(SegmentHeader) == 32);

// The journal blob starts with two copies of the anchor, a segment each.
inline constexpr uint32_t kAnchorPages = 2;
inline constexpr uint64_t kMaxJournalClusters = 16;
constexpr uint64_t JournalClustersFor(uint64_t total_clusters) {
  return std::clamp<uint64_t>(DivideUp(total_clusters, 256), 1, kMaxJournalClusters);
}
inline constexpr uint64_t kMaxSegmentBytes = 512 * kKiB;
// With its parity.
inline constexpr uint64_t kCheckpointSegmentBytes = 128 * kKiB;
inline constexpr uint64_t kMaxInodes = 1 << 24;

struct Anchor {
  uint64_t checkpoint_number = 0;
  uint64_t checkpoint_pages = 0;
};
static_assert(sizeof(Anchor) == 16);

enum class RecordKind : uint16_t {
  kInode = 1,
  kFree,
  kLink,
  kUnlink,
  kRename,
  kXattr,
  kHead,
  kCluster,
  kCut,
  kData,
  kPacked,
};

// Journal and checkpoint segments hold records: this, one of the structs below, and a tail.
struct RecordHeader {
  RecordKind kind{};
  // Of the struct and the tail.
  uint16_t bytes = 0;
};
static_assert(sizeof(RecordHeader) == 4);

// Makes the inode, or sets its attributes. When it makes a symlink, the tail is the target.
struct InodeRecord {
  static constexpr RecordKind kKind = RecordKind::kInode;
  uint32_t inode = 0;
  uint32_t generation = 0;
  uint32_t mode = 0;
  uint32_t uid = 0;
  uint32_t gid = 0;
  uint32_t device = 0;
  uint64_t size_bytes = 0;
  int64_t atime_ns = 0;
  int64_t mtime_ns = 0;
  int64_t ctime_ns = 0;
};
static_assert(sizeof(InodeRecord) == 56);

// Frees an inode that has no name, with all that it owns.
struct FreeRecord {
  static constexpr RecordKind kKind = RecordKind::kFree;
  uint32_t inode = 0;
};

// In a name record: leave all times as they are.
inline constexpr int64_t kKeepTimes = INT64_MIN;

// The tail is the name. Link counts follow from the names, and are not stored.
struct LinkRecord {
  static constexpr RecordKind kKind = RecordKind::kLink;
  uint32_t directory = 0;
  uint32_t inode = 0;
  int64_t time_ns = 0;
};
static_assert(sizeof(LinkRecord) == 16);

struct UnlinkRecord : LinkRecord {
  static constexpr RecordKind kKind = RecordKind::kUnlink;
};

// The tail is the old name, then the new.
struct RenameRecord {
  static constexpr RecordKind kKind = RecordKind::kRename;
  uint32_t from_directory = 0;
  uint32_t to_directory = 0;
  int64_t time_ns = 0;
  uint32_t from_name_bytes = 0;
  uint32_t exchange = 0;
};
static_assert(sizeof(RenameRecord) == 24);

// The tail is the name, then the value.
struct XattrRecord {
  static constexpr RecordKind kKind = RecordKind::kXattr;
  uint32_t inode = 0;
  uint16_t name_bytes = 0;
  uint16_t remove = 0;
};
static_assert(sizeof(XattrRecord) == 8);

// Pages of one cluster now lie in packs, from `block` on: pack number * kPackPages + page. Block 0
// only sets space aside for those of them that have none.
struct PackedRecord {
  static constexpr RecordKind kKind = RecordKind::kPacked;

  static PackedRecord Of(uint32_t inode, uint32_t block, uint32_t first_page, uint32_t pages) {
    return {inode, pages - 1, block, first_page};
  }
  uint32_t pages() const { return further_pages + 1; }

  uint32_t inode : 24 = 0;
  uint32_t further_pages : 8 = 0;
  uint32_t block = 0;
  uint32_t first_page = 0;
};
static_assert(sizeof(PackedRecord) == 12 && kMaxInodes == 1 << 24 && kClusterPages == 1 << 8);

// What format 1 has in its place, for the first cluster alone.
struct HeadRecord {
  static constexpr RecordKind kKind = RecordKind::kHead;
  uint32_t inode = 0;
  uint32_t block = 0;
  uint16_t first_page = 0;
  uint16_t pages = 0;
};
static_assert(sizeof(HeadRecord) == 12);

// One bit for each page of a cluster.
struct PageMask {
  bool Has(uint32_t page) const { return (words[page / 32] >> page % 32 & 1) != 0; }
  void Add(uint32_t page) { words[page / 32] |= 1U << page % 32; }
  void Remove(uint32_t page) { words[page / 32] &= ~(1U << page % 32); }
  bool empty() const { return words == decltype(words){}; }
  uint32_t count() const {
    uint32_t pages = 0;
    for (const uint32_t word : words) pages += std::popcount(word);
    return pages;
  }
  // The pages [first, end).
  static PageMask Of(uint32_t first, uint32_t end) {
    PageMask mask;
    for (uint32_t word = first / 32; word * 32 < end; ++word) {
      const uint32_t below = std::min(end - word * 32, 32U);
      mask.words[word] =
          (UINT32_MAX >> (32 - below)) & (UINT32_MAX << (std::max(first, word * 32) % 32));
    }
    return mask;
  }

  std::array<uint32_t, kClusterPages / 32> words{};
};

// A later cluster of the file is cluster `slot` of its blob, and these pages were written there.
struct ClusterRecord {
  static constexpr RecordKind kKind = RecordKind::kCluster;
  uint32_t inode = 0;
  uint32_t cluster = 0;
  uint32_t slot = 0;
  // 1 if the cluster was copied from another place, which revokes no DataRecord.
  uint32_t moved = 0;
  PageMask written;
};
static_assert(sizeof(ClusterRecord) == 48);

// The pages become holes, and whole clusters among them give up their slots.
struct CutRecord {
  static constexpr RecordKind kKind = RecordKind::kCut;
  uint32_t inode = 0;
  uint32_t first_page = 0;
  uint32_t end_page = 0;
};
static_assert(sizeof(CutRecord) == 12);

// The tail is bytes of one page. A later record that writes, cuts or frees the page revokes it.
struct DataRecord {
  static constexpr RecordKind kKind = RecordKind::kData;
  uint32_t inode = 0;
  uint32_t page = 0;
  uint32_t offset_bytes = 0;
};
static_assert(sizeof(DataRecord) == 12);

}  // namespace evfs::fs
