// YCSB's core workloads, on a database in this process.
#pragma once

#include <cstdint>
#include <string>

#include "tests/databases/store.h"

namespace evfs::bench {

struct Run {
  // "load", a letter from "A" to "F", or "uniform", which reads any record with the same chance.
  std::string workload;
  // How many the load inserts, and the others find.
  uint64_t records = 0;
  int threads = 1;
  // The load runs to its end instead.
  double seconds = 0;
};

// Gives operations per second. It checks what it reads, and throws if that is wrong or if any
// operation fails.
double Perform(test::Store& store, const Run& run);

}  // namespace evfs::bench
