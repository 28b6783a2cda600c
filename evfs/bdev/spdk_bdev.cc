#include "evfs/bdev/spdk_bdev.h"

#include <spdk/bdev.h>
#include <spdk/nvme_spec.h>
#include <spdk/thread.h>

#include <array>
#include <vector>

#include "evfs/base/clock.h"
#include "evfs/base/log.h"
#include "evfs/bdev/device_records.h"
#include "evfs/bdev/spdk_nvme.h"
#include "evfs/bdev/spdk_pmem_bdev.h"

// SPDK installs no header for these, and may be built without them.
extern "C" {
[[gnu::weak]] int bdev_aio_rescan(const char* name);    // NOLINT(readability-identifier-naming)
[[gnu::weak]] int bdev_uring_rescan(const char* name);  // NOLINT(readability-identifier-naming)
}

namespace evfs::spdk {
namespace {

constexpr uint64_t kMaxCopyBytes = kMiB;
constexpr int64_t kRetryIntervalNs = 50 * kMillisecondNs;

void SetTrue(void* done) { static_cast<Completion<bool>*>(done)->Set(true); }

Status NoSuchBdev(const std::string& name) {
  std::string others;
  for (spdk_bdev* at = spdk_bdev_first_leaf(); at != nullptr; at = spdk_bdev_next_leaf(at)) {
    others += fmt::format("{}'{}'", others.empty() ? "" : ", ", spdk_bdev_get_name(at));
  }
  return Fail(ENODEV, "SPDK's configuration makes no bdev '{}'; {}", name,
              others.empty() ? "add one" : "use one of " + others);
}

Status CheckGeometry(const spdk_bdev* bdev) {
  const uint64_t unit_bytes =
      uint64_t{spdk_bdev_get_block_size(bdev)} * spdk_bdev_get_write_unit_size(bdev);
  if (spdk_bdev_is_zoned(bdev) || spdk_bdev_get_md_size(bdev) != 0) {
    return Fail(ENOTSUP, "the device has zones or per-sector metadata; format it without");
  }
  if (unit_bytes == 0 || kPageBytes % unit_bytes != 0) {
    return Fail(ENOTSUP, "the device writes {} bytes at a time; use one with sectors of 512 or 4K",
                unit_bytes);
  }
  return {};
}

}  // namespace

struct Bdev::Request {
  // SPDK gives an internal error when it has no path to the controller.
  static Outcome Classify(const spdk_bdev_io* io) {
    uint32_t result = 0;
    int type = 0;
    int code = 0;
    spdk_bdev_io_get_nvme_status(io, &result, &type, &code);
    const bool cut_off =
        type == SPDK_NVME_SCT_PATH ||
        (type == SPDK_NVME_SCT_GENERIC &&
         (code == SPDK_NVME_SC_ABORTED_SQ_DELETION || code == SPDK_NVME_SC_INTERNAL_DEVICE_ERROR ||
          code == SPDK_NVME_SC_NAMESPACE_NOT_READY));
    return cut_off ? Outcome::kCutOff : Outcome::kFailed;
  }

  static void OnDone(spdk_bdev_io* io, bool ok, void* context) {
    auto& request = *static_cast<Request*>(context);
    const Outcome outcome = ok ? Outcome::kDone : Classify(io);
    spdk_bdev_free_io(io);
    if (ok && request.counted) ++request.bdev.shared_.writes_finished;
    if (--request.bdev.submitted_ == 0 && request.bdev.removed_) request.bdev.Close();
    request.done.Set(outcome);
  }

  Bdev& bdev;
  bool counted;
  Completion<Outcome> done = {};
};

Task<Status> Bdev::Open(std::string name) {
  // Partitions, logical volumes and labelled arrays appear only once their bases have been read.
  if (ThisPoller() == kFirstPoller) {
    Completion<bool> examined;
    CO_TRY(Status(-spdk_bdev_wait_for_examine(SetTrue, &examined)));
    co_await examined;
  }

  const auto on_event = [](spdk_bdev_event_type type, spdk_bdev*, void* context) {
    if (type != SPDK_BDEV_EVENT_REMOVE) return;
    auto& self = *static_cast<Bdev*>(context);
    self.removed_ = true;
    if (self.submitted_ == 0) self.Close();
  };
  const int result =
      spdk_bdev_open_ext(name.c_str(), !shared_.read_only, on_event, this, &descriptor_);
  if (result == -ENODEV) co_return NoSuchBdev(name);
  if (result == -EPERM) co_return Fail(EBUSY, "the bdev is part of another; name that one");
  CO_TRY(Status(-result));

  spdk_bdev* bdev = spdk_bdev_desc_get_bdev(descriptor_);
  CO_TRY(CheckGeometry(bdev));
  channel_ = spdk_bdev_get_io_channel(descriptor_);
  if (channel_ == nullptr) co_return Fail(EIO, "SPDK cannot open a queue on the device; check it");
  if (ThisPoller() == kFirstPoller) Measure();
  can_flush_ = spdk_bdev_io_type_supported(bdev, SPDK_BDEV_IO_TYPE_FLUSH);
  may_come_back_ = MayBeNvme(bdev);
  co_return Status();
}

void Bdev::Measure() {
  shared_.size_bytes =
      RoundDown(spdk_bdev_get_num_blocks(get()) * spdk_bdev_get_block_size(get()), kPageBytes);
}

// A drive announces a new size, but SPDK must be told to look at a file.
Status Bdev::Remeasure() {
  if (!is_open()) return Status(ENODEV);
  const std::string_view module = spdk_bdev_get_module_name(get());
  for (const auto& [name, rescan] :
       {std::pair("aio", &bdev_aio_rescan), {"uring", &bdev_uring_rescan}}) {
    if (module == name && rescan != nullptr) TRY(Status(-rescan(spdk_bdev_get_name(get()))));
  }
  TRY(RemapIfPmem(get()));
  Measure();
  return {};
}

spdk_bdev* Bdev::get() const { return spdk_bdev_desc_get_bdev(descriptor_); }

void Bdev::Close() {
  if (ThisPoller() == kFirstPoller) shared_.dma.RemoveAll();
  if (channel_ != nullptr) spdk_put_io_channel(std::exchange(channel_, nullptr));
  if (descriptor_ != nullptr) spdk_bdev_close(std::exchange(descriptor_, nullptr));
}

Task<Status> Bdev::Transfer(IoDirection direction, uint64_t offset_bytes,
                            std::span<const iovec> buffers) {
  if (!IsValidTransfer(offset_bytes, buffers, size_bytes())) co_return Status(EINVAL);
  if (TotalBytes(buffers) == 0) co_return Status();
  const Slots::Held slot = co_await requests_.Take();
  if (shared_.needs_dma) {
    const bool pinned = co_await shared_.dma.Pin(buffers);
    if (!pinned) co_return co_await TransferByCopy(direction, offset_bytes, buffers);
  }
  const Op op = direction == IoDirection::kRead ? Op::kRead : Op::kWrite;
  co_return co_await Submit(op, offset_bytes, buffers);
}

Task<Status> Bdev::TransferByCopy(IoDirection direction, uint64_t offset_bytes,
                                  std::span<const iovec> buffers) {
  const uint64_t total_bytes = TotalBytes(buffers);
  const Slots::Held slot = co_await copies_.Take();
  const DmaBuffer copy = AllocateDma(std::min(total_bytes, kMaxCopyBytes));
  if (copy == nullptr) co_return Status(ENOMEM);
  bounced_bytes_ += total_bytes;
  for (uint64_t done = 0; done < total_bytes; done += kMaxCopyBytes) {
    const iovec whole{copy.get(), std::min(total_bytes - done, kMaxCopyBytes)};
    std::vector<iovec> slice;
    AppendSlice(buffers, done, whole.iov_len, slice);
    const int count = static_cast<int>(slice.size());
    if (direction == IoDirection::kRead) {
      CO_TRY(co_await Submit(Op::kRead, offset_bytes + done, std::span(&whole, 1)));
      spdk_copy_buf_to_iovs(slice.data(), count, whole.iov_base, whole.iov_len);
    } else {
      spdk_copy_iovs_to_buf(whole.iov_base, whole.iov_len, slice.data(), count);
      CO_TRY(co_await Submit(Op::kWrite, offset_bytes + done, std::span(&whole, 1)));
    }
  }
  co_return Status();
}

Task<Status> Bdev::Flush() {
  const Slots::Held slot = co_await requests_.Take();
  co_return co_await Submit(Op::kFlush, 0, {});
}

Task<Status> Bdev::PassOn(const spdk_nvme_cmd& command, std::span<std::byte> data) {
  const Slots::Held slot = co_await requests_.Take();
  const iovec buffer{data.data(), data.size()};
  co_return co_await Submit(Op::kCommand, 0, std::span(&buffer, 1), &command);
}

void Bdev::Poll() {
  if (retries_.empty() || MonotonicNs() < next_retry_ns_) return;
  next_retry_ns_ = MonotonicNs() + kRetryIntervalNs;
  retries_.WakeAll();
}

Task<Status> Bdev::Submit(Op op, uint64_t offset_bytes, std::span<const iovec> buffers,
                          const spdk_nvme_cmd* command) {
  // From when the bdev or, if others succeed meanwhile, this request was first cut off.
  int64_t since_ns = INT64_MAX;
  while (true) {
    if (!is_open()) co_return Fail(EIO, "the device is gone; restart the engine once it is back");
    if (op == Op::kWrite && shared_.write_allowed && !shared_.write_allowed(offset_bytes)) {
      co_return Status(ECANCELED);
    }
    Request request{*this, op == Op::kWrite && offset_bytes != kClaimPage * kPageBytes};
    const int result =
        op == Op::kCommand
            ? spdk_bdev_nvme_io_passthru(descriptor_, channel_, command, buffers[0].iov_base,
                                         buffers[0].iov_len, Request::OnDone, &request)
        : op == Op::kFlush
            ? spdk_bdev_flush(descriptor_, channel_, 0, size_bytes(), Request::OnDone, &request)
            : (op == Op::kRead ? spdk_bdev_readv : spdk_bdev_writev)(
                  descriptor_, channel_, const_cast<iovec*>(buffers.data()),
                  static_cast<int>(buffers.size()), offset_bytes, TotalBytes(buffers),
                  Request::OnDone, &request);
    if (result == 0) {
      ++submitted_;  // A bdev never calls back from within the call.
      const Outcome outcome = co_await request.done;
      if (outcome != Outcome::kCutOff) cut_off_since_ns_.reset();
      if (outcome == Outcome::kDone) co_return Status();
      errors_ += op != Op::kCommand;
      if (outcome == Outcome::kFailed || !may_come_back_) co_return Status(EIO);
      if (!cut_off_since_ns_) cut_off_since_ns_ = MonotonicNs();
      since_ns = std::min(since_ns, *cut_off_since_ns_);
      if (MonotonicNs() - since_ns > kNvmeOutageSeconds * kSecondNs) co_return Status(EIO);
      co_await retries_.Wait();
      continue;
    }
    if (result != -ENOMEM) co_return Status(-result);

    Completion<bool> room;
    spdk_bdev_io_wait_entry entry{};
    entry.bdev = get();
    entry.cb_fn = SetTrue;
    entry.cb_arg = &room;
    CO_TRY(Status(-spdk_bdev_queue_io_wait(entry.bdev, channel_, &entry)));
    co_await room;
  }
}

}  // namespace evfs::spdk
