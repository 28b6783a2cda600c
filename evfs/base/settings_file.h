// The settings file (EVFS_CONF): its keys, its mounts, and which of them flags and variables
// override. See docs/settings.md. Nothing here allocates, so the preload library uses it too.
#pragma once

#include <sys/stat.h>

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace evfs {

inline constexpr std::string_view kDefaultMount = "/evfs";
inline constexpr size_t kMaxSections = 8;
// With the terminator.
inline constexpr size_t kMaxSettingPathBytes = 1024;

enum class SettingKey : uint8_t {
  // These three belong to one mount.
  kDevice,
  kMount,
  kDeviceCacheSafe,
  kDriver,
  kCache,
  kDirtyRatio,
  kPollers,
  kCpus,
  kSpdkConf,
  kLogLevel,
  kSpin,
  kPaging,
  kGroup,
  kReadOnly,
};
// In that order. A key's variable is its name in capitals after "EVFS_".
inline constexpr std::array<std::string_view, 14> kSettingNames = {
    "device", "mount",     "device_cache_safe", "driver", "cache",  "dirty_ratio", "pollers",
    "cpus",   "spdk_conf", "log_level",         "spin",   "paging", "group",       "read_only"};

// Nothing if `text` is no way to say yes or no.
std::optional<bool> ParseSwitch(std::string_view text);
inline constexpr std::string_view kNotASwitch = "is not known; give yes or no";

// Writes a mount's path with a terminator, and without doubled or final slashes. Gives null, or
// what is wrong with it and how to mend that.
const char* TidyMount(std::string_view given, std::span<char, kMaxSettingPathBytes> tidy);

// Whether two tidy paths are the same, or one lies inside the other.
bool MountsOverlap(std::string_view first, std::string_view second);

class SettingsFile {
 public:
  static constexpr size_t kMaxBytes = 64 << 10;

  struct Value {
    // Empty if it is not set. A device, a mount and a path are absolute, and have a terminator.
    std::string_view text;
    uint32_t line = 0;
  };

  // One mount, with what it inherits from the top of the file.
  struct Section {
    const Value& operator[](SettingKey key) const { return values[static_cast<size_t>(key)]; }
    Value& operator[](SettingKey key) { return values[static_cast<size_t>(key)]; }

    std::string_view name;
    uint32_t line = 0;
    std::array<Value, kSettingNames.size()> values;
  };

  // As a program sees it, after flags and variables. Both texts have a terminator.
  struct Mount {
    std::string_view device;
    std::string_view path;
    const Section* section = nullptr;
  };
  struct Mounts {
    const Mount* begin() const { return list.data(); }
    const Mount* end() const { return list.data() + count; }

    std::array<Mount, kMaxSections + 1> list;
    size_t count = 0;
  };

  // To be shown as: PATH:LINE: "SUBJECT" CAUSE. The subject may be empty.
  struct Mistake {
    uint32_t line;
    std::string_view subject;
    std::string_view cause;
  };

  // stat(), giving 0 or an errno value.
  using StatFunction = int (*)(const char* path, struct stat* about);

  explicit SettingsFile(StatFunction stat_function) : stat_(stat_function) {}
  SettingsFile(const SettingsFile&) = delete;
  SettingsFile& operator=(const SettingsFile&) = delete;

  // Once. `text`, which must outlive this, came from the absolute `path`. Only devices, mounts and
  // paths are checked.
  std::optional<Mistake> Parse(std::string_view path, std::string_view text);

  std::span<const Section> sections() const { return {sections_.data(), count_}; }
  // For a mount that has no section.
  const Section& defaults() const { return defaults_; }

  // The section that a device and a tidy mount from outside the file refer to, if any. Either may
  // be empty.
  const Section* Choose(const char* device, std::string_view mount) const;
  // That one first, and then the sections that it does not hide. Nothing if `mount` is given alone
  // and is not in a file of several mounts.
  std::optional<Mounts> List(const char* device, std::string_view mount) const;
  bool IsSameDevice(const char* first, const char* second) const;

 private:
  std::optional<Mistake> Set(Section& section, uint32_t line, std::string_view key,
                             std::string_view text);
  std::optional<Mistake> Resolve(SettingKey key, Value& value);
  std::optional<Mistake> Complete(Section& section);

  const StatFunction stat_;
  std::string_view folder_;
  Section defaults_;
  std::array<Section, kMaxSections> sections_;
  size_t count_ = 0;
  // A device, a mount and a path for each section and for the top of the file.
  std::array<std::array<char, kMaxSettingPathBytes>, 3 * (kMaxSections + 1)> paths_;
  size_t path_count_ = 0;
};

}  // namespace evfs
