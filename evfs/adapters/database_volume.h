// A volume as the database backends use it, by way of evfs.h. Any thread. An int is a result as
// evfs.h gives it.
//
// It attaches again when its engine has gone, but not while it holds a lock: that lock is lost, and
// so may be the end of the database's log. Until the database is closed, every call fails.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "evfs/base/result.h"
#include "evfs/client/api/evfs.h"

namespace evfs::adapters {

struct CloseFile {
  void operator()(evfs_file* file) const { evfs_close(file); }
};
using FileHandle = std::unique_ptr<evfs_file, CloseFile>;

class DatabaseVolume : public std::enable_shared_from_this<DatabaseVolume> {
 public:
  // Keeps others out of a database, be they in this process or in another.
  using Lock = std::shared_ptr<evfs_file>;

  static Result<std::shared_ptr<DatabaseVolume>> Attach(const std::string& device);

  // Gives function(volume, arguments...), for a function of evfs.h.
  template <typename Function, typename... Arguments>
  int Call(Function function, Arguments... arguments) {
    return function(Current(/*locking=*/false).get(), arguments...);
  }

  int Open(const std::string& path, int flags, FileHandle& file);
  int List(const std::string& path, std::vector<std::string>& names);
  // -EAGAIN if another holds it.
  int TakeLock(const std::string& path, Lock& lock);

  // Why one of the calls above failed.
  std::string Explain(int result);

 private:
  using Handle = std::shared_ptr<evfs_volume>;

  static Result<Handle> NewHandle(const char* device);
  Handle Current(bool locking);

  std::mutex mutex_;
  Handle handle_;
  int locks_ = 0;
  // Why the last attempt to attach again failed.
  Status trouble_;
};

// Why a call on a file failed. `file` is null once it is closed.
std::string Explain(evfs_file* file, int result);

}  // namespace evfs::adapters
