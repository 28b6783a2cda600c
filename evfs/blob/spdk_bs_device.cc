#include "evfs/blob/spdk_bs_device.h"

#include <algorithm>
#include <tuple>
#include <vector>

#include "evfs/blob/super_block.h"

namespace evfs::blobstore {
namespace {

// Blobstore starts each step from the callback of the last, so metadata that is served from memory
// must go through the scheduler, or a load would overflow the stack.
struct Yield : std::suspend_always {
  static void await_suspend(std::coroutine_handle<> self) { Schedule(self); }
};

}  // namespace

SpdkBsDevice::SpdkBsDevice(Device& device) : spdk_bs_dev{}, device_(device) {
  blockcnt = device.size_bytes() / kPageBytes;
  blocklen = kPageBytes;
  phys_blocklen = kPageBytes;
  // A channel is only compared with null and handed back. The device knows the caller's.
  create_channel = [](spdk_bs_dev* base) { return reinterpret_cast<spdk_io_channel*>(base); };
  destroy_channel = [](spdk_bs_dev*, spdk_io_channel*) {};
  destroy = [](spdk_bs_dev* base) { Of(base).released_.Set(true); };
  readv = OnData<IoDirection::kRead>;
  writev = OnData<IoDirection::kWrite>;
  readv_ext = [](spdk_bs_dev*, spdk_io_channel*, iovec*, int, uint64_t page, uint32_t,
                 spdk_bs_dev_cb_args* reply, spdk_blob_ext_io_opts* options) {
    *static_cast<Extras*>(options->user_ctx) = {true, page * kPageBytes};
    reply->cb_fn(reply->channel, reply->cb_arg, 0);
  };
  writev_ext = [](spdk_bs_dev* base, spdk_io_channel*, iovec* buffers, int count, uint64_t page,
                  uint32_t, spdk_bs_dev_cb_args* reply, spdk_blob_ext_io_opts* options) {
    static_cast<Extras*>(options->user_ctx)->honoured = true;
    const std::span<const iovec> list(buffers, count);
    Detach(Of(base).Reply(Of(base).device_.WriteDurably(page * kPageBytes, list), reply));
  };
  read = OnMetadata<IoDirection::kRead>;
  write = OnMetadata<IoDirection::kWrite>;
  write_zeroes = [](spdk_bs_dev* base, spdk_io_channel*, uint64_t page, uint64_t pages,
                    spdk_bs_dev_cb_args* reply) {
    Detach(Of(base).Reply(Of(base).EraseMetadata(page, pages), reply));
  };
  // Our blobs are never cleared.
  unmap = [](spdk_bs_dev*, spdk_io_channel*, uint64_t, uint64_t, spdk_bs_dev_cb_args* reply) {
    reply->cb_fn(reply->channel, reply->cb_arg, -ENOTSUP);
  };
}

template <IoDirection kDirection>
void SpdkBsDevice::OnData(spdk_bs_dev* base, spdk_io_channel*, iovec* buffers, int count,
                          uint64_t page, uint32_t, spdk_bs_dev_cb_args* reply) {
  const std::span<const iovec> list(buffers, count);
  Detach(Of(base).Reply(Transfer(Of(base).device_, kDirection, page * kPageBytes, list), reply));
}

template <IoDirection kDirection>
void SpdkBsDevice::OnMetadata(spdk_bs_dev* base, spdk_io_channel*, void* bytes, uint64_t page,
                              uint32_t pages, spdk_bs_dev_cb_args* reply) {
  const std::span span(static_cast<std::byte*>(bytes), pages * kPageBytes);
  Detach(Of(base).Reply(Of(base).MoveMetadata(kDirection, page, span), reply));
}

Task<> SpdkBsDevice::Reply(Task<Status> work, spdk_bs_dev_cb_args* reply) {
  const Status status = co_await work;
  if (!status.ok()) *last_failure_ = status;
  reply->cb_fn(reply->channel, reply->cb_arg, -status.code());
}

Task<Status> SpdkBsDevice::MoveMetadata(IoDirection direction, uint64_t page,
                                        std::span<std::byte> bytes) {
  co_await Yield();
  // Blobstore's own pages are not aligned.
  const PageBuffer aligned(bytes.size());
  const iovec buffer = aligned.as_iovec();
  if (direction == IoDirection::kWrite) {
    std::ranges::copy(bytes, aligned.data());
    std::ignore = co_await device_.Write(page * kPageBytes, std::span(&buffer, 1));
    co_return Status();
  }
  CO_TRY(co_await device_.Read(page * kPageBytes, std::span(&buffer, 1)));
  if (page == 0) {
    CO_TRY_ASSIGN(SuperBlock super, DecodeSuperBlock(PageOf(aligned)));
    super.clean |= show_as_clean_;
    super.geometry.clusters = shown_clusters_.value_or(super.geometry.clusters);
    EncodeSuperBlock(super, PageOf(aligned));
  }
  std::ranges::copy(aligned.bytes(), bytes.begin());
  co_return Status();
}

Task<Status> SpdkBsDevice::EraseMetadata(uint64_t page, uint64_t pages) {
  co_await Yield();
  const PageBuffer blank(kPageBytes);
  std::vector<iovec> buffers;
  for (const uint64_t end = page + pages; page < end; page += buffers.size()) {
    buffers.assign(std::min<uint64_t>(end - page, kMaxIoBuffers), blank.as_iovec());
    std::ignore = co_await device_.Write(page * kPageBytes, buffers);
  }
  co_return Status();
}

}  // namespace evfs::blobstore
