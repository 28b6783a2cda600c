#include "evfs/bdev/spdk_bdev.h"

#include <spdk/bdev.h>
#include <spdk/thread.h>
#include <spdk/uuid.h>

#include <array>
#include <vector>

#include "evfs/base/log.h"

namespace evfs::spdk {
namespace {

constexpr uint64_t kMaxCopyBytes = kMiB;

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
  static void OnDone(spdk_bdev_io* io, bool ok, void* context) {
    spdk_bdev_free_io(io);
    auto& request = *static_cast<Request*>(context);
    if (request.op == Op::kWrite) ++request.bdev.writes_finished_;
    if (--request.bdev.submitted_ == 0 && request.bdev.removed_) request.bdev.Close();
    request.done.Set(ok);
  }

  Bdev& bdev;
  Op op;
  Completion<bool> done = {};
};

Task<Status> Bdev::Open(std::string name, bool needs_dma) {
  // Partitions, logical volumes and labelled arrays appear only once their bases have been read.
  Completion<bool> examined;
  CO_TRY(Status(-spdk_bdev_wait_for_examine(SetTrue, &examined)));
  co_await examined;

  const auto on_event = [](spdk_bdev_event_type type, spdk_bdev*, void* context) {
    if (type != SPDK_BDEV_EVENT_REMOVE) return;
    auto& self = *static_cast<Bdev*>(context);
    self.removed_ = true;
    if (self.submitted_ == 0) self.Close();
  };
  const int result = spdk_bdev_open_ext(name.c_str(), true, on_event, this, &descriptor_);
  if (result == -ENODEV) co_return NoSuchBdev(name);
  if (result == -EPERM) co_return Fail(EBUSY, "the bdev is part of another; name that one");
  CO_TRY(Status(-result));

  spdk_bdev* bdev = spdk_bdev_desc_get_bdev(descriptor_);
  CO_TRY(CheckGeometry(bdev));
  channel_ = spdk_bdev_get_io_channel(descriptor_);
  if (channel_ == nullptr) co_return Fail(EIO, "SPDK cannot open a queue on the device; check it");
  size_bytes_ =
      RoundDown(spdk_bdev_get_num_blocks(bdev) * spdk_bdev_get_block_size(bdev), kPageBytes);
  can_flush_ = spdk_bdev_io_type_supported(bdev, SPDK_BDEV_IO_TYPE_FLUSH);
  needs_dma_ = needs_dma;
  if (const spdk_uuid* uuid = spdk_bdev_get_uuid(bdev); !spdk_uuid_is_null(uuid)) {
    std::array<char, SPDK_UUID_STRING_LEN> text{};
    spdk_uuid_fmt_lower(text.data(), text.size(), uuid);
    uuid_ = text.data();
  }
  co_return Status();
}

void Bdev::Close() {
  dma_.RemoveAll();
  if (channel_ != nullptr) spdk_put_io_channel(std::exchange(channel_, nullptr));
  if (descriptor_ != nullptr) spdk_bdev_close(std::exchange(descriptor_, nullptr));
}

Task<Status> Bdev::Transfer(IoDirection direction, uint64_t offset_bytes,
                            std::span<const iovec> buffers) {
  if (!IsValidTransfer(offset_bytes, buffers, size_bytes_)) co_return Status(EINVAL);
  if (TotalBytes(buffers) == 0) co_return Status();
  const Slots::Held slot = co_await requests_.Take();
  if (needs_dma_ && !dma_.Pin(buffers)) {
    co_return co_await TransferByCopy(direction, offset_bytes, buffers);
  }
  const Op op = direction == IoDirection::kRead ? Op::kRead : Op::kWrite;
  co_return co_await Submit(op, offset_bytes, buffers);
}

Task<Status> Bdev::TransferByCopy(IoDirection direction, uint64_t offset_bytes,
                                  std::span<const iovec> buffers) {
  const uint64_t total_bytes = TotalBytes(buffers);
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

Task<Status> Bdev::Submit(Op op, uint64_t offset_bytes, std::span<const iovec> buffers) {
  Request request{*this, op};
  while (true) {
    if (!is_open()) co_return Fail(EIO, "the device is gone; restart the engine once it is back");
    const int result =
        op == Op::kFlush
            ? spdk_bdev_flush(descriptor_, channel_, 0, size_bytes_, Request::OnDone, &request)
            : (op == Op::kRead ? spdk_bdev_readv : spdk_bdev_writev)(
                  descriptor_, channel_, const_cast<iovec*>(buffers.data()),
                  static_cast<int>(buffers.size()), offset_bytes, TotalBytes(buffers),
                  Request::OnDone, &request);
    if (result == 0) break;
    if (result != -ENOMEM) co_return Status(-result);

    Completion<bool> room;
    spdk_bdev_io_wait_entry entry{};
    entry.bdev = spdk_bdev_desc_get_bdev(descriptor_);
    entry.cb_fn = SetTrue;
    entry.cb_arg = &room;
    CO_TRY(Status(-spdk_bdev_queue_io_wait(entry.bdev, channel_, &entry)));
    co_await room;
  }
  ++submitted_;  // A bdev never calls back from within the call.
  const bool ok = co_await request.done;
  co_return Status(ok ? 0 : EIO);
}

}  // namespace evfs::spdk
