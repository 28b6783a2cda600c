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
constexpr uint64_t kMaxLateBytes = kMaxCopies * kClusterBytes;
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

Task<> Backup::BeforeWrite(Range bytes) {
  if (frozen_) co_await Preserve(bytes);
}

Task<> Backup::AfterWrite(uint64_t offset_bytes, std::span<const iovec> buffers) {
  // A read that is under way may have missed it.
  const auto is_late = [this](uint64_t at) {
    const uint64_t cluster = at / kClusterBytes;
    return !frozen_ && failure_.ok() && (!wanted_[cluster] || reading_.contains(cluster));
  };
  ++preserving_;
  for (const iovec& buffer : buffers) {
    for (size_t at = 0; at < buffer.iov_len; at += kPageBytes, offset_bytes += kPageBytes) {
      while (is_late(offset_bytes) && late_.bytes() >= kMaxLateBytes) co_await progress_.Wait();
      if (is_late(offset_bytes))
        late_.Add(offset_bytes, static_cast<std::byte*>(buffer.iov_base) + at);
    }
  }
  if (--preserving_ == 0 && frozen_) progress_.WakeAll();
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

// It goes on past a blob that it cannot read.
Task<Status> Backup::MarkUsed(const blobstore::Guard& guard, std::vector<bool>& used) {
  const blobstore::Geometry geometry = guard.geometry();
  used.assign(wanted_.size(), false);
  std::array<std::byte, kPageBytes> page;
  Status status;
  Slice slice;
  for (const uint32_t number : guard.image().PagesFrom(geometry.metadata_start())) {
    guard.image().Get(number, page);
    if (blobstore::IsParity(page) ||
        (blobstore::IsSealed(page) && blobstore::DecodeLinks(page).sequence != 0))
      continue;
    blobstore::BlobRecord blob;
    if (ReadBlob(geometry, guard.image(), number - geometry.metadata_start(), blob).ok()) {
      for (const blobstore::ClusterRun& run : blob.runs)
        std::fill_n(used.begin() + run.first, run.count, true);
    } else {
      status = blobstore::Damaged(
          fmt::format("metadata page {} is bad", number - geometry.metadata_start()));
    }
    co_await slice.Spend(8);
  }
  co_return status;
}

// An early sweep ends at the instant.
Task<> Backup::Sweep(const std::vector<bool>& used, bool early) {
  Slice slice;
  uint64_t left = 0;
  // A write may copy one that is yet to be looked at, so the count is only for show.
  for (uint32_t cluster = 0; cluster < used.size(); ++cluster) {
    if (!early && !used[cluster]) wanted_[cluster] = false;
    left += used[cluster] && wanted_[cluster] && !reading_.contains(cluster);
    if (cluster % 64 == 0) co_await slice.Spend();
  }
  total_clusters_ = copied_clusters_ + copying_.size() + left;

  const auto goes_on = [&] { return failure_.ok() && !(early && frozen_); };
  for (uint32_t cluster = 0; cluster < used.size() && goes_on();) {
    // Keeping pace with the late writes bounds all that is written to twice what is in use.
    uint64_t quota = kMaxIdleCopies + late_.bytes() / kClusterBytes;
    Note(co_await late_.RepeatOn(target_));
    for (; quota != 0 && cluster < used.size() && goes_on(); ++cluster) {
      if (cluster % 64 == 0) co_await slice.Spend();
      if (!used[cluster] || !wanted_[cluster]) continue;
      --quota;
      while (copying_.size() >= kMaxIdleCopies) co_await progress_.Wait();
      co_await Preserve({cluster * kClusterBytes, (cluster + 1) * kClusterBytes});
      co_await LaterTurn();
    }
    // A late write must reach the target after its cluster.
    if (early) co_await copies_.WaitForFewerThan(1);
    if (rest_ && late_.bytes() < kMaxLateBytes / 2 && goes_on()) Note(co_await rest_());
  }
}

Task<Status> Backup::CopyUsed(const blobstore::Guard& live) {
  std::vector<bool> used;
  // That metadata is changing, so this is a guess. What it misses is copied after the instant.
  std::ignore = co_await MarkUsed(live, used);
  co_await Sweep(used, true);
  Freeze();
  Note(co_await late_.RepeatOn(target_));

  Frozen frozen(*this);
  CO_TRY_ASSIGN(const auto guard, co_await blobstore::Guard::Inspect(frozen));
  CO_TRY(co_await MarkUsed(*guard, used));
  co_await Sweep(used, false);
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

Task<Status> Backup::Run(blobstore::Guard& source, uint64_t device_bytes) {
  source_ = &source.tap().device();
  wanted_.assign(device_bytes / kClusterBytes, true);
  source.tap().SetWatcher(this);
  Note(co_await CopyUsed(source));
  source.tap().SetWatcher(nullptr);
  while (preserving_ != 0) co_await progress_.Wait();
  co_await copies_.WaitForFewerThan(1);
  CO_TRY(failure_);
  co_return co_await Complete();
}

}  // namespace evfs
