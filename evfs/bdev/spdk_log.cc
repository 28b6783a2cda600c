#include "evfs/bdev/spdk_log.h"

#include <spdk/log.h>

#include <array>
#include <cstdio>
#include <mutex>
#include <string_view>

#include "evfs/base/clock.h"
#include "evfs/base/log.h"

// SPDK does not install DPDK's headers.
extern "C" int rte_openlog_stream(FILE* stream);

namespace evfs::spdk {
namespace {

constexpr int kMaxLinesPerMinute = 20;

// DPDK logs from a thread of its own too.
std::mutex mutex;
std::string first_error;
bool forwarding = false;
int64_t minute_end_ns = 0;
int lines_this_minute = 0;

std::string OneLine(std::string_view text) {
  std::string line;
  for (const char c : text) {
    if (static_cast<unsigned char>(c) > ' ') {
      line += c;
    } else if (!line.empty() && line.back() != ' ') {
      line += ' ';
    }
  }
  line.erase(line.find_last_not_of(" .") + 1);
  return line;
}

void Record(std::string_view text) {
  const std::string line = OneLine(text);
  const std::lock_guard held(mutex);
  // SPDK says this of its own netlink socket, and goes on.
  if (first_error.empty() && !line.starts_with("Socket recv buffer")) first_error = line;
  if (!forwarding || line.empty()) return;
  if (const int64_t now_ns = MonotonicNs(); now_ns >= minute_end_ns) {
    minute_end_ns = now_ns + 60 * kSecondNs;
    lines_this_minute = 0;
  }
  if (lines_this_minute++ < kMaxLinesPerMinute) LogAt(LogLevel::kWarning, "SPDK: {}", line);
}

ssize_t OnDpdkLog(void*, const char* text, size_t size) {
  const std::string_view message(text, size);
  // The reactor denies DPDK that folder on purpose.
  const bool expected = message.find("/dpdk'") != std::string_view::npos ||
                        message.find("runtime directory") != std::string_view::npos;
  if (!expected) Record(message);
  return static_cast<ssize_t>(size);
}

}  // namespace

void OnLog(int level, const char*, int, const char*, const char* format, va_list arguments) {
  if (level > SPDK_LOG_ERROR) return;
  std::array<char, 512> text;
  vsnprintf(text.data(), text.size(), format, arguments);
  Record(text.data());
}

void CaptureLogs() {
  spdk_log_open(OnLog);
  static FILE* const stream = fopencookie(nullptr, "w", {nullptr, OnDpdkLog, nullptr, nullptr});
  rte_openlog_stream(stream);
}

std::string TakeLoggedError(std::string fallback) {
  const std::lock_guard held(mutex);
  return first_error.empty() ? std::move(fallback) : std::exchange(first_error, {});
}

void ForwardLoggedErrors(bool forward) {
  const std::lock_guard held(mutex);
  forwarding = forward;
}

}  // namespace evfs::spdk
