#include "evfs/bdev/spdk_device.h"

#include <algorithm>

#include "evfs/base/log.h"
#include "evfs/bdev/pcie_access.h"
#include "evfs/bdev/spdk_bdev.h"
#include "evfs/bdev/spdk_config.h"
#include "evfs/bdev/spdk_log.h"
#include "evfs/bdev/spdk_nvme.h"
#include "evfs/bdev/spdk_raid.h"
#include "evfs/bdev/spdk_reservation.h"

namespace evfs::spdk {
namespace {

class SpdkDevice final : public Device {
 public:
  SpdkDevice(DeviceName name, std::shared_ptr<const Config> config, const DeviceOptions& options)
      : name_(std::move(name)),
        config_(std::move(config)),
        cache_is_safe_(options.cache_is_safe || options.read_only) {
    shared_.read_only = options.read_only;
    shared_.needs_dma = !config_->needs.pci_addresses.empty();
    *bdevs_ = std::make_unique<Bdev>(shared_);
  }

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

  Task<Status> OpenChannel() override {
    *bdevs_ = std::make_unique<Bdev>(shared_);
    return bdev().Open(bdev_name_);
  }
  void CloseChannel() override { bdevs_->reset(); }

  uint64_t size_bytes() const override { return bdev().size_bytes(); }
  Task<Status> Remeasure() override { co_return bdev().Remeasure(); }
  Task<Status> Read(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    CountTransfer(IoDirection::kRead, buffers, *traffic_);
    return bdev().Transfer(IoDirection::kRead, offset_bytes, buffers);
  }
  Task<Status> Write(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    CountTransfer(IoDirection::kWrite, buffers, *traffic_);
    return bdev().Transfer(IoDirection::kWrite, offset_bytes, buffers);
  }

  Task<Status> Flush() override {
    ++traffic_->flushes;
    const uint64_t covered = shared_.writes_finished;
    if (bdev().can_flush() && !writes_in_doubt_) CO_TRY(co_await bdev().Flush());
    if (writes_in_doubt_) {
      co_return Fail(EIO, "the link to the target broke before a flush; restart the engine");
    }
    writes_flushed_ = std::max(writes_flushed_, covered);
    co_return Status();
  }

  Task<Result<uint64_t>> Reserve(uint64_t key, uint64_t stale_key) override {
    if (!reservable_) return Device::Reserve(key, stale_key);
    return ReserveNamespace(bdev(), key, stale_key);
  }
  Task<> Unreserve(uint64_t key) override {
    if (reservable_) co_await UnreserveNamespace(bdev(), key);
  }

  // Only through an IOMMU.
  bool pins_memory() const override {
    return !config_->needs.pci_addresses.empty() && !config_->needs.huge_pages;
  }
  void RegisterMemory(std::span<std::byte> bytes) override {
    if (pins_memory() && bdev().is_open()) shared_.dma.Add(bytes);
  }
  void UnregisterMemory(std::span<std::byte> bytes) override { shared_.dma.Remove(bytes); }
  std::string_view interface() const override { return "spdk"; }
  DeviceTraffic traffic() const override {
    DeviceTraffic traffic = *traffic_;
    traffic.errors = *bdevs_ ? bdev().errors() : 0;
    return traffic;
  }
  uint64_t bounced_bytes() const override { return *bdevs_ ? bdev().bounced_bytes() : 0; }

  // SPDK's own pollers do the work, between ours, and nothing announces it.
  bool Poll() override {
    if (!*bdevs_) return false;
    // A target that comes back may have lost its cache, and would still acknowledge a flush.
    if (ThisPoller() == kFirstPoller && remote_ && shared_.writes_finished > writes_flushed_ &&
        bdev().is_open() && IsLinkDown(bdev().get())) {
      writes_in_doubt_ = true;
    }
    bdev().Poll();
    return in_flight() > 0;
  }
  int wait_fd() const override { return never_ready_.get(); }
  size_t in_flight() const override {
    return *bdevs_ ? bdev().in_flight() + (connecting_ ? 1 : 0) : 0;
  }

 private:
  Bdev& bdev() const { return **bdevs_; }

  Task<Status> Open() {
    bdev_name_ = name_.target;
    if (name_.kind != DeviceKind::kBdev) {
      CO_TRY_ASSIGN(bdev_name_, co_await AttachNvme(name_));
    }
    CO_TRY(co_await bdev().Open(bdev_name_));
    CO_TRY(RefuseRedundantArrays());
    remote_ = MayBeRemote(bdev().get());
    reservable_ = IsReservable(bdev());
    if (!cache_is_safe_ && (!bdev().can_flush() || NvmeDropsFlushes())) {
      co_return Fail(ENOTSUP,
                     "the bdev cannot flush, so a power cut could destroy the volume; {}, or set "
                     "EVFS_DEVICE_CACHE_SAFE=1 if its cache survives one",
                     bdev().can_flush() ? "set enable_flush in bdev_nvme_set_options"
                                        : "use one that can, such as aio");
    }
    co_return Status();
  }

  const DeviceName name_;
  const std::shared_ptr<const Config> config_;
  const bool cache_is_safe_;
  UniqueFd never_ready_ = NeverReadyFd();

  std::string bdev_name_;
  Bdev::Shared shared_{write_allowed_};
  PerPoller<std::unique_ptr<Bdev>> bdevs_;
  bool connecting_ = false;
  std::optional<Status> connected_;

  // Whether the bdev may lie on an NVMe target.
  bool remote_ = false;
  bool reservable_ = false;
  uint64_t writes_flushed_ = 0;
  bool writes_in_doubt_ = false;
};

}  // namespace

Result<SpdkDevices> MakeSpdkDevices(const DeviceName& name, const DeviceOptions& options) {
  Config config;
  if (name.kind == DeviceKind::kBdev) {
    TRY_ASSIGN(config, ReadConfig(name, options.spdk_conf, options.read_only));
  } else if (name.kind == DeviceKind::kNvmePcie) {
    TRY_ASSIGN(const PcieAccess access, InspectPcieDrive(name));
    config.needs.pci_addresses = {name.target};
    config.needs.huge_pages = !access.iommu;
  }
  TRY(SetReactorNeeds(config.needs));
  if (config.mirror_members.empty()) config.mirror_members = {name.target};
  const auto shared = std::make_shared<const Config>(std::move(config));
  SpdkDevices made;
  if (!shared->files.empty()) {
    made.lock_id = shared->files[0].LockId();
  } else if (!shared->needs.pci_addresses.empty() && !shared->needs.huge_pages) {
    made.lock_id = std::hash<std::string>()(shared->needs.pci_addresses[0]);
  }
  for (const std::string& target : shared->mirror_members) {
    DeviceName own = name;
    own.target = target;
    made.members.push_back({target, std::make_unique<SpdkDevice>(std::move(own), shared, options)});
  }
  return made;
}

}  // namespace evfs::spdk
