#include "evfs/blob/guard.h"

#include <algorithm>
#include <array>

#include "evfs/base/log.h"
#include "evfs/bdev/io_buffers.h"

namespace evfs::blobstore {
namespace {

constexpr uint32_t kReadAheadPages = 256;
// Loading stops after this many blank pages past the last one that is known to be in use.
constexpr uint32_t kBlankMarginPages = 8;

Task<Status> WriteBlankPage(Device& device, uint64_t offset_bytes) {
  const PageBuffer blank(kPageBytes);
  const iovec buffer = blank.as_iovec();
  co_return co_await device.Write(offset_bytes, std::span(&buffer, 1));
}

// Writes only where it must, which on a new image is nowhere.
Task<Status> ErasePages(Device& device, uint32_t end) {
  const PageBuffer pages(std::min(end, kReadAheadPages) * kPageBytes);
  for (uint32_t first = 0; first < end; first += kReadAheadPages) {
    const iovec buffer{pages.data(), std::min(end - first, kReadAheadPages) * kPageBytes};
    CO_TRY(co_await device.Read(first * kPageBytes, std::span(&buffer, 1)));
    if (IsAllZero(pages.bytes().first(buffer.iov_len))) continue;
    std::memset(pages.data(), 0, pages.size());
    CO_TRY(co_await device.Write(first * kPageBytes, std::span(&buffer, 1)));
  }
  co_return Status();
}

}  // namespace

Task<Result<std::unique_ptr<Guard>>> Guard::Format(Device& device) {
  SuperBlock super;
  CO_TRY_ASSIGN(super.geometry, Geometry::ForDevice(device.size_bytes()));
  // The old super block goes first, so that a power cut never shows part of the old store. The
  // first commit flushes the rest before it writes the new one.
  CO_TRY(co_await WriteBlankPage(device, 0));
  CO_TRY(co_await device.Flush());
  CO_TRY(co_await WriteBlankPage(device, super.geometry.size_bytes()));
  CO_TRY(co_await ErasePages(device, super.geometry.metadata_end()));

  auto guard = std::make_unique<Guard>(device, super.geometry.size_bytes());
  guard->SetSuperBlock(super);
  co_return guard;
}

Task<Result<std::unique_ptr<Guard>>> Guard::Load(Device& device) {
  const PageBuffer super_page(kPageBytes);
  const iovec buffer = super_page.as_iovec();
  if (device.size_bytes() >= kPageBytes) CO_TRY(co_await device.Read(0, std::span(&buffer, 1)));
  CO_TRY_ASSIGN(const uint64_t log_offset, LocateLog(PageOf(super_page), device.size_bytes()));
  auto guard = std::make_unique<Guard>(device, log_offset);
  CO_TRY(co_await guard->Recover(PageOf(super_page)));
  if (guard->size_bytes() != log_offset) co_return Damaged("the metadata log is another volume's");
  co_return guard;
}

void Guard::SetSuperBlock(const SuperBlock& super) {
  super_ = super;
  super_.clean = false;
  data_offset_bytes_ = geometry().first_data_cluster() * kClusterBytes;
}

Task<Status> Guard::Recover(Page super_page) {
  // Only another program leaves the store clean, and then what the log says is out of date.
  Result<SuperBlock> super = DecodeSuperBlock(super_page);
  clean_on_device_ = super.ok() && super->clean;
  if (!clean_on_device_) CO_TRY(co_await log_.Load());
  const std::span<const uint32_t> logged = log_.numbers();
  if (!logged.empty() && logged[0] == 0) {
    Result<SuperBlock> copy = DecodeSuperBlock(log_.copy(0));
    CO_TRY(copy.status());
    super = std::move(copy);
  }
  CO_TRY(super.status());
  if (super->geometry.size_bytes() > device_.size_bytes()) {
    co_return Damaged("the metadata log is another volume's");
  }
  SetSuperBlock(*super);
  EncodeSuperBlock(super_, super_page);
  image_.Put(0, super_page);

  CO_TRY(co_await ReadMetadata(log_.blank_from().value_or(geometry().metadata_end())));
  for (size_t i = 0; i < logged.size(); ++i) {
    if (i == 0 && logged[i] == 0) continue;
    if (logged[i] < geometry().metadata_start() || logged[i] >= geometry().metadata_end()) {
      co_return Damaged("the metadata log names a page outside the metadata");
    }
    image_.Put(logged[i], log_.copy(i));
    blank_from_ = std::max(blank_from_, logged[i] + 1);
  }
  co_return Status();
}

Task<Status> Guard::ReadMetadata(uint32_t blank_from) {
  const uint32_t limit = geometry().metadata_end();
  uint32_t next = geometry().metadata_start();
  uint32_t end = std::min(std::clamp(blank_from, next, limit) + kBlankMarginPages, limit);
  const uint32_t batch_pages = std::min(end - next, kReadAheadPages);
  const PageBuffer pages(batch_pages * kPageBytes);
  while (next < end) {
    const uint32_t count = std::min(end - next, batch_pages);
    const iovec buffer{pages.data(), count * kPageBytes};
    CO_TRY(co_await device_.Read(next * kPageBytes, std::span(&buffer, 1)));
    for (uint32_t i = 0; i < count; ++i, ++next) {
      if (image_.Put(next, PageOf(pages, i))) blank_from_ = next + 1;
    }
    end = std::clamp(blank_from_ + kBlankMarginPages, end, limit);
  }
  co_return Status();
}

Task<Status> Guard::Read(uint64_t offset_bytes, std::span<const iovec> buffers) {
  if (!IsMetadata(offset_bytes)) return device_.Read(offset_bytes, buffers);
  if (TotalBytes(buffers) > data_offset_bytes_ - offset_bytes) return FinishedIo(Status(EINVAL));
  uint32_t number = offset_bytes / kPageBytes;
  ForEachPage(buffers, [&](Page page) { image_.Get(number++, page); });
  return FinishedIo(Status());
}

Task<Status> Guard::Write(uint64_t offset_bytes, std::span<const iovec> buffers) {
  if (IsMetadata(offset_bytes)) return WriteMetadata(offset_bytes, buffers);
  return device_.Write(offset_bytes, buffers);
}

Task<Status> Guard::WriteMetadata(uint64_t offset_bytes, std::span<const iovec> buffers) {
  const uint32_t first = offset_bytes / kPageBytes;
  uint32_t end = first;
  ForEachPage(buffers, [&](ConstPage page) { Latch(Stage(end++, page)); });

  // Whoever holds the lock commits for all who wait, and they then find nothing left to do.
  const Mutex::Guard held = co_await committing_.Lock();
  while (failure_.ok() && staged_.lower_bound(first) != staged_.lower_bound(end)) {
    const Status status = co_await CommitStaged();
    Latch(status);
  }
  co_return failure_;
}

Status Guard::Stage(uint32_t number, ConstPage page) {
  if (number == 0) return StageSuperBlock(page);
  if (number < geometry().metadata_start()) {
    image_.Put(number, page);
    return {};
  }
  if (IsAllZero(page)) {
    // Blobstore erases a root and its chain at once. The chain must outlast the root, and does no
    // harm after it.
    std::array<std::byte, kPageBytes> old;
    image_.Get(number, old);
    if (image_.Put(number, page) && DecodeLinks(old).sequence == 0) staged_.insert(number);
    return {};
  }
  if (number >= geometry().metadata_end() || !IsSealed(page)) return Status(EINVAL);
  if (image_.Put(number, page)) staged_.insert(number);
  blank_from_ = std::max(blank_from_, number + 1);
  return {};
}

Status Guard::StageSuperBlock(ConstPage page) {
  // A format starts by blanking the super block that it is about to write.
  if (IsAllZero(page) && image_.PagesFrom(0).empty()) return {};
  TRY_ASSIGN(const SuperBlock super, DecodeSuperBlock(page));
  if (super.geometry != geometry()) return Status(EINVAL);
  SetSuperBlock(super);
  std::array<std::byte, kPageBytes> never_clean;
  EncodeSuperBlock(super_, never_clean);
  if (image_.Put(0, never_clean)) staged_.insert(0);
  return {};
}

Task<Status> Guard::CommitStaged() {
  changed_ = true;
  std::vector<uint32_t> batch;
  if (std::exchange(clean_on_device_, false)) {
    // The log counts only once the flag is off in place, so that goes first and alone.
    batch.push_back(0);
    staged_.erase(0);
    CO_TRY(co_await log_.Commit(std::move(batch), image_, blank_from_));
    co_return co_await log_.Flush();
  }
  while (!staged_.empty() && batch.size() < GuardLog::kMaxPages) {
    batch.push_back(staged_.extract(staged_.begin()).value());
  }
  co_return co_await log_.Commit(std::move(batch), image_, blank_from_);
}

void Guard::Latch(const Status& status) {
  if (status.ok() || !failure_.ok()) return;
  // Callers take ENOSPC to mean a full store that is unchanged, not a full disk under an image.
  failure_ = Fail(EIO, "cannot write the volume's metadata: {}; check the device, then restart",
                  status.message());
}

Task<Status> Guard::Close() {
  if (changed_ && failure_.ok()) {
    // An empty record, so that the last one is not replayed over what another program may change.
    const Status status = co_await CommitStaged();
    Latch(status);
  }
  co_return failure_;
}

}  // namespace evfs::blobstore
