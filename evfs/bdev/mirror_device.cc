#include "evfs/bdev/mirror_device.h"

#include <algorithm>
#include <list>

#include "evfs/base/log.h"
#include "evfs/bdev/device_records.h"
#include "evfs/bdev/io_buffers.h"
#include "evfs/bdev/mirror_members.h"

namespace evfs {
namespace {

constexpr uint64_t kCopyBytes = kMiB;

// Which member has what changes with each request, so the other pollers hand theirs to the first.
class Mirror final : public Device {
 public:
  Mirror(std::vector<MirrorMember> members, AgeReader read_age, bool formatting)
      : members_(std::move(members)), read_age_(std::move(read_age)), formatting_(formatting) {}

  Task<Status> Connect() override {
    if (connected_) co_return Status();
    // Side by side, since each may have a claim to wait out.
    TaskGroup connections;
    for (size_t index = 0; index < members_.size(); ++index) {
      connections.Spawn(members_[index].Connect());
    }
    CO_TRY(co_await connections.Join());
    CO_TRY(co_await members_.Survey(read_age_, formatting_));
    connected_ = true;
    co_return Status();
  }

  Task<Status> Claim() override {
    const Mutex::Guard held = co_await claiming_.Lock();
    if (claimed_) co_return Status();
    for (size_t index = 0; index < members_.size(); ++index) {
      CO_TRY(co_await members_[index].Claim());
    }
    // Another engine may have come and gone since.
    CO_TRY(co_await members_.Survey(read_age_, formatting_));
    CO_TRY(co_await members_.Begin());
    claimed_ = true;
    rebuild_.Spawn(Rebuild());
    co_return Status();
  }

  Task<> Release() override {
    const bool claimed = std::exchange(claimed_, false);
    co_await rebuild_.WaitForFewerThan(1);
    // After a failure the next engine compares more.
    if (claimed) std::ignore = co_await members_.MarkClean();
    for (size_t index = 0; index < members_.size(); ++index) co_await members_[index].Release();
  }

  Task<Status> Read(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    return Ask(kFirstPoller, [=, this] { return ReadMembers(offset_bytes, buffers); });
  }
  Task<Status> Write(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    return Ask(kFirstPoller, [=, this] { return WriteMembers(offset_bytes, buffers); });
  }

  Task<Status> Flush() override {
    if (!claimed_) co_return Status();
    const std::function<std::vector<Range>()> writing = [this] {
      return std::vector(writing_.begin(), writing_.end());
    };
    co_return co_await members_.Flush(writing);
  }

  bool evicted() const override {
    return Sum([](Device& member) { return member.evicted(); }) != 0;
  }
  std::string_view interface() const override { return members_[0].interface(); }
  bool rebuilding() const override { return rebuild_.size() != 0; }
  std::string warning() const override { return members_.warning(); }
  bool keeps_records() const override { return true; }

  uint64_t size_bytes() const override { return members_.size_bytes(); }
  Task<Status> Remeasure() override {
    for (size_t index = 0; index < members_.size(); ++index)
      CO_TRY(co_await members_[index].Remeasure());
    co_return Status();
  }
  // Memory can be pinned only once, so the other members copy.
  bool pins_memory() const override { return members_[0].pins_memory(); }
  void RegisterMemory(std::span<std::byte> bytes) override { members_[0].RegisterMemory(bytes); }
  void UnregisterMemory(std::span<std::byte> bytes) override {
    members_[0].UnregisterMemory(bytes);
  }
  uint64_t bounced_bytes() const override {
    return Sum([](Device& member) { return member.bounced_bytes(); });
  }
  bool Poll() override {
    return Sum([](Device& member) { return member.Poll(); }) != 0;
  }
  int wait_fd() const override { return members_[0].wait_fd(); }
  size_t in_flight() const override {
    return Sum([](Device& member) { return member.in_flight(); });
  }
  DeviceTraffic traffic() const override {
    DeviceTraffic traffic =
        members_[ThisPoller() == kFirstPoller ? members_.source() : 0].traffic();
    traffic.reads = Sum([](Device& member) { return member.traffic().reads; });
    traffic.read_bytes = Sum([](Device& member) { return member.traffic().read_bytes; });
    traffic.errors = Sum([](Device& member) { return member.traffic().errors; });
    return traffic;
  }

 private:
  uint64_t Sum(const std::function<uint64_t(Device&)>& figure) const {
    uint64_t sum = 0;
    for (size_t index = 0; index < members_.size(); ++index) sum += figure(members_[index]);
    return sum;
  }

  Task<Status> ReadMembers(uint64_t offset_bytes, std::span<const iovec> buffers) {
    if (!IsValidTransfer(offset_bytes, buffers, size_bytes())) co_return Status(EINVAL);
    const Range range{offset_bytes, offset_bytes + TotalBytes(buffers)};
    size_t first = members_.source();
    for (size_t index = 0; index < members_.size(); ++index) {
      if (members_[index].in_flight() < members_[first].in_flight() && members_.Has(index, range)) {
        first = index;
      }
    }
    Status status(EIO);
    for (size_t step = 0; step < members_.size() && !status.ok(); ++step) {
      const size_t index = (first + step) % members_.size();
      if (members_.Has(index, range)) status = co_await members_[index].Read(offset_bytes, buffers);
    }
    co_return status;
  }

  Task<Status> WriteMembers(uint64_t offset_bytes, std::span<const iovec> buffers) {
    if (!IsValidTransfer(offset_bytes, buffers, size_bytes())) co_return Status(EINVAL);
    if (!claimed_) CO_TRY(co_await Claim());
    const Range range{offset_bytes, offset_bytes + TotalBytes(buffers)};
    while (Overlap(range, copying_)) co_await progress_.Wait();
    const auto entry = writing_.insert(writing_.end(), range);
    const Status status = co_await WriteToAll(range, buffers);
    writing_.erase(entry);
    progress_.WakeAll();
    co_return status;
  }

  Task<Status> WriteToAll(Range range, std::span<const iovec> buffers) {
    members_.NoteWrite(range);
    while (!members_.IsUnsure(range)) {
      // Those who wait for one region share a flush.
      const Mutex::Guard held = co_await warning_.Lock();
      if (!members_.IsUnsure(range)) CO_TRY(co_await Flush());
    }
    const std::function<Task<Status>(size_t)> write = [&](size_t index) {
      return members_[index].Write(range.begin, buffers);
    };
    co_return co_await members_.OnEach(write);
  }

  // Writes only what differs, which after a crash is little, and leaves a sparse member sparse.
  Task<Status> Copy(Range range, const PageBuffer& good, const PageBuffer& other) {
    const iovec wanted{good.data(), range.size()};
    const iovec found{other.data(), range.size()};
    CO_TRY(co_await members_[members_.source()].Read(range.begin, std::span(&wanted, 1)));
    for (size_t index = 0; index < members_.size(); ++index) {
      if (!members_.InUse(index) || members_.Has(index, range)) continue;
      const Status read = co_await members_[index].Read(range.begin, std::span(&found, 1));
      if (read.ok() && std::memcmp(good.data(), other.data(), range.size()) == 0) continue;
      const Status written = co_await members_[index].Write(range.begin, std::span(&wanted, 1));
      if (!written.ok()) CO_TRY(members_.Drop(index, written));
    }
    co_return Status();
  }

  Task<Status> CopyRegion(Range region) {
    const PageBuffer good(kCopyBytes);
    const PageBuffer other(kCopyBytes);
    const uint64_t end = std::min(region.end, size_bytes());
    for (uint64_t at = region.begin; at < end; at = copying_.end) {
      if (!claimed_) co_return Status();
      // Each member keeps its own records.
      if (at == kPageBytes) at = kRecordPagesEnd * kPageBytes;
      copying_ = {at, at == 0 ? kPageBytes : std::min(end, RoundDown(at, kCopyBytes) + kCopyBytes)};
      progress_.WakeAll();
      const auto in_the_way = [this](Range range) { return Overlap(range, copying_); };
      while (std::ranges::any_of(writing_, in_the_way)) co_await progress_.Wait();
      CO_TRY(co_await Copy(copying_, good, other));
    }
    members_.NoteCopied(region);
    co_return Status();
  }

  Task<Status> Rebuild() {
    if (!members_.NextToCopy()) co_return Status();
    Status status;
    while (claimed_ && status.ok()) {
      const std::optional<Range> region = members_.NextToCopy();
      if (!region) break;
      status = co_await CopyRegion(*region);
      copying_ = {};
      progress_.WakeAll();
    }
    if (!claimed_) co_return Status();
    // The second label calls the members whole.
    for (int flush = 0; flush < 2 && status.ok(); ++flush) status = co_await Flush();
    if (!status.ok()) {
      Log("cannot rebuild the mirror: {}; copy the volume's files elsewhere", status.message());
    } else if (warning().empty()) {
      LogAt(LogLevel::kInfo, "the mirror's members agree again");
    }
    co_return Status();
  }

  MirrorMembers members_;
  const AgeReader read_age_;
  const bool formatting_;
  bool connected_ = false;
  bool claimed_ = false;
  Mutex claiming_;
  Mutex warning_;

  // A copy and a write of the same bytes exclude each other.
  std::list<Range> writing_;
  Range copying_;
  WaitQueue progress_;
  TaskGroup rebuild_;
};

}  // namespace

std::unique_ptr<Device> MakeMirror(std::vector<MirrorMember> members, AgeReader read_age,
                                   bool formatting) {
  return std::make_unique<Mirror>(std::move(members), std::move(read_age), formatting);
}

}  // namespace evfs
