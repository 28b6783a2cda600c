// The settings file, as a client reads it: without malloc, and before libc has started.
#pragma once

#include "evfs/base/settings_file.h"
#include "evfs/client/runtime/memory.h"
#include "evfs/client/session/engine_link.h"

namespace evfs::client {

class Conf {
 public:
  // `path` is absolute. On a failure, `complaint` has the cause; EINVAL if it lies in the text.
  Status Load(const SettingText& path, SettingText& complaint);
  // After a Load() that succeeded.
  const SettingsFile& file() const { return *room_.get<SettingsFile>(); }

  // Takes from the section what a client needs and `settings` lacks. The engine reads the rest.
  static void Complete(const SettingsFile::Section& section, VolumeSettings& settings);

 private:
  Pages room_;
};

}  // namespace evfs::client
