#include "evfs/engine/status.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "evfs/base/clock.h"
#include "evfs/base/percentile.h"
#include "evfs/base/version.h"
#include "evfs/bdev/reactor.h"
#include "evfs/fs/space/reclaimer.h"

namespace evfs::engine {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::array<const char*, shm::kOperations> kOperationNames = {"read", "write", "lookup",
                                                                       "sync", "other"};
// The answer is one message of at most 128 KiB.
constexpr size_t kMaxListBytes = 80 * kKiB;

const int64_t start_ns = MonotonicNs();

Json DescribeOperation(uint64_t count, std::span<const uint64_t> buckets) {
  Histogram times;
  for (size_t bucket = 0; bucket < buckets.size(); ++bucket) {
    if (buckets[bucket] != 0) times[shm::BucketLimitNs(bucket)] = buckets[bucket];
  }
  Json operation = {{"count", count}};
  if (!times.empty()) {
    operation["p50_ns"] = Percentile(times, 0.5).value_or(0);
    operation["p99_ns"] = Percentile(times, 0.99).value_or(0);
    operation["p999_ns"] = Percentile(times, 0.999).value_or(0);
  }
  Json& listed = operation["latency_buckets"] = Json::object();
  for (const auto& [limit_ns, weight] : times) listed[std::to_string(limit_ns)] = weight;
  return operation;
}

void DescribeActivity(const ActivityTotals& totals, uint64_t waiting_events, Json& out) {
  out["read_misses"] = totals.read_misses;
  out["chained_events"] = totals.chained_events;
  out["waiting_events"] = waiting_events;
  for (size_t index = 0; index < shm::kOperations; ++index) {
    out["operations"][kOperationNames[index]] =
        DescribeOperation(totals.counts[index], totals.latencies[index]);
  }
}

void DescribeProcesses(const Poller& poller, Json& status) {
  ActivityTotals all = poller.departed();
  uint64_t waiting_events = 0;
  Json attached = Json::array();
  size_t list_bytes = 0;
  for (const Session& session : poller.sessions()) {
    all.Add(session);
    waiting_events += session.users;
    if (list_bytes > kMaxListBytes) continue;
    ActivityTotals own;
    own.Add(session);
    Json process = {{"session", session.number},
                    {"pid", static_cast<uint32_t>(session.shared.pid.get())}};
    DescribeActivity(own, session.users, process);
    list_bytes += process.dump().size();
    attached.push_back(std::move(process));
  }
  DescribeActivity(all, waiting_events, status["activity"]);
  status["sessions_ever"] = poller.sessions_ever();
  status["attached"] = std::move(attached);
}

Json DescribeTraffic(const DeviceTraffic& traffic) {
  return {{"reads", traffic.reads},
          {"read_bytes", traffic.read_bytes},
          {"writes", traffic.writes},
          {"written_bytes", traffic.written_bytes},
          {"flushes", traffic.flushes}};
}

}  // namespace

std::string DescribeEngine(Poller& poller, std::string_view device, std::string_view driver) {
  fs::Volume& volume = poller.volume();
  volume.reclaimer.ReapOrphans();
  Json status;
  status["pid"] = getpid();
  status["device"] = device;
  status["driver"] = driver;
  status["version"] = fmt::format("{}.{}.{}", kMajorVersion, kMinorVersion, kPatchVersion);
  status["log"] = LogPath().empty() ? "standard error" : LogPath();
  status["uptime_ns"] = MonotonicNs() - start_ns;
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
  status["device_traffic"] =
      DescribeTraffic(poller.device != nullptr ? poller.device->traffic() : DeviceTraffic());
  status["device_warning"] = poller.device != nullptr ? poller.device->warning() : "";
  status["poller_cpu_ns"] = ReactorCpuNs();
  DescribeProcesses(poller, status);
  // A path may hold any bytes, and JSON may not.
  return status.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace evfs::engine
