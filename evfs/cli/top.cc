// Shows the difference between one status and the next.
#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <chrono>
#include <thread>

#include "evfs/base/percentile.h"
#include "evfs/cli/commands.h"
#include "evfs/cli/paths.h"
#include "evfs/cli/status_json.h"

namespace evfs::cli {
namespace {

constexpr const char* kOperations[] = {"read", "write", "lookup", "sync", "other"};

// One part of the status at two moments. What the first lacks counts as zero.
struct Change {
  template <typename Key>
  Change operator[](const Key& key) const {
    static const Json kNothing;
    if constexpr (std::is_integral_v<Key>) {
      return {key < before.size() ? before.at(key) : kNothing, after.at(key), seconds};
    } else {
      return {before.contains(key) ? before.at(key) : kNothing, after.at(key), seconds};
    }
  }
  uint64_t now() const { return after.get<uint64_t>(); }
  double growth() const {
    return static_cast<double>(now() -
                               std::min(now(), before.is_null() ? 0 : before.get<uint64_t>()));
  }
  double rate() const { return growth() / seconds; }

  const Json& before;
  const Json& after;
  double seconds;
};

std::string Short(double count) {
  if (count < 9999.5) return fmt::format("{:.0f}", count);
  return count < 999'500 ? fmt::format("{:.0f}k", count / 1e3)
                         : fmt::format("{:.1f}M", count / 1e6);
}

std::string Time(std::optional<uint64_t> ns) { return ns ? FormatDuration(*ns) : "-"; }

void AddLatencies(const Change& operation, Histogram& histogram) {
  const Change buckets = operation["latency_buckets"];
  for (const auto& item : buckets.after.items()) {
    histogram[std::stoull(item.key())] += static_cast<uint64_t>(buckets[item.key()].growth());
  }
}

std::string HitShare(const Change& activity) {
  const double reads = activity["operations"]["read"]["count"].growth();
  if (reads == 0) return "-";
  return fmt::format("{:.1f}%", 100 * std::max(0.0, 1 - activity["read_misses"].growth() / reads));
}

void AddVolumeLines(const Change& status, std::vector<std::string>& lines) {
  const auto size = [](const Change& bytes) { return FormatSize(bytes.now()); };
  const auto flow = [](const Change& bytes) {
    return FormatSize(static_cast<uint64_t>(bytes.rate()));
  };
  const Change activity = status["activity"];
  const Change cache = status["cache"];
  const Change traffic = status["device_traffic"];
  lines = {
      fmt::format("{}: engine {}, {} driver, {} of {} free", status.after.value("device", ""),
                  status["pid"].now(), status.after.value("driver", ""),
                  size(status["space"]["free_bytes"]), size(status["space"]["total_bytes"])),
      fmt::format("cache    {} of {} used, {} dirty, hits {}", size(cache["used_bytes"]),
                  size(cache["size_bytes"]), size(cache["dirty_bytes"]), HitShare(activity)),
      fmt::format("events   {}/s chained, {} waiting", Short(activity["chained_events"].rate()),
                  activity["waiting_events"].now()),
      fmt::format("device   {} reads/s ({}/s), {} writes/s ({}/s), {} flushes/s",
                  Short(traffic["reads"].rate()), flow(traffic["read_bytes"]),
                  Short(traffic["writes"].rate()), flow(traffic["written_bytes"]),
                  Short(traffic["flushes"].rate())),
      "",
      fmt::format("{:9}{:>8}{:>10}{:>10}{:>10}", "OPERATION", "PER SEC", "P50", "P99", "P99.9")};
  for (const char* name : kOperations) {
    const Change operation = activity["operations"][name];
    Histogram times;
    AddLatencies(operation, times);
    lines.push_back(fmt::format("{:9}{:>8}{:>10}{:>10}{:>10}", name,
                                Short(operation["count"].rate()), Time(Percentile(times, 0.5)),
                                Time(Percentile(times, 0.99)), Time(Percentile(times, 0.999))));
  }
}

void AddPollerLines(const Change& status, std::vector<std::string>& lines) {
  constexpr auto kRow = "{:<6}{:>6}{:>6}{:>8}{:>8}{:>8}{:>8}";
  const auto share = [](const Change& time_ns) {
    return fmt::format("{:.0f}%", time_ns.rate() / 1e7);
  };
  lines.emplace_back();
  lines.push_back(fmt::format(kRow, "POLLER", "CPU", "BUSY", "WRITES", "CALLS", "DEVICE", "CACHE"));
  for (size_t index = 0; index < status["pollers"].after.size(); ++index) {
    const Change poller = status["pollers"][index];
    lines.push_back(fmt::format(
        kRow, index, share(status["poller_cpu_ns"][index]), share(poller["busy_ns"]),
        Short(poller["writes"].rate()), Short(poller["calls"].rate()),
        Short(poller["device_requests"].rate()), FormatSize(poller["cache_bytes"].now())));
  }
}

void AddProcessLines(const Change& status, std::vector<std::string>& lines) {
  constexpr auto kRow = "{:>7}{:>6}{:>6}{:>7}{:>6}{:>6}{:>7}{:>8}{:>8}{:>6}{:>5} {}";
  const Json nothing;
  std::multimap<double, std::string, std::greater<>> busiest_first;
  for (const Json& after : status.after.at("attached")) {
    const Json& earlier = status.before.at("attached");
    const auto before = std::find_if(earlier.begin(), earlier.end(), [&](const Json& other) {
      return other.at("session") == after.at("session");
    });
    // It may have been left out of a long list, and then what it did is of unknown age.
    if (before == earlier.end() && after.at("session") <= status.before.at("sessions_ever"))
      continue;
    const Change process{before != earlier.end() ? *before : nothing, after, status.seconds};
    std::vector<std::string> rates;
    double total = 0;
    Histogram times;
    for (const char* name : kOperations) {
      const Change operation = process["operations"][name];
      total += operation["count"].rate();
      rates.push_back(Short(operation["count"].rate()));
      AddLatencies(operation, times);
    }
    const uint64_t pid = process["pid"].now();
    busiest_first.emplace(
        total, fmt::format(kRow, pid, rates[0], rates[1], rates[2], rates[3], rates[4],
                           HitShare(process), Time(Percentile(times, 0.5)),
                           Time(Percentile(times, 0.99)), Short(process["chained_events"].rate()),
                           process["waiting_events"].now(), CommandOf(pid)));
  }
  lines.emplace_back();
  lines.push_back(fmt::format(kRow, "PID", "READ", "WRITE", "LOOKUP", "SYNC", "OTHER", "HITS",
                              "P50", "P99", "CHAIN", "WAIT", "COMMAND"));
  for (auto& [total, line] : busiest_first) lines.push_back(std::move(line));
}

std::vector<std::string> Describe(const Json& before, const Json& after) {
  const double seconds = Change{before, after, 1}["uptime_ns"].growth() / 1e9;
  const Change status{before, after, seconds};
  std::vector<std::string> lines;
  AddVolumeLines(status, lines);
  AddPollerLines(status, lines);
  AddProcessLines(status, lines);
  return lines;
}

// A terminal is redrawn. Anything else gets one frame after another.
void Show(std::vector<std::string> lines) {
  winsize screen{};
  const bool terminal = ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen) == 0 && screen.ws_row > 1;
  if (terminal) {
    lines.resize(std::min<size_t>(lines.size(), screen.ws_row - 1));
    for (std::string& line : lines) line = line.substr(0, screen.ws_col - 1) + "\033[K";
  }
  fmt::print("{}{}\n{}", terminal ? "\033[H" : "", fmt::join(lines, "\n"),
             terminal ? "\033[J" : "\n");
  std::fflush(stdout);
}

}  // namespace

Result<int> TopCommand(const SettingFlags& flags, const TopFlags& top) {
  TRY_ASSIGN(const std::string device, FindDevice(flags));
  Result<Json> before = QueryStatus(device);
  bool served = false;
  for (uint64_t frame = 0; top.count == 0 || frame < top.count; ++frame) {
    if (before.code() != ESRCH) TRY(before.status());
    std::this_thread::sleep_for(std::chrono::duration<double>(top.interval_seconds));
    Result<Json> after = QueryStatus(device);
    served = served || after.ok();
    if (after.code() == ESRCH) {
      Show({"No engine is serving " + device});
    } else if (!after.ok()) {
      return after.status();
    } else if (!before.ok() || before->at("pid") != after->at("pid")) {
      Show({"An engine has started on " + device});
    } else {
      Show(Describe(*before, *after));
    }
    before = std::move(after);
  }
  return served ? 0 : kExitNoEngine;
}

}  // namespace evfs::cli
