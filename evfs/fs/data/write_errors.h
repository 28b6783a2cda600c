#pragma once

#include <utility>

#include "evfs/base/log.h"
#include "evfs/fs/clients.h"
#include "evfs/fs/data/file.h"

namespace evfs::fs {

// Keeps each failure that no call is waiting for, until an fsync of its file, one through each open
// of that, and a syncfs have reported it.
class WriteErrors {
 public:
  explicit WriteErrors(const CurrentClients& clients) : clients_(clients) {}

  void Latch(File& file, const Status& failure) {
    if (file.error.status_.ok()) Log("cannot write inode {}: {}", file.number, failure.message());
    file.error.status_ = failure;
    latest_ = failure;
    clients_->NoteWriteError({file.number, file.inode.generation}, failure.code());
  }

  static Status Take(File& file) { return std::exchange(file.error.status_, Status()); }
  Status TakeForVolume() { return std::exchange(latest_, Status()); }

 private:
  const CurrentClients& clients_;
  Status latest_;
};

}  // namespace evfs::fs
