// Small tools for writing cases.
#pragma once

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "evfs/base/unique_fd.h"

namespace evfs::bench {

inline void Require(bool holds, const char* complaint) {
  if (holds) [[likely]] {
    return;
  }
  throw std::runtime_error(std::string(complaint) + " (last error: " + strerror(errno) + ")");
}

inline UniqueFd Open(const std::string& path, int flags) {
  UniqueFd file(open(path.c_str(), flags, 0644));
  Require(file.valid(), "open failed");
  return file;
}

// Writes 200 bytes that hold `stamp`, and reads them.
inline void RequireReadBack(int fd, uint64_t stamp, uint64_t offset_bytes) {
  std::array<uint64_t, 25> written{stamp};
  written.back() = stamp;
  decltype(written) found;
  Require(pwrite(fd, &written, sizeof(written), offset_bytes) == sizeof(written) &&
              pread(fd, &found, sizeof(found), offset_bytes) == sizeof(found) && found == written,
          "wrong data");
}

inline double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

// The median over short turns, so that both meet the host in the same state.
inline double RatioOf(size_t turns, const std::function<double()>& first,
                      const std::function<double()>& second) {
  std::vector<double> ratios(turns);
  for (double& ratio : ratios) ratio = first() / second();
  return Median(ratios);
}

// The exit status of a benchmark's `main`, or 1 and a message if it throws.
inline int RunMain(int (*main)(int, char**), int argc, char** argv) {
  try {
    return main(argc, argv);
  } catch (const std::exception& failure) {
    fprintf(stderr, "%s: %s\n", program_invocation_short_name, failure.what());
    return 1;
  }
}

class Stopwatch {
 public:
  double ns() const { return std::chrono::duration<double, std::nano>(Now() - start_).count(); }
  double ns_per(uint64_t count) const { return ns() / static_cast<double>(count); }
  double ms() const { return ns() / 1e6; }

 private:
  static std::chrono::steady_clock::time_point Now() { return std::chrono::steady_clock::now(); }

  std::chrono::steady_clock::time_point start_ = Now();
};

// Keeps every processor busy for as long as the result lives.
inline std::vector<std::jthread> Crowd() {
  std::vector<std::jthread> threads(std::thread::hardware_concurrency());
  for (std::jthread& thread : threads) {
    thread = std::jthread([](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
      }
    });
  }
  return threads;
}

// The same sequence every time, at a cost of about a nanosecond.
class Random {
 public:
  uint32_t Below(uint32_t limit) {
    state_ = state_ * 6364136223846793005 + 1442695040888963407;
    return static_cast<uint32_t>((state_ >> 32) * limit >> 32);
  }

 private:
  uint64_t state_ = 1;
};

}  // namespace evfs::bench
