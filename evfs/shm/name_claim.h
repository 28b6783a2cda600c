#pragma once

#include <atomic>
#include <cstdint>

namespace evfs::shm {

// Who may change the names of one class. A thread that has put its token here knows what will come
// of its change, and so need not wait for it. The engine takes the token out once that is applied.
// It can seize the claim at any time, so a thread that is stopped holds nobody up.
class NameClaim {
 public:
  static constexpr uint32_t kCount = 1 << 16;

  // A channel, and the number of one of its claims. 0 is nobody's.
  using Token = uint64_t;
  static constexpr uint32_t kSerials = 1 << 23;
  static constexpr Token TokenOf(uint64_t lock_owner, uint32_t channel, uint32_t serial) {
    return lock_owner << 32 | channel << 24 | serial % kSerials << 1;
  }
  static constexpr uint32_t SerialOf(Token token) { return (token >> 1) % kSerials; }
  static constexpr Token After(Token token) {
    return token >> 24 << 24 | (SerialOf(token) + 1) % kSerials << 1;
  }
  static constexpr bool SameChannel(Token a, Token b) { return a >> 24 == b >> 24; }
  // Whether a change may be on its way that the view does not show.
  static constexpr bool IsPending(Token token) { return (token & ~kSeized) != 0; }

  // All of these are sequentially consistent. A thread publishes and then reads, and the engine
  // seizes and then scans the rings, so at least one sees the other.
  Token Read() const { return word_.load(); }
  bool Replace(Token expected, Token token) {
    return word_.compare_exchange_strong(expected, token);
  }
  // Engine only. Gives whether a thread had it, whose change must then come first.
  bool Seize() { return IsPending(word_.fetch_or(kSeized)); }
  void EndSeizure() { word_.store(0); }

 private:
  static constexpr Token kSeized = 1;

  std::atomic<Token> word_;
};

}  // namespace evfs::shm
