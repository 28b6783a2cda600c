// An engine's status, for the commands that show it.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "evfs/base/log.h"
#include "evfs/engine/control.h"

namespace evfs::cli {

using Json = nlohmann::ordered_json;

// A path may hold any bytes, and JSON may not.
inline std::string Dump(const Json& value) {
  return value.dump(2, ' ', false, Json::error_handler_t::replace);
}

// ESRCH if no engine serves the device.
inline Result<Json> QueryStatus(const std::string& device) {
  TRY_ASSIGN(const std::string answer, QueryEngine(device));
  Json status = Json::parse(answer, nullptr, /*allow_exceptions=*/false);
  if (status.is_object()) return status;
  return Fail(EPROTO, "the engine's answer is not JSON; restart it with 'evfs stop {}'", device);
}

}  // namespace evfs::cli
