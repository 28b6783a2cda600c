// Messages for people, on the engine's side: failures with a cause, the log, and assertions.
#pragma once

#include <fmt/core.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "evfs/base/result.h"

namespace evfs {

// A failure whose message names the thing, the cause and the way out.
template <typename... Args>
Status Fail(int code, fmt::format_string<Args...> format, Args&&... args) {
  return Status(code, fmt::format(format, std::forward<Args>(args)...));
}

enum class LogLevel : uint8_t { kError, kWarning, kInfo, kDebug };
inline constexpr std::array<std::string_view, 4> kLogLevelNames = {"error", "warning", "info",
                                                                   "debug"};

// These two come before any other thread starts.
void SetLogLevel(LogLevel most_detailed);
// Makes `path` standard output and standard error, and gives each line a time and a level. At 1 MiB
// the file becomes PATH.old, and a new one starts.
Status LogToFile(const std::string& path);
// Empty unless LogToFile() has succeeded.
const std::string& LogPath();

// With each control character spelled out, so that a name cannot start a line or steer a terminal.
std::string Printable(std::string_view text);

// Writes "evfs: LINE" to standard error. Any thread.
void LogLine(std::string_view line, LogLevel level = LogLevel::kError);

template <typename... Args>
void LogAt(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  LogLine(fmt::format(format, std::forward<Args>(args)...), level);
}

template <typename... Args>
void Log(fmt::format_string<Args...> format, Args&&... args) {
  LogAt(LogLevel::kError, format, std::forward<Args>(args)...);
}

[[noreturn]] void CheckFailed(const char* condition, const char* file, int line);

}  // namespace evfs

// For our own bugs only. A bad request or a corrupt device is a Status.
#define EVFS_CHECK(condition) \
  ((condition) ? void() : ::evfs::CheckFailed(#condition, __FILE__, __LINE__))
