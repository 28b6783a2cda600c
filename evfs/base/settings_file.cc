#include "evfs/base/settings_file.h"

#include <algorithm>
#include <utility>

#include "evfs/base/ini.h"

namespace evfs {
namespace {

using Mistake = SettingsFile::Mistake;

constexpr std::string_view kPmem = "pmem:";
constexpr SettingKey kOwnKeys[] = {SettingKey::kDevice, SettingKey::kMount,
                                   SettingKey::kDeviceCacheSafe};

// What a device's name starts with, in lower case. Empty for a plain path.
std::string_view KindOf(std::string_view device) {
  constexpr std::string_view kKinds[] = {kPmem, "bdev:", "rbd:", "nvme:tcp://", "nvme:"};
  for (const std::string_view kind : kKinds) {
    if (IsSpelling(device.substr(0, kind.size()), kind)) return kind;
  }
  return {};
}

bool Join(std::initializer_list<std::string_view> pieces, std::span<char> out) {
  for (const std::string_view piece : pieces) {
    if (piece.size() >= out.size()) return false;
    out = out.subspan(piece.copy(out.data(), piece.size()));
  }
  out[0] = '\0';
  return true;
}

}  // namespace

std::optional<bool> ParseSwitch(std::string_view text) {
  // Off and on in turn.
  constexpr std::string_view kWords[] = {"0", "1", "no", "yes", "off", "on", "false", "true"};
  for (size_t index = 0; index < std::size(kWords); ++index) {
    if (IsSpelling(text, kWords[index])) return index % 2 == 1;
  }
  return std::nullopt;
}

const char* TidyMount(std::string_view given, std::span<char, kMaxSettingPathBytes> tidy) {
  if (!given.starts_with('/')) return "is a relative path; give an absolute path such as /evfs";
  size_t size = 0;
  while (!given.empty()) {
    const std::string_view name = given.substr(0, given.find('/'));
    given.remove_prefix(std::min(name.size() + 1, given.size()));
    if (name.empty()) continue;
    if (name == "." || name == "..") return "has '.' or '..' in it; spell the absolute path out";
    if (!Join({"/", name}, tidy.subspan(size))) return "is too long; give a shorter path";
    size += 1 + name.size();
  }
  return size == 0 ? "would hide every other file; give an absolute path such as /evfs" : nullptr;
}

bool MountsOverlap(std::string_view first, std::string_view second) {
  if (first.size() > second.size()) std::swap(first, second);
  return second.starts_with(first) && (first == second || second[first.size()] == '/');
}

std::optional<Mistake> SettingsFile::Parse(std::string_view path, std::string_view text) {
  if (text.size() > kMaxBytes) return Mistake{1, {}, "the file is over 64 KiB; check EVFS_CONF"};
  folder_ = path.substr(0, path.rfind('/') + 1);
  // A copy that failed must not send programs to the default volume.
  if (TrimBlanks(text).empty())
    return Mistake{1, {}, "the file is empty; restore it, or unset EVFS_CONF"};
  IniReader reader(text);
  for (IniLine line; (line = reader.Next()).kind != IniLine::Kind::kEnd;) {
    if (line.kind == IniLine::Kind::kMalformed) return Mistake{line.number, line.name, line.value};
    if (line.kind == IniLine::Kind::kPair) {
      Section& section = count_ == 0 ? defaults_ : sections_[count_ - 1];
      if (auto mistake = Set(section, line.number, line.name, line.value)) return mistake;
    } else if (count_ == kMaxSections) {
      return Mistake{line.number, line.name, "is one mount too many; keep to 8"};
    } else {
      sections_[count_++] = {line.name, line.number, {}};
    }
  }

  // A file with no section may still describe one mount.
  const bool has_sections = count_ != 0;
  for (const SettingKey key : kOwnKeys) {
    const Value value = std::exchange(defaults_[key], {});
    if (value.text.empty()) continue;
    if (has_sections) {
      return Mistake{value.line, kSettingNames[static_cast<size_t>(key)],
                     "belongs to one mount; move it into a section"};
    }
    if (std::exchange(count_, 1) == 0) sections_[0].line = value.line;
    sections_[0][key] = value;
  }
  for (Section& section : std::span(sections_.data(), count_)) {
    if (auto mistake = Complete(section)) return mistake;
  }
  return std::nullopt;
}

std::optional<Mistake> SettingsFile::Set(Section& section, uint32_t line, std::string_view key,
                                         std::string_view text) {
  constexpr std::string_view kPrefix = "evfs_";
  const std::string_view bare =
      IsSpelling(key.substr(0, kPrefix.size()), kPrefix) ? key.substr(kPrefix.size()) : key;
  const auto* name = std::ranges::find_if(
      kSettingNames, [bare](std::string_view known) { return IsSpelling(bare, known); });
  if (name == kSettingNames.end()) {
    return Mistake{line, key, "is not a setting; 'evfs --help' lists them"};
  }
  const auto known = static_cast<SettingKey>(name - kSettingNames.begin());
  if (section[known].line != 0) return Mistake{line, key, "is set twice; keep one"};
  section[known] = {text, line};
  return Resolve(known, section[known]);
}

std::optional<Mistake> SettingsFile::Resolve(SettingKey key, Value& value) {
  const std::string_view given = value.text;
  if (given.empty() ||
      (key != SettingKey::kDevice && key != SettingKey::kMount && key != SettingKey::kSpdkConf)) {
    return std::nullopt;
  }
  const std::span<char, kMaxSettingPathBytes> out = paths_[path_count_++];
  if (key == SettingKey::kMount) {
    if (const char* cause = TidyMount(given, out)) return Mistake{value.line, given, cause};
  } else {
    const std::string_view kind = key == SettingKey::kDevice ? KindOf(given) : "";
    const std::string_view rest = given.substr(kind.size());
    if (rest.starts_with('~') || rest.starts_with('$')) {
      return Mistake{value.line, given, "needs a shell to expand it; write the path out"};
    }
    const bool relative = (kind.empty() || kind == kPmem) && !rest.empty() && rest[0] != '/';
    if (!Join({kind, relative ? folder_ : "", rest}, out)) {
      return Mistake{value.line, given, "is too long; give a shorter path"};
    }
  }
  value.text = out.data();
  return std::nullopt;
}

std::optional<Mistake> SettingsFile::Complete(Section& section) {
  const Value& device = section[SettingKey::kDevice];
  if (device.text.empty()) {
    return Mistake{section.line, {}, "this mount has no device; add a line 'device = PATH'"};
  }
  Value& mount = section[SettingKey::kMount];
  if (mount.text.empty()) {
    mount = {section.name.starts_with('/') ? section.name : kDefaultMount, section.line};
    if (auto mistake = Resolve(SettingKey::kMount, mount)) return mistake;
  }
  for (size_t key = 0; key < section.values.size(); ++key) {
    if (section.values[key].text.empty()) section.values[key] = defaults_.values[key];
  }

  for (const Section* earlier = sections_.data(); earlier != &section; ++earlier) {
    if (MountsOverlap((*earlier)[SettingKey::kMount].text, mount.text)) {
      return Mistake{mount.line, mount.text, "overlaps an earlier mount; give each its own path"};
    }
    if (IsSameDevice((*earlier)[SettingKey::kDevice].text.data(), device.text.data())) {
      return Mistake{device.line, device.text, "is an earlier mount's device; give each its own"};
    }
  }
  return std::nullopt;
}

bool SettingsFile::IsSameDevice(const char* first, const char* second) const {
  const auto identify = [this](const char* device, struct stat& about) {
    const std::string_view kind = KindOf(device);
    return (kind.empty() || kind == kPmem) && stat_(device + kind.size(), &about) == 0;
  };
  if (std::string_view(first) == second) return true;
  struct stat one = {};
  struct stat other = {};
  return identify(first, one) && identify(second, other) && one.st_dev == other.st_dev &&
         one.st_ino == other.st_ino;
}

const SettingsFile::Section* SettingsFile::Choose(const char* device,
                                                  std::string_view mount) const {
  const bool has_device = device[0] != '\0';
  for (const Section& section : sections()) {
    if (has_device && IsSameDevice(section[SettingKey::kDevice].text.data(), device)) {
      return &section;
    }
  }
  if (count_ == 1 && (!has_device || mount.empty())) return sections_.data();
  if (has_device && mount.empty()) mount = kDefaultMount;
  for (const Section& section : sections()) {
    if (section[SettingKey::kMount].text == mount) return &section;
  }
  return nullptr;
}

std::optional<SettingsFile::Mounts> SettingsFile::List(const char* device,
                                                       std::string_view mount) const {
  const auto as_written = [](const Section& section) {
    return Mount{section[SettingKey::kDevice].text, section[SettingKey::kMount].text, &section};
  };
  const Section* chosen = Choose(device, mount);
  Mount first = chosen != nullptr ? as_written(*chosen) : Mount{{}, kDefaultMount, &defaults_};
  if (device[0] != '\0') first.device = device;
  if (!mount.empty()) first.path = mount;
  if (first.device.empty() && !mount.empty() && count_ != 0) return std::nullopt;

  Mounts mounts;
  if (!first.device.empty()) mounts.list[mounts.count++] = first;
  for (const Section& section : sections()) {
    const Mount other = as_written(section);
    if (first.device.empty() || (&section != chosen && !MountsOverlap(first.path, other.path))) {
      mounts.list[mounts.count++] = other;
    }
  }
  return mounts;
}

}  // namespace evfs
