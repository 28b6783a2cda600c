#include "evfs/blob/blob_pages.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "evfs/base/log.h"
#include "evfs/base/zeroes.h"
#include "evfs/bdev/io_buffers.h"

namespace evfs::blobstore {
namespace {

constexpr size_t kSequenceOffset = 8;
constexpr size_t kDescriptorsOffset = 16;
constexpr size_t kNextOffset = 4088;
constexpr size_t kDescriptorsBytes = kNextOffset - kDescriptorsOffset;

enum class DescriptorType : uint8_t { kRuns = 1, kXattr = 2, kFlags = 3 };

struct [[gnu::packed]] DescriptorHeader {
  DescriptorType type;
  uint32_t payload_bytes;
};
static_assert(sizeof(DescriptorHeader) == 5 && sizeof(ClusterRun) == 8);

// Thick, writable, with run-length extents, and with clusters that are not cleared when freed.
constexpr std::array<uint64_t, 3> kFlags = {0, 0, 1};

constexpr std::string_view kLabelName = kLabelXattr;
// The lengths of name and value, then the name.
constexpr size_t kLabelOffset = 2 * sizeof(uint16_t) + kLabelName.size();

constexpr size_t RunsThatFit(size_t room_bytes) {
  return (room_bytes - sizeof(DescriptorHeader)) / sizeof(ClusterRun);
}

// Writes a descriptor's header at the start of `room`, steps past it and returns its payload.
std::span<std::byte> AddDescriptor(std::span<std::byte>& room, DescriptorType type, size_t bytes) {
  StoreAt(room, 0, DescriptorHeader{type, static_cast<uint32_t>(bytes)});
  const std::span<std::byte> payload = room.subspan(sizeof(DescriptorHeader), bytes);
  room = room.subspan(sizeof(DescriptorHeader) + bytes);
  return payload;
}

// Returns the payload of the descriptor that starts `rest` and steps past it. Returns nothing if
// that is not a whole descriptor of `type`.
std::span<const std::byte> TakeDescriptor(std::span<const std::byte>& rest, DescriptorType type) {
  if (rest.size() < sizeof(DescriptorHeader)) return {};
  const auto header = LoadAt<DescriptorHeader>(rest, 0);
  const size_t bytes = header.payload_bytes;
  if (header.type != type || bytes == 0 || bytes > rest.size() - sizeof(header)) return {};
  const std::span<const std::byte> payload = rest.subspan(sizeof(header), bytes);
  rest = rest.subspan(sizeof(header) + bytes);
  return payload;
}

void EncodeLabel(std::string_view label, std::span<std::byte> payload) {
  StoreAt(payload, 0, static_cast<uint16_t>(kLabelName.size()));
  StoreAt(payload, sizeof(uint16_t), static_cast<uint16_t>(label.size()));
  std::ranges::copy(std::as_bytes(std::span(kLabelName)), &payload[2 * sizeof(uint16_t)]);
  std::ranges::copy(std::as_bytes(std::span(label)), &payload[kLabelOffset]);
}

Result<std::string> DecodeLabel(std::span<const std::byte> payload) {
  if (payload.size() > kLabelOffset && payload.size() <= kLabelOffset + kMaxLabelBytes) {
    std::string label(reinterpret_cast<const char*>(&payload[kLabelOffset]),
                      payload.size() - kLabelOffset);
    std::array<std::byte, kLabelOffset + kMaxLabelBytes> expected;
    EncodeLabel(label, expected);
    if (std::memcmp(expected.data(), payload.data(), kLabelOffset) == 0) return label;
  }
  return Fail(EUCLEAN, "has no valid label");
}

}  // namespace

uint64_t BlobRecord::clusters() const {
  uint64_t total = 0;
  for (const ClusterRun& run : runs) total += run.count;
  return total;
}

PageLinks DecodeLinks(ConstPage page) {
  return {LoadAt<BlobId>(page, 0), LoadAt<uint32_t>(page, kSequenceOffset),
          LoadAt<uint32_t>(page, kNextOffset)};
}

size_t ChainPagesNeeded(const BlobRecord& blob) {
  const size_t in_root = RunsThatFit(kDescriptorsBytes - 2 * sizeof(DescriptorHeader) -
                                     sizeof(kFlags) - kLabelOffset - blob.label.size());
  return DivideUp(std::max(blob.runs.size(), in_root) - in_root, RunsThatFit(kDescriptorsBytes));
}

PageBuffer EncodeBlobPages(const BlobRecord& blob) {
  PageBuffer pages((1 + blob.chain.size()) * kPageBytes);
  std::span<const ClusterRun> runs = blob.runs;
  for (uint32_t sequence = 0; sequence <= blob.chain.size(); ++sequence) {
    const Page page = PageOf(pages, sequence);
    std::span<std::byte> room = page.subspan(kDescriptorsOffset, kDescriptorsBytes);
    if (sequence == 0) {
      StoreAt(AddDescriptor(room, DescriptorType::kFlags, sizeof(kFlags)), 0, kFlags);
      EncodeLabel(blob.label,
                  AddDescriptor(room, DescriptorType::kXattr, kLabelOffset + blob.label.size()));
    }
    if (const size_t count = std::min(runs.size(), RunsThatFit(room.size())); count > 0) {
      const std::span<const std::byte> bytes = std::as_bytes(runs.first(count));
      std::ranges::copy(bytes, AddDescriptor(room, DescriptorType::kRuns, bytes.size()).begin());
      runs = runs.subspan(count);
    }
    StoreAt(page, 0, blob.id);
    StoreAt(page, kSequenceOffset, sequence);
    StoreAt(page, kNextOffset, sequence < blob.chain.size() ? blob.chain[sequence] : kNoPage);
    Seal(page);
  }
  EVFS_CHECK(runs.empty());
  return pages;
}

Status DecodeBlobPage(ConstPage page, BlobRecord& blob) {
  std::span<const std::byte> rest = page.subspan(kDescriptorsOffset, kDescriptorsBytes);
  if (DecodeLinks(page).sequence == 0) {
    if (!std::ranges::equal(TakeDescriptor(rest, DescriptorType::kFlags),
                            std::as_bytes(std::span(kFlags)))) {
      return Fail(EUCLEAN, "has flags that EvFS does not use");
    }
    TRY_ASSIGN(blob.label, DecodeLabel(TakeDescriptor(rest, DescriptorType::kXattr)));
  }
  const std::span<const std::byte> runs = TakeDescriptor(rest, DescriptorType::kRuns);
  if (runs.size() % sizeof(ClusterRun) != 0 || !IsAllZero(rest)) {
    return Fail(EUCLEAN, "has a descriptor of a bad type or length");
  }
  for (size_t at = 0; at < runs.size(); at += sizeof(ClusterRun)) {
    blob.runs.push_back(LoadAt<ClusterRun>(runs, at));
  }
  return {};
}

}  // namespace evfs::blobstore
