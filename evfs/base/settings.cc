#include "evfs/base/settings.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <grp.h>
#include <sched.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <memory>

#include "evfs/base/ini.h"
#include "evfs/base/settings_file.h"
#include "evfs/base/unique_fd.h"
#include "evfs/base/units.h"

namespace evfs {
namespace {

using Key = SettingKey;
using Section = SettingsFile::Section;

constexpr std::pair<Key, std::string SettingFlags::*> kFlags[] = {
    {Key::kDevice, &SettingFlags::device},
    {Key::kMount, &SettingFlags::mount},
    {Key::kDriver, &SettingFlags::driver},
    {Key::kCache, &SettingFlags::cache},
    {Key::kDirtyRatio, &SettingFlags::dirty_ratio},
    {Key::kPollers, &SettingFlags::pollers},
    {Key::kCpus, &SettingFlags::cpus},
    {Key::kLogLevel, &SettingFlags::log_level},
    {Key::kSpin, &SettingFlags::spin},
    {Key::kGroup, &SettingFlags::group},
    {Key::kReadOnly, &SettingFlags::read_only}};

// A setting's text, and the name by which the user gave it.
struct Given {
  Status Refuse(std::string_view cause) const {
    return Fail(EINVAL, "{} {:?} {}", name, text, cause);
  }

  std::string name;
  std::string text;
};
using Lookup = std::function<Given(Key)>;

std::string_view NameOf(Key key) { return kSettingNames[static_cast<size_t>(key)]; }

std::string VariableOf(Key key) {
  std::string name = fmt::format("EVFS_{}", NameOf(key));
  for (char& letter : name) letter = static_cast<char>(toupper(letter));
  return name;
}

std::string Variable(const std::string& name) {
  const char* text = getenv(name.c_str());
  return text != nullptr ? text : "";
}

Given FromOutside(const SettingFlags& flags, Key key) {
  for (const auto& [flag_key, member] : kFlags) {
    if (flag_key != key || (flags.*member).empty()) continue;
    std::string flag = fmt::format("--{}", NameOf(key));
    std::ranges::replace(flag, '_', '-');
    return {flag, flags.*member};
  }
  return {VariableOf(key), Variable(VariableOf(key))};
}

template <size_t N>
Result<size_t> ParseChoice(const Given& given, const std::array<std::string_view, N>& choices) {
  for (size_t index = 0; index < N; ++index) {
    if (IsSpelling(given.text, choices[index])) return index;
  }
  return given.Refuse(fmt::format("is not known; give one of: {}", fmt::join(choices, ", ")));
}

Result<uint32_t> ParseCount(const Given& given, std::string_view digits, uint32_t limit) {
  const std::optional<uint64_t> count = ParseNumber(TrimBlanks(digits));
  if (count && *count >= 1 && *count <= limit) return static_cast<uint32_t>(*count);
  return given.Refuse(fmt::format("is not allowed; give a whole number from 1 to {}", limit));
}

Result<uint64_t> ParseCache(const Given& given) {
  TRY_ASSIGN(const uint64_t bytes, ParseSize(given.name, given.text));
  if (bytes >= kMinCacheBytes && bytes <= kMaxCacheBytes) return RoundDown(bytes, kPageBytes);
  return given.Refuse(fmt::format("is out of range; give a size from {} to {}",
                                  FormatSize(kMinCacheBytes), FormatSize(kMaxCacheBytes)));
}

Result<std::vector<int>> ParseCpus(const Given& given) {
  std::vector<int> cpus;
  for (size_t start = 0, end = 0; start <= given.text.size(); start = end + 1) {
    end = std::min(given.text.find(',', start), given.text.size());
    const std::string_view range = std::string_view(given.text).substr(start, end - start);
    const size_t dash = range.find('-');
    const auto first = ParseNumber(TrimBlanks(range.substr(0, dash)));
    const auto last = dash == range.npos ? first : ParseNumber(TrimBlanks(range.substr(dash + 1)));
    if (!first || !last || *first > *last || *last >= CPU_SETSIZE) {
      return given.Refuse("is not a list of processors; give one such as 2 or 0,4-6");
    }
    for (uint64_t cpu = *first; cpu <= *last; ++cpu) cpus.push_back(static_cast<int>(cpu));
  }
  if (cpus.size() <= kMaxPollers) return cpus;
  return given.Refuse(fmt::format("is too long a list; name at most {}", kMaxPollers));
}

Result<gid_t> ParseGroup(const Given& given) {
  if (const auto number = ParseNumber(given.text); number && *number < UINT32_MAX)
    return static_cast<gid_t>(*number);
  if (const group* found = getgrnam(given.text.c_str())) return found->gr_gid;
  return given.Refuse("is no group here; give a name from 'getent group', or a number");
}

Status Apply(Key key, const Given& given, Settings& settings) {
  constexpr std::array<std::string_view, 2> kDrivers = {"spdk", "builtin"};
  const std::string_view text = given.text;
  switch (key) {
    case Key::kDevice:
      settings.device = text;
      break;
    case Key::kMount:
      break;
    case Key::kSpdkConf:
      settings.spdk_conf = text;
      break;
    case Key::kDeviceCacheSafe:
    case Key::kPaging:
    case Key::kReadOnly: {
      const std::optional<bool> on = ParseSwitch(text);
      if (!on) return given.Refuse(kNotASwitch);
      (key == Key::kPaging     ? settings.paging
       : key == Key::kReadOnly ? settings.read_only
                               : settings.device_cache_safe) = *on;
      break;
    }
    case Key::kGroup: {
      TRY_ASSIGN(settings.group, ParseGroup(given));
      break;
    }
    case Key::kDriver: {
      TRY_ASSIGN(const size_t index, ParseChoice(given, kDrivers));
      settings.driver = kDrivers[index];
      break;
    }
    case Key::kLogLevel: {
      TRY_ASSIGN(const size_t index, ParseChoice(given, kLogLevelNames));
      settings.log_level = static_cast<LogLevel>(index);
      break;
    }
    case Key::kCache: {
      TRY_ASSIGN(settings.cache_bytes, ParseCache(given));
      break;
    }
    case Key::kDirtyRatio: {
      const std::string_view digits = text.substr(0, text.size() - (text.ends_with('%') ? 1 : 0));
      TRY_ASSIGN(settings.dirty_percent, ParseCount(given, digits, 100));
      break;
    }
    case Key::kPollers: {
      TRY_ASSIGN(settings.pollers, ParseCount(given, text, kMaxPollers));
      break;
    }
    case Key::kCpus: {
      TRY_ASSIGN(settings.cpus, ParseCpus(given));
      break;
    }
    case Key::kSpin:
      settings.spin_ns = IsSpelling(text, "always") ? INT64_MAX : ParseDurationNs(text);
      if (!settings.spin_ns)
        return given.Refuse("is not a time; give one such as 200us, or always");
      break;
  }
  return {};
}

Result<Settings> Interpret(const Lookup& lookup) {
  Settings settings;
  for (size_t index = 0; index < kSettingNames.size(); ++index) {
    const Given given = lookup(static_cast<Key>(index));
    if (!given.text.empty()) TRY(Apply(static_cast<Key>(index), given, settings));
  }
  if (settings.cpus.empty()) return settings;
  if (lookup(Key::kPollers).text.empty()) settings.pollers = settings.cpus.size();
  if (settings.pollers == settings.cpus.size()) return settings;
  return lookup(Key::kCpus)
      .Refuse(
          fmt::format("does not fit {} pollers; name one processor for each", settings.pollers));
}

// The file in EVFS_CONF, which counts as empty if there is none, and what overrides it.
class Sources {
 public:
  static Result<std::unique_ptr<Sources>> Load(const SettingFlags& flags) {
    auto sources = std::make_unique<Sources>();
    sources->flags_ = flags;
    sources->device_ = FromOutside(flags, Key::kDevice).text;
    if (sources->path_ = Variable("EVFS_CONF"); !sources->path_.empty()) TRY(sources->LoadFile());
    if (const Given mount = FromOutside(flags, Key::kMount); !mount.text.empty()) {
      if (const char* cause = TidyMount(mount.text, sources->mount_)) return mount.Refuse(cause);
    }
    return sources;
  }

  Given Get(Key key) const {
    if (Given outside = FromOutside(flags_, key); !outside.text.empty()) return outside;
    const Section* chosen = file_.Choose(device_.c_str(), mount_.data());
    // The user's word was about the section's own device.
    const bool withdrawn =
        key == Key::kDeviceCacheSafe && chosen != nullptr && !device_.empty() &&
        !file_.IsSameDevice((*chosen)[Key::kDevice].text.data(), device_.c_str());
    return FromFile(chosen != nullptr && !withdrawn ? *chosen : file_.defaults(), key);
  }

  Status CheckOneIsChosen() const {
    TRY_ASSIGN(const std::vector<MountSetting> mounts, List());
    if (mounts.empty() || !Get(Key::kDevice).text.empty()) return {};
    return Fail(EINVAL, "{} has several mounts; name a device, such as {}, or set EVFS_MOUNT",
                path_, mounts[0].device);
  }

  Result<std::vector<MountSetting>> List() const {
    const auto mounts = file_.List(device_.c_str(), mount_.data());
    if (!mounts) {
      return FromOutside(flags_, Key::kMount)
          .Refuse(fmt::format("is not a mount in {}; choose one that is, or name a device", path_));
    }
    std::vector<MountSetting> list;
    for (const SettingsFile::Mount& mount : *mounts) {
      const bool in_file = !list.empty() || device_.empty();
      list.push_back({std::string(mount.device), std::string(mount.path),
                      in_file ? Place((*mount.section)[Key::kDevice].line) : ""});
    }
    return list;
  }

 private:
  static int Stat(const char* path, struct stat* about) {
    return stat(path, about) == 0 ? 0 : errno;
  }
  std::string Place(uint32_t line) const { return fmt::format("{}:{}", path_, line); }

  Given FromFile(const Section& section, Key key) const {
    return {fmt::format("{}: {}", Place(section[key].line), NameOf(key)),
            std::string(section[key].text)};
  }

  Status LoadFile() {
    const UniqueFd fd(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    text_.resize(SettingsFile::kMaxBytes + 1);
    // Each program reads it anew, so a pipe will not do.
    const ssize_t bytes = fd.valid() ? pread(fd.get(), text_.data(), text_.size(), 0) : -1;
    if (bytes < 0) {
      return Fail(EINVAL, "cannot read {}: {}; check EVFS_CONF", path_, strerror(errno));
    }
    text_.resize(bytes);
    std::error_code ignored;
    if (const auto mistake =
            file_.Parse(std::filesystem::absolute(path_, ignored).native(), text_)) {
      return Fail(EINVAL, "{}: {}{}", Place(mistake->line),
                  mistake->subject.empty() ? "" : fmt::format("{:?} ", mistake->subject),
                  mistake->cause);
    }
    TRY(Interpret([this](Key key) { return FromFile(file_.defaults(), key); }));
    for (const Section& section : file_.sections()) {
      TRY(Interpret([&](Key key) { return FromFile(section, key); }));
    }
    return {};
  }

  SettingFlags flags_;
  std::string device_;
  std::array<char, kMaxSettingPathBytes> mount_{};
  std::string path_;
  std::string text_;
  SettingsFile file_{Stat};
};

void Export(Key key, const std::string& text) { setenv(VariableOf(key).c_str(), text.c_str(), 1); }

}  // namespace

Result<Settings> ReadSettings(const SettingFlags& flags) {
  TRY_ASSIGN(const auto sources, Sources::Load(flags));
  TRY(sources->CheckOneIsChosen());
  TRY_ASSIGN(Settings settings, Interpret([&](Key key) { return sources->Get(key); }));
  if (settings.cache_bytes == 0) {
    settings.cache_bytes =
        std::clamp(RoundDown(UsableMemoryBytes() / 4, kMiB), kMinCacheBytes, kMaxCacheBytes);
  }
  return settings;
}

Result<std::string> ReadDevice(const SettingFlags& flags) {
  TRY_ASSIGN(const auto sources, Sources::Load(flags));
  TRY(sources->CheckOneIsChosen());
  return sources->Get(Key::kDevice).text;
}

Result<std::string> ReadSpdkConf(const std::string& device) {
  TRY_ASSIGN(const auto sources, Sources::Load({.device = device}));
  return sources->Get(Key::kSpdkConf).text;
}

Result<std::vector<MountSetting>> ReadMounts(const SettingFlags& flags) {
  TRY_ASSIGN(const auto sources, Sources::Load(flags));
  return sources->List();
}

Result<std::string> ReadMount(const SettingFlags& flags) {
  TRY_ASSIGN(const auto sources, Sources::Load(flags));
  const Given given = sources->Get(Key::kMount);
  std::array<char, kMaxSettingPathBytes> tidy;
  EVFS_CHECK(TidyMount(given.text.empty() ? kDefaultMount : given.text, tidy) == nullptr);
  return std::string(tidy.data());
}

void ExportFlags(const SettingFlags& flags) {
  for (const auto& [key, member] : kFlags) {
    if (!(flags.*member).empty()) Export(key, flags.*member);
  }
}

void ExportSettings(const Settings& settings) {
  unsetenv("EVFS_CONF");
  Export(Key::kDeviceCacheSafe, settings.device_cache_safe ? "1" : "0");
  Export(Key::kPaging, settings.paging ? "1" : "0");
  Export(Key::kReadOnly, settings.read_only ? "1" : "0");
  Export(Key::kGroup, settings.group ? std::to_string(*settings.group) : "");
  Export(Key::kDriver, settings.driver);
  Export(Key::kCache, std::to_string(settings.cache_bytes));
  Export(Key::kDirtyRatio, std::to_string(settings.dirty_percent));
  Export(Key::kPollers, std::to_string(settings.pollers));
  Export(Key::kCpus, fmt::format("{}", fmt::join(settings.cpus, ",")));
  Export(Key::kSpdkConf, settings.spdk_conf);
  Export(Key::kLogLevel, std::string(kLogLevelNames[static_cast<size_t>(settings.log_level)]));
  Export(Key::kSpin, settings.spin_ns ? fmt::format("{}ns", *settings.spin_ns) : "");
}

}  // namespace evfs
