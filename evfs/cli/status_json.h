// An engine's status, for the commands that show it.
#pragma once

#include <algorithm>
#include <fstream>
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

// A program chooses its own name, so that may hold what a terminal would obey.
inline std::string CommandOf(uint64_t pid) {
  std::string name;
  std::getline(std::ifstream(fmt::format("/proc/{}/comm", pid)), name);
  std::ranges::replace_if(name, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return name;
}

// Those that are attached, as in "nginx (12), sh (34)". Empty if there are none, or no engine says.
inline std::string NamePrograms(const std::string& device) {
  constexpr size_t kMaxNames = 20;
  const Result<Json> status = QueryStatus(device);
  if (!status.ok()) return {};
  std::string names;
  size_t count = 0;
  for (const Json& process : status->at("attached")) {
    if (count == kMaxNames)
      return fmt::format("{} and {} more", names, status->at("processes").get<size_t>() - count);
    const uint64_t pid = process.at("pid");
    names += fmt::format("{}{} ({})", count++ == 0 ? "" : ", ", CommandOf(pid), pid);
  }
  return names;
}

// In Prometheus's text format. `status` has "running" too.
std::string ToPrometheus(const Json& status);

}  // namespace evfs::cli
