// Running coroutines from a test, one step at a time.
#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "evfs/base/task.h"
#include "evfs/bdev/device.h"
#include "evfs/blob/driver.h"

namespace evfs {

// The process's stepped driver of this name, or null if the build lacks it.
Driver* SteppedDriver(std::string_view name);

// Runs `task` to its end inside driver.Run(), polling `device`. Aborts if the task waits for
// something that can never come. Not to be called from inside a task or a SimDevice hook.
void RunTask(Driver& driver, Device& device, Task<> task);

// The same, on a reactor that may fail to start.
Status TryRunTask(Driver& driver, Device& device, Task<Status> task);

template <typename T>
T RunTask(Driver& driver, Device& device, Task<T> task) {
  std::optional<T> result;
  constexpr auto kKeep = [](Task<T>& source, std::optional<T>& target) -> Task<> {
    target.emplace(co_await source);
  };
  RunTask(driver, device, kKeep(task, result));
  return std::move(*result);
}

}  // namespace evfs
