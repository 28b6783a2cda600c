#include "evfs/bdev/pmem_device.h"

#include <fcntl.h>
#include <libpmem.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>

#include "evfs/base/log.h"

namespace evfs {
namespace {

// A store into a hole on a full disk would be SIGBUS, not an error.
Status FillHoles(const DeviceName& name, const LockedFile& file) {
  struct stat about{};
  if (!file.is_image || fstat(file.fd.get(), &about) != 0 ||
      about.st_blocks * S_BLKSIZE >= about.st_size ||
      fallocate(file.fd.get(), 0, 0, about.st_size) == 0 || errno == EOPNOTSUPP) {
    return {};
  }
  const Status cause(errno);
  return Fail(cause.code(), "cannot allocate all of {}: {}; free some space on its file system",
              name.text, cause.message());
}

class PmemDevice final : public Device {
 public:
  explicit PmemDevice(std::unique_ptr<PmemMapping> mapping) : mapping_(std::move(mapping)) {}

  uint64_t size_bytes() const override { return mapping_->size_bytes(); }
  Task<Status> Remeasure() override { co_return mapping_->Remap(); }
  std::string_view interface() const override { return "pmem"; }
  KernelFile kernel_file() const override { return {mapping_->fd(), true}; }
  Task<Status> Read(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    return Transfer(IoDirection::kRead, offset_bytes, buffers);
  }
  Task<Status> Write(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    return Transfer(IoDirection::kWrite, offset_bytes, buffers);
  }
  Task<Status> Flush() override {
    ++traffic_->flushes;
    Status flushed = mapping_->Flush();
    traffic_->errors += !flushed.ok();
    co_return flushed;
  }

  bool Poll() override { return false; }
  int wait_fd() const override { return never_ready_.get(); }
  size_t in_flight() const override { return 0; }

 private:
  Task<Status> Transfer(IoDirection direction, uint64_t offset_bytes,
                        std::span<const iovec> buffers) {
    if (!IsValidTransfer(offset_bytes, buffers, size_bytes())) co_return Status(EINVAL);
    CountTransfer(direction, buffers, *traffic_);
    mapping_->Transfer(direction, offset_bytes, buffers);
    co_return Status();
  }

  std::unique_ptr<PmemMapping> mapping_;
  UniqueFd never_ready_ = NeverReadyFd();
};

}  // namespace

Result<std::unique_ptr<PmemMapping>> PmemMapping::Map(const DeviceName& name, LockedFile file) {
  if (file.size_bytes == 0) {
    return Fail(EMEDIUMTYPE, "{0} is empty; create a volume with 'evfs mkfs {0} --size 4G'",
                name.text);
  }
  auto mapping = std::make_unique<PmemMapping>(name, std::move(file));
  TRY(mapping->Remap());
  return mapping;
}

Status PmemMapping::Remap() {
  if (!file_.read_only) TRY(FillHoles(name_, file_));
  size_t size_bytes = file_.size_bytes;
  int is_pmem = 0;
  // libpmem maps only for writing.
  void* base = file_.read_only
                   ? mmap(nullptr, size_bytes, PROT_READ, MAP_SHARED, fd(), 0)
                   : pmem_map_file(name_.target.c_str(), 0, 0, 0, &size_bytes, &is_pmem);
  if (base == nullptr || base == MAP_FAILED) {
    const int code = errno != 0 ? errno : EIO;
    return Fail(code, "cannot map {}: {}; name a file or a DAX device", name_.text,
                file_.read_only ? Status(code).message() : pmem_errormsg());
  }
  if (mappings_.empty()) is_pmem_ = is_pmem != 0;
  base_ = mappings_.emplace_back(static_cast<std::byte*>(base), size_bytes).data();
  size_bytes_ = RoundDown(size_bytes, kPageBytes);
  return {};
}

PmemMapping::~PmemMapping() {
  for (const std::span<std::byte> bytes : mappings_) pmem_unmap(bytes.data(), bytes.size());
}

void PmemMapping::Transfer(IoDirection direction, uint64_t offset_bytes,
                           std::span<const iovec> buffers) {
  for (const iovec& buffer : buffers) {
    std::byte* start = base_ + offset_bytes;
    if (direction == IoDirection::kRead) {
      std::memcpy(buffer.iov_base, start, buffer.iov_len);
    } else if (is_pmem_) {
      pmem_memcpy(start, buffer.iov_base, buffer.iov_len,
                  PMEM_F_MEM_NONTEMPORAL | PMEM_F_MEM_NODRAIN);
    } else {
      std::memcpy(start, buffer.iov_base, buffer.iov_len);
    }
    offset_bytes += buffer.iov_len;
  }
  if (direction == IoDirection::kRead) return;
  if (!is_pmem_) dirty_ = true;
  // A fence orders only its own thread's stores, and it is the first poller that flushes.
  if (is_pmem_ && ThisPoller() != kFirstPoller) pmem_drain();
}

Status PmemMapping::Flush() {
  if (is_pmem_) {
    pmem_drain();
    return {};
  }
  if (dirty_.exchange(false) && pmem_msync(base_, size_bytes_) != 0) {
    dirty_ = true;
    return Status(errno);
  }
  return {};
}

Result<std::unique_ptr<Device>> MakePmemDevice(const DeviceName& name, LockedFile file) {
  TRY_ASSIGN(std::unique_ptr<PmemMapping> mapping, PmemMapping::Map(name, std::move(file)));
  return std::make_unique<PmemDevice>(std::move(mapping));
}

}  // namespace evfs
