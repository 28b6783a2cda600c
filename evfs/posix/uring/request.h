#pragma once

#include <linux/io_uring.h>
#include <sys/uio.h>

#include "evfs/posix/calls/route.h"

namespace evfs::posix {

inline constexpr uint8_t kLinks = IOSQE_IO_LINK | IOSQE_IO_HARDLINK;

// These may be used by ScreenSyscall().
bool TakesPaths(const io_uring_sqe& entry);
// Whether its `fd` is a descriptor, or with IOSQE_FIXED_FILE a slot, that it acts on.
bool TakesFile(const io_uring_sqe& entry);
// The slot for registered files that it fills or empties, plus 1; or 0.
uint32_t FileIndexOf(const io_uring_sqe& entry);

// An entry of a submission queue that the library serves, as the system call that it stands for.
class Request {
 public:
  // `file` is what it acts on, if that is a mount's. It must outlive this.
  Request(const io_uring_sqe& entry, File* file);
  Request(const Request&) = delete;

  // For one without a file.
  bool ReachesMount() const;
  // Makes it give this errno, and do nothing.
  void Refuse(int error) { call_ = {.number = -1, .result = -error}; }
  // Copies what the program may change once it has been submitted.
  void KeepArguments();

  // Its result, unless it should rather be left in flight.
  std::optional<long> TryNow();
  long Run() const;

  File* file() const { return file_; }
  // For one that is left in flight.
  bool reads() const { return call_.number == SYS_preadv2; }
  bool writes() const { return call_.number == SYS_pwritev2; }
  bool data_only() const { return call_.number == SYS_fdatasync; }
  const iovec& buffer() const { return buffer_; }
  uint64_t offset_bytes() const { return call_.args[3]; }

  // Whether the entries that are linked to it are to be cancelled.
  bool Fails(long result) const;

 private:
  void Translate(const io_uring_sqe& entry);
  void Transfer(long number, const io_uring_sqe& entry, bool vector);
  Status Keep(int argument, size_t bytes, size_t& used);

  File* file_;
  // With the number -1, its result is known.
  Syscall call_ = {};
  // If it moves data in one piece.
  iovec buffer_ = {};
  size_t bytes_ = 0;
  bool refused_inside_ = false;
  // Of a splice.
  std::array<__u64, 2> offsets_ = {};
  client::Pages kept_;
};

}  // namespace evfs::posix
