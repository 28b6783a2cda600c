#pragma once

#include <span>

#include "evfs/client/runtime/page_vector.h"
#include "evfs/posix/process/process.h"

namespace evfs::posix {

// The files of mounts that a ring has registered, by slot. The kernel has a file that can be
// neither read nor written in each of those slots. Under the ring's mutex, but for any().
class FixedFiles {
 public:
  static Result<KernelFd> MakeFiller() { return OpenKernel(SYS_epoll_create1, O_CLOEXEC); }

  bool any() const { return count_ != 0; }
  File* Find(uint32_t slot) const { return slot < files_.size() ? files_[slot] : nullptr; }

  // Takes a further use of the file, which may be null.
  Status Set(uint32_t slot, File* file) {
    if (file != nullptr && slot >= files_.size()) TRY(files_.Resize(slot + 1));
    if (slot >= files_.size()) return {};
    if (file != nullptr && !file->Retain()) return Status(EBADF);
    File* const old = std::exchange(files_[slot], file);
    count_ = count_ + (file != nullptr) - (old != nullptr);
    if (old != nullptr) old->Release();
    return {};
  }
  void Clear() {
    for (uint32_t slot = 0; slot < files_.size(); ++slot) (void)Set(slot, nullptr);
  }

 private:
  client::PageVector<File*> files_;
  shm::Cell<uint32_t> count_{};
};

}  // namespace evfs::posix
