#include "tests/sim/sim_engine.h"

#include <list>

#include "evfs/blob/drivers.h"
#include "evfs/fs/mount.h"
#include "evfs/fs/upkeep.h"

namespace evfs {
namespace {

constexpr uint32_t kQuietSteps = 8;
constexpr uint32_t kMaxIdleSteps = 10'000;

// SPDK's threads cannot be had back, so drivers are kept for the next engine.
struct PooledDriver {
  std::unique_ptr<Driver> driver;
  bool in_use = false;
};
std::list<PooledDriver> drivers;

Driver& TakeDriver(std::string_view name) {
  auto found = std::ranges::find_if(drivers, [name](const PooledDriver& pooled) {
    return !pooled.in_use && pooled.driver->name() == name;
  });
  if (found == drivers.end()) found = drivers.insert(found, {std::move(*MakeSteppedDriver(name))});
  found->in_use = true;
  return *found->driver;
}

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

SimEngine::SimEngine(Driver& driver, SimImage image, uint64_t seed)
    : driver_(TakeDriver(driver.name())),
      seed_(seed),
      device_(std::move(image), seed),
      random_(seed) {}

SimEngine::~SimEngine() {
  device_.hooks() = {};
  if (store_) std::ignore = Stop();
  for (PooledDriver& pooled : drivers) pooled.in_use &= pooled.driver.get() != &driver_;
}

Task<Status> SimEngine::Open(fs::VolumeOptions options) {
  CO_TRY_ASSIGN(store_, co_await driver_.Load(device_));
  Result<std::unique_ptr<fs::Volume>> volume = co_await fs::Mount(*store_, options);
  if (!volume.ok()) {
    std::ignore = co_await Close();
    co_return volume.status();
  }
  volume_ = std::move(*volume);
  for (const auto& shard : volume_->shards) shard->now_ns = now_ns_;
  engine_.emplace(*volume_, &device_);
  co_return co_await engine_->Start();
}

Task<Status> SimEngine::Close() {
  Status status;
  if (engine_) {
    co_await engine_->StopServing();
    status = co_await engine_->Unmount();
  }
  engine_.reset();
  volume_.reset();
  const Status closed = co_await store_->Close();
  store_.reset();
  co_return status.ok() ? closed : status;
}

Status SimEngine::Start(fs::VolumeOptions options, uint32_t pollers) {
  mailboxes_ = Mailbox::MakeGroup(pollers);
  rests_.assign(pollers, 0);
  return Run(Open(options));
}

Counters SimEngine::counters() const {
  Counters sum = volume_->counters;
  for (const auto& shard : volume_->shards) sum += shard->counters;
  return sum;
}

engine::Session& SimEngine::Attach() { return **engine_->sessions().Attach(0); }

void SimEngine::Detach(engine::Session& session) { engine_->sessions().Detach(session); }

Status SimEngine::Stop() { return Run(Close()); }

Result<fs::CheckReport> SimEngine::Check(bool repair) {
  const fs::Progress silent;
  return Run(fs::Check(device_, repair, silent));
}

// Mostly for a step or two, as when they run side by side, but sometimes as if one had lost its
// core.
void SimEngine::ChooseWhoRests() {
  if (rests_.size() == 1) return;
  for (uint32_t& rest : rests_) {
    if (rest != 0) {
      --rest;
    } else if (random_() % 4 == 0) {
      rest = 1 + random_() % (random_() % 16 == 0 ? 40 : 2);
    }
  }
}

// Gives whether it found anything to do.
bool SimEngine::StepPoller(PollerId id) {
  Mailbox& mailbox = (*mailboxes_)[id];
  engine::Poller* poller = engine_ ? &engine_->poller(id) : nullptr;
  if (id != kFirstPoller && (poller == nullptr || poller->ended())) return false;
  const uint64_t items_before = Slice::total();
  bool busy = mailbox.Deliver().any || mailbox.has_undelivered();
  if (poller != nullptr) {
    const engine::Rounds::Work work = poller->Poll();
    busy |= work.writes + work.calls != 0 || poller->wants_poll();
  }
  busy |= RunScheduled();
  if (engine_) engine_->poller(id).Tick(now_ns_);
  for (uint32_t polls = 1 + random_() % 4; polls != 0; --polls) busy |= device_.Poll();
  if (id == kFirstPoller && also_polled != nullptr) busy |= also_polled->Poll();
  busy |= RunScheduled();
  mailbox.Send();
  longest_turn_ = std::max(longest_turn_, Slice::total() - items_before);
  return busy;
}

void SimEngine::StepUntil(const std::function<bool()>& done) {
  idle_steps_ = 0;
  std::bitset<kMaxPollers> found_idle;
  bool finished = false;
  std::vector<Reactor> reactors;
  for (PollerId id = 0; id < rests_.size(); ++id) {
    reactors.push_back({[&, id] {
      Mailbox::Become(&(*mailboxes_)[id]);
      SetChoreQueue(&chores_[id]);
      if (id == kFirstPoller) {
        finished = done();
        // It may have started something.
        RunScheduled();
        ChooseWhoRests();
      }
      if (finished) return false;
      if (rests_[id] != 0) return true;
      if (StepPoller(id) || !driver_.idle()) {
        found_idle.reset();
        idle_steps_ = 0;
      } else if (found_idle.set(id).count() == rests_.size()) {
        found_idle.reset();
        // Time stands still here, so whatever needs a timer to go on counts as stuck.
        EVFS_CHECK(++idle_steps_ < kMaxIdleSteps);
      }
      return true;
    }});
  }
  EVFS_CHECK(driver_.Run(reactors).ok());
  Mailbox::Become(nullptr);
  SetChoreQueue(nullptr);
}

void SimEngine::Step(uint32_t steps) {
  StepUntil([&steps] { return steps-- == 0; });
}

void SimEngine::Settle() {
  StepUntil([this] { return idle_steps_ >= kQuietSteps; });
}

void SimEngine::Wait(int64_t duration_ns) {
  for (const int64_t end_ns = now_ns_ + duration_ns; now_ns_ + fs::kUpkeepIntervalNs <= end_ns;) {
    now_ns_ += fs::kUpkeepIntervalNs;
    Settle();
  }
}

}  // namespace evfs
