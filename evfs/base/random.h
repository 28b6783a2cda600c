#pragma once

#include <cstdint>
#include <cstdlib>

namespace evfs {

// One that no other process, on any machine, will choose.
inline uint64_t RandomId() {
  uint64_t id = 0;
  arc4random_buf(&id, sizeof(id));
  return id;
}

}  // namespace evfs
