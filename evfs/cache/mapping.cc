#include "evfs/cache/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "evfs/base/units.h"
#include "evfs/base/zeroes.h"

namespace evfs {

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
  hashes_.erase(hashes_.lower_bound(range.begin / kPageBytes),
                hashes_.upper_bound(std::min<uint64_t>((range.end - 1) / kPageBytes, UINT32_MAX)));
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
  // Programs can store past the end in the last page, and that must not become content.
  const Range tail{size_bytes_, RoundUp(size_bytes_, kPageBytes)};
  if (size_bytes > size_bytes_ && tail.size() != 0 && !writable_.Within(tail).empty()) {
    TRY(Punch(tail));
  }
  Forget({size_bytes, UINT64_MAX});
  if (ftruncate(fd(), size_bytes) != 0) return Status(ENOMEM);
  size_bytes_ = size_bytes;
  return {};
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

std::optional<bool> Mapping::Changed(uint32_t page, std::span<const std::byte> bytes) const {
  const auto found = hashes_.find(page);
  if (found == hashes_.end()) return std::nullopt;
  return found->second != HashPage(bytes);
}

void Mapping::Remember(uint32_t page, std::span<const std::byte> bytes) {
  hashes_[page] = HashPage(bytes);
}

}  // namespace evfs
