// State of which each poller has its own.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "evfs/base/messages.h"

namespace evfs {

// Leads to the calling poller's T.
template <typename T>
class PerPoller {
 public:
  T& operator*() { return values_[ThisPoller()].value; }
  const T& operator*() const { return values_[ThisPoller()].value; }
  T* operator->() { return &**this; }
  const T* operator->() const { return &**this; }

 private:
  struct alignas(kCacheLineBytes) Padded {
    T value{};
  };

  std::array<Padded, kMaxPollers> values_;
};

// A table that the first poller changes, and of which each reads a copy. A change reaches another
// poller before any message that the first sends it afterwards.
template <typename T>
class Replicated {
 public:
  Replicated() {
    while (copies_.size() < PollerCount()) copies_.push_back(std::make_shared<std::vector<T>>());
  }

  // T() for an index that was never set.
  const T& operator[](size_t index) const {
    static const T kUnset{};
    const std::vector<T>& copy = *copies_[ThisPoller()];
    return index < copy.size() ? copy[index] : kUnset;
  }
  size_t size() const { return copies_[ThisPoller()]->size(); }

  void Set(size_t index, const T& value) {
    for (PollerId poller = 0; poller < copies_.size(); ++poller) {
      TellLater(poller, [copy = copies_[poller], index, value] {
        if (index >= copy->size()) copy->resize(index + 1);
        (*copy)[index] = value;
      });
    }
  }

 private:
  // Messages may outlive the table.
  std::vector<std::shared_ptr<std::vector<T>>> copies_;
};

}  // namespace evfs
