#include "evfs/base/log.h"
#include "evfs/cli/commands.h"
#include "evfs/cli/engine_lock.h"
#include "evfs/cli/paths.h"
#include "evfs/cli/progress_line.h"
#include "evfs/engine/offline.h"

namespace evfs::cli {
namespace {

constexpr int kExitRepaired = 1;
constexpr int kExitProblemsLeft = 4;
constexpr int kExitCannotCheck = 8;

std::string Count(uint64_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

int PrintReport(const std::string& device, const fs::CheckReport& report, bool repair) {
  for (const std::string& problem : report.problems) fmt::print("{}\n", problem);
  if (report.problem_count > report.problems.size()) {
    fmt::print("... and {} more\n", report.problem_count - report.problems.size());
  }
  for (const std::string& doubt : report.unsure) fmt::print("Unsure: {}\n", doubt);
  for (const std::string& loss : report.lost) fmt::print("Lost: {}\n", loss);
  if (report.adopted > 0) {
    fmt::print("{} {} to lost+found\n", repair ? "Moved" : "A repair would move",
               Count(report.adopted, "file"));
  }
  if (report.discarded_bytes > 0) {
    fmt::print("{} {} that no file is known to own\n",
               repair ? "Discarded" : "A repair would discard", FormatSize(report.discarded_bytes));
  }
  if (!report.lost.empty() || !report.unsure.empty()) {
    fmt::print("{} {} lost or incomplete, and {} unsure; compare them with a backup\n",
               repair ? "That leaves" : "A repair would leave", Count(report.lost.size(), "file"),
               report.unsure.size());
  }
  const std::string problems = Count(report.problem_count, "problem");
  fmt::print("{}: {}; {}, {} of {} used\n", device,
             report.problem_count == 0 ? "clean"
             : repair                  ? "repaired " + problems
                                       : problems,
             Count(report.files, "file"), FormatSize(report.used_bytes),
             FormatSize(report.total_bytes));
  if (report.problem_count == 0) return 0;
  if (repair) return kExitRepaired;
  fmt::print("Nothing was changed; repair it with 'evfs fsck --repair {}'\n", device);
  return kExitProblemsLeft;
}

Result<fs::CheckReport> Check(const Settings& settings, bool repair) {
  if (repair) TRY(CheckWritable(settings));
  TRY_ASSIGN(const EngineLock lock, EngineLock::TakeUnlessServed(settings.device));
  ProgressLine line;
  return CheckDevice(settings, repair,
                     [&line](std::string_view step, uint64_t done, uint64_t total) {
                       line.Show(step, done, total);
                     });
}

Result<int> CheckAndReport(const SettingFlags& flags, bool repair) {
  TRY_ASSIGN(Settings settings, ReadCheckedSettings(flags));
  TRY_ASSIGN(settings.device, FindDevice(flags));
  TRY_ASSIGN(const fs::CheckReport report, Check(settings, repair));
  return PrintReport(settings.device, report, repair);
}

}  // namespace

int FsckCommand(const SettingFlags& flags, bool repair) {
  const Result<int> exit_status = CheckAndReport(flags, repair);
  if (exit_status.ok()) return *exit_status;
  LogLine(exit_status.status().message());
  return kExitCannotCheck;
}

}  // namespace evfs::cli
