// What all of Blobstore's checksummed pages share.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "evfs/base/crc32c.h"
#include "evfs/base/page_buffer.h"
#include "evfs/base/units.h"

namespace evfs::blobstore {

static_assert(std::endian::native == std::endian::little, "Blobstore is stored in host order");

using Page = std::span<std::byte, kPageBytes>;
using ConstPage = std::span<const std::byte, kPageBytes>;

inline constexpr size_t kCrcOffset = kPageBytes - sizeof(uint32_t);

inline Page PageOf(const PageBuffer& buffer, size_t index = 0) {
  return buffer.bytes().subspan(index * kPageBytes).first<kPageBytes>();
}

// Fields are unaligned. The caller has checked that they lie within `bytes`.
template <typename T>
T LoadAt(std::span<const std::byte> bytes, size_t offset) {
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof(T));
  return value;
}

template <typename T>
void StoreAt(std::span<std::byte> bytes, size_t offset, const T& value) {
  std::memcpy(bytes.data() + offset, &value, sizeof(T));
}

inline uint32_t PageCrc(ConstPage page) { return Crc32c(page.first<kCrcOffset>()); }
inline void Seal(Page page) { StoreAt(page, kCrcOffset, PageCrc(page)); }
inline bool IsSealed(ConstPage page) { return LoadAt<uint32_t>(page, kCrcOffset) == PageCrc(page); }
// A page of parity has the opposite checksum, so Blobstore takes it for a free one.
inline bool IsParity(ConstPage page) {
  return LoadAt<uint32_t>(page, kCrcOffset) == ~PageCrc(page);
}

}  // namespace evfs::blobstore
