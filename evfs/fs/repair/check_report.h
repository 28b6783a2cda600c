#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace evfs::fs {

// What a crash leaves behind, and the next mount tidies away, is no problem.
struct CheckReport {
  uint64_t problem_count = 0;
  // The first of them.
  std::vector<std::string> problems;
  // A line for each file that cannot be saved whole.
  std::vector<std::string> lost;
  // A line for each other file that a lost record may have been about.
  std::vector<std::string> unsure;
  // The space of blobs that a repair deletes, since no file is known to own them.
  uint64_t discarded_bytes = 0;
  // Inodes that a repair moves to lost+found.
  uint64_t adopted = 0;
  uint64_t files = 0;
  uint64_t used_bytes = 0;
  uint64_t total_bytes = 0;
};

}  // namespace evfs::fs
