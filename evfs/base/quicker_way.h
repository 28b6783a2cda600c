#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace evfs {

// Which of two ways has been the quicker. The other is tried now and then.
class QuickerWay {
 public:
  bool TakeSecond() {
    const bool tries = ++count_ <= 2 * kFirstTries ? count_ % 2 == 0 : count_ % kPerTry == 0;
    return (costs_[1] < costs_[0]) != tries;
  }
  // A late answer says less of the way than a quick one does.
  void Note(bool second, int64_t cost) {
    int64_t& usual = costs_[second ? 1 : 0];
    usual = cost < usual ? cost : usual + std::min(cost - usual, usual) / 8;
  }

 private:
  static constexpr uint64_t kFirstTries = 3;
  static constexpr uint64_t kPerTry = 64;

  uint64_t count_ = 0;
  std::array<int64_t, 2> costs_ = {INT64_MAX, INT64_MAX};
};

}  // namespace evfs
