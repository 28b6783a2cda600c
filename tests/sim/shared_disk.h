// A simulated disk that several devices lead to, and that outlasts them.
#pragma once

#include <cstring>
#include <memory>
#include <optional>

#include "evfs/base/page_buffer.h"
#include "tests/sim/sim_device.h"

namespace evfs {

struct SharedDisk : SimDevice {
  using SimDevice::SimDevice;

  // Whether it has reservations, and the key that holds one.
  bool fences = false;
  uint64_t reserved_by = 0;
};

// One machine's way to the disk.
class DiskPath final : public Device {
 public:
  explicit DiskPath(SharedDisk& disk) : disk_(disk) {}

  // While it is stalled, requests wait on their way to the disk.
  void SetStalled(bool stalled) {
    stalled_ = stalled;
    moving_.WakeAll();
  }

  Task<Result<uint64_t>> Reserve(uint64_t key, uint64_t stale_key) override {
    while (stalled_) co_await moving_.Wait();
    key_ = key;
    if (disk_.reserved_by == 0 || disk_.reserved_by == stale_key) disk_.reserved_by = key;
    co_return disk_.fences ? disk_.reserved_by : key;
  }
  Task<> Unreserve(uint64_t key) override {
    if (disk_.reserved_by == key) disk_.reserved_by = 0;
    co_return;
  }

  uint64_t size_bytes() const override { return disk_.size_bytes(); }
  Task<Status> Read(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    while (stalled_) co_await moving_.Wait();
    co_return co_await disk_.Read(offset_bytes, buffers);
  }
  Task<Status> Write(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    while (stalled_) co_await moving_.Wait();
    if (disk_.fences && disk_.reserved_by != 0 && disk_.reserved_by != key_) co_return Status(EIO);
    co_return co_await disk_.Write(offset_bytes, buffers);
  }
  Task<Status> Flush() override { return disk_.Flush(); }
  bool Poll() override { return disk_.Poll(); }
  int wait_fd() const override { return -1; }
  size_t in_flight() const override { return disk_.in_flight(); }

 private:
  SharedDisk& disk_;
  uint64_t key_ = 0;
  bool stalled_ = false;
  WaitQueue moving_;
};

// A page that starts with a number.
inline Task<Status> WriteNumber(Device& device, uint64_t page, uint64_t number) {
  const PageBuffer bytes(kPageBytes);
  std::memcpy(bytes.data(), &number, sizeof(number));
  const iovec buffer = bytes.as_iovec();
  co_return co_await device.Write(page * kPageBytes, std::span(&buffer, 1));
}

inline uint64_t NumberAt(const SimImage& image, uint64_t page) {
  uint64_t number = 0;
  image.Read(page * kPageBytes, std::as_writable_bytes(std::span(&number, 1)));
  return number;
}

// Starts a task, whose outcome appears in what this gives.
using Outcome = std::shared_ptr<std::optional<Status>>;
inline Outcome Launch(Task<Status> task) {
  auto outcome = std::make_shared<std::optional<Status>>();
  Detach([](Task<Status> work, Outcome out) -> Task<> { *out = co_await work; }(std::move(task),
                                                                                outcome));
  return outcome;
}

}  // namespace evfs
