#include "evfs/blob/metadata_image.h"

#include <algorithm>

#include "evfs/base/zeroes.h"
#include "evfs/bdev/io_buffers.h"

namespace evfs::blobstore {
namespace {

constexpr size_t kTailOffset = kPageBytes - sizeof(uint64_t);

}  // namespace

void MetadataImage::Get(uint32_t number, Page page) const {
  std::memset(page.data(), 0, page.size());
  const auto found = pages_.find(number);
  if (found == pages_.end()) return;
  std::ranges::copy(found->second.head, page.begin());
  StoreAt(page, kTailOffset, found->second.tail);
}

bool MetadataImage::Put(uint32_t number, ConstPage page) {
  if (IsAllZero(page)) return pages_.erase(number) > 0;
  size_t head_bytes = kTailOffset;
  while (head_bytes > 0 && LoadAt<uint64_t>(page, head_bytes - sizeof(uint64_t)) == 0) {
    head_bytes -= sizeof(uint64_t);
  }
  PackedPage packed{{page.data(), page.data() + head_bytes}, LoadAt<uint64_t>(page, kTailOffset)};
  PackedPage& kept = pages_[number];
  if (kept == packed) return false;
  kept = std::move(packed);
  return true;
}

std::vector<uint32_t> MetadataImage::PagesFrom(uint32_t first) const {
  std::vector<uint32_t> numbers;
  for (auto at = pages_.lower_bound(first); at != pages_.end(); ++at) numbers.push_back(at->first);
  return numbers;
}

}  // namespace evfs::blobstore
