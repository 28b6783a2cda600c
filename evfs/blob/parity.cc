#include "evfs/blob/parity.h"

#include <array>
#include <bit>

#include "evfs/base/zeroes.h"

namespace evfs::blobstore {
namespace {

// A blob's pages have zeroes there.
constexpr size_t kMembersOffset = 12;

}  // namespace

ParityGroup::Members ParityGroup::Add(const MetadataImage& image, Page sum) const {
  Members members;
  std::array<std::byte, kPageBytes> page;
  for (uint32_t number = first(); number < end(); ++number) {
    if (!image.Has(number)) continue;
    image.Get(number, page);
    const uint32_t bit = 1U << (number - first());
    if (IsSealed(page)) {
      XorInto(sum, page);
      members.sealed |= bit;
    } else if (!IsParity(page)) {
      members.garbled |= bit;
    }
  }
  return members;
}

bool ParityGroup::UpdateParity(MetadataImage& image) const {
  std::array<std::byte, kPageBytes> page;
  image.Get(parity_page(), page);
  if (IsSealed(page)) return false;
  page = {};
  const Members members = Add(image, page);
  if (members.sealed == 0 && !image.Has(parity_page())) return false;
  StoreAt(page, kMembersOffset, members.sealed);
  StoreAt(page, kCrcOffset, ~PageCrc(page));
  return image.Put(parity_page(), page);
}

std::optional<uint32_t> ParityGroup::Rebuild(const MetadataImage& image, Page rebuilt) const {
  image.Get(parity_page(), rebuilt);
  if (!IsParity(rebuilt)) return std::nullopt;
  const auto expected = LoadAt<uint32_t>(rebuilt, kMembersOffset);
  const Members found = Add(image, rebuilt);
  const uint32_t bad = (expected ^ found.sealed) | found.garbled;
  const uint32_t number = first() + std::countr_zero(bad);
  if (!std::has_single_bit(bad) || (bad & found.sealed) != 0 || number >= end())
    return std::nullopt;
  StoreAt(rebuilt, kMembersOffset, uint32_t{0});
  Seal(rebuilt);
  if ((bad & expected) == 0) std::ranges::fill(rebuilt, std::byte{0});
  return number;
}

}  // namespace evfs::blobstore
