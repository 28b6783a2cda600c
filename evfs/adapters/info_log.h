// A database's log for people. Any thread.
#pragma once

#include <fcntl.h>
#include <sys/time.h>
#include <unistd.h>

#include <array>
#include <cstdarg>
#include <cstdio>
#include <ctime>
#include <string>

#include "evfs/client/api/evfs.h"

namespace evfs::adapters {

// Appending needs no lock among threads.
inline constexpr int kInfoLogFlags = O_WRONLY | O_CREAT | O_APPEND;

// Adds a line with the time and the thread, and gives its length. A line that cannot be written is
// dropped, and the next is tried all the same.
inline size_t AppendToInfoLog(evfs_file* file, const char* format, std::va_list arguments) {
  timeval now = {};
  tm local = {};
  gettimeofday(&now, nullptr);
  localtime_r(&now.tv_sec, &local);
  std::array<char, 64> heading;
  const size_t used = strftime(heading.data(), heading.size(), "%Y/%m/%d-%T", &local);
  snprintf(heading.data() + used, heading.size() - used, ".%06ld %d ", now.tv_usec, gettid());

  char* text = nullptr;
  if (vasprintf(&text, format, arguments) < 0) return 0;
  std::string line = std::string(heading.data()) + text;
  free(text);
  if (!line.ends_with('\n')) line += '\n';
  return evfs_pwrite(file, line.data(), line.size(), 0) < 0 ? 0 : line.size();
}

}  // namespace evfs::adapters
