#include "evfs/cli/commands.h"
#include "evfs/cli/engine_lock.h"
#include "evfs/cli/paths.h"
#include "evfs/cli/status_json.h"

namespace evfs::cli {
namespace {

std::string Text(const std::string& key, const Json& value) {
  if (value.is_string()) return Printable(value.get<std::string>());
  if (!value.is_number_unsigned()) return value.dump();
  if (key.ends_with("_bytes")) return FormatSize(value.get<uint64_t>());
  return key.ends_with("_ns") ? FormatDuration(value.get<uint64_t>()) : value.dump();
}

void PrintFields(const Json& object, int indent) {
  constexpr int kValueColumn = 24;
  for (const auto& [key, value] : object.items()) {
    if (key == "pollers") {
      for (size_t index = 0; index < value.size(); ++index) {
        fmt::print("poller {}\n", index);
        PrintFields(value[index], indent + 2);
      }
    }
    // These are for `evfs top`.
    if (value.is_array() || key == "latency_buckets") continue;
    if (value.is_string() && value.get<std::string>().empty()) continue;
    std::string label = std::string(indent, ' ') + key;
    if (key.ends_with("_bytes") || key.ends_with("_ns")) label.resize(label.rfind('_'));
    std::replace(label.begin(), label.end(), '_', ' ');
    if (value.is_object()) {
      fmt::print("{}\n", label);
      PrintFields(value, indent + 2);
    } else {
      fmt::print("{:{}} {}\n", label, kValueColumn - 1, Text(key, value));
    }
  }
}

}  // namespace

Result<int> StatusCommand(const SettingFlags& flags, StatusForm form) {
  TRY_ASSIGN(const std::string device, FindDevice(flags));
  Result<Json> answer = QueryStatus(device);
  const bool running = answer.code() != ESRCH;
  if (!running) {
    TRY(EngineLock::CheckNoOtherHolder(device));
    answer = Json{{"device", device}};
  }
  TRY_ASSIGN(Json status, std::move(answer));
  if (form != StatusForm::kText) {
    status["running"] = running;
    fmt::print("{}", form == StatusForm::kJson ? Dump(status) + "\n" : ToPrometheus(status));
  } else if (running) {
    PrintFields(status, 0);
  } else {
    fmt::print("No engine is serving {}\n", Printable(device));
  }
  return running ? 0 : kExitNoEngine;
}

}  // namespace evfs::cli
