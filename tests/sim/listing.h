// All that a volume shows, for comparing.
#pragma once

#include <fmt/core.h>
#include <sys/stat.h>

#include <map>
#include <string>

#include "tests/sim/sim_client.h"

namespace evfs {

struct Held {
  auto operator<=>(const Held&) const = default;

  uint32_t mode = 0;
  // Of a regular file: its first 8 MiB.
  std::string bytes;
};
// By path.
using Listing = std::map<std::string, Held>;

inline Listing ListAll(SimClient& client, shm::NodeId directory = shm::kRoot,
                       const std::string& path = "") {
  Listing listing;
  for (const auto& [name, node] : client.List(directory)) {
    const std::string own = fmt::format("{}/{}", path, name);
    const shm::Attributes about = client.Stat(node);
    Held& held = listing[own];
    held.mode = about.mode;
    if (S_ISREG(about.mode))
      held.bytes = *client.Read(node, 0, std::min(about.size_bytes, 8 * kMiB));
    if (S_ISDIR(about.mode)) listing.merge(ListAll(client, node, own));
  }
  return listing;
}

}  // namespace evfs
