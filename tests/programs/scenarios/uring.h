#pragma once

#include <liburing.h>

#include <vector>

#include "tests/programs/scenarios/scenario.h"

namespace evfs::scenario {

// Numbers its entries, and gives their results in that order.
class Uring {
 public:
  explicit Uring(unsigned flags = 0) { CHECK(io_uring_queue_init(64, &ring, flags) == 0); }
  Uring(const Uring&) = delete;
  ~Uring() { io_uring_queue_exit(&ring); }

  // Prepare it before the next call.
  io_uring_sqe* Add(unsigned flags = 0) {
    Seal();
    last_ = io_uring_get_sqe(&ring);
    last_flags_ = flags;
    CHECK(last_ != nullptr);
    return last_;
  }
  io_uring_sqe* last() const { return last_; }
  void Submit() {
    Seal();
    CHECK(io_uring_submit(&ring) >= 0);
  }
  // Entries that are to have no completion keep kSilent.
  std::vector<int> Finish(size_t silent = 0) {
    Submit();
    std::vector<int> results(count_, kSilent);
    for (size_t left = count_ - silent; left != 0; --left) {
      io_uring_cqe* completion = nullptr;
      CHECK(io_uring_wait_cqe(&ring, &completion) == 0);
      CHECK(results.at(completion->user_data) == kSilent);
      results[completion->user_data] = completion->res;
      io_uring_cqe_seen(&ring, completion);
    }
    count_ = 0;
    CHECK(io_uring_cq_ready(&ring) == 0);
    return results;
  }

  static constexpr int kSilent = -9999;
  io_uring ring = {};

 private:
  void Seal() {
    if (last_ == nullptr) return;
    last_->flags |= last_flags_;
    last_->user_data = count_++;
    last_ = nullptr;
  }

  io_uring_sqe* last_ = nullptr;
  unsigned last_flags_ = 0;
  size_t count_ = 0;
};

using Results = std::vector<int>;

}  // namespace evfs::scenario
