#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <string>

namespace evfs::cli {

// One line that is rewritten on a terminal; elsewhere, a new line every few seconds.
class ProgressLine {
 public:
  ~ProgressLine() {
    if (terminal_) fmt::print(stderr, "\033[K");
  }

  void Show(std::string_view step, uint64_t done, uint64_t total) {
    const auto now = std::chrono::steady_clock::now();
    if (now - shown_ < std::chrono::milliseconds(terminal_ ? 100 : 2000)) return;
    shown_ = now;
    const std::string share =
        total == 0 ? "" : fmt::format(": {}%", 100 * std::min(done, total) / total);
    fmt::print(stderr, "{}{}{}", step, share, terminal_ ? "\033[K\r" : "\n");
  }

 private:
  bool terminal_ = isatty(STDERR_FILENO) != 0;
  std::chrono::steady_clock::time_point shown_ = std::chrono::steady_clock::now();
};

}  // namespace evfs::cli
