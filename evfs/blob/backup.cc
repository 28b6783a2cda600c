#include "evfs/blob/backup.h"

#include <array>
#include <cstring>

#include "evfs/base/log.h"
#include "evfs/base/slice.h"
#include "evfs/base/zeroes.h"
#include "evfs/bdev/device_records.h"
#include "evfs/blob/guard.h"

namespace evfs {
namespace {

// Clusters in memory. Beyond these, writes wait for the target.
constexpr size_t kMaxCopies = 64;
// Of those that no write is waiting for.
constexpr size_t kMaxIdleCopies = 2;

}  // namespace

// The store as it was at the instant. What is read of it is thereby copied.
class Backup::Frozen final : public Device {
 public:
  explicit Frozen(Backup& backup) : backup_(backup) {}

  uint64_t size_bytes() const override { return backup_.wanted_.size() * kClusterBytes; }
  Task<Status> Read(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    return backup_.ReadCopy(offset_bytes, buffers[0]);
  }
  Task<Status> Write(uint64_t /*offset_bytes*/, std::span<const iovec> /*buffers*/) override {
    co_return Status(EROFS);
  }
  Task<Status> Flush() override { co_return Status(EROFS); }
  bool Poll() override { return false; }
  int wait_fd() const override { return -1; }
  size_t in_flight() const override { return 0; }

 private:
  Backup& backup_;
};

void Backup::Note(const Status& status) {
  if (failure_.ok()) failure_ = status;
  progress_.WakeAll();
}

Task<Status> Backup::Copy(uint32_t cluster) {
  reading_.insert(cluster);
  copying_.insert(cluster);
  if (spare_buffers_.empty()) spare_buffers_.emplace_back(kClusterBytes);
  PageBuffer bytes = std::move(spare_buffers_.back());
  spare_buffers_.pop_back();
  const iovec buffer = bytes.as_iovec();
  Status status = co_await source_->Read(cluster * kClusterBytes, std::span(&buffer, 1));
  if (!status.ok())
    status = Fail(EIO, "cannot read MiB {} of the device: {}", cluster, status.message());
  wanted_[cluster] = false;
  reading_.erase(cluster);
  Note(status);

  if (cluster == 0 || cluster + 1 == wanted_.size()) {
    std::memcpy((cluster == 0 ? first_page_ : log_page_).data(), bytes.data(), kPageBytes);
    // The device's own records stay with it.
    std::memset(bytes.data(), 0, (cluster == 0 ? kRecordPagesEnd : 1) * kPageBytes);
  }
  if (failure_.ok() && !IsAllZero(bytes.bytes())) {
    status = co_await target_.Write(cluster * kClusterBytes, std::span(&buffer, 1));
  }
  spare_buffers_.push_back(std::move(bytes));
  copying_.erase(cluster);
  ++copied_clusters_;
  Note(status);
  co_return Status();
}

Task<> Backup::Preserve(Range bytes) {
  ++preserving_;
  const uint64_t end = std::min<uint64_t>(DivideUp(bytes.end, kClusterBytes), wanted_.size());
  for (uint64_t cluster = bytes.begin / kClusterBytes; cluster < end; ++cluster) {
    while (wanted_[cluster] && failure_.ok()) {
      if (reading_.contains(cluster) || copying_.size() >= kMaxCopies) {
        co_await progress_.Wait();
      } else {
        copies_.Spawn(Copy(cluster));
      }
    }
  }
  if (--preserving_ == 0) progress_.WakeAll();
}

Task<Status> Backup::ReadCopy(uint64_t offset_bytes, iovec buffer) {
  const Range bytes{offset_bytes, offset_bytes + buffer.iov_len};
  co_await Preserve(bytes);
  while (copying_.lower_bound(bytes.begin / kClusterBytes) !=
         copying_.lower_bound(DivideUp(bytes.end, kClusterBytes))) {
    co_await progress_.Wait();
  }
  CO_TRY(failure_);
  CO_TRY(co_await target_.Read(offset_bytes, std::span(&buffer, 1)));
  if (offset_bytes == 0) std::memcpy(buffer.iov_base, first_page_.data(), kPageBytes);
  if (offset_bytes == (wanted_.size() - 1) * kClusterBytes)
    std::memcpy(buffer.iov_base, log_page_.data(), kPageBytes);
  co_return Status();
}

Task<Status> Backup::FindUsed() {
  using namespace blobstore;
  Frozen frozen(*this);
  CO_TRY_ASSIGN(const std::unique_ptr<Guard> guard, co_await Guard::Inspect(frozen));
  const Geometry& geometry = guard->geometry();
  std::vector<bool> used(wanted_.size());
  std::array<std::byte, kPageBytes> page;
  Slice slice;
  for (const uint32_t number : guard->image().PagesFrom(geometry.metadata_start())) {
    guard->image().Get(number, page);
    if (IsParity(page) || (IsSealed(page) && DecodeLinks(page).sequence != 0)) continue;
    BlobRecord blob;
    if (!ReadBlob(geometry, guard->image(), number - geometry.metadata_start(), blob).ok()) {
      co_return Damaged(fmt::format("metadata page {} is bad", number - geometry.metadata_start()));
    }
    for (const ClusterRun& run : blob.runs) std::fill_n(used.begin() + run.first, run.count, true);
    co_await slice.Spend(8);
  }
  uint64_t left = 0;
  // A write may copy one that is yet to be looked at, so the count is only for show.
  for (uint32_t cluster = 0; cluster < used.size(); ++cluster) {
    if (!used[cluster]) wanted_[cluster] = false;
    left += wanted_[cluster] && !reading_.contains(cluster);
    if (cluster % 64 == 0) co_await slice.Spend();
  }
  total_clusters_ = copied_clusters_ + copying_.size() + left;
  co_return Status();
}

Task<Status> Backup::CopyUsed() {
  CO_TRY(co_await FindUsed());
  Slice slice;
  for (uint32_t cluster = 0; cluster < wanted_.size() && failure_.ok(); ++cluster) {
    if (cluster % 64 == 0) co_await slice.Spend();
    if (!wanted_[cluster]) continue;
    while (copying_.size() >= kMaxIdleCopies) co_await progress_.Wait();
    const Range bytes{cluster * kClusterBytes, (cluster + 1) * kClusterBytes};
    co_await Preserve(bytes);
    co_await LaterTurn();
  }
  co_return Status();
}

Task<Status> Backup::Complete() {
  const iovec log = log_page_.as_iovec();
  const iovec super = first_page_.as_iovec();
  CO_TRY(co_await target_.Flush());
  CO_TRY(co_await target_.Write((wanted_.size() - 1) * kClusterBytes, std::span(&log, 1)));
  CO_TRY(co_await target_.Flush());
  CO_TRY(co_await target_.Write(0, std::span(&super, 1)));
  co_return co_await target_.Flush();
}

Task<Status> Backup::Run(Tap& source, uint64_t device_bytes) {
  source_ = &source.device();
  wanted_.assign(device_bytes / kClusterBytes, true);
  const Tap::Watcher watcher = [this](Range bytes) { return Preserve(bytes); };
  source.SetWatcher(&watcher);
  Note(co_await CopyUsed());
  source.SetWatcher(nullptr);
  while (preserving_ != 0) co_await progress_.Wait();
  co_await copies_.WaitForFewerThan(1);
  CO_TRY(failure_);
  co_return co_await Complete();
}

}  // namespace evfs
