#include <nlohmann/json.hpp>

#include "evfs/base/log.h"
#include "evfs/cli/commands.h"
#include "evfs/cli/paths.h"
#include "evfs/engine/control.h"

namespace evfs::cli {
namespace {

using Json = nlohmann::ordered_json;

// A path may hold any bytes, and JSON may not.
std::string Dump(const Json& value) {
  return value.dump(2, ' ', false, Json::error_handler_t::replace);
}

void PrintFields(const Json& object, int indent) {
  constexpr int kValueColumn = 24;
  for (const auto& [key, value] : object.items()) {
    if (value.is_object()) {
      fmt::print("{}\n", key);
      PrintFields(value, indent + 2);
      continue;
    }
    std::string label = std::string(indent, ' ') + key;
    std::string text = value.is_string() ? value.get<std::string>() : Dump(value);
    if (key.ends_with("_bytes") && value.is_number_unsigned()) {
      label.resize(label.rfind('_'));
      text = FormatSize(value.get<uint64_t>());
    }
    std::replace(label.begin(), label.end(), '_', ' ');
    fmt::print("{:{}} {}\n", label, kValueColumn - 1, text);
  }
}

}  // namespace

Result<int> StatusCommand(const SettingFlags& flags, bool json) {
  TRY_ASSIGN(const std::string device, FindDevice(flags));
  const Result<std::string> answer = QueryEngine(device);
  if (answer.code() == ESRCH) {
    fmt::print("{}\n", json ? Dump({{"device", device}, {"running", false}})
                            : "No engine is serving " + device);
    return kExitNoEngine;
  }
  TRY(answer);

  Json status = Json::parse(*answer, nullptr, /*allow_exceptions=*/false);
  if (!status.is_object()) {
    return Fail(EPROTO, "the engine's answer is not JSON; restart it with 'evfs stop {}'", device);
  }
  if (json) {
    status["running"] = true;
    fmt::print("{}\n", Dump(status));
  } else {
    PrintFields(status, 0);
  }
  return 0;
}

}  // namespace evfs::cli
