// Messages for people, on the engine's side: failures with a cause, the log, and assertions.
#pragma once

#include <fmt/core.h>

#include <string_view>

#include "evfs/base/result.h"

namespace evfs {

// A failure whose message names the thing, the cause and the way out.
template <typename... Args>
Status Fail(int code, fmt::format_string<Args...> format, Args&&... args) {
  return Status(code, fmt::format(format, std::forward<Args>(args)...));
}

// Writes "evfs: LINE" to standard error, which is the log file of a background engine.
void LogLine(std::string_view line);

template <typename... Args>
void Log(fmt::format_string<Args...> format, Args&&... args) {
  LogLine(fmt::format(format, std::forward<Args>(args)...));
}

[[noreturn]] void CheckFailed(const char* condition, const char* file, int line);

}  // namespace evfs

// For our own bugs only. A bad request or a corrupt device is a Status.
#define EVFS_CHECK(condition) \
  ((condition) ? void() : ::evfs::CheckFailed(#condition, __FILE__, __LINE__))
