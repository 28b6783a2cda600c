#include "evfs/client/api/settings.h"

#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>

#include "evfs/client/session/conf.h"

namespace evfs::api {
namespace {

using client::SettingText;

constexpr const char* kNoEntries[] = {nullptr};

std::span<const char* const> Entries(const char* const* list) {
  if (list == nullptr) list = kNoEntries;
  size_t count = 0;
  while (list[count] != nullptr) ++count;
  return {list, count};
}

// The entry "NAME=..." that counts, or null. `name` includes the equals sign.
const char* FindEntry(const char* const* overrides, std::string_view name) {
  for (const char* const* list : {overrides, static_cast<const char* const*>(environ)}) {
    for (const char* entry : Entries(list)) {
      if (std::string_view(entry).starts_with(name)) return entry;
    }
  }
  return nullptr;
}

void AddAbsolute(SettingText& out, std::string_view path) {
  if (!path.empty() && !path.starts_with('/')) {
    std::array<char, PATH_MAX> folder;
    if (Kernel(SYS_getcwd, folder.data(), folder.size()) > 0) out << folder.data() << "/";
  }
  out << path;
}

void SetDevice(SettingText& out, std::string_view given) {
  if (shm::HasNoPath(given)) {
    out << given;
    return;
  }
  if (constexpr std::string_view kPmem = "pmem:"; given.starts_with(kPmem)) {
    out << kPmem;
    given.remove_prefix(kPmem.size());
  }
  AddAbsolute(out, given);
}

// Found at load, since the library's path may be relative to the working directory of that time.
std::array<char, PATH_MAX> library_path;

[[gnu::constructor]] void FindLibrary() {
  Dl_info library = {};
  if (dladdr(&library_path, &library) == 0 ||
      realpath(library.dli_fname, library_path.data()) == nullptr) {
    library_path[0] = '\0';
  }
}

// The command is beside the library in a build, and in a folder of its name when installed.
void SetProgram(SettingText& out) {
  const std::string_view library = library_path.data();
  out << std::string_view(library.data(), library.rfind('/') + 1) << "evfs";
  struct stat about = {};
  if (Kernel(SYS_stat, out.c_str(), &about) == 0 && S_ISDIR(about.st_mode)) out << "/evfs";
}

Status CompleteFromFile(const SettingText& path, std::string_view mount,
                        client::VolumeSettings& settings, SettingText& message) {
  client::Conf conf;
  TRY(conf.Load(path, message));
  std::array<char, kMaxSettingPathBytes> tidy;
  if (TidyMount(mount, tidy) == nullptr) mount = tidy.data();
  const SettingsFile::Section* section = conf.file().Choose(settings.device.c_str(), mount);
  client::Conf::Complete(section != nullptr ? *section : conf.file().defaults(), settings);
  return {};
}

}  // namespace

Status ReadSettings(const char* device, const char* const* overrides,
                    client::VolumeSettings& settings, SettingText& message) {
  for (const std::string_view entry : Entries(overrides)) {
    if (entry.starts_with("EVFS_") && entry.find('=') != entry.npos) continue;
    message << "the setting '" << entry << "' is not of the form EVFS_NAME=VALUE";
    return Status(EINVAL);
  }
  const auto value = [overrides](std::string_view name) {
    const char* entry = FindEntry(overrides, name);
    return entry != nullptr ? entry + name.size() : "";
  };
  SetDevice(settings.device, device != nullptr && *device != '\0' ? device : value("EVFS_DEVICE="));
  AddAbsolute(settings.spdk_conf, value("EVFS_SPDK_CONF="));
  AddAbsolute(settings.runtime_folder, value("EVFS_RUNTIME_DIR="));
  SettingText conf;
  AddAbsolute(conf, value("EVFS_CONF="));
  if (!conf.empty()) TRY(CompleteFromFile(conf, value("EVFS_MOUNT="), settings, message));
  if (settings.device.empty()) {
    message << "no device is named, and EVFS_DEVICE is not set";
    return Status(EINVAL);
  }
  SetProgram(settings.program);

  // An engine starts in another folder, so it gets these as absolute paths.
  const std::pair<std::string_view, SettingText&> paths[] = {
      {"EVFS_RUNTIME_DIR=", settings.runtime_folder},
      {"EVFS_SPDK_CONF=", settings.spdk_conf},
      {"EVFS_CONF=", conf}};
  constexpr std::string_view kEnd("\0", 1);
  bool overflowed = settings.device.overflowed() || settings.program.overflowed();
  for (const auto& [name, path] : paths) {
    settings.environment << name << path.view() << kEnd;
    overflowed |= path.overflowed();
  }
  client::SetUser(settings);
  for (const char* const* list : {overrides, static_cast<const char* const*>(environ)}) {
    for (const std::string_view entry : Entries(list)) {
      const std::string_view name(entry.data(), entry.find('=') + 1);
      if (client::EngineGets(entry) && FindEntry(overrides, name) == entry.data() &&
          std::ranges::none_of(paths, [&](const auto& path) { return path.first == name; })) {
        settings.environment << entry << kEnd;
      }
    }
  }
  if (!client::TakeReadOnly(settings)) {
    message << "EVFS_READ_ONLY " << kNotASwitch;
    return Status(EINVAL);
  }
  if (!overflowed && !settings.environment.overflowed()) return {};
  message << "the device's path or the settings are too long; use shorter paths";
  return Status(EINVAL);
}

}  // namespace evfs::api
