// Programs that go round libc.
#include <sstream>

#include "bench/case.h"
#include "bench/measure.h"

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
  return {Median({start(), start(), start(), start(), start()}), first_ms};
}

}  // namespace

std::vector<Case> ReachCases() {
  return {Calls("static", "static program"),
          Calls("go", "Go"),
          {.name = "large-program",
           .rows = {{"start a program with over 100 MB of code", "ms", Adds(10)},
                    {"the same, for the first time", "ms"}},
           .in_driver = StartLarge}};
}

}  // namespace evfs::bench
