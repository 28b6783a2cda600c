#include "evfs/engine/host.h"

#include <poll.h>

#include <array>
#include <optional>

#include "evfs/blob/drivers.h"
#include "evfs/fs/repair/check.h"

namespace evfs::engine {
namespace {

// Drivers have timers of their own.
constexpr int kMaxWaitMs = 100;

Task<> RunAndRelease(Task<Status> task, Device& device, std::optional<Status>& outcome) {
  Status status = co_await task;
  co_await device.Release();
  outcome = std::move(status);
}

}  // namespace

Result<Host> Host::Create(const Settings& settings, Result<std::unique_ptr<Device>> device) {
  TRY(device.status());
  TRY_ASSIGN(std::unique_ptr<Driver> driver, MakeDriver(settings.driver));
  return Host(settings, std::move(driver), std::move(*device));
}

Status Host::Run(Task<Status> task, const std::function<bool()>& step,
                 const std::function<bool(PollerId)>& step_other) {
  std::optional<Status> outcome;
  bool started = false;
  const auto poller = [&] {
    if (!std::exchange(started, true)) Detach(RunAndRelease(std::move(task), *device_, outcome));
    if (!step || !step()) {
      bool ran = RunScheduled();
      if (other_ != nullptr) ran |= other_->Poll();
      if (!device_->Poll() && !ran && !RunScheduled() && !outcome && driver_->idle()) {
        std::array<pollfd, 2> ready{{{device_->wait_fd(), POLLIN, 0},
                                     {other_ != nullptr ? other_->wait_fd() : -1, POLLIN, 0}}};
        poll(ready.data(), ready.size(), kMaxWaitMs);
      }
    }
    return !outcome;
  };
  std::vector<Reactor> reactors{{poller}};
  for (PollerId id = 1; step_other && id < pollers_; ++id) {
    reactors.push_back({[&step_other, id] { return step_other(id); }});
  }
  for (size_t index = 0; index < std::min(reactors.size(), cpus_.size()); ++index) {
    reactors[index].cpu = cpus_[index];
  }
  TRY(driver_->Run(reactors));
  return outcome.value_or(Status(EINTR));
}

Status Host::Explain(const Status& failure) const {
  switch (failure.code()) {
    case EMEDIUMTYPE:
      return Fail(EMEDIUMTYPE, "{0} is not an EvFS volume; create one with 'evfs mkfs {0}'", name_);
    case EPROTO:
      return Fail(EPROTO, "cannot open {}: {}; use a newer EvFS", name_, failure.message());
    case EUCLEAN:
      return Fail(EUCLEAN, "{0} is damaged: {1}; run 'evfs fsck --repair {0}'", name_,
                  failure.message());
    default:
      return Fail(failure.code(), "cannot open {}: {}", name_, failure.message());
  }
}

DeviceOptions DeviceOptionsFor(const Settings& settings) {
  return {.spdk_conf = settings.spdk_conf,
          .cache_is_safe = settings.device_cache_safe,
          .read_only = settings.read_only,
          .read_age = fs::ReadAge};
}

fs::VolumeOptions VolumeOptionsFor(const Settings& settings) {
  // Half of memory, or less beside a large cache.
  const uint64_t eighth = UsableMemoryBytes() / 8;
  const uint64_t beside_cache = 7 * eighth - std::min(settings.cache_bytes, 6 * eighth);
  return {settings.cache_bytes,
          settings.dirty_percent,
          std::min(4 * eighth, beside_cache),
          settings.paging && Mapping::CheckPaging().ok(),
          /*frames_pinned=*/false,
          settings.read_only};
}

}  // namespace evfs::engine
