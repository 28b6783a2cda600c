// What the handles of evfs.h point to.
#pragma once

#include <cstdlib>
#include <new>

#include "evfs/client/api/evfs.h"
#include "evfs/client/api/session.h"
#include "evfs/client/caller.h"

struct evfs_volume {
  evfs::client::Attachment& attachment() const { return session->attachment(); }

  evfs::api::SessionUse session;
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

// The library has no C++ runtime to allocate with.
template <typename T, typename... Args>
Result<T*> New(Args&&... args) {
  const int saved = errno;
  void* memory = aligned_alloc(alignof(T), sizeof(T));
  errno = saved;
  if (memory == nullptr) return Status(ENOMEM);
  return new (memory) T{std::forward<Args>(args)...};
}

template <typename T>
void Delete(T* object) {
  if (object == nullptr) return;
  object->~T();
  free(object);
}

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
