#pragma once

#include <atomic>
#include <utility>

#include "evfs/base/cpu.h"

namespace evfs {

// Nodes that any thread adds and one takes, without a lock. A Node has a `Node* next`.
template <typename Node>
class alignas(kCacheLineBytes) Inbox {
 public:
  // Adds, in one step, the list that runs from `newest` to `oldest`.
  void Push(Node* newest, Node* oldest) {
    oldest->next = newest_.load(std::memory_order_relaxed);
    // Pairs with TakeAll(), and comes before any look at whether the taker sleeps.
    while (!newest_.compare_exchange_weak(oldest->next, newest, std::memory_order_seq_cst)) {
    }
  }

  // A list that starts with the oldest, or null.
  Node* TakeAll() {
    if (newest_.load(std::memory_order_seq_cst) == nullptr) return nullptr;
    Node* oldest = nullptr;
    for (Node* node = newest_.exchange(nullptr, std::memory_order_acquire); node != nullptr;) {
      Node* const older = std::exchange(node->next, oldest);
      oldest = std::exchange(node, older);
    }
    return oldest;
  }

 private:
  std::atomic<Node*> newest_ = nullptr;
};

}  // namespace evfs
