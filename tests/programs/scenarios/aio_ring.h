// Linux's own asynchronous I/O, called as libaio calls it.
#pragma once

#include <linux/aio_abi.h>
#include <sys/syscall.h>

#include <cstdint>
#include <cstdlib>
#include <deque>

#include "tests/programs/scenarios/scenario.h"

namespace evfs::scenario {

class AioRing {
 public:
  static constexpr size_t kBlockBytes = 4096;

  explicit AioRing(int requests = 256) { CHECK(syscall(SYS_io_setup, requests, &context_) == 0); }
  ~AioRing() { CHECK(syscall(SYS_io_destroy, context_) == 0); }

  // A request for one block, whose buffer starts full of `fill`. Its event carries `block`.
  iocb& Add(uint16_t opcode, int fd, uint64_t block, char fill = '?') {
    char* buffer = static_cast<char*>(aligned_alloc(kBlockBytes, kBlockBytes));
    std::fill_n(buffer, kBlockBytes, fill);
    iocb& request = requests_.emplace_back();
    request.aio_data = block;
    request.aio_lio_opcode = opcode;
    request.aio_fildes = fd;
    if (opcode != IOCB_CMD_FSYNC) {
      request.aio_buf = reinterpret_cast<uint64_t>(buffer);
      request.aio_nbytes = kBlockBytes;
      request.aio_offset = static_cast<int64_t>(block * kBlockBytes);
    }
    waiting_.push_back(&request);
    return request;
  }

  long Submit() {
    const long taken = syscall(SYS_io_submit, context_, waiting_.size(), waiting_.data());
    waiting_.clear();
    return taken;
  }

  std::vector<io_event> Take(long count, const timespec* timeout = nullptr) {
    std::vector<io_event> events(count);
    const long got = syscall(SYS_io_getevents, context_, count, count, events.data(), timeout);
    CHECK(got >= 0);
    events.resize(got);
    return events;
  }

  static std::string BufferOf(const io_event& event) {
    const auto* request = reinterpret_cast<const iocb*>(event.obj);
    return {reinterpret_cast<const char*>(request->aio_buf), static_cast<size_t>(event.res)};
  }

 private:
  aio_context_t context_ = 0;
  std::deque<iocb> requests_;
  std::vector<iocb*> waiting_;
};

}  // namespace evfs::scenario
