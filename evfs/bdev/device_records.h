// The pages in which a device's own state is kept, apart from the volume on it. They are where
// Blobstore would save its masks, which EvFS keeps in memory. See docs/blobstore.md.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <span>

#include "evfs/base/crc32c.h"
#include "evfs/base/page_buffer.h"
#include "evfs/bdev/device.h"

namespace evfs {

inline constexpr uint32_t kClaimPage = 1;
inline constexpr uint32_t kMirrorPage = 2;
inline constexpr uint32_t kContenderPage = 3;
inline constexpr uint32_t kRecordPagesEnd = 4;

// A record starts with 8 bytes that name its kind, and is followed by its CRC-32C.
template <typename Record>
void SealRecord(const Record& record, std::byte* out) {
  const uint32_t crc = Crc32c(std::as_bytes(std::span(&record, 1)));
  std::memcpy(out, &record, sizeof(record));
  std::memcpy(out + sizeof(record), &crc, sizeof(crc));
}

template <typename Record>
std::optional<Record> UnsealRecord(const std::byte* bytes) {
  Record record;
  uint32_t crc = 0;
  std::memcpy(&record, bytes, sizeof(record));
  std::memcpy(&crc, bytes + sizeof(record), sizeof(crc));
  if (record.magic != Record().magic || crc != Crc32c({bytes, sizeof(record)})) return std::nullopt;
  return record;
}

// Blank if the device is too small to have it.
inline Task<Result<PageBuffer>> ReadDevicePage(Device& device, uint32_t page) {
  PageBuffer bytes(kPageBytes);
  const iovec buffer = bytes.as_iovec();
  if (device.size_bytes() > page * kPageBytes) {
    CO_TRY(co_await device.Read(page * kPageBytes, std::span(&buffer, 1)));
  }
  co_return bytes;
}

inline Task<Status> WriteDevicePage(Device& device, uint32_t page, const PageBuffer& bytes) {
  const iovec buffer = bytes.as_iovec();
  co_return co_await device.Write(page * kPageBytes, std::span(&buffer, 1));
}

}  // namespace evfs
