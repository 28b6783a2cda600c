#include "evfs/base/settings.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <fstream>
#include <optional>

#include "evfs/base/log.h"
#include "evfs/base/units.h"

namespace evfs {
namespace {

// A setting's text, and the name by which the user gave it.
struct Given {
  std::string_view name;
  std::string text;
};

std::string Variable(const char* name) {
  const char* text = getenv(name);
  return text != nullptr ? text : "";
}

Given Choose(const char* flag, const std::string& flag_text, const char* variable) {
  return flag_text.empty() ? Given{variable, Variable(variable)} : Given{flag, flag_text};
}

std::optional<uint64_t> ParseNumber(std::string_view text) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return number;
}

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

Result<uint64_t> ReadCacheBytes(const SettingFlags& flags) {
  const Given cache = Choose("--cache", flags.cache, "EVFS_CACHE");
  if (cache.text.empty()) {
    return std::clamp(RoundDown(UsableMemoryBytes() / 4, kMiB), kMinCacheBytes, kMaxCacheBytes);
  }
  TRY_ASSIGN(const uint64_t bytes, ParseSize(cache.name, cache.text));
  if (bytes < kMinCacheBytes || bytes > kMaxCacheBytes) {
    return Fail(EINVAL, "{} {:?} is out of range; give a size from {} to {}", cache.name,
                cache.text, FormatSize(kMinCacheBytes), FormatSize(kMaxCacheBytes));
  }
  return RoundDown(bytes, kPageBytes);
}

Result<uint32_t> ReadDirtyPercent(const SettingFlags& flags) {
  const Given ratio = Choose("--dirty-ratio", flags.dirty_ratio, "EVFS_DIRTY_RATIO");
  if (ratio.text.empty()) return Settings().dirty_percent;
  std::string_view digits = ratio.text;
  if (digits.ends_with('%')) digits.remove_suffix(1);
  const std::optional<uint64_t> percent = ParseNumber(digits);
  if (!percent || *percent < 1 || *percent > 100) {
    return Fail(EINVAL, "{} {:?} is not a percentage; give a whole number from 1 to 100",
                ratio.name, ratio.text);
  }
  return static_cast<uint32_t>(*percent);
}

Result<bool> ReadSwitch(const char* variable) {
  const std::string text = Variable(variable);
  if (text.empty() || text == "0" || text == "1") return text == "1";
  return Fail(EINVAL, "{} {:?} is neither on nor off; give 1 or 0", variable, text);
}

Status RefuseUnsupported() {
  if (const std::string pollers = Variable("EVFS_POLLERS"); !pollers.empty() && pollers != "1") {
    return Fail(EINVAL, "EVFS_POLLERS {:?} is not supported by this version; unset it, or give 1",
                pollers);
  }
  if (!Variable("EVFS_CONF").empty()) {
    return Fail(EINVAL,
                "EVFS_CONF is not supported by this version; unset it, and see 'evfs --help'");
  }
  return {};
}

}  // namespace

Result<Settings> ReadSettings(const SettingFlags& flags) {
  TRY(RefuseUnsupported());
  Settings settings;
  settings.device = ReadDevice(flags);
  settings.driver = Choose("--driver", flags.driver, "EVFS_DRIVER").text;
  TRY_ASSIGN(settings.cache_bytes, ReadCacheBytes(flags));
  TRY_ASSIGN(settings.dirty_percent, ReadDirtyPercent(flags));
  settings.spdk_conf = Variable("EVFS_SPDK_CONF");
  TRY_ASSIGN(settings.device_cache_safe, ReadSwitch("EVFS_DEVICE_CACHE_SAFE"));
  return settings;
}

std::string ReadDevice(const SettingFlags& flags) {
  return Choose("--device", flags.device, "EVFS_DEVICE").text;
}

Result<std::string> ReadMount(const SettingFlags& flags) {
  const Given given = Choose("--mount", flags.mount, "EVFS_MOUNT");
  if (given.text.empty()) return "/evfs";
  const auto refuse = [&given](const char* cause) {
    return Fail(EINVAL, "{} {:?} {}; give an absolute path such as /evfs", given.name, given.text,
                cause);
  };
  if (given.text[0] != '/') return refuse("is a relative path");
  if (given.text.size() >= PATH_MAX) return refuse("is too long");

  std::string mount;
  for (size_t start = 1; start < given.text.size();) {
    const size_t end = std::min(given.text.find('/', start), given.text.size());
    const std::string name = given.text.substr(start, end - start);
    if (name == "." || name == "..") return refuse("has '.' or '..' in it");
    if (!name.empty()) mount += "/" + name;
    start = end + 1;
  }
  if (mount.empty()) return refuse("would hide every other file");
  return mount;
}

Result<uint64_t> ParseSize(std::string_view setting, std::string_view text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  std::string_view unit = text.substr(digits.size());
  if (unit.size() > 1 && unit[0] == ' ') unit.remove_prefix(1);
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

std::string FormatSize(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t power = 0;
  while (power + 1 < kUnits.size() && bytes >> (10 * power) >= kKiB) ++power;
  const uint64_t unit = uint64_t{1} << (10 * power);
  return fmt::format("{:.{}f} {}", static_cast<double>(bytes) / static_cast<double>(unit),
                     bytes % unit == 0 ? 0 : 1, kUnits[power]);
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
      bytes = std::min(bytes, GroupLimitBytes(top, group, "memory.max"));
    } else if (controllers == "memory") {
      bytes = std::min(bytes, GroupLimitBytes(top + "/memory", group, "memory.limit_in_bytes"));
    }
  }
  return bytes;
}

}  // namespace evfs
