// Whatever a settings file holds, it is refused at one of its lines or gives mounts that are apart.
#include "evfs/base/settings_file.h"

#include <algorithm>
#include <cstring>
#include <memory>

#include "evfs/base/log.h"

namespace evfs {
namespace {

void Check(std::string_view text) {
  const auto file =
      std::make_unique<SettingsFile>([](const char*, struct stat*) { return ENOENT; });
  if (const auto mistake = file->Parse("/etc/evfs.conf", text)) {
    const auto ends = std::ranges::count_if(text, [](char c) { return c == '\n' || c == '\r'; });
    EVFS_CHECK(mistake->line >= 1 && mistake->line <= ends + 1);
    EVFS_CHECK(mistake->cause.find("; ") != text.npos);
    return;
  }
  for (const char* device : {"", "/other.img"}) {
    const auto mounts = file->List(device, "");
    EVFS_CHECK(mounts.has_value());
    for (const SettingsFile::Mount& mount : *mounts) {
      EVFS_CHECK(!mount.device.empty() && strlen(mount.device.data()) == mount.device.size());
      EVFS_CHECK(mount.path.starts_with('/') && !mount.path.ends_with('/'));
      for (const SettingsFile::Mount& other : *mounts) {
        EVFS_CHECK(&other == &mount ||
                   (!MountsOverlap(mount.path, other.path) && mount.device != other.device));
      }
    }
  }
}

}  // namespace
}  // namespace evfs

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  evfs::Check({reinterpret_cast<const char*>(data), size});
  return 0;
}
