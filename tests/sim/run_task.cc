#include "tests/sim/run_task.h"

#include <poll.h>

#include <map>
#include <memory>
#include <string>

#include "evfs/base/log.h"
#include "evfs/blob/drivers.h"

namespace evfs {
namespace {

// A driver's own messages settle in a few steps.
constexpr int kMaxStepsWithoutProgress = 100'000;
constexpr int kDeviceTimeoutMs = 60'000;

Task<> RunAndMark(Task<>& task, bool& done) {
  co_await task;
  done = true;
}

Task<> KeepStatus(Task<Status>& task, Status& status) { status = co_await task; }

Status RunOnReactor(Driver& driver, Device& device, Task<> task) {
  bool started = false;
  bool done = false;
  int steps_without_progress = 0;
  return driver.Run([&] {
    if (!std::exchange(started, true)) Detach(RunAndMark(task, done));
    const bool polled = device.Poll();
    if (RunScheduled() || polled) {
      steps_without_progress = 0;
    } else if (!done && device.in_flight() > 0) {
      pollfd wait{device.wait_fd(), POLLIN, 0};
      EVFS_CHECK(poll(&wait, 1, kDeviceTimeoutMs) != 0);
    } else if (!done) {
      EVFS_CHECK(!driver.idle() && ++steps_without_progress < kMaxStepsWithoutProgress);
    }
    return !done;
  });
}

}  // namespace

Driver* SteppedDriver(std::string_view name) {
  static std::map<std::string, std::unique_ptr<Driver>, std::less<>> drivers;
  auto found = drivers.find(name);
  if (found == drivers.end()) {
    Result<std::unique_ptr<Driver>> made = MakeSteppedDriver(name);
    found = drivers.emplace(name, made.ok() ? std::move(*made) : nullptr).first;
  }
  return found->second.get();
}

void RunTask(Driver& driver, Device& device, Task<> task) {
  const Status status = RunOnReactor(driver, device, std::move(task));
  if (!status.ok()) LogLine(status.message());
  EVFS_CHECK(status.ok());
}

Status TryRunTask(Driver& driver, Device& device, Task<Status> task) {
  Status status;
  TRY(RunOnReactor(driver, device, KeepStatus(task, status)));
  return status;
}

}  // namespace evfs
