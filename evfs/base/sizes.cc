#include "evfs/base/sizes.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <fstream>

#include "evfs/base/ini.h"
#include "evfs/base/log.h"
#include "evfs/base/units.h"

namespace evfs {
namespace {

std::optional<uint64_t> UnitBytes(std::string unit) {
  for (char& letter : unit) letter = static_cast<char>(tolower(static_cast<unsigned char>(letter)));
  if (unit.empty() || unit == "b") return 1;
  const size_t power = std::string_view("kmgtp").find(unit[0]);
  const std::string rest = unit.substr(1);
  if (power == std::string_view::npos || !(rest.empty() || rest == "b" || rest == "ib")) {
    return std::nullopt;
  }
  return kKiB << (10 * power);
}

// The lowest limit in the files called `file`, from a control group up to its hierarchy's top.
uint64_t GroupLimitBytes(const std::string& top, std::string group, const char* file) {
  uint64_t limit = UINT64_MAX;
  while (true) {
    std::string text;
    std::ifstream(top + group + "/" + file) >> text;
    limit = std::min(limit, ParseNumber(text).value_or(UINT64_MAX));
    const size_t slash = group.rfind('/');
    if (slash == std::string::npos) return limit;
    group.resize(slash);
  }
}

}  // namespace

std::optional<uint64_t> ParseNumber(std::string_view text) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return number;
}

Result<uint64_t> ParseSize(std::string_view setting, std::string_view text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  const std::string_view unit = TrimBlanks(text.substr(digits.size()));
  const std::optional<uint64_t> unit_bytes = UnitBytes(std::string(unit));
  if (digits.empty() || !unit_bytes) {
    return Fail(EINVAL, "{} {:?} is not a size; give a whole number and a unit, such as 512M or 4G",
                setting, text);
  }
  const std::optional<uint64_t> count = ParseNumber(digits);
  if (!count || *count > INT64_MAX / *unit_bytes) {
    return Fail(EINVAL, "{} {:?} is too large; give a smaller size, such as 4G", setting, text);
  }
  return *count * *unit_bytes;
}

std::optional<int64_t> ParseDurationNs(std::string_view text) {
  // The micro sign and the Greek letter look alike.
  constexpr std::pair<std::string_view, int64_t> kUnits[] = {{"ns", 1},
                                                             {"us", kMicrosecondNs},
                                                             {"\u00b5s", kMicrosecondNs},
                                                             {"\u03bcs", kMicrosecondNs},
                                                             {"ms", kMillisecondNs},
                                                             {"s", kSecondNs}};
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  const std::string_view unit = TrimBlanks(text.substr(digits.size()));
  const std::optional<uint64_t> count = ParseNumber(digits);
  if (count == 0 && unit.empty()) return 0;
  for (const auto& [name, unit_ns] : kUnits) {
    if (count && IsSpelling(unit, name) && *count <= uint64_t{INT64_MAX} / unit_ns) {
      return *count * unit_ns;
    }
  }
  return std::nullopt;
}

std::string FormatSize(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t power = 0;
  while (power + 1 < kUnits.size() && bytes >> (10 * power) >= kKiB) ++power;
  const uint64_t unit = uint64_t{1} << (10 * power);
  return fmt::format("{:.{}f} {}", static_cast<double>(bytes) / static_cast<double>(unit),
                     bytes % unit == 0 ? 0 : 1, kUnits[power]);
}

std::string FormatDuration(uint64_t ns) {
  auto value = static_cast<double>(ns);
  for (const char* unit : {"ns", "us", "ms", "s"}) {
    if (value < 999.5) return fmt::format("{:.3g} {}", value, unit);
    value /= 1000;
  }
  return fmt::format("{} s", ns / kSecondNs);
}

uint64_t UsableMemoryBytes(const std::string& root) {
  auto bytes = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  const std::string top = root + "/sys/fs/cgroup";
  std::ifstream groups(root + "/proc/self/cgroup");
  // Each line is ID:CONTROLLERS:PATH. Version 2 has one line, with no controllers.
  for (std::string id, controllers, group; std::getline(groups, id, ':') &&
                                           std::getline(groups, controllers, ':') &&
                                           std::getline(groups, group);) {
    if (controllers.empty()) {
      bytes = std::min({bytes, GroupLimitBytes(top, group, "memory.max"),
                        GroupLimitBytes(top, group, "memory.high")});
    } else if (controllers == "memory") {
      bytes = std::min(bytes, GroupLimitBytes(top + "/memory", group, "memory.limit_in_bytes"));
    }
  }
  return bytes;
}

}  // namespace evfs
