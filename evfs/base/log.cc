#include "evfs/base/log.h"

#include <fcntl.h>

#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <mutex>

#include "evfs/base/unique_fd.h"
#include "evfs/base/units.h"

namespace evfs {
namespace {

constexpr off_t kMaxLogBytes = kMiB;

LogLevel shown = LogLevel::kInfo;
std::string file_path;
std::mutex file_mutex;

bool Redirect(const std::string& path) {
  const UniqueFd file(
      open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600));
  return file.valid() && dup2(file.get(), STDOUT_FILENO) >= 0 &&
         dup2(file.get(), STDERR_FILENO) >= 0;
}

std::string Timestamp() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  tm parts{};
  std::array<char, 32> text{};
  strftime(text.data(), text.size(), "%FT%T", gmtime_r(&now.tv_sec, &parts));
  return fmt::format("{}.{:03}Z", text.data(), now.tv_nsec / kMillisecondNs);
}

}  // namespace

void SetLogLevel(LogLevel most_detailed) { shown = most_detailed; }

Status LogToFile(const std::string& path) {
  const std::lock_guard held(file_mutex);
  if (!Redirect(path)) {
    return Fail(errno, "cannot write {}: {}; set EVFS_RUNTIME_DIR to another folder", path,
                strerror(errno));
  }
  file_path = path;
  return {};
}

const std::string& LogPath() { return file_path; }

std::string Printable(std::string_view text) {
  std::string out;
  for (const unsigned char byte : text) {
    out += byte < ' ' || byte == 0x7f ? fmt::format("\\x{:02x}", byte)
                                      : std::string(1, static_cast<char>(byte));
  }
  return out;
}

void LogLine(std::string_view text, LogLevel level) {
  if (level > shown) return;
  const std::string line = Printable(text);
  const int length = static_cast<int>(line.size());
  if (file_path.empty()) {
    std::fprintf(stderr, "evfs: %.*s\n", length, line.data());
    return;
  }
  const std::lock_guard held(file_mutex);
  if (lseek(STDERR_FILENO, 0, SEEK_END) >= kMaxLogBytes) {
    rename(file_path.c_str(), (file_path + ".old").c_str());
    Redirect(file_path);
  }
  std::fprintf(stderr, "%s %s: %.*s\n", Timestamp().c_str(),
               kLogLevelNames[static_cast<size_t>(level)].data(), length, line.data());
}

void CheckFailed(const char* condition, const char* file, int line) {
  Log("internal error at {}:{}: {}", file, line, condition);
  std::abort();
}

}  // namespace evfs
