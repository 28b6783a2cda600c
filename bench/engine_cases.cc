// The engine itself: its cost when idle, and how soon it starts.
#include <thread>

#include "bench/case.h"
#include "bench/measure.h"

namespace evfs::bench {
namespace {

// A program stays attached, with a file open.
Figures Idle(Place& place) {
  test::Process program(place.sandbox().PreloadedCommand(
      {"sh", "-c", "exec 3>$0/file; echo a >&3; echo attached; exec sleep 60", place.folder()}));
  Require(program.WaitForOutput("attached"), "the program did not attach");
  const Meter meter;
  std::this_thread::sleep_for(std::chrono::seconds(1));
  const Figure spent = meter.Per(1);
  return {100 * spent.cpu / spent.value};
}

// From no engine to the end of a program that needed one.
Figures Start(Place& place) {
  Checked(place.sandbox().StopEngine());
  const Stopwatch watch;
  place.Run({"test", "-d", place.folder()});
  const double ms = watch.ms();
  Checked(place.sandbox().StopEngine());
  return {place.name() == "EvFS builtin" ? ms : kNoFigure, ms};
}

}  // namespace

std::vector<Case> EngineCases() {
  return {
      {.name = "idle",
       .rows = {{"idle engine, share of a core", "%", AtMost(1)}},
       .in_driver = Idle,
       .evfs_only = true},
      {.name = "start",
       .rows = {{"start of the builtin engine", "ms", AtMost(50)}, {"start of an engine", "ms"}},
       .in_driver = Start,
       .evfs_only = true},
  };
}

}  // namespace evfs::bench
