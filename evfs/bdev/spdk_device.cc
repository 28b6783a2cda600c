#include "evfs/bdev/spdk_device.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>

#include "evfs/base/log.h"
#include "evfs/base/page_buffer.h"
#include "evfs/base/zeroes.h"
#include "evfs/bdev/pcie_access.h"
#include "evfs/bdev/spdk_bdev.h"
#include "evfs/bdev/spdk_config.h"
#include "evfs/bdev/spdk_log.h"
#include "evfs/bdev/spdk_nvme.h"

namespace evfs::spdk {
namespace {

// A device with no file to lock is held by the name of an abstract socket, which nobody listens on
// and which goes with the process. That keeps out all users of this machine, but not other
// machines.
Result<UniqueFd> HoldName(const DeviceName& name, const std::string& identity) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  fmt::format_to(&address.sun_path[1], "evfs-device-{:016x}", std::hash<std::string>()(identity));
  UniqueFd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (fd.valid() && bind(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0) {
    return fd;
  }
  return errno == EADDRINUSE ? InUse(name.text) : Status(errno);
}

class SpdkDevice final : public Device {
 public:
  SpdkDevice(DeviceName name, Config config, bool cache_is_safe, bool must_be_blank)
      : name_(std::move(name)),
        config_(std::move(config)),
        cache_is_safe_(cache_is_safe),
        must_be_blank_(must_be_blank) {}

  Task<Status> Connect() override {
    if (!InReactor()) {
      co_return Fail(ENOTSUP, "only the spdk driver can use this device; set EVFS_DRIVER=spdk");
    }
    if (!connected_) {
      connecting_ = true;
      TakeLoggedError();
      Status status = co_await Open();
      connecting_ = false;
      ForwardLoggedErrors(status.ok());
      connected_ = std::move(status);
    }
    co_return *connected_;
  }

  uint64_t size_bytes() const override { return bdev_.size_bytes(); }
  Task<Status> Read(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    CountTransfer(IoDirection::kRead, buffers, traffic_);
    return bdev_.Transfer(IoDirection::kRead, offset_bytes, buffers);
  }
  Task<Status> Write(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    CountTransfer(IoDirection::kWrite, buffers, traffic_);
    return bdev_.Transfer(IoDirection::kWrite, offset_bytes, buffers);
  }

  Task<Status> Flush() override {
    ++traffic_.flushes;
    const uint64_t covered = bdev_.writes_finished();
    if (bdev_.can_flush() && !writes_in_doubt_) CO_TRY(co_await bdev_.Flush());
    if (writes_in_doubt_) {
      co_return Fail(EIO, "the link to the target broke before a flush; restart the engine");
    }
    writes_flushed_ = std::max(writes_flushed_, covered);
    co_return Status();
  }

  void RegisterMemory(std::span<std::byte> bytes) override {
    const bool has_iommu = !config_.needs.pci_addresses.empty() && !config_.needs.huge_pages;
    if (has_iommu && bdev_.is_open()) bdev_.dma().Add(bytes);
  }
  void UnregisterMemory(std::span<std::byte> bytes) override { bdev_.dma().Remove(bytes); }
  uint64_t bounced_bytes() const override { return bdev_.bounced_bytes(); }

  // SPDK's own pollers do the work, between ours, and nothing announces it.
  bool Poll() override {
    // A target that comes back may have lost its cache, and would still acknowledge a flush.
    if (target_ != nullptr && bdev_.writes_finished() > writes_flushed_ && bdev_.is_open() &&
        IsLinkDown(target_)) {
      writes_in_doubt_ = true;
    }
    return in_flight() > 0;
  }
  int wait_fd() const override { return never_ready_.get(); }
  size_t in_flight() const override { return bdev_.in_flight() + (connecting_ ? 1 : 0); }

 private:
  Task<Status> Open() {
    std::string bdev_name = name_.target;
    if (name_.kind != DeviceKind::kBdev) {
      CO_TRY_ASSIGN(NvmeNamespace attached, co_await AttachNvme(name_));
      bdev_name = std::move(attached.bdev_name);
      if (name_.kind == DeviceKind::kNvmeTcp) target_ = attached.controller;
    }
    CO_TRY(co_await bdev_.Open(std::move(bdev_name), !config_.needs.pci_addresses.empty()));

    // Some bdevs make up a new UUID at each start, so the name is held too.
    CO_TRY_ASSIGN(held_name_, HoldName(name_, config_.needs.config_path + name_.text));
    if (!bdev_.uuid().empty()) {
      CO_TRY_ASSIGN(held_uuid_, HoldName(name_, bdev_.uuid()));
    }
    if (!cache_is_safe_ && (!bdev_.can_flush() || NvmeDropsFlushes())) {
      co_return Fail(ENOTSUP,
                     "the bdev cannot flush, so a power cut could destroy the volume; {}, or set "
                     "EVFS_DEVICE_CACHE_SAFE=1 if its cache survives one",
                     bdev_.can_flush() ? "set enable_flush in bdev_nvme_set_options"
                                       : "use one that can, such as aio");
    }
    if (must_be_blank_) CO_TRY(co_await CheckIsBlank());
    co_return Status();
  }

  Task<Status> CheckIsBlank() {
    const PageBuffer zone(std::min(kSignatureZoneBytes, size_bytes()));
    const iovec buffer = zone.as_iovec();
    for (const uint64_t offset_bytes : {uint64_t{0}, size_bytes() - zone.size()}) {
      CO_TRY(co_await Read(offset_bytes, std::span(&buffer, 1)));
      if (!IsAllZero(zone.bytes())) co_return HoldsData("the device");
    }
    co_return Status();
  }

  const DeviceName name_;
  const Config config_;
  const bool cache_is_safe_;
  const bool must_be_blank_;
  UniqueFd never_ready_ = NeverReadyFd();
  UniqueFd held_name_;
  UniqueFd held_uuid_;

  Bdev bdev_;
  bool connecting_ = false;
  std::optional<Status> connected_;

  // Of an NVMe/TCP device.
  spdk_nvme_ctrlr* target_ = nullptr;
  uint64_t writes_flushed_ = 0;
  bool writes_in_doubt_ = false;
};

}  // namespace

Result<std::unique_ptr<Device>> MakeSpdkDevice(const DeviceName& name, const DeviceOptions& options,
                                               bool must_be_blank) {
  Config config;
  if (name.kind == DeviceKind::kBdev) {
    TRY_ASSIGN(config, ReadConfig(name, options.spdk_conf));
  } else if (name.kind == DeviceKind::kNvmePcie) {
    TRY_ASSIGN(const PcieAccess access, InspectPcieDrive(name));
    config.needs.pci_addresses = {name.target};
    config.needs.huge_pages = !access.iommu;
  }
  TRY(SetReactorNeeds(config.needs));
  return std::make_unique<SpdkDevice>(name, std::move(config), options.cache_is_safe,
                                      must_be_blank);
}

}  // namespace evfs::spdk
