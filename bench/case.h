// What a benchmark case is. To add one, put it in the list at the end of a *_cases.cc file.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "bench/meter.h"
#include "bench/place.h"

namespace evfs::bench {

// Every figure is a cost, so less is better.
struct Goal {
  enum class Kind {
    kNone,
    // The kernel's figure is at least `value` times EvFS's.
    kTimesFaster,
    // EvFS's figure is at most `value` times the kernel's.
    kTimesAsMuch,
    // EvFS's figure is at most `value` more than the kernel's.
    kAdds,
    // EvFS's figure is at most `value`.
    kAtMost,
  };
  Kind kind = Kind::kNone;
  double value = 0;
};

inline Goal TimesFaster(double ratio) { return {Goal::Kind::kTimesFaster, ratio}; }
inline Goal TimesAsMuch(double ratio) { return {Goal::Kind::kTimesAsMuch, ratio}; }
inline Goal Adds(double cost) { return {Goal::Kind::kAdds, cost}; }
inline Goal AtMost(double cost) { return {Goal::Kind::kAtMost, cost}; }

// One line of the report.
struct Row {
  std::string name;
  std::string unit;
  Goal goal = {};
};

// One for each of a case's rows.
using Figures = std::vector<Figure>;

// A case checks the data that it moved, and throws if it is wrong. It has one of the two functions.
struct Case {
  std::string name;
  std::vector<Row> rows;
  // Runs in a new process, which has the library preloaded if the empty `folder` is on EvFS.
  std::function<Figures(const std::string& folder)> in_worker = {};
  // Runs in the benchmark's own process, and starts what it needs.
  std::function<Figures(Place& place)> in_driver = {};
  // EVFS_CACHE.
  std::string cache = "2G";
  // It measures the engine, so the kernel has no figure.
  bool evfs_only = false;
  // It measures the machine, so only the first place has a figure.
  bool machine_only = false;
  // It measures a drive, so tmpfs has none.
  bool needs_drive = false;
  // It takes many seconds: left out of a quick run, and given three rounds at most.
  bool slow = false;
};

std::vector<Case> DataCases();
std::vector<Case> NameCases();
std::vector<Case> SequenceCases();
std::vector<Case> PacedCases();
std::vector<Case> MappingCases();
std::vector<Case> FioCases();
std::vector<Case> DatabaseCases();
std::vector<Case> ProgramCases();
std::vector<Case> ReachCases();
std::vector<Case> FuseCases();
std::vector<Case> EngineCases();
std::vector<Case> PollerCases();
std::vector<Case> ScaleCases();
std::vector<Case> AgeingCases();
std::vector<Case> PmemCases();
std::vector<Case> FloorCases();
std::vector<Case> HandoverCases();

}  // namespace evfs::bench
