#include "evfs/base/region.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "evfs/base/log.h"
#include "evfs/base/units.h"

namespace evfs {

namespace {

// The kernel aligns shared memory to huge pages only if it is set to use them unasked.
void* MapAligned(int fd, uint64_t bytes) {
  bytes = RoundUp(bytes, kPageBytes);
  void* room = mmap(nullptr, bytes + kHugePageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return room;
  const uint64_t before = -reinterpret_cast<uintptr_t>(room) % kHugePageBytes;
  std::byte* const start = static_cast<std::byte*>(room) + before;
  if (before != 0) munmap(room, before);
  munmap(start + bytes, kHugePageBytes - before);
  void* base = mmap(start, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0);
  if (base == MAP_FAILED) munmap(start, bytes);
  return base;
}

}  // namespace

Result<Region> Region::Create(const char* name, uint64_t bytes, Others others) {
  const auto failure = [&] {
    return Fail(errno, "cannot make {} bytes of shared memory: {}; check 'ulimit -a'", bytes,
                Status(errno).message());
  };
  UniqueFd fd(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!fd.valid() || ftruncate(fd.get(), static_cast<off_t>(bytes)) != 0) return failure();
  void* base = MapAligned(fd.get(), bytes);
  if (base == MAP_FAILED) return failure();
  Region region(std::move(fd), base, bytes);
  // A core dump would touch, and so allocate, every page.
  madvise(base, bytes, MADV_DONTDUMP);

  int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
  UniqueFd read_only;
  if (others == Others::kRead) {
    read_only =
        UniqueFd(open(fmt::format("/proc/self/fd/{}", region.fd()).c_str(), O_RDONLY | O_CLOEXEC));
    // That seal also keeps this process from freeing pages, so it serves only without /proc.
    if (!read_only.valid()) seals |= F_SEAL_FUTURE_WRITE;
  }
  if (fcntl(region.fd(), F_ADD_SEALS, seals) != 0) return failure();
  if (read_only.valid()) region.fd_ = std::move(read_only);
  return region;
}

Region::~Region() {
  if (base_ != nullptr) munmap(base_, bytes_);
}

}  // namespace evfs
