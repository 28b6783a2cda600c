#pragma once

#include "evfs/client/session/engine_link.h"

namespace evfs::api {

// From the arguments of evfs_attach() and the environment. On a failure, `message` has the cause.
Status ReadSettings(const char* device, const char* const* overrides,
                    client::VolumeSettings& settings, client::SettingText& message);

}  // namespace evfs::api
