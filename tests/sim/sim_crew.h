#pragma once

#include <thread>
#include <vector>

#include "evfs/cache/copy_crew.h"

namespace evfs {

// The pollers after the first, as real threads. Who copies what is not seeded, but the outcome must
// not depend on it.
struct SimCrew {
  explicit SimCrew(uint32_t pollers) : crew(pollers) {
    while (threads.size() + 1 < pollers) {
      threads.emplace_back([this] {
        while (crew.Help()) {
        }
      });
    }
  }
  ~SimCrew() { crew.Dismiss(); }

  CopyCrew crew;
  std::vector<std::jthread> threads;
};

}  // namespace evfs
