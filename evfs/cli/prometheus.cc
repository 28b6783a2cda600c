#include <fmt/format.h>

#include "evfs/base/units.h"
#include "evfs/cli/status_json.h"

namespace evfs::cli {
namespace {

struct Metric {
  // In the status.
  const char* pointer;
  const char* name;
  const char* help;
};

constexpr Metric kMetrics[] = {
    {"/uptime_ns", "uptime_seconds", "Time since the engine started."},
    {"/read_only", "read_only", "Whether the engine never writes the device."},
    {"/processes", "processes", "Processes that are attached."},
    {"/space/total_bytes", "size_bytes", "Space for files."},
    {"/space/free_bytes", "free_bytes", "Space that files can still take."},
    {"/space/files", "files", "Files and directories."},
    {"/cache/size_bytes", "cache_size_bytes", "Size of the cache."},
    {"/cache/used_bytes", "cache_used_bytes", "Cache that holds pages."},
    {"/cache/dirty_bytes", "cache_dirty_bytes", "Cache that has yet to be written back."},
    {"/activity/read_misses", "read_misses_total", "Reads that had to ask the engine."},
    {"/device_traffic/reads", "device_reads_total", "Read requests to the device."},
    {"/device_traffic/read_bytes", "device_read_bytes_total", "Bytes read from the device."},
    {"/device_traffic/writes", "device_writes_total", "Write requests to the device."},
    {"/device_traffic/written_bytes", "device_written_bytes_total", "Bytes written to the device."},
    {"/device_traffic/flushes", "device_flushes_total", "Flushes of the device."},
    {"/device_traffic/errors", "device_errors_total", "Requests that the device has failed."},
    {"/counters/no_space_errors", "no_space_errors_total", "Calls that have failed with ENOSPC."},
    {"/counters/failed_write_backs", "failed_write_backs_total",
     "Attempts to write dirty pages that have failed."},
    {"/counters/recoveries", "recoveries_total", "1 if this engine found a journal to replay."},
    {"/counters/commits", "commits_total", "Commits of the journal."},
    {"/counters/pages_evicted", "pages_evicted_total", "Pages that the cache has given up."},
};

// It is valid UTF-8, whatever `text` is.
std::string Label(std::string_view name, const Json& text) {
  std::string out = fmt::format("{}=\"", name);
  for (const char byte : Json::parse(Dump(text)).get<std::string>()) {
    if (byte == '\\' || byte == '"' || byte == '\n') out += '\\';
    out += byte == '\n' ? 'n' : byte;
  }
  return out + '"';
}

double Seconds(uint64_t ns) { return static_cast<double>(ns) / kSecondNs; }

class Writer {
 public:
  explicit Writer(const Json& device) : device_(Label("device", device)) {}

  void Begin(std::string_view name, std::string_view help, std::string_view type = "") {
    if (type.empty()) type = name.ends_with("_total") ? "counter" : "gauge";
    text_ += fmt::format("# HELP evfs_{0} {1}\n# TYPE evfs_{0} {2}\n", name, help, type);
    name_ = name;
  }
  template <typename Number>
  void Add(Number value, std::string_view labels = "", std::string_view ending = "") {
    text_ += fmt::format("evfs_{}{}{{{}{}{}}} {}\n", name_, ending, device_,
                         labels.empty() ? "" : ",", labels, value);
  }
  const std::string& text() const { return text_; }

 private:
  const std::string device_;
  std::string name_;
  std::string text_;
};

// The status has four buckets for each power of two, and lists only those in use.
void AddHistogram(Writer& out, const std::string& operation, const Json& buckets) {
  constexpr uint64_t kFirstLimitNs = 64;
  constexpr uint64_t kLastLimitNs = uint64_t{1} << 36;
  std::map<uint64_t, uint64_t> weights;
  double sum = 0;
  for (const auto& [limit, weight] : buckets.items()) {
    weights[std::stoull(limit)] = weight;
    sum += Seconds(std::stoull(limit)) * weight.get<double>();
  }
  uint64_t count = 0;
  auto next = weights.begin();
  for (uint64_t limit_ns = kFirstLimitNs; limit_ns <= kLastLimitNs; limit_ns *= 2) {
    for (; next != weights.end() && next->first < limit_ns; ++next) count += next->second;
    out.Add(count, fmt::format("{},le=\"{}\"", operation, Seconds(limit_ns)), "_bucket");
  }
  for (; next != weights.end(); ++next) count += next->second;
  out.Add(count, operation + ",le=\"+Inf\"", "_bucket");
  out.Add(sum, operation, "_sum");
  out.Add(count, operation, "_count");
}

}  // namespace

std::string ToPrometheus(const Json& status) {
  Writer out(status.at("device"));
  out.Begin("up", "Whether an engine serves the device.");
  out.Add(status.at("running") ? 1 : 0);
  if (!status.at("running")) return out.text();

  std::vector<std::string> labels;
  for (const char* key : {"label", "volume_id", "version", "driver", "device_interface"})
    labels.push_back(Label(key, status.at(key)));
  out.Begin("info", "The volume and its engine.");
  out.Add(1, fmt::format("{}", fmt::join(labels, ",")));
  out.Begin("device_degraded", "Whether a member of the mirror has failed or is being rebuilt.");
  out.Add(status.at("device_warning").get<std::string>().empty() ? 0 : 1);
  for (const auto& [pointer, name, help] : kMetrics) {
    const Json& value = status.at(Json::json_pointer(pointer));
    out.Begin(name, help);
    if (std::string_view(pointer).ends_with("_ns")) {
      out.Add(Seconds(value));
    } else {
      out.Add(value.is_boolean() ? uint64_t{value.get<bool>()} : value.get<uint64_t>());
    }
  }
  out.Begin("poller_busy_seconds_total", "Time in which a poller had work.");
  for (const auto& [index, poller] : status.at("pollers").items())
    out.Add(Seconds(poller.at("busy_ns")), Label("poller", index));
  const Json& operations = status.at("activity").at("operations");
  out.Begin("operations_total", "Calls that programs have made.");
  for (const auto& [name, operation] : operations.items())
    out.Add(operation.at("count").get<uint64_t>(), Label("operation", name));
  out.Begin("operation_duration_seconds", "Latency as programs saw it, from samples.", "histogram");
  for (const auto& [name, operation] : operations.items())
    AddHistogram(out, Label("operation", name), operation.at("latency_buckets"));
  return out.text();
}

}  // namespace evfs::cli
