// fio: the job files in bench/fio, and a stream larger than the cache.
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

#include "bench/case.h"
#include "evfs/base/units.h"

namespace evfs::bench {
namespace {

using Json = nlohmann::json;

Json RunFio(Place& place, test::Arguments arguments) {
  arguments.insert(arguments.begin(),
                   {"fio", "--output-format=json", "--directory=" + place.folder()});
  const std::string output = place.Run(arguments);
  return Json::parse(output.substr(output.find('{')))["jobs"];
}

std::string JobFile(const std::string& name) {
  return EVFS_SOURCE_DIR "/bench/fio/" + name + ".fio";
}

std::vector<std::string> MeasuredJobs(const std::string& name) {
  std::vector<std::string> jobs;
  std::istringstream lines(test::ReadFile(JobFile(name)));
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("[read") || line.starts_with("[write") || line.starts_with("[mixed")) {
      jobs.push_back(line.substr(1, line.size() - 2));
    }
  }
  return jobs;
}

// Its value is the time over the number of requests, however many were in flight.
Figure FigureOf(const Json& job) {
  Figure figure(1e9 / (job["read"]["iops"].get<double>() + job["write"]["iops"].get<double>()));
  const Json& latency = job[job["read"]["total_ios"] != 0 ? "read" : "write"]["lat_ns"];
  figure.p50 = latency["percentile"]["50.000000"];
  figure.p99 = latency["percentile"]["99.000000"];
  figure.p999 = latency["percentile"]["99.900000"];
  return figure;
}

using Goals = std::map<std::string, double>;

// The goals are by job: how many times faster it must be, and the same for its p99.
Case FromJobFile(const std::string& name, const Goals& goals, const Goals& tails = {}) {
  Case made{.name = "fio-" + name, .rows = {}, .slow = true};
  made.needs_drive = name == "direct" || name == "sync";
  const std::vector<std::string> jobs = MeasuredJobs(name);
  for (const std::string& job : jobs) {
    const std::string title = "fio " + name + " " + job;
    made.rows.push_back({title, "ns", goals.contains(job) ? TimesFaster(goals.at(job)) : Goal()});
    if (tails.contains(job))
      made.rows.push_back({title + ", p99", "ns", TimesFaster(tails.at(job))});
  }
  made.in_driver = [=](Place& place) {
    const Json results = RunFio(place, {JobFile(name)});
    Figures figures;
    for (size_t index = 0; index < jobs.size(); ++index) {
      // The first job lays the file out.
      const Figure figure = figures.emplace_back(FigureOf(results.at(index + 1)));
      if (tails.contains(jobs[index])) figures.emplace_back(figure.p99);
    }
    return figures;
  };
  return made;
}

// EvFS goes through its cache, and the kernel past its own, which gives the drive's bandwidth. The
// write that counts is the second, since the first also makes the drive allocate.
Figures Stream(Place& place) {
  constexpr uint64_t kCacheBytes = 128 * kMiB;
  constexpr uint64_t kFileBytes = 10 * kCacheBytes;
  const auto run = [&](test::Arguments flags) {
    flags.insert(flags.begin(), {"--name=stream", "--bs=1m", "--size=" + std::to_string(kFileBytes),
                                 "--buffer_pattern=0x45764653", "--scramble_buffers=0"});
    if (!place.is_evfs())
      flags.insert(flags.end(), {"--direct=1", "--ioengine=libaio", "--iodepth=8"});
    const Meter meter;
    const Json job = RunFio(place, flags)[0];
    Figure figure(job["job_runtime"].get<double>());
    figure.cpu = meter.Per(1, kMillisecondNs).cpu;
    return figure;
  };
  run({"--rw=write", "--end_fsync=1"});
  Figures figures = {run({"--rw=write", "--end_fsync=1"}), run({"--rw=read"}), {}, {}};
  run({"--rw=read", "--verify=pattern", "--verify_pattern=0x45764653"});
  if (!place.is_evfs()) return figures;
  figures[2] = (place.EngineResidentBytes() - kCacheBytes) / kMiB;
  figures[3] = std::stod(place.Run({"fincore", "-nbo", "RES", place.sandbox().image()})) / kMiB;
  return figures;
}

// Each figure but the last is io_uring's time for a request over libaio's.
Figures RingOverAio(Place& place) {
  Figures figures;
  const auto run = [&](const std::string& engine, test::Arguments flags) {
    flags.insert(flags.begin(),
                 {"--name=ring", "--size=256m", "--bs=4k", "--ioengine=" + engine, "--invalidate=0",
                  "--lat_percentiles=1", "--time_based", "--runtime=150ms"});
    return FigureOf(RunFio(place, flags)[0]).value;
  };
  for (const char* direct : {"--direct=1", "--direct=0"}) {
    RunFio(place, {"--name=ring", "--size=256m", "--rw=write", "--end_fsync=1"});
    for (const char* kind : {"--rw=randread", "--rw=randwrite"}) {
      for (const char* depth : {"--iodepth=1", "--iodepth=32"}) {
        const test::Arguments flags = {direct, kind, depth};
        figures.emplace_back(RatioOf(
            5, [&] { return run("io_uring", flags); }, [&] { return run("libaio", flags); }));
      }
    }
  }
  figures.emplace_back(run("libaio", {"--direct=0", "--rw=randread"}));
  return figures;
}

Case RingCase() {
  Case made{.name = "fio-ring", .rows = {}, .in_driver = RingOverAio, .evfs_only = true};
  made.slow = true;
  for (const std::string path : {"direct", "cached"}) {
    for (const char* job : {" read", " read, 32 at once", " write", " write, 32 at once"}) {
      made.rows.push_back({"io_uring over libaio: " + path + job, "x", AtMost(1.1)});
    }
  }
  made.rows.push_back({"a cached read with libaio", "ns"});
  return made;
}

}  // namespace

std::vector<Case> FioCases() {
  const Goals writes = {{"write-64", 1}, {"write-4k", 1}, {"write-16k", 1}, {"write-64k", 1}};
  const Goals direct = {{"read-4k", 1.1}, {"read-4k-libaio-32", 1}, {"write-4k", 1},
                        {"read-1m", 1},   {"write-1m", 1},          {"write-4k-libaio-32", 0.9}};
  return {
      FromJobFile("buffered", writes, writes),
      FromJobFile("direct", direct, {{"read-4k", 0.8}}),
      FromJobFile("sync", {}),
      RingCase(),
      FromJobFile("jobs", {{"read-8-jobs", 1}, {"write-8-jobs", 1}, {"mixed-8-jobs", 1}}),
      {.name = "stream",
       .rows = {{"write 10x the cache, against direct I/O", "ms", TimesFaster(0.9)},
                {"cold read of that, against direct I/O", "ms", TimesFaster(0.9)},
                {"engine's memory beyond its cache", "MiB", AtMost(96)},
                {"image in the kernel's page cache", "MiB", AtMost(1)}},
       .in_driver = Stream,
       .cache = "128M",
       .needs_drive = true,
       .slow = true},
  };
}

}  // namespace evfs::bench
