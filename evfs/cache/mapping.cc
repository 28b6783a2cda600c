#include "evfs/cache/mapping.h"

#include <fcntl.h>
#include <isa-l/crc64.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "evfs/base/units.h"
#include "evfs/base/zeroes.h"

namespace evfs {
namespace {

uint64_t Checksum(std::span<const std::byte> bytes) {
  return crc64_ecma_refl(0, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

}  // namespace

Result<std::unique_ptr<Mapping>> Mapping::Create(uint64_t size_bytes) {
  UniqueFd fd(memfd_create("evfs-file", MFD_CLOEXEC));
  if (!fd.valid()) return Status(ENOMEM);
  auto mapping = std::make_unique<Mapping>(std::move(fd));
  TRY(mapping->Resize(size_bytes));
  return mapping;
}

uint64_t Mapping::memory_bytes() const {
  struct stat info = {};
  return fstat(fd(), &info) == 0 ? info.st_blocks * 512 : 0;
}

void Mapping::Forget(Range range) {
  checksums_.erase(
      checksums_.lower_bound(range.begin / kPageBytes),
      checksums_.upper_bound(std::min<uint64_t>((range.end - 1) / kPageBytes, UINT32_MAX)));
}

Status Mapping::Store(uint64_t offset_bytes, std::span<const std::byte> bytes) {
  for (const Range& part : followed_.Within({offset_bytes, offset_bytes + bytes.size()})) {
    Forget(part);
    const ssize_t stored =
        pwrite(fd(), bytes.data() + (part.begin - offset_bytes), part.size(), part.begin);
    if (stored != static_cast<ssize_t>(part.size())) return Status(ENOMEM);
  }
  return {};
}

Status Mapping::Fill(uint64_t offset_bytes, std::span<const std::byte> bytes) {
  // Zeroes need no memory. Whatever was passed on to the page is zero too.
  if (IsAllZero(bytes)) return {};
  TRY(Store(offset_bytes, bytes));
  Remember(offset_bytes / kPageBytes, bytes);
  return {};
}

Status Mapping::Resize(uint64_t size_bytes) {
  Forget({size_bytes, UINT64_MAX});
  return Status(ftruncate(fd(), size_bytes) == 0 ? 0 : ENOMEM);
}

Status Mapping::Punch(Range range) {
  Forget(range);
  const int mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
  return Status(fallocate(fd(), mode, range.begin, range.size()) == 0 ? 0 : ENOMEM);
}

Status Mapping::Load(uint64_t offset_bytes, std::span<std::byte> bytes) const {
  const ssize_t loaded = pread(fd(), bytes.data(), bytes.size(), offset_bytes);
  if (loaded < 0) return Status(EIO);
  std::ranges::fill(bytes.subspan(loaded), std::byte{0});
  return {};
}

uint64_t Mapping::NextData(uint64_t offset_bytes) const {
  const off_t found = lseek(fd(), offset_bytes, SEEK_DATA);
  if (found >= 0) return found;
  return errno == ENXIO ? UINT64_MAX : offset_bytes;
}

bool Mapping::Changed(uint32_t page, std::span<const std::byte> bytes) const {
  const auto found = checksums_.find(page);
  return found == checksums_.end() || found->second != Checksum(bytes);
}

void Mapping::Remember(uint32_t page, std::span<const std::byte> bytes) {
  checksums_[page] = Checksum(bytes);
}

}  // namespace evfs
