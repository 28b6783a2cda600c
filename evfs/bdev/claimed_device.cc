#include "evfs/bdev/claimed_device.h"

#include <algorithm>
#include <atomic>
#include <optional>

#include "evfs/base/clock.h"
#include "evfs/base/log.h"
#include "evfs/base/sync.h"
#include "evfs/bdev/claimant.h"
#include "evfs/bdev/device_records.h"
#include "evfs/bdev/forwarding_device.h"

namespace evfs {
namespace {

using Record = std::optional<ClaimRecord>;

constexpr int64_t kLookAgainNs = 100 * kMillisecondNs;
constexpr int kMaxAttempts = 3;

Status InUseBy(const ClaimRecord& holder) {
  return Fail(EBUSY, "it is in use by {}; run 'evfs stop' there", holder.Holder());
}

class ClaimedDevice final : public ForwardingDevice {
 public:
  ClaimedDevice(std::unique_ptr<Device> device, uint64_t lock_id, int64_t (*clock_ns)())
      : ForwardingDevice(std::move(device)), lock_id_(lock_id), clock_ns_(clock_ns) {
    device_->SetWriteCheck([this](uint64_t offset_bytes) {
      return has_lease() || offset_bytes == kClaimPage * kPageBytes ||
             offset_bytes == kContenderPage * kPageBytes;
    });
  }

  Task<Status> Connect() override {
    if (claimant_) co_return Status();
    CO_TRY(co_await device_->Connect());
    CO_TRY_ASSIGN(Claimant claimant, Claimant::Create(lock_id_));
    CO_TRY(co_await AwaitSilence(claimant, /*reserved=*/false));
    claimant_ = std::move(claimant);
    co_return Status();
  }

  Task<Status> Claim() override {
    const Mutex::Guard turn = co_await turn_.Lock();
    for (int attempt = 0; !held_; ++attempt) {
      if (attempt == kMaxAttempts) {
        co_return Fail(EBUSY, "it is in use, or does not keep what is written to it; try again");
      }
      CO_TRY_ASSIGN(claimant_, Claimant::Create(lock_id_));
      if (attempt != 0) CO_TRY(co_await AwaitSilence(*claimant_, /*reserved=*/false));
      const Status status = co_await Contend();
      if (!held_) co_await device_->Unreserve(key());
      CO_TRY(status);
    }
    co_return Status();
  }

  Task<> Release() override {
    co_await renewals_.WaitForFewerThan(1);
    if (!held_) co_return;
    const Status valid = co_await EnsureLease();
    held_ = false;
    co_await renewals_.WaitForFewerThan(1);
    // After a failure the claim runs out by itself.
    const PageBuffer blank(kPageBytes);
    if (valid.ok()) std::ignore = co_await WriteDevicePage(*device_, kClaimPage, blank);
    if (valid.ok() || evicted()) co_await device_->Unreserve(key());
  }

  bool evicted() const override { return !eviction_.ok() || device_->evicted(); }
  int64_t lease_end_ns() const override { return lease_end_ns_; }
  bool keeps_records() const override { return true; }

  Task<Status> Read(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    if (has_lease() || !held()) return device_->Read(offset_bytes, buffers);
    return ReadLater(offset_bytes, buffers);
  }
  Task<Status> Write(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    if (!held()) CO_TRY(co_await Claim());
    while (true) {
      if (!has_lease()) CO_TRY(co_await AskForLease());
      Status status = co_await device_->Write(offset_bytes, buffers);
      if (status.code() != ECANCELED) co_return status;
    }
  }
  // One that ends after a takeover would vouch for writes that the next engine has not seen.
  Task<Status> Flush() override {
    const Status flushed = co_await device_->Flush();
    if (held_ && !has_lease()) CO_TRY(co_await EnsureLease());
    co_return flushed;
  }

  bool writes_durably() const override { return held_ && device_->writes_durably(); }
  Task<Status> WriteDurably(uint64_t offset_bytes, std::span<const iovec> buffers) override {
    Status status(ECANCELED);
    while (status.code() == ECANCELED) {
      if (!has_lease()) CO_TRY(co_await EnsureLease());
      status = co_await device_->WriteDurably(offset_bytes, buffers);
    }
    if (!has_lease()) CO_TRY(co_await EnsureLease());
    co_return status;
  }

  bool Poll() override {
    if (ThisPoller() != kFirstPoller) return device_->Poll();
    const int64_t now_ns = clock_ns_();
    if (now_ns >= next_look_ns_) looks_.WakeAll();
    if (held_ && now_ns >= next_renewal_ns_ && !turn_.locked() && !evicted()) {
      renewals_.Spawn(RenewInTurn());
    }
    return device_->Poll();
  }

 private:
  uint64_t key() const { return claimant_->record().key; }
  // Channels exist only while it is.
  bool held() const { return ThisPoller() != kFirstPoller || held_; }
  bool has_lease() const { return clock_ns_() < lease_end_ns_; }

  Task<Result<Record>> Load(uint32_t page) {
    CO_TRY_ASSIGN(const PageBuffer bytes, co_await ReadDevicePage(*device_, page));
    co_return UnsealRecord<ClaimRecord>(bytes.data());
  }
  Task<Status> Store(uint32_t page) {
    const PageBuffer bytes(kPageBytes);
    SealRecord(claimant_->Renew(), bytes.data());
    co_return co_await WriteDevicePage(*device_, page, bytes);
  }

  // Ends once the claim that `silent_` is set to has no live holder. With `reserved`, the device
  // has a holder even if no claim shows.
  Task<Status> AwaitSilence(const Claimant& claimant, bool reserved) {
    CO_TRY_ASSIGN(silent_, co_await Load(kClaimPage));
    // One who lost a race may have written over the claim of the winner, who lives on.
    CO_TRY_ASSIGN(const Record contender, co_await Load(kContenderPage));
    const bool won = silent_ && contender && contender->key == silent_->key && !reserved;
    const int64_t since_ns = clock_ns_();
    int64_t looked_ns = since_ns;
    // Those who have all lost one race are unlikely to meet in the next.
    const int64_t wait_ns =
        kClaimTakeoverNs + static_cast<int64_t>(claimant.record().key % kClaimRenewalNs);
    for (bool told = false; silent_ || reserved;) {
      const int64_t known_ns = won && silent_ ? claimant.KnownSilenceNs(*silent_) : 0;
      if (known_ns >= kClaimTakeoverNs || looked_ns - since_ns >= wait_ns) break;
      if (silent_ && looked_ns - since_ns > 3 * kClaimRenewalNs && !std::exchange(told, true)) {
        LogAt(LogLevel::kInfo, "{} has stopped renewing its claim; taking over within {} s",
              silent_->Holder(), (wait_ns - (looked_ns - since_ns)) / kSecondNs + 1);
      }
      next_look_ns_ = clock_ns_() + kLookAgainNs;
      co_await looks_.Wait();
      looked_ns = clock_ns_();
      CO_TRY_ASSIGN(const Record now, co_await Load(kClaimPage));
      if (now && now != silent_) co_return InUseBy(*now);
      silent_ = now;
    }
    co_return Status();
  }

  // Gives whether this process has the reservation.
  Task<Result<bool>> TakeReservation() {
    CO_TRY_ASSIGN(uint64_t holder, co_await device_->Reserve(key(), silent_ ? silent_->key : 0));
    if (holder == key()) co_return true;
    if (!IsClaimKey(holder)) {
      co_return Fail(
          EBUSY,
          "it is in use: another program has reserved it with key {:#x}; release that reservation",
          holder);
    }
    // An engine that is starting or ending, or that died doing so.
    CO_TRY(co_await AwaitSilence(*claimant_, /*reserved=*/true));
    CO_TRY_ASSIGN(holder, co_await device_->Reserve(key(), holder));
    co_return holder == key();
  }

  // Lamport's splitter: of any who run this at once, whatever their timing, at most one wins.
  Task<Status> Contend() {
    CO_TRY_ASSIGN(Record claim, co_await Load(kClaimPage));
    if (claim != silent_) co_return Status();
    CO_TRY_ASSIGN(const bool reserved, co_await TakeReservation());
    if (!reserved) co_return Status();

    CO_TRY(co_await Store(kContenderPage));
    CO_TRY_ASSIGN(claim, co_await Load(kClaimPage));
    if (claim != silent_) co_return Status();
    const int64_t start_ns = clock_ns_();
    CO_TRY(co_await Store(kClaimPage));
    CO_TRY(co_await device_->Flush());
    CO_TRY_ASSIGN(const Record contender, co_await Load(kContenderPage));
    if (!contender || contender->key != key()) co_return Status();
    held_ = true;
    last_contender_ = key();
    lease_end_ns_ = start_ns + kClaimLeaseNs;
    next_renewal_ns_ = start_ns + kClaimRenewalNs;
    co_return Status();
  }

  // One who contends during the lease must lose. One who does so after it may have won, and may
  // have come and gone, so what is in memory can no longer be built on.
  Task<Status> CheckContenders() {
    CO_TRY_ASSIGN(const Record contender, co_await Load(kContenderPage));
    const uint64_t contender_key = contender ? contender->key : 0;
    if (has_lease()) last_contender_ = contender_key;
    if (contender_key == last_contender_) co_return Status();
    co_return Evict(contender ? contender->Holder() : "another program");
  }

  Status Evict(const std::string& by) {
    lease_end_ns_ = INT64_MIN;
    eviction_ = Fail(
        EIO, "{} has taken the device over, so this engine writes no more; use the volume there",
        by);
    LogLine(eviction_.message());
    return eviction_;
  }

  // Hold `turn_`. A contender writes its page and then reads the claim, and this does the reverse,
  // so at least one of the two sees the other.
  Task<Status> Renew() {
    CO_TRY(eviction_);
    const int64_t start_ns = clock_ns_();
    next_renewal_ns_ = start_ns + kClaimRenewalNs;
    if (!has_lease()) CO_TRY(co_await CheckContenders());
    // A target that restarts may forget its reservations.
    CO_TRY_ASSIGN(const uint64_t holder, co_await device_->Reserve(key(), 0));
    if (holder != key()) co_return Evict(fmt::format("the holder of reservation {:#x}", holder));
    CO_TRY(co_await Store(kClaimPage));
    CO_TRY(co_await CheckContenders());
    lease_end_ns_ = start_ns + kClaimLeaseNs;
    co_return Status();
  }

  Task<Status> RenewInTurn() {
    const Mutex::Guard turn = co_await turn_.Lock();
    renewal_failure_ = co_await Renew();
    co_return Status();
  }

  // All who wait share one attempt, so that a dead device fails them together.
  Task<Status> EnsureLease() {
    while (!has_lease()) {
      if (renewals_.size() == 0) renewals_.Spawn(RenewInTurn());
      co_await renewals_.WaitForFewerThan(1);
      if (!has_lease()) CO_TRY(renewal_failure_);
    }
    co_return Status();
  }

  Task<Status> AskForLease() {
    return Ask(kFirstPoller, [this] { return EnsureLease(); });
  }

  Task<Status> ReadLater(uint64_t offset_bytes, std::span<const iovec> buffers) {
    CO_TRY(co_await AskForLease());
    co_return co_await device_->Read(offset_bytes, buffers);
  }

  const uint64_t lock_id_;
  int64_t (*const clock_ns_)();
  std::optional<Claimant> claimant_;
  // The claim that was last found to have no live holder.
  Record silent_;
  WaitQueue looks_;
  int64_t next_look_ns_ = 0;

  // Held to claim and to renew.
  Mutex turn_;
  bool held_ = false;
  uint64_t last_contender_ = 0;
  // Every poller reads it, just before each write.
  std::atomic<int64_t> lease_end_ns_ = INT64_MIN;
  int64_t next_renewal_ns_ = 0;
  TaskGroup renewals_;
  Status renewal_failure_;
  Status eviction_;
};

}  // namespace

int64_t BootTimeNs() { return ReadClockNs(CLOCK_BOOTTIME); }

std::unique_ptr<Device> MakeClaimedDevice(std::unique_ptr<Device> device, uint64_t lock_id,
                                          int64_t (*clock_ns)()) {
  return std::make_unique<ClaimedDevice>(std::move(device), lock_id, clock_ns);
}

}  // namespace evfs
