// What RocksDB's kinds of file have in common.
#pragma once

#include <fcntl.h>
#include <rocksdb/io_status.h>

#include "evfs/adapters/database_volume.h"

namespace evfs::adapters {

using rocksdb::IOStatus;

// Of the kind that RocksDB's own file system gives for the errno, since recovery goes by that.
inline IOStatus Failure(int result, const std::string& what, const std::string& cause) {
  if (result == -ENOENT) return IOStatus::PathNotFound(what, cause);
  if (result != -ENOSPC) return IOStatus::IOError(what, cause);
  IOStatus full = IOStatus::NoSpace(what, cause);
  full.SetRetryable(true);
  return full;
}

struct OpenFile {
  // `doing` is as in "While reading".
  IOStatus Check(int64_t result, const char* doing) const {
    if (result >= 0) return IOStatus::OK();
    const auto code = static_cast<int>(result);
    return Failure(code, std::string("While ") + doing + " " + path, Explain(handle.get(), code));
  }
  // Gives function(file, arguments...), for a function of evfs.h.
  template <typename Function, typename... Arguments>
  IOStatus Call(const char* doing, Function function, Arguments... arguments) const {
    return Check(handle != nullptr ? function(handle.get(), arguments...) : -EBADF, doing);
  }

  // Sets `data` to what a read into `scratch` gave.
  IOStatus EndRead(int64_t result, char* scratch, rocksdb::Slice* data) const {
    *data = {scratch, static_cast<size_t>(std::max<int64_t>(result, 0))};
    return Check(result, "reading");
  }
  IOStatus Read(uint64_t offset, size_t bytes, char* scratch, rocksdb::Slice* data) const {
    return EndRead(handle != nullptr ? evfs_pread(handle.get(), scratch, bytes, offset) : -EBADF,
                   scratch, data);
  }
  IOStatus Write(uint64_t offset, const rocksdb::Slice& data) const {
    return Call("writing", evfs_pwrite, data.data(), data.size(), offset);
  }
  IOStatus Advise(uint64_t offset, uint64_t bytes, int advice) const {
    return direct ? IOStatus::OK() : Call("advising on", evfs_fadvise, offset, bytes, advice);
  }
  IOStatus Close() {
    handle.reset();
    return IOStatus::OK();
  }

  FileHandle handle;
  std::string path;
  bool direct = false;
};

}  // namespace evfs::adapters
