// What the handles of evfs.h point to.
#pragma once

#include <cstdlib>
#include <new>

#include "evfs/client/api/allocate.h"
#include "evfs/client/api/evfs.h"
#include "evfs/client/api/session.h"
#include "evfs/client/names/caller.h"

struct evfs_volume {
  evfs::client::Attachment& attachment() const { return session->attachment(); }

  evfs::api::AttachmentUse session;
  evfs::client::Caller caller;
};

struct evfs_file {
  ~evfs_file() {
    if (file != nullptr) file->Release();
  }

  // A copy, since a file may outlive the handle that it was opened through.
  evfs_volume volume;
  evfs::client::File* file = nullptr;
};

namespace evfs::api {

// Runs the body of a call, unless the handle is lost, and gives its outcome as evfs.h does.
template <typename Body>
auto Answer(const evfs_volume& volume, Body body) {
  const bool alive = volume.attachment().CheckAlive().ok();
  if constexpr (std::is_same_v<decltype(body()), Status>) {
    return alive ? -body().code() : -EIO;
  } else {
    if (!alive) return int64_t{-EIO};
    const auto result = body();
    return result.ok() ? static_cast<int64_t>(*result) : -result.code();
  }
}

}  // namespace evfs::api
