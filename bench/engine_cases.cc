// The engine itself: its cost when idle, and how it starts with many files.
#include <ctime>
#include <thread>

#include "bench/case.h"
#include "bench/measure.h"

namespace evfs::bench {
namespace {

pid_t EnginePid(Place& place) {
  return static_cast<pid_t>(place.sandbox().EngineNumber("pid").value());
}

double CpuNs(pid_t pid) {
  clockid_t clock = 0;
  timespec used = {};
  Require(clock_getcpuclockid(pid, &clock) == 0 && clock_gettime(clock, &used) == 0, "no engine");
  return static_cast<double>(used.tv_sec) * 1e9 + static_cast<double>(used.tv_nsec);
}

double ResidentBytes(pid_t pid) {
  const std::string status = test::ReadFile("/proc/" + std::to_string(pid) + "/status");
  return 1024 * std::stod(status.substr(status.find("VmRSS:") + strlen("VmRSS:")));
}

// A program stays attached, with a file open.
Figures Idle(Place& place) {
  test::Process program(place.sandbox().PreloadedCommand(
      {"sh", "-c", "exec 3>$0/file; echo a >&3; echo attached; exec sleep 60", place.folder()}));
  Require(program.WaitForOutput("attached"), "the program did not attach");
  const pid_t engine = EnginePid(place);
  const double before_ns = CpuNs(engine);
  const Stopwatch watch;
  std::this_thread::sleep_for(std::chrono::seconds(2));
  return {100 * (CpuNs(engine) - before_ns) / watch.ns()};
}

// From no engine to a program having read the file, which starts one.
double ReadAfterKill(Place& place, const std::string& path, const std::string& content) {
  Require(place.sandbox().KillEngine(), "cannot kill the engine");
  const Stopwatch watch;
  Require(place.Run({"cat", path}) == content, "wrong data");
  return watch.ms();
}

// Folders of 1,000 files, each of which holds its own number. Memory is what the restarted engine
// has resident, less what it has for a volume with one file.
Figures Recover(Place& place, uint32_t files) {
  const std::string program = test::Program("many_files");
  Checked(place.sandbox().Format("8G"));
  place.Reset();
  place.Run({program, "make", place.folder(), "1"});
  ReadAfterKill(place, place.folder() + "/0/file-0", "0\n");
  const double base_bytes = ResidentBytes(EnginePid(place));

  place.Reset();
  place.Run({program, "make", place.folder(), std::to_string(files)});
  const std::string last = std::to_string(files - 1);
  const double ms = ReadAfterKill(
      place, place.folder() + "/" + std::to_string((files - 1) / 1000) + "/file-" + last,
      last + "\n");
  const double bytes = ResidentBytes(EnginePid(place)) - base_bytes;
  place.Run({program, "check", place.folder(), std::to_string(files)});
  Checked(place.sandbox().Format("8G"));
  return {ms, bytes / files};
}

Figures Scale(Place& place) {
  const Figures small = Recover(place, 100'000);
  const Figures large = Recover(place, 1'000'000);
  return {small[0], large[0], large[0] / small[0], small[1], large[1]};
}

}  // namespace

std::vector<Case> EngineCases() {
  return {
      {.name = "idle",
       .rows = {{"idle engine, share of a core", "%", AtMost(1)}},
       .in_driver = Idle,
       .evfs_only = true},
      {.name = "scale",
       .rows = {{"usable after a kill, 100,000 files", "ms"},
                {"usable after a kill, 1,000,000 files", "ms", AtMost(2000)},
                {"the second over the first", "x", AtMost(10)},
                {"memory per file, 100,000 files", "B"},
                {"memory per file, 1,000,000 files", "B", AtMost(256)}},
       .in_driver = Scale,
       .evfs_only = true,
       .slow = true},
  };
}

}  // namespace evfs::bench
