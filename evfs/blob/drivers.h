// Choosing a driver.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "evfs/blob/driver.h"

namespace evfs {

// The drivers in this build, the best first.
std::vector<std::string_view> BuiltDrivers();

// The best one that this process may run.
std::string_view DefaultDriver();

// An empty name picks the default.
Result<std::unique_ptr<Driver>> MakeDriver(std::string_view name);

// The same blob store on a reactor that is stepped by hand, for simulation: Run() may be called
// many times, and does the same for the same input. Its reactors take turns, unpinned. All such
// drivers of a process belong to one thread, and that process cannot also run one from
// MakeDriver().
Result<std::unique_ptr<Driver>> MakeSteppedDriver(std::string_view name);

}  // namespace evfs
