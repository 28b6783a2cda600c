#pragma once

#include <string>
#include <string_view>

#include "evfs/engine/poller.h"

namespace evfs::engine {

// The JSON that QueryEngine() gives.
std::string DescribeEngine(Poller& poller, std::string_view device, std::string_view driver);

}  // namespace evfs::engine
