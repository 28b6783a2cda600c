#include "evfs/engine/status.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "evfs/fs/reclaim.h"

namespace evfs::engine {

std::string DescribeEngine(Poller& poller, std::string_view device, std::string_view driver) {
  fs::Volume& volume = poller.volume();
  fs::ReapOrphans(volume);
  nlohmann::ordered_json status;
  status["pid"] = getpid();
  status["device"] = device;
  status["driver"] = driver;
  status["volume_id"] = fmt::format("{:016x}", volume.view.header().volume_id);
  status["processes"] = poller.session_count();
  status["space"]["total_bytes"] = volume.space.total_pages() * kPageBytes;
  status["space"]["free_bytes"] = volume.space.free_pages() * kPageBytes;
  status["space"]["files"] = volume.tree.count();
  status["cache"]["size_bytes"] = volume.cache.capacity() * kPageBytes;
  status["cache"]["used_bytes"] = volume.cache.used() * kPageBytes;
  status["cache"]["dirty_bytes"] = volume.cache.dirty() * kPageBytes;
  volume.counters.ForEach(
      [&](const char* name, uint64_t value) { status["counters"][name] = value; });
  // A path may hold any bytes, and JSON may not.
  return status.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace evfs::engine
