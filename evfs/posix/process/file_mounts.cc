#include "evfs/posix/process/file_mounts.h"

#include "evfs/client/session/conf.h"

namespace evfs::posix {

static_assert(kMaxMounts > kMaxSections);

Status AddFileMounts(const client::SettingText& path, const Mount& own, Setup& fresh,
                     client::SettingText& complaint) {
  client::Conf conf;
  TRY(conf.Load(path, complaint));
  const auto mounts = conf.file().List(own.settings.device.c_str(), own.path.view());
  if (!mounts) {
    complaint << "EVFS_MOUNT \"" << own.path.view() << "\" is not a mount in " << path.view()
              << "; choose one that is, or name a device";
    return Status(EINVAL);
  }
  for (const SettingsFile::Mount& listed : *mounts) {
    Mount& mount = fresh.mount_storage[fresh.mount_count++];
    mount.path << listed.path;
    mount.folder_bytes = listed.path.rfind('/') + 1;
    mount.settings = own.settings;
    mount.settings.device.Clear();
    mount.settings.device << listed.device;
    client::Conf::Complete(*listed.section, mount.settings);
  }
  return {};
}

}  // namespace evfs::posix
