// What the scenarios of mappings share.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <cstring>

#include "tests/programs/scenarios/scenario.h"

namespace evfs::scenario {

inline constexpr size_t kPage = 4096;
inline constexpr int kBoth = PROT_READ | PROT_WRITE;

inline char* Map(int fd, size_t bytes, int protection, int sharing, off_t offset = 0) {
  void* start = mmap(nullptr, bytes, protection, sharing, fd, offset);
  CHECK(start != MAP_FAILED);
  return static_cast<char*>(start);
}

// Several times the least cache. Each page starts with its number, and is otherwise full of a
// letter.
struct LargeFile {
  static constexpr size_t kPages = 4096;
  static constexpr size_t kBytes = kPages * kPage;

  static std::string Page(uint64_t number) {
    std::string page(kPage, static_cast<char>('a' + number % 26));
    std::memcpy(page.data(), &number, sizeof(number));
    return page;
  }

  explicit LargeFile(const std::string& path = "file", int protection = kBoth,
                     int sharing = MAP_SHARED)
      : fd(Create(path)) {
    for (size_t number = 0; number < kPages; ++number) Write(fd, Page(number));
    map = Map(fd, kBytes, protection, sharing);
  }

  char* at(size_t page) const { return map + page * kPage; }
  bool Shows(size_t page) const { return std::string(at(page), kPage) == Page(page); }
  // Reads these pages, which pushes all others out of a small cache.
  void Sweep(size_t first = kPages / 4) const {
    for (size_t page = first; page < kPages; ++page) CHECK(Shows(page));
  }

  int fd;
  char* map;
};

}  // namespace evfs::scenario
