#include "evfs/bdev/lone_device.h"

#include "evfs/base/log.h"
#include "evfs/base/sync.h"
#include "evfs/base/zeroes.h"
#include "evfs/bdev/device_records.h"
#include "evfs/bdev/forwarding_device.h"
#include "evfs/bdev/mirror_label.h"

namespace evfs {
namespace {

class LoneDevice final : public ForwardingDevice {
 public:
  LoneDevice(std::unique_ptr<Device> device, bool formatting)
      : ForwardingDevice(std::move(device)), formatting_(formatting) {}

  Task<Status> Connect() override {
    CO_TRY(co_await device_->Connect());
    if (formatting_) co_return Status();
    // The volume's own pages are the ones to say whether the device can be read.
    const Result<PageBuffer> page = co_await ReadDevicePage(*device_, kMirrorPage);
    const auto label = page.ok() ? MirrorLabel::Decode(*page) : std::nullopt;
    if (!label || label->state != MirrorLabel::kPartial) co_return Status();
    co_return Fail(
        ENOTUNIQ,
        "it is a mirror's member that was being rebuilt; use the mirror, or another member");
  }

  Task<Status> Write(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    if (*known_marked_) return device_->Write(offset_bytes, buffers);
    return MarkAndWrite(offset_bytes, buffers);
  }
  bool writes_durably() const override { return *known_marked_ && device_->writes_durably(); }
  Task<Status> WriteDurably(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    return device_->WriteDurably(offset_bytes, buffers);
  }

 private:
  Task<Status> Mark() {
    const Result<PageBuffer> page = co_await ReadDevicePage(*device_, kMirrorPage);
    if (page.ok()) {
      std::optional<MirrorLabel> label = MirrorLabel::Decode(*page);
      if (formatting_ ? IsAllZero(page->bytes()) : !label) co_return Status();
      if (!formatting_) {
        if (std::exchange(label->state, MirrorLabel::kAlone) != MirrorLabel::kAlone) label->Fork();
        ++label->version.flushes;
        label->Encode(*page);
        CO_TRY(co_await WriteDevicePage(*device_, kMirrorPage, *page));
        co_return co_await device_->Flush();
      }
    }
    const PageBuffer blank(kPageBytes);
    co_return co_await WriteDevicePage(*device_, kMirrorPage, blank);
  }

  Task<Status> MarkOnce() {
    const Mutex::Guard held = co_await marking_.Lock();
    if (!*known_marked_) CO_TRY(co_await Mark());
    *known_marked_ = true;
    co_return Status();
  }

  Task<Status> MarkAndWrite(uint64_t offset_bytes, std::span<const iovec> buffers) {
    CO_TRY(co_await Ask(kFirstPoller, [this] { return MarkOnce(); }));
    *known_marked_ = true;
    co_return co_await device_->Write(offset_bytes, buffers);
  }

  const bool formatting_;
  PerPoller<bool> known_marked_;
  Mutex marking_;
};

}  // namespace

std::unique_ptr<Device> MakeLoneDevice(std::unique_ptr<Device> device, bool formatting) {
  return std::make_unique<LoneDevice>(std::move(device), formatting);
}

}  // namespace evfs
