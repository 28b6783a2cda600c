// Calls on names, with absolute paths unless stated.
#include <sys/stat.h>
#include <sys/wait.h>

#include <cstdio>
#include <filesystem>

#include "bench/case.h"
#include "bench/measure.h"
#include "evfs/base/units.h"

namespace evfs::bench {
namespace {

std::vector<std::string> Paths(const std::string& prefix, uint32_t count) {
  std::vector<std::string> paths;
  for (uint32_t i = 0; i < count; ++i) paths.push_back(prefix + std::to_string(i));
  return paths;
}

void RequireEntries(const std::string& folder, const char* prefix, uint32_t expected) {
  uint32_t count = 0;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    Require(entry.path().filename().string().starts_with(prefix), "wrong name");
    ++count;
  }
  Require(count == expected, "wrong number of names");
}

// File N is N bytes long.
Figures LookUp(const std::string& folder) {
  constexpr uint32_t kFiles = 1000;
  constexpr uint32_t kCalls = 100'000;
  const std::vector<std::string> paths = Paths(folder + "/file-", kFiles);
  for (uint32_t i = 0; i < kFiles; ++i) {
    Require(ftruncate(Open(paths[i], O_WRONLY | O_CREAT).get(), i) == 0, "ftruncate failed");
  }

  Random random;
  Meter stats;
  stats.Repeat(kCalls, [&](uint64_t /*step*/) {
    const uint32_t i = random.Below(kFiles);
    struct stat info;
    Require(stat(paths[i].c_str(), &info) == 0 && info.st_size == i, "wrong size");
  });
  const Figure stat_figure = stats.Per(kCalls);

  Meter opens;
  opens.Repeat(kCalls, [&](uint64_t /*step*/) { Open(paths[random.Below(kFiles)], O_RDONLY); });
  return {stat_figure, opens.Per(kCalls)};
}

Figures LookUpRelative(const std::string& folder) {
  constexpr uint32_t kFiles = 20'000;
  constexpr uint32_t kCalls = 300'000;
  Require(chdir(folder.c_str()) == 0, "chdir failed");
  const std::vector<std::string> names = Paths("file-", kFiles);
  for (const std::string& name : names) Open(name, O_WRONLY | O_CREAT);
  Random random;
  Meter meter;
  meter.Repeat(kCalls, [&](uint64_t /*step*/) {
    struct stat info;
    Require(stat(names[random.Below(kFiles)].c_str(), &info) == 0 && S_ISREG(info.st_mode),
            "stat failed");
  });
  return {meter.Per(kCalls)};
}

// Calls `call` for each number below `count`, shared among that many processes.
Figure Spread(const std::string& folder, uint32_t processes, uint32_t count,
              const std::function<void(uint64_t)>& call) {
  Meter meter;
  if (processes == 1) meter.Repeat(count, call);
  for (uint32_t process = 0; process < processes && processes > 1; ++process) {
    if (fork() != 0) continue;
    for (uint32_t i = process; i < count; i += processes) call(i);
    _exit(0);
  }
  for (int status = 0; wait(&status) > 0;) Require(status == 0, "a process failed");
  // It shows the last change, so none is left waiting in a ring.
  struct stat info;
  Require(stat(folder.c_str(), &info) == 0, "stat failed");
  return meter.Per(count);
}

Figures ChangeNames(const std::string& folder, uint32_t processes) {
  constexpr uint32_t kFiles = 20'000;
  const std::vector<std::string> first = Paths(folder + "/first-", kFiles);
  const std::vector<std::string> second = Paths(folder + "/second-", kFiles);
  Figures figures;
  const auto measure = [&](const char* prefix, uint32_t left, const auto& call) {
    figures.push_back(Spread(folder, processes, kFiles, call));
    RequireEntries(folder, prefix, left);
  };
  RequireEntries(folder, "", 0);
  measure("first-", kFiles, [&](uint64_t i) { Open(first[i], O_WRONLY | O_CREAT | O_EXCL); });
  measure("second-", kFiles, [&](uint64_t i) {
    Require(rename(first[i].c_str(), second[i].c_str()) == 0, "rename failed");
  });
  measure("", 0, [&](uint64_t i) { Require(unlink(second[i].c_str()) == 0, "unlink failed"); });
  return figures;
}

Case NamesFrom(uint32_t processes) {
  const bool alone = processes == 1;
  const std::string from = alone ? "" : ", " + std::to_string(processes) + " processes";
  return {.name = alone ? "names" : "names-" + std::to_string(processes),
          .rows = {{"create" + from, "ns", TimesFaster(alone ? 10 : 5)},
                   {"rename" + from, "ns", TimesFaster(alone ? 10 : 5)},
                   {"unlink" + from, "ns", TimesFaster(alone ? 6 : 5)}},
          .in_worker = [=](const std::string& folder) { return ChangeNames(folder, processes); }};
}

// Each step deletes a message, delivers a new one, adds to another, and reads a third.
Figures Mail(const std::string& folder) {
  constexpr uint32_t kBoxes = 500;
  constexpr uint32_t kSteps = 500;
  const std::vector<std::string> paths = Paths(folder + "/message-", kBoxes);
  std::vector<std::string> contents(kBoxes);
  Random random;
  const auto add = [&](uint32_t box, bool sync) {
    const std::string text(1 + random.Below(16 * kKiB), static_cast<char>('a' + random.Below(26)));
    const UniqueFd file = Open(paths[box], O_WRONLY | O_CREAT | O_APPEND);
    Require(write(file.get(), text.data(), text.size()) == std::ssize(text), "write failed");
    Require(!sync || fsync(file.get()) == 0, "fsync failed");
    contents[box] += text;
  };
  for (uint32_t box = 0; box < kBoxes; ++box) add(box, false);
  Require(syncfs(Open(folder, O_RDONLY).get()) == 0, "syncfs failed");

  std::string found(kMiB, '\0');
  Meter meter;
  meter.Repeat(kSteps, [&](uint64_t /*step*/) {
    uint32_t box = random.Below(kBoxes);
    Require(unlink(paths[box].c_str()) == 0, "unlink failed");
    contents[box].clear();
    add(box, true);
    add(random.Below(kBoxes), true);
    box = random.Below(kBoxes);
    const ssize_t bytes = read(Open(paths[box], O_RDONLY).get(), found.data(), found.size());
    Require(std::string_view(found).substr(0, bytes) == contents[box], "wrong data");
  });
  return {meter.Per(kSteps, kMicrosecondNs)};
}

}  // namespace

std::vector<Case> NameCases() {
  return {
      {.name = "stat",
       .rows = {{"stat", "ns", TimesFaster(6)}, {"open + close", "ns", TimesFaster(2.5)}},
       .in_worker = LookUp},
      {.name = "stat-relative",
       .rows = {{"stat of a relative name among 20,000", "ns", TimesFaster(6)}},
       .in_worker = LookUpRelative},
      NamesFrom(1),
      NamesFrom(2),
      NamesFrom(4),
      {.name = "mail", .rows = {{"mail-server mix", "us", TimesFaster(1.5)}}, .in_worker = Mail},
  };
}

}  // namespace evfs::bench
