#include "tests/sim/sim_engine.h"

#include "evfs/fs/mount.h"
#include "evfs/fs/upkeep.h"

namespace evfs {
namespace {

constexpr uint32_t kQuietSteps = 8;
constexpr uint32_t kMaxIdleSteps = 10'000;

Task<Status> FormatStore(Driver& driver, Device& device) {
  CO_TRY_ASSIGN(const std::unique_ptr<BlobStore> store, co_await driver.Format(device));
  const fs::NewVolume wanted{.volume_id = 0x1234'5678'9abc'def0};
  CO_TRY(co_await fs::Format(*store, wanted));
  co_return co_await store->Close();
}

}  // namespace

SimImage SimEngine::Format(Driver& driver, uint64_t size_bytes) {
  SimDevice device(size_bytes, 1);
  EVFS_CHECK(RunTask(driver, device, FormatStore(driver, device)).ok());
  return device.durable();
}

SimEngine::~SimEngine() {
  device_.hooks() = {};
  if (store_) std::ignore = Stop();
}

Task<Status> SimEngine::Open(fs::VolumeOptions options) {
  CO_TRY_ASSIGN(store_, co_await driver_.Load(device_));
  Result<std::unique_ptr<fs::Volume>> volume = co_await fs::Mount(*store_, options);
  if (!volume.ok()) {
    std::ignore = co_await Close();
    co_return volume.status();
  }
  volume_ = std::move(*volume);
  volume_->now_ns = now_ns_;
  poller_.emplace(*volume_);
  co_return Status();
}

Task<Status> SimEngine::Close() {
  Status status;
  if (poller_) {
    co_await poller_->Stop();
    status = co_await fs::Unmount(*volume_);
  }
  poller_.reset();
  volume_.reset();
  const Status closed = co_await store_->Close();
  store_.reset();
  co_return status.ok() ? closed : status;
}

Status SimEngine::Start(fs::VolumeOptions options, CopyCrew* crew) {
  TRY(Run(Open(options)));
  poller_->crew = crew;
  return {};
}

Status SimEngine::Stop() { return Run(Close()); }

Result<fs::CheckReport> SimEngine::Check(bool repair) {
  const fs::Progress silent;
  return Run(fs::Check(device_, repair, silent));
}

void SimEngine::StepOnce() {
  bool busy = false;
  if (poller_) {
    const engine::Rounds::Work work = poller_->Poll();
    busy = work.writes + work.calls != 0 || poller_->wants_poll();
  }
  busy |= RunScheduled();
  if (volume_) volume_->upkeep.Tick(now_ns_);
  for (uint32_t polls = 1 + random_() % 4; polls != 0; --polls) busy |= device_.Poll();
  busy |= RunScheduled();
  idle_steps_ = busy || !driver_.idle() ? 0 : idle_steps_ + 1;
}

void SimEngine::StepUntil(const std::function<bool()>& done) {
  idle_steps_ = 0;
  const Status ran = driver_.Run([&] {
    if (done()) return false;
    StepOnce();
    // Time stands still here, so whatever needs a timer to go on counts as stuck.
    EVFS_CHECK(idle_steps_ < kMaxIdleSteps);
    return true;
  });
  EVFS_CHECK(ran.ok());
}

void SimEngine::Step(uint32_t steps) {
  StepUntil([&steps] { return steps-- == 0; });
}

void SimEngine::Wait(int64_t duration_ns) {
  for (const int64_t end_ns = now_ns_ + duration_ns; now_ns_ + fs::kUpkeepIntervalNs <= end_ns;) {
    now_ns_ += fs::kUpkeepIntervalNs;
    StepUntil([this] { return idle_steps_ >= kQuietSteps; });
  }
}

}  // namespace evfs
