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

bool IsProcess(const Session& session) {
  return session.shared.pid != shm::SessionMemory::kNoProcess;
}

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

void DescribeActivity(const ActivityTotals& totals, PollerReport::Events events, Json& out) {
  out["read_misses"] = totals.read_misses;
  out["chained_events"] = events.chained;
  out["waiting_events"] = events.waiting;
  for (size_t index = 0; index < shm::kOperations; ++index) {
    out["operations"][kOperationNames[index]] =
        DescribeOperation(totals.counts[index], totals.latencies[index]);
  }
}

void DescribeProcesses(const SessionTable& sessions, std::span<const PollerReport> pollers,
                       Json& status) {
  std::map<uint64_t, PollerReport::Events> events;
  PollerReport::Events all_events;
  for (const PollerReport& poller : pollers) {
    for (const auto& [number, own] : poller.events) {
      for (PollerReport::Events* sum : {&events[number], &all_events}) {
        sum->chained += own.chained;
        sum->waiting += own.waiting;
      }
    }
  }

  ActivityTotals all = sessions.departed();
  Json attached = Json::array();
  size_t list_bytes = 0;
  for (const Session& session : sessions.attached()) {
    all.Add(session);
    if (!IsProcess(session)) continue;
    if (list_bytes > kMaxListBytes) continue;
    ActivityTotals own;
    own.Add(session);
    Json process = {{"session", session.number},
                    {"pid", static_cast<uint32_t>(session.shared.pid.get())}};
    DescribeActivity(own, events[session.number], process);
    list_bytes += process.dump().size();
    attached.push_back(std::move(process));
  }
  DescribeActivity(all, all_events, status["activity"]);
  status["sessions_ever"] = sessions.count_ever();
  status["attached"] = std::move(attached);
}

PollerReport Sum(std::span<const PollerReport> pollers) {
  PollerReport sum;
  for (const PollerReport& poller : pollers) {
    sum.counters += poller.counters;
    sum.traffic.reads += poller.traffic.reads;
    sum.traffic.read_bytes += poller.traffic.read_bytes;
    sum.traffic.writes += poller.traffic.writes;
    sum.traffic.written_bytes += poller.traffic.written_bytes;
    sum.traffic.flushes += poller.traffic.flushes;
    sum.traffic.errors += poller.traffic.errors;
    sum.cache_frames += poller.cache_frames;
    sum.used_frames += poller.used_frames;
    sum.dirty_frames += poller.dirty_frames;
    sum.mapped_pages += poller.mapped_pages;
  }
  return sum;
}

Json DescribePollers(std::span<const PollerReport> pollers) {
  Json list = Json::array();
  for (const PollerReport& poller : pollers) {
    const DeviceTraffic& traffic = poller.traffic;
    list.push_back({{"busy_ns", static_cast<uint64_t>(poller.busy_ns)},
                    {"longest_turn_ns", static_cast<uint64_t>(poller.longest_turn_ns)},
                    {"writes", poller.counters.writes},
                    {"calls", poller.counters.calls},
                    {"device_requests", traffic.reads + traffic.writes + traffic.flushes},
                    {"cache_bytes", poller.cache_frames * kPageBytes}});
  }
  return list;
}

Json DescribeTraffic(const DeviceTraffic& traffic) {
  return {{"reads", traffic.reads},     {"read_bytes", traffic.read_bytes},
          {"writes", traffic.writes},   {"written_bytes", traffic.written_bytes},
          {"flushes", traffic.flushes}, {"errors", traffic.errors}};
}

}  // namespace

Task<std::string> DescribeEngine(Engine& engine, std::string_view device, std::string_view driver) {
  fs::Volume& volume = engine.volume();
  co_await volume.clients->AwaitRound();
  volume.reclaimer.ReapOrphans();
  const std::vector<PollerReport> pollers = co_await engine.Survey();
  const PollerReport sum = Sum(pollers);
  Json status;
  status["pid"] = getpid();
  status["device"] = device;
  status["driver"] = driver;
  status["device_interface"] = engine.device() != nullptr ? engine.device()->interface() : "";
  status["read_only"] = volume.view.header().read_only;
  status["version"] = fmt::format("{}.{}.{}", kMajorVersion, kMinorVersion, kPatchVersion);
  status["log"] = LogPath().empty() ? "standard error" : LogPath();
  status["uptime_ns"] = MonotonicNs() - start_ns;
  const VolumeInfo info = DescribeVolume(volume);
  status["volume_id"] = fmt::format("{:016x}", info.id);
  status["label"] = info.label;
  status["format"] = info.format;
  status["processes"] =
      static_cast<uint64_t>(std::ranges::count_if(engine.sessions().attached(), IsProcess));
  status["space"] = {{"total_bytes", info.total_bytes},
                     {"free_bytes", info.free_bytes},
                     {"files", info.files},
                     {"size_bytes", info.size_bytes},
                     {"max_size_bytes", info.max_size_bytes}};
  if (const Backup* backup = engine.maintenance().backup()) {
    status["backup"] = {{"copied_bytes", backup->copied_bytes()},
                        {"total_bytes", backup->total_bytes()}};
  }
  status["cache"]["size_bytes"] = sum.cache_frames * kPageBytes;
  status["cache"]["used_bytes"] = sum.used_frames * kPageBytes;
  status["cache"]["dirty_bytes"] = sum.dirty_frames * kPageBytes;
  status["cache"]["mapped_bytes"] = sum.mapped_pages * kPageBytes;
  Counters::ForEach([&](const char* name, uint64_t Counters::* count) {
    status["counters"][name] = sum.counters.*count;
  });
  status["device_traffic"] = DescribeTraffic(sum.traffic);
  status["device_warning"] = engine.device() != nullptr ? engine.device()->warning() : "";
  status["poller_cpu_ns"] = ReactorCpuNs();
  status["pollers"] = DescribePollers(pollers);
  DescribeProcesses(engine.sessions(), pollers, status);
  // A path may hold any bytes, and JSON may not.
  co_return status.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace evfs::engine
