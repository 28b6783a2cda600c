#include "evfs/bdev/read_only_device.h"

#include <atomic>
#include <map>
#include <mutex>

#include "evfs/base/log.h"
#include "evfs/bdev/device_records.h"
#include "evfs/bdev/forwarding_device.h"
#include "evfs/bdev/io_buffers.h"

namespace evfs {
namespace {

class OverlayDevice final : public ForwardingDevice {
 public:
  using ForwardingDevice::ForwardingDevice;

  Task<Status> Claim() override { co_return Status(); }
  // The file lacks what is in memory.
  KernelFile kernel_file() const override { return {}; }
  std::string warning() const override { return device_->warning(); }

  Task<Status> Read(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    CO_TRY(co_await device_->Read(offset_bytes, buffers));
    const std::lock_guard held(mutex_);
    uint64_t number = offset_bytes / kPageBytes;
    ForEachPage(buffers, [&](std::span<std::byte, kPageBytes> page) {
      if (const auto own = pages_.find(number++); own != pages_.end())
        std::ranges::copy(own->second, page.begin());
    });
    co_return Status();
  }

  Task<Status> Write(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    if (!IsValidTransfer(offset_bytes, buffers, size_bytes())) co_return Status(EINVAL);
    const std::lock_guard held(mutex_);
    uint64_t number = offset_bytes / kPageBytes;
    ForEachPage(buffers, [&](std::span<std::byte, kPageBytes> page) {
      std::ranges::copy(page, pages_[number++].begin());
    });
    co_return Status();
  }

  Task<Status> Flush() override { co_return Status(); }

 private:
  std::mutex mutex_;
  std::map<uint64_t, std::array<std::byte, kPageBytes>> pages_;
};

class WatchedDevice final : public ForwardingDevice {
 public:
  using ForwardingDevice::ForwardingDevice;

  Task<Status> Connect() override {
    CO_TRY(co_await device_->Connect());
    if (!records_) {
      CO_TRY_ASSIGN(records_, co_await ReadRecords());
    }
    co_return Status();
  }

  bool evicted() const override { return evicted_; }

  Task<Status> Read(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    CO_TRY(co_await device_->Read(offset_bytes, buffers));
    CO_TRY_ASSIGN(const size_t records, co_await ReadRecords());
    if (records == records_) co_return Status();
    const Status failure =
        Fail(EIO, "another engine has begun to write the device; use the volume there");
    if (!evicted_.exchange(true)) LogLine(failure.message());
    co_return failure;
  }

 private:
  // Gives their hash. In a CRC, each record's own would cancel it out.
  Task<Result<size_t>> ReadRecords() {
    const PageBuffer pages((kRecordPagesEnd - kClaimPage) * kPageBytes);
    const iovec buffer = pages.as_iovec();
    if (size_bytes() < kRecordPagesEnd * kPageBytes) co_return size_t{0};
    CO_TRY(co_await device_->Read(kClaimPage * kPageBytes, std::span(&buffer, 1)));
    co_return std::hash<std::string_view>()({reinterpret_cast<char*>(pages.data()), pages.size()});
  }

  std::optional<size_t> records_;
  std::atomic<bool> evicted_ = false;
};

}  // namespace

std::unique_ptr<Device> MakeOverlayDevice(std::unique_ptr<Device> device) {
  return std::make_unique<OverlayDevice>(std::move(device));
}

std::unique_ptr<Device> MakeWatchedDevice(std::unique_ptr<Device> device) {
  return std::make_unique<WatchedDevice>(std::move(device));
}

}  // namespace evfs
