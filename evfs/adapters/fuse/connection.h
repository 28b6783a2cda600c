// The connection to the kernel.
#pragma once

#include <functional>
#include <string>

#include "evfs/adapters/fuse/mount.h"

namespace evfs::fuse {

// Mounts the volume, with `name` as its source in the mount table. libfuse explains a failure on
// standard error, and then this gives null.
fuse_session* Connect(Mount& mount, const std::string& name, const std::string& folder,
                      const std::string& kernel_options);

// Serves requests on threads of its own, as many as are needed. They call `on_end` once
// the kernel has ended the connection.
void StartServing(fuse_session* session, const std::function<void()>& on_end);

}  // namespace evfs::fuse
