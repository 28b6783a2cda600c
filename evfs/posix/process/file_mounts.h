// The mounts of the settings file, read before libc has started.
#pragma once

#include "evfs/posix/process/process.h"

namespace evfs::posix {

// Fills in `fresh`'s mounts from the file at the absolute `path`. `own` is the mount that the
// variables alone describe; its device and its path are empty if they do not set them. On a
// failure, `complaint` has the cause.
Status AddFileMounts(const client::SettingText& path, const Mount& own, Setup& fresh,
                     client::SettingText& complaint);

}  // namespace evfs::posix
