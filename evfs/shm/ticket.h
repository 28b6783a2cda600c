// An open file on its way through a socket is an O_PATH descriptor of an empty memfd, on which
// nothing can be read or written. The engine holds the file for as long as that memfd exists, and
// its attributes say which file it is.
#pragma once

#include <sys/stat.h>

#include <array>
#include <bit>
#include <optional>

#include "evfs/shm/node.h"

namespace evfs::shm {

struct Ticket {
  static constexpr long kMarkNs = 457'646'530;

  static std::optional<Ticket> From(const struct stat& about) {
    if (about.st_mode != S_IFREG || about.st_nlink != 0 || about.st_atim.tv_nsec != kMarkNs) {
      return std::nullopt;
    }
    return Ticket{about.st_mtim.tv_sec, std::bit_cast<NodeId>(about.st_atim.tv_sec),
                  static_cast<uint32_t>(about.st_mtim.tv_nsec)};
  }
  // For futimens().
  std::array<timespec, 2> times() const {
    return {{{std::bit_cast<int64_t>(node), kMarkNs}, {engine_id, description}}};
  }

  int64_t engine_id = 0;
  NodeId node;
  uint32_t description = 0;
};

}  // namespace evfs::shm
