#pragma once

#include <string>
#include <string_view>

#include "evfs/engine/engine.h"

namespace evfs::engine {

// The JSON that QueryEngine() gives.
Task<std::string> DescribeEngine(Engine& engine, std::string_view device, std::string_view driver);

}  // namespace evfs::engine
