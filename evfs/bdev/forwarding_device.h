#pragma once

#include <memory>

#include "evfs/bdev/device.h"

namespace evfs {

// Passes all on to another device, for those that change a part of what it does.
class ForwardingDevice : public Device {
 public:
  explicit ForwardingDevice(std::unique_ptr<Device> device) : device_(std::move(device)) {}

  Task<Status> Connect() override { return device_->Connect(); }
  Task<Status> Claim() override { return device_->Claim(); }
  Task<> Release() override { return device_->Release(); }
  Task<Status> OpenChannel() override { return device_->OpenChannel(); }
  void CloseChannel() override { device_->CloseChannel(); }
  std::string_view interface() const override { return device_->interface(); }
  bool evicted() const override { return device_->evicted(); }
  bool keeps_records() const override { return device_->keeps_records(); }
  KernelFile kernel_file() const override { return device_->kernel_file(); }
  int64_t lease_end_ns() const override { return device_->lease_end_ns(); }

  uint64_t size_bytes() const override { return device_->size_bytes(); }
  Task<Status> Remeasure() override { return device_->Remeasure(); }
  Task<Status> Read(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    return device_->Read(offset_bytes, buffers);
  }
  Task<Status> Write(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    return device_->Write(offset_bytes, buffers);
  }
  Task<Status> Flush() override { return device_->Flush(); }
  void SetMayWait(bool may_wait) override { device_->SetMayWait(may_wait); }

  bool pins_memory() const override { return device_->pins_memory(); }
  void RegisterMemory(std::span<std::byte> bytes) override { device_->RegisterMemory(bytes); }
  void UnregisterMemory(std::span<std::byte> bytes) override { device_->UnregisterMemory(bytes); }
  uint64_t bounced_bytes() const override { return device_->bounced_bytes(); }
  bool Poll() override { return device_->Poll(); }
  int wait_fd() const override { return device_->wait_fd(); }
  size_t in_flight() const override { return device_->in_flight(); }
  DeviceTraffic traffic() const override { return device_->traffic(); }

 protected:
  const std::unique_ptr<Device> device_;
};

}  // namespace evfs
