#include "evfs/blob/guard.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "evfs/base/log.h"
#include "evfs/base/slice.h"
#include "evfs/base/zeroes.h"
#include "evfs/bdev/device_records.h"
#include "evfs/bdev/io_buffers.h"
#include "evfs/blob/parity.h"

namespace evfs::blobstore {
namespace {

constexpr uint32_t kReadAheadPages = 256;
// Loading stops after this many blank pages past the last one that is known to be in use.
constexpr uint32_t kBlankMarginPages = 8;
// Within one read of kReadAheadPages.
constexpr uint32_t kMaxUnreadablePages = 8;

Task<Status> WriteBlankPage(Device& device, uint64_t offset_bytes) {
  const PageBuffer blank(kPageBytes);
  const iovec buffer = blank.as_iovec();
  co_return co_await device.Write(offset_bytes, std::span(&buffer, 1));
}

bool IsHole(const Device& device, uint64_t offset_bytes, uint64_t bytes) {
  const off_t data = lseek(device.kernel_file().fd, static_cast<off_t>(offset_bytes), SEEK_DATA);
  return data < 0 ? errno == ENXIO : static_cast<uint64_t>(data) >= offset_bytes + bytes;
}

// On an image it writes only where it must, which on a new one is nowhere. A mirror's members may
// differ from what a read gives.
Task<Status> ErasePages(Device& device, uint32_t end) {
  const PageBuffer pages(std::min(end, kReadAheadPages) * kPageBytes);
  const bool blindly = device.keeps_records();
  for (uint32_t first = blindly ? kRecordPagesEnd : 0; first < end; first += kReadAheadPages) {
    const iovec buffer{pages.data(), std::min(end - first, kReadAheadPages) * kPageBytes};
    if (!blindly) {
      if (IsHole(device, first * kPageBytes, buffer.iov_len)) continue;
      CO_TRY(co_await device.Read(first * kPageBytes, std::span(&buffer, 1)));
      if (IsAllZero(pages.bytes().first(buffer.iov_len))) continue;
      std::memset(pages.data(), 0, pages.size());
    }
    CO_TRY(co_await device.Write(first * kPageBytes, std::span(&buffer, 1)));
  }
  co_return Status();
}

// Gives a page that cannot be read as one that fails its checksum. If many cannot, the fault is the
// device's, and to write them off would destroy a sound store.
Task<Status> ReadAroundBadPages(Device& device, uint32_t first, const PageBuffer& pages,
                                uint32_t count) {
  uint32_t bad_pages = 0;
  for (uint32_t i = 0; i < count; ++i) {
    const iovec buffer{PageOf(pages, i).data(), kPageBytes};
    const Status status = co_await device.Read((first + i) * kPageBytes, std::span(&buffer, 1));
    if (status.ok()) continue;
    if (++bad_pages > kMaxUnreadablePages || (bad_pages > 1 && bad_pages == count))
      co_return status;
    std::ranges::fill(PageOf(pages, i), std::byte{0x55});
  }
  co_return Status();
}

}  // namespace

Task<Result<std::unique_ptr<Guard>>> Guard::Format(Device& device) {
  CO_TRY(co_await device.Connect());
  SuperBlock super;
  CO_TRY_ASSIGN(super.geometry, Geometry::ForDevice(device.size_bytes()));
  CO_TRY(co_await device.Claim());
  // The old super block goes first, so that a power cut never shows part of the old store. The
  // first commit flushes the rest before it writes the new one.
  CO_TRY(co_await WriteBlankPage(device, 0));
  CO_TRY(co_await device.Flush());
  CO_TRY(co_await WriteBlankPage(device, super.geometry.size_bytes()));
  CO_TRY(co_await ErasePages(device, super.geometry.metadata_end()));

  auto guard = std::make_unique<Guard>(device, super.geometry.size_bytes());
  guard->SetSuperBlock(super);
  guard->PutOwnSuperBlock();
  guard->dirty_.insert(0);
  CO_TRY(co_await guard->CommitMended());
  CO_TRY(co_await guard->Flush());
  co_return guard;
}

Task<Status> Guard::ReadSuperPage(Device& device, Page page) {
  if (device.size_bytes() < kPageBytes) co_return Status();
  const iovec buffer{page.data(), page.size()};
  co_return co_await device.Read(0, std::span(&buffer, 1));
}

Task<Result<std::unique_ptr<Guard>>> Guard::Load(Device& device) {
  CO_TRY(co_await device.Connect());
  const PageBuffer super_page(kPageBytes);
  CO_TRY(co_await ReadSuperPage(device, PageOf(super_page)));
  if (device.keeps_records()) {
    // A claim writes, so it must not come before the device is known to be ours.
    CO_TRY(LocateLog(PageOf(super_page), device.size_bytes()));
    CO_TRY(co_await device.Claim());
    CO_TRY(co_await ReadSuperPage(device, PageOf(super_page)));
  }
  CO_TRY_ASSIGN(std::unique_ptr<Guard> guard,
                co_await Open(device, PageOf(super_page), Reach::kPagesInUse));
  // The device's records have taken the place of the masks that the flag vouches for.
  if (guard->clean_on_device_ && device.keeps_records()) CO_TRY(co_await guard->CommitDirty());
  co_return guard;
}

Task<Result<std::unique_ptr<Guard>>> Guard::Inspect(Device& device) {
  CO_TRY(co_await device.Connect());
  const PageBuffer super_page(kPageBytes);
  CO_TRY(co_await ReadSuperPage(device, PageOf(super_page)));
  co_return co_await Open(device, PageOf(super_page), Reach::kPagesInUse);
}

Task<Result<std::unique_ptr<Guard>>> Guard::Open(Device& device, ConstPage super_page,
                                                 Reach reach) {
  CO_TRY_ASSIGN(const uint64_t log_offset, LocateLog(super_page, device.size_bytes()));
  auto guard = std::make_unique<Guard>(device, log_offset);
  CO_TRY(co_await guard->Recover(super_page, reach));
  if (guard->size_bytes() != log_offset) {
    co_return BeyondRepair("the metadata log is another volume's");
  }
  co_return guard;
}

void Guard::SetSuperBlock(const SuperBlock& super) {
  super_ = super;
  super_.clean = false;
  // Once other pollers read it, it no longer changes.
  const uint64_t offset_bytes = geometry().first_data_cluster() * kClusterBytes;
  if (data_offset_bytes_ != offset_bytes) data_offset_bytes_ = offset_bytes;
}

void Guard::PutOwnSuperBlock() {
  std::array<std::byte, kPageBytes> never_clean;
  EncodeSuperBlock(super_, never_clean);
  image_.Put(0, never_clean);
}

uint32_t Guard::used_end() const {
  return std::clamp(std::max(blank_from_, log_.blank_from().value_or(0)),
                    geometry().metadata_start(), geometry().metadata_end());
}

Task<Status> Guard::Recover(ConstPage super_page, Reach reach) {
  // Only another program leaves the store clean, and then what the log says is out of date.
  Result<SuperBlock> super = DecodeSuperBlock(super_page);
  clean_on_device_ = super.ok() && super->clean;
  if (!clean_on_device_) {
    const Status loaded = co_await log_.Load();
    log_unreadable_ = loaded.code() == EIO && reach == Reach::kAllPages;
    if (!log_unreadable_) CO_TRY(loaded);
  }
  const std::span<const uint32_t> logged = log_.numbers();
  if (!logged.empty() && logged[0] == 0) {
    Result<SuperBlock> copy = DecodeSuperBlock(log_.copy(0));
    CO_TRY(copy.status());
    super = std::move(copy);
  }
  CO_TRY(super.status());
  if (super->geometry.size_bytes() > device_.size_bytes()) {
    co_return BeyondRepair("the metadata log is another volume's");
  }
  SetSuperBlock(*super);
  PutOwnSuperBlock();

  CO_TRY(co_await ReadMetadata(reach));
  for (size_t i = 0; i < logged.size(); ++i) {
    if (i == 0 && logged[i] == 0) continue;
    if (logged[i] < geometry().metadata_start() || logged[i] >= geometry().metadata_end()) {
      co_return BeyondRepair("the metadata log names a page outside the metadata");
    }
    image_.Put(logged[i], log_.copy(i));
    if (IsSealed(log_.copy(i))) blank_from_ = std::max(blank_from_, logged[i] + 1);
  }
  co_await CheckParity();
  co_return Status();
}

// Gives the page after the last that is not blank, or 0.
Task<Result<uint32_t>> Guard::ReadPages(uint32_t first, uint32_t end) {
  const PageBuffer pages(std::min(end - first, kReadAheadPages) * kPageBytes);
  uint32_t written_end = 0;
  while (first < end) {
    const uint32_t count = std::min(end - first, kReadAheadPages);
    const iovec buffer{pages.data(), count * kPageBytes};
    const Status read = co_await device_.Read(first * kPageBytes, std::span(&buffer, 1));
    if (!read.ok()) CO_TRY(co_await ReadAroundBadPages(device_, first, pages, count));
    for (uint32_t i = 0; i < count; ++i, ++first) {
      if (!image_.Put(first, PageOf(pages, i))) continue;
      written_end = first + 1;
      if (IsSealed(PageOf(pages, i))) blank_from_ = std::max(blank_from_, written_end);
    }
    co_await LaterTurn();
  }
  co_return written_end;
}

Task<Status> Guard::ReadMetadata(Reach reach) {
  const uint32_t limit = geometry().metadata_end();
  uint32_t next = geometry().metadata_start();
  uint32_t written_end = reach == Reach::kAllPages || !found_log() ? limit : used_end();
  while (next < std::min(written_end + kBlankMarginPages, limit)) {
    const uint32_t end = std::min(written_end + kBlankMarginPages, limit);
    CO_TRY_ASSIGN(written_end, co_await ReadPages(std::exchange(next, end), end));
  }
  const uint32_t groups = DivideUp(used_end() - geometry().metadata_start(), kGroupPages);
  CO_TRY(co_await ReadPages(std::max(next, limit - groups), limit));
  co_return Status();
}

// Another program that has left the store clean has not kept the parity.
Task<> Guard::CheckParity() {
  const uint32_t end = used_end();
  std::array<std::byte, kPageBytes> page;
  const auto mend = [&](uint32_t number) {
    Mend(number, page);
    bad_pages_.push_back(fmt::format("metadata page {} is bad, but its parity restores it",
                                     number - geometry().metadata_start()));
  };
  for (const uint32_t number : image_.PagesFrom(end)) {
    image_.Get(number, page);
    if (IsParity(page) || !found_log()) continue;
    page = {};
    mend(number);
  }
  Slice slice;
  for (uint32_t index = 0; ParityGroup(geometry(), index).first() < end; ++index) {
    const ParityGroup group(geometry(), index);
    if (!clean_on_device_) {
      if (const std::optional<uint32_t> number = group.Rebuild(image_, page)) mend(*number);
    }
    if (group.UpdateParity(image_)) NoteDirty(group.parity_page());
    co_await slice.Spend(8 * kGroupPages);
  }
}

void Guard::NoteDirty(uint32_t number) {
  dirty_.insert(number);
  if (number != 0) dirty_groups_.insert(ParityGroup::IndexOf(geometry(), number));
}

Task<Status> Guard::Read(uint64_t offset_bytes, std::span<const iovec> buffers) {
  if (!IsMetadata(offset_bytes)) return device_.Read(offset_bytes, buffers);
  if (TotalBytes(buffers) > data_offset_bytes_ - offset_bytes) return Finished(Status(EINVAL));
  uint32_t number = offset_bytes / kPageBytes;
  ForEachPage(buffers, [&](Page page) { image_.Get(number++, page); });
  return Finished(Status());
}

Task<Status> Guard::Write(uint64_t offset_bytes, std::span<const iovec> buffers) {
  if (IsMetadata(offset_bytes)) return WriteMetadata(offset_bytes, buffers);
  return tap_.Write(offset_bytes, buffers);
}

Task<Status> Guard::WriteMetadata(uint64_t offset_bytes, std::span<const iovec> buffers) {
  const uint32_t first = offset_bytes / kPageBytes;
  uint32_t end = first;
  ForEachPage(buffers, [&](ConstPage page) { Latch(PutPage(end++, page)); });
  co_return co_await Commit(first, end);
}

// Whoever holds the lock commits for all who wait, and they then find nothing left to do.
Task<Status> Guard::Commit(uint32_t first, uint32_t end) {
  const Mutex::Guard held = co_await committing_.Lock();
  while (failure_.ok() && dirty_.lower_bound(first) != dirty_.lower_bound(end)) {
    const Status status = co_await CommitDirty();
    Latch(status);
  }
  co_return failure_;
}

Status Guard::PutPage(uint32_t number, ConstPage page) {
  if (number == 0) return PutSuperBlock(page);
  if (number < geometry().metadata_start()) {
    image_.Put(number, page);
    return {};
  }
  if (IsAllZero(page)) {
    // Blobstore erases a root and its chain at once. The chain must outlast the root, and does no
    // harm after it.
    std::array<std::byte, kPageBytes> old;
    image_.Get(number, old);
    if (IsSealed(old) && DecodeLinks(old).sequence == 0) Mend(number, page);
    return {};
  }
  if (number >= geometry().metadata_end() || !IsSealed(page)) return Status(EINVAL);
  if (image_.Put(number, page)) NoteDirty(number);
  blank_from_ = std::max(blank_from_, number + 1);
  return {};
}

// Only Grow() changes the size.
Status Guard::PutSuperBlock(ConstPage page) {
  TRY_ASSIGN(SuperBlock super, DecodeSuperBlock(page));
  super.geometry.clusters = geometry().clusters;
  if (super.geometry != geometry()) return Status(EINVAL);
  if (std::exchange(super_.super_blob, super.super_blob) == super.super_blob) return {};
  PutOwnSuperBlock();
  NoteDirty(0);
  return {};
}

void Guard::Mend(uint32_t number, ConstPage page) {
  if (number == 0) SetSuperBlock(*DecodeSuperBlock(page));
  if (IsSealed(page)) blank_from_ = std::max(blank_from_, number + 1);
  image_.Put(number, page);
  NoteDirty(number);
}

Task<Status> Guard::CommitMended() { return Commit(0, geometry().metadata_end()); }

// The page of the super block may be torn with either size in it, so both logs have a copy.
Task<Status> Guard::Grow(uint32_t clusters) {
  const Mutex::Guard held = co_await committing_.Lock();
  for (const uint32_t size : {geometry().clusters, clusters}) {
    CO_TRY(failure_);
    super_.geometry.clusters = size;
    PutOwnSuperBlock();
    NoteDirty(0);
    log_.MoveTo(size_bytes());
    Status status = co_await CommitDirty();
    if (status.ok()) status = co_await Flush();
    Latch(status);
  }
  co_return failure_;
}

// The log and the parity count only once the flag is off in place, so that goes alone, and after
// the parity that is out of date.
Task<Status> Guard::TurnCleanFlagOff() {
  for (uint32_t index = 0; ParityGroup(geometry(), index).first() < used_end(); ++index) {
    const uint32_t number = ParityGroup(geometry(), index).parity_page();
    if (number >= used_end() && dirty_.contains(number))
      CO_TRY(co_await WriteBlankPage(device_, number * kPageBytes));
  }
  CO_TRY(co_await Flush());
  dirty_.erase(0);
  std::vector<uint32_t> batch{0};
  CO_TRY(co_await log_.Commit(std::move(batch), image_, geometry(), blank_from_));
  co_return co_await Flush();
}

// A group's changes and its parity go in one record.
Task<Status> Guard::CommitDirty() {
  changed_ = true;
  if (std::exchange(clean_on_device_, false)) co_return co_await TurnCleanFlagOff();
  std::set<uint32_t> batch;
  if (dirty_.erase(0) != 0) batch.insert(0);
  while (!dirty_groups_.empty() && batch.size() + kGroupPages < GuardLog::kMaxPages) {
    const ParityGroup group(geometry(), dirty_groups_.extract(dirty_groups_.begin()).value());
    const auto first = dirty_.lower_bound(group.first());
    const auto end = dirty_.lower_bound(group.end());
    batch.insert(first, end);
    dirty_.erase(first, end);
    if (dirty_.erase(group.parity_page()) + group.UpdateParity(image_) != 0) {
      batch.insert(group.parity_page());
    }
  }
  std::vector<uint32_t> numbers(batch.begin(), batch.end());
  co_return co_await log_.Commit(std::move(numbers), image_, geometry(), blank_from_);
}

void Guard::Latch(const Status& status) {
  if (status.ok() || !failure_.ok()) return;
  // Callers take ENOSPC to mean a full store that is unchanged, not a full disk under an image.
  const std::string_view cause = status.message();
  failure_ = Fail(EIO, "cannot write the volume's metadata: {}{}", cause,
                  cause.find(';') == cause.npos ? "; check the device, then restart" : "");
}

Task<Status> Guard::Close() {
  if (changed_ && failure_.ok()) {
    // An empty record, so that the last one is not replayed over what another program may change.
    const Status status = co_await CommitDirty();
    Latch(status);
  }
  co_return failure_;
}

}  // namespace evfs::blobstore
