#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <concepts>
#include <cstring>
#include <string_view>

namespace evfs {

// A string of fewer than `kCapacity` bytes that allocates nothing. What does not fit is dropped,
// and overflowed() then says so.
template <size_t kCapacity>
class Text {
 public:
  Text() { bytes_[0] = '\0'; }

  Text& operator<<(std::string_view more) {
    const size_t count = std::min(more.size(), kCapacity - 1 - size_);
    overflowed_ |= count < more.size();
    if (count != 0) std::memmove(&bytes_[size_], more.data(), count);
    Resize(size_ + count);
    return *this;
  }
  Text& operator<<(std::integral auto number) {
    std::array<char, 24> digits;
    const size_t count = std::to_chars(digits.begin(), digits.end(), number).ptr - digits.data();
    return *this << std::string_view(digits.data(), std::min(count, digits.size()));
  }

  // Shortens it, or takes in bytes that were written through data().
  void Resize(size_t size) {
    size_ = size;
    bytes_[size] = '\0';
  }
  void Clear() {
    Resize(0);
    overflowed_ = false;
  }

  char* data() { return bytes_.data(); }
  const char* c_str() const { return bytes_.data(); }
  std::string_view view() const { return {bytes_.data(), size_}; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  bool overflowed() const { return overflowed_; }
  static constexpr size_t capacity() { return kCapacity; }

 private:
  size_t size_ = 0;
  bool overflowed_ = false;
  std::array<char, kCapacity> bytes_;
};

}  // namespace evfs
