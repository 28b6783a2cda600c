// Programs that go round libc.
#include <sys/mman.h>

#include <sstream>

#include "bench/case.h"
#include "bench/measure.h"
#include "evfs/base/cpu.h"

namespace evfs::bench {
namespace {

Case Calls(const std::string& kind, const std::string& title) {
  const auto measure = [kind](Place& place) {
    std::istringstream output(
        place.Run({"env", test::Foreign(kind + "_calls"), place.folder() + "/file"}));
    Figures figures;
    for (double cost = 0; output >> cost;) figures.emplace_back(cost);
    return figures;
  };
  return {.name = kind,
          .rows = {{title + ": 64 B write", "ns", TimesFaster(3)},
                   {title + ": 4 KiB write", "ns", TimesFaster(1.5)},
                   {title + ": cached 4 KiB read", "ns", TimesFaster(1.3)},
                   {title + ": stat", "ns", TimesFaster(2)}},
          .in_driver = measure};
}

// To find its system calls, all of its code must pass through the processor once.
double ReadOnceMs(const std::string& program) {
  const UniqueFd file = Open(program, O_RDONLY);
  const off_t bytes = lseek(file.get(), 0, SEEK_END);
  const Stopwatch watch;
  void* const code = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file.get(), 0);
  Require(code != MAP_FAILED, "mmap failed");
  for (off_t at = 0; at < bytes; at += kCacheLineBytes) {
    __builtin_prefetch(static_cast<char*>(code) + at + kPageBytes);
    std::ignore = +static_cast<volatile char*>(code)[at];
  }
  munmap(code, bytes);
  return watch.ms();
}

// A new time of change makes it a program that the library has not seen.
Figures StartLarge(Place& place) {
  const std::string program = test::Foreign("large");
  const auto start = [&] {
    const Stopwatch watch;
    place.Run({program});
    return watch.ms();
  };
  place.Run({"touch", program});
  const double first_ms = start();
  return {Median({start(), start(), start(), start(), start()}), first_ms, ReadOnceMs(program)};
}

}  // namespace

std::vector<Case> ReachCases() {
  return {Calls("static", "static program"),
          Calls("go", "Go"),
          {.name = "large-program",
           .rows = {{"start a program with over 100 MB of code", "ms", Adds(10)},
                    {"the same, for the first time", "ms"},
                    {"a bare read of its code", "ms"}},
           .in_driver = StartLarge}};
}

}  // namespace evfs::bench
