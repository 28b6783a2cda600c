#pragma once

#include <cerrno>
#include <cstdlib>
#include <new>
#include <utility>

#include "evfs/base/result.h"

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

}  // namespace evfs::api
