// The calls of evfs.h on a volume as a whole.

#include <sys/statvfs.h>

#include "evfs/client/api/handles.h"
#include "evfs/client/api/settings.h"
#include "evfs/client/data/file_io.h"
#include "evfs/client/data/storage.h"
#include "evfs/client/names/attributes.h"

namespace evfs::api {
namespace {

Status Attach(const char* device, const char* const* overrides, evfs_volume*& volume,
              client::SettingText& message) {
  client::VolumeSettings settings;
  TRY(ReadSettings(device, overrides, settings, message));
  TRY_ASSIGN(AttachmentUse session, SharedAttachment::Join(settings, message));
  client::Caller::Forget();
  TRY_ASSIGN(volume, New<evfs_volume>(std::move(session), client::Caller::Current()));
  return {};
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int evfs_attach(const char* device, const char* const* settings, evfs_volume** volume,
                char* message, size_t message_bytes) {
  client::SettingText cause;
  const Status attached = Attach(device, settings, *volume, cause);
  if (!attached.ok() && message_bytes != 0) {
    if (cause.empty()) cause << "cannot attach to the volume: " << attached.message();
    message[cause.view().copy(message, message_bytes - 1)] = '\0';
  }
  return -attached.code();
}

void evfs_detach(evfs_volume* volume) { Delete(volume); }

const char* evfs_device(evfs_volume* volume) {
  return volume->attachment().settings().device.c_str();
}

int evfs_check(evfs_volume* volume) { return volume->attachment().alive() ? 0 : -EIO; }

int evfs_syncfs(evfs_volume* volume) {
  return Answer(*volume, [&] { return client::SyncVolume(volume->attachment()); });
}

int evfs_statvfs(evfs_volume* volume, struct statvfs* about) {
  return Answer(*volume, [&] { return client::StatVolume(volume->attachment(), *about); });
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace evfs::api
