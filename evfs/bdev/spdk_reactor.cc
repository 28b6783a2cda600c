#include "evfs/bdev/spdk_reactor.h"

#include <openssl/ssl.h>
#include <sched.h>
#include <spdk/bdev.h>
#include <spdk/env.h>
#include <spdk/event.h>
#include <spdk/thread.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>

#include "evfs/base/log.h"
#include "evfs/base/task.h"
#include "evfs/bdev/pcie_access.h"
#include "evfs/bdev/spdk_log.h"
#include "evfs/bdev/spdk_nvme.h"
#include "evfs/bdev/spdk_pmem_bdev.h"

#ifdef __SANITIZE_THREAD__
// DPDK's heap passes memory from thread to thread under a lock that TSan cannot see.
extern "C" const char* __tsan_default_suppressions() { return "race:^malloc_elem_"; }
#endif

namespace evfs::spdk {
namespace {

constexpr int kHeapMiB = kSpdkHeapBytes / kMiB;
constexpr size_t kMessages = 8191;
// What each further reactor keeps in its caches.
constexpr size_t kMessagesPerReactor = 2048;
constexpr size_t kSmallBuffersPerReactor = 256;
constexpr size_t kLargeBuffersPerReactor = 32;
constexpr size_t kRequestsPerReactor = 512;
constexpr int kHeapMiBPerReactor = 16;
// Enough for a simulation that runs one engine while others are paused.
constexpr size_t kSteppedMessages = 65535;
// DPDK's own notices would pass for errors.
char kDpdkArguments[] = "--log-level=lib.eal:error";

ReactorNeeds needs;
bool started = false;
bool in_reactor = false;

// What starting SPDK changes about the process and the calling thread.
class Surroundings {
 public:
  Surroundings() {
    have_processors_ = sched_getaffinity(0, sizeof(processors_), &processors_) == 0;
    prctl(PR_GET_NAME, name_.data());
    if (const char* folder = getenv(kFolderVariable)) folder_ = folder;
    // DPDK makes a folder under this one at each start and never removes it, but does well without.
    setenv(kFolderVariable, "/dev/null", 1);
  }

  void Restore() const {
    if (have_processors_) sched_setaffinity(0, sizeof(processors_), &processors_);
    prctl(PR_SET_NAME, name_.data());
    if (folder_) {
      setenv(kFolderVariable, folder_->c_str(), 1);
    } else {
      unsetenv(kFolderVariable);
    }
  }

 private:
  static constexpr char kFolderVariable[] = "RUNTIME_DIRECTORY";

  cpu_set_t processors_{};
  bool have_processors_ = false;
  std::array<char, 16> name_{};
  std::optional<std::string> folder_;
};

// DPDK insists on pinning at first, and the current processor is sure to be an allowed one.
std::string CoreMap(size_t reactors) {
  return fmt::format("(0-{})@{}", reactors - 1, std::max(sched_getcpu(), 0));
}

// Left to itself, SPDK refuses to start on a machine that has no openssl.cnf.
void StartOpenSsl() { OPENSSL_init_ssl(OPENSSL_INIT_LOAD_CONFIG, nullptr); }

// SPDK frees the list. Null if it is empty.
spdk_pci_addr* AllowedAddresses() {
  const size_t count = needs.pci_addresses.size();
  if (count == 0) return nullptr;
  auto* list = static_cast<spdk_pci_addr*>(calloc(count, sizeof(spdk_pci_addr)));
  EVFS_CHECK(list != nullptr);
  for (size_t index = 0; index < count; ++index) {
    EVFS_CHECK(spdk_pci_addr_parse(&list[index], needs.pci_addresses[index].c_str()) == 0);
  }
  return list;
}

// SPDK's defaults suit dozens of threads and take 300 MB. A configuration file can still change
// them all.
void SetDefaults(size_t further_reactors) {
  spdk_iobuf_opts buffers{};
  spdk_iobuf_get_opts(&buffers, sizeof(buffers));
  buffers.small_pool_count = 1024 + further_reactors * kSmallBuffersPerReactor;
  buffers.large_pool_count = 128 + further_reactors * kLargeBuffersPerReactor;
  EVFS_CHECK(spdk_iobuf_set_opts(&buffers) == 0);

  spdk_bdev_opts bdevs{};
  spdk_bdev_get_opts(&bdevs, sizeof(bdevs));
  bdevs.bdev_io_pool_size =
      (needs.config.empty() ? 1023 : 8191) + further_reactors * kRequestsPerReactor;
  // Only a configured stack has partitions, logical volumes or RAID labels to look for.
  bdevs.bdev_auto_examine = !needs.config.empty();
  EVFS_CHECK(spdk_bdev_set_opts(&bdevs) == 0);

  SetNvmeDefaults();
}

struct Application;

// One reactor's SPDK thread.
struct Worker {
  Application& application;
  size_t index;
  spdk_poller* poller = nullptr;
  bool finished = false;
  uint64_t thread_id = 0;
};

struct Application {
  std::span<const Reactor> reactors;
  const CpuAffinity& placement;
  Surroundings surroundings = {};
  std::vector<Worker> workers = {};
  std::atomic<size_t> running = reactors.size();
  // A thread that ends puts its messages back in a ring, where it spins for all who began before
  // it. With more reactors than processors that can take minutes, so one ends at a time.
  std::atomic<bool> one_is_ending = false;
};

void AwaitThreadsEnd(void* context, void* /*unused*/) {
  auto& worker = *static_cast<Worker*>(context);
  if (spdk_thread_get_by_id(worker.thread_id) == nullptr) {
    worker.application.one_is_ending = false;
  } else {
    spdk_event_call(spdk_event_allocate(worker.index, AwaitThreadsEnd, context, nullptr));
  }
}

int Poll(void* context) {
  auto& [application, index, poller, finished, thread_id] = *static_cast<Worker*>(context);
  finished = finished || !application.reactors[index].poller();
  if (!finished) return SPDK_POLLER_BUSY;
  if (index != 0 && application.one_is_ending.exchange(true)) {
    usleep(1000);
    return SPDK_POLLER_IDLE;
  }
  spdk_poller_unregister(&poller);
  if (index != 0) {
    thread_id = spdk_thread_get_id(spdk_get_thread());
    spdk_thread_exit(spdk_get_thread());
    AwaitThreadsEnd(context, nullptr);
  }
  if (--application.running == 0) {
    ForwardLoggedErrors(false);
    spdk_app_stop(0);
  }
  return SPDK_POLLER_BUSY;
}

void StartWorker(void* context) {
  auto& worker = *static_cast<Worker*>(context);
  worker.application.placement.Enter(worker.index);
  worker.poller = spdk_poller_register_named(Poll, context, 0, "evfs");
  EVFS_CHECK(worker.poller != nullptr);
}

void OnStart(void* context) {
  auto& application = *static_cast<Application*>(context);
  application.surroundings.Restore();
  spdk_framework_enable_context_switch_monitor(false);
  in_reactor = true;
  for (Worker& worker : std::span(application.workers).subspan(1)) {
    spdk_cpuset core{};
    spdk_cpuset_set_cpu(&core, worker.index, true);
    const spdk_thread* thread = spdk_thread_create("evfs", &core);
    EVFS_CHECK(thread != nullptr && spdk_thread_send_msg(thread, StartWorker, &worker) == 0);
  }
  StartWorker(&application.workers.front());
}

Status StartFailure() {
  const std::string cause = TakeLoggedError("no cause was given");
  if (!needs.config.empty()) {
    return Fail(EINVAL, "SPDK cannot start with {}: {}; correct that file", needs.config_path,
                cause);
  }
  return Fail(
      EIO, "SPDK cannot start: {}; {}", cause,
      needs.pci_addresses.empty() ? "try EVFS_DRIVER=builtin" : "check the drive's binding");
}

Status StartBare() {
  EVFS_CHECK(!std::exchange(started, true));
  CaptureLogs();
  StartOpenSsl();
  const std::string core_map = CoreMap(1);
  spdk_env_opts options{};
  options.opts_size = sizeof(options);
  spdk_env_opts_init(&options);
  options.name = "evfs";
  options.core_mask = nullptr;
  options.lcore_map = core_map.c_str();
  options.no_huge = true;
  options.no_pci = true;
  options.mem_size = kHeapMiB;
  options.env_context = kDpdkArguments;
  const Surroundings surroundings;
  const int result = spdk_env_init(&options);
  surroundings.Restore();
  if (result != 0 || spdk_thread_lib_init_ext(nullptr, nullptr, 0, kSteppedMessages) != 0) {
    return StartFailure();
  }
  return {};
}

}  // namespace

Status SetReactorNeeds(ReactorNeeds wanted) {
  if (started) return Fail(EBUSY, "SPDK has already started; open the device before it does");
  needs = std::move(wanted);
  needs.bdevs = true;
  return {};
}

Status RunReactors(std::span<const Reactor> reactors) {
  const CpuAffinity placement(reactors);
  TRY(placement.Check());
  EVFS_CHECK(!std::exchange(started, true));
  CaptureLogs();
  StartOpenSsl();
  // Without a bdev, the others take nothing from the pools.
  const size_t with_bdevs = needs.bdevs ? reactors.size() - 1 : 0;
  SetDefaults(with_bdevs);
  RegisterPmemModule();

  const std::string core_map = CoreMap(reactors.size());
  spdk_app_opts options{};
  spdk_app_opts_init(&options, sizeof(options));
  options.name = "evfs";
  options.lcore_map = core_map.c_str();
  options.reactor_mask = nullptr;
  options.rpc_addr = nullptr;
  options.num_entries = 0;
  options.enable_coredump = false;
  options.disable_cpumask_locks = true;
  options.disable_signal_handlers = true;
  options.print_level = SPDK_LOG_ERROR;
  options.log = OnLog;
  options.env_context = kDpdkArguments;
  options.msg_mempool_size = kMessages + (reactors.size() - 1) * kMessagesPerReactor;
  options.mem_size =
      kHeapMiB + with_bdevs * kHeapMiBPerReactor + RoundUp(needs.heap_bytes, 2 * kMiB) / kMiB;
  options.no_huge = !needs.huge_pages;
  options.iova_mode = needs.huge_pages ? "pa" : nullptr;
  options.no_pci = needs.pci_addresses.empty();
  options.pci_allowed = AllowedAddresses();
  options.num_pci_addr = needs.pci_addresses.size();
  if (!needs.config.empty()) {
    options.json_data = needs.config.data();
    options.json_data_size = needs.config.size();
  }

  Application application{reactors, placement};
  for (size_t index = 0; index < reactors.size(); ++index) {
    application.workers.push_back({application, index});
  }
  const int result = spdk_app_start(&options, OnStart, &application);
  if (!std::exchange(in_reactor, false)) application.surroundings.Restore();
  if (result != 0) return StartFailure();
  spdk_app_fini();
  return {};
}

Status SteppedReactors::Run(std::span<const Reactor> reactors) {
  static const Status bare = StartBare();
  TRY(bare);
  while (threads_.size() < reactors.size()) {
    spdk_thread* thread = spdk_thread_create("evfs", nullptr);
    if (thread == nullptr) return StartFailure();
    threads_.push_back(thread);
  }
  RunInTurns(reactors.size(), [&](size_t index) {
    spdk_set_thread(threads_[index]);
    if (!reactors[index].poller()) return false;
    spdk_thread_poll(threads_[index], 0, 0);
    // What SPDK has just completed belongs to this reactor.
    RunScheduled();
    return true;
  });
  return {};
}

bool InReactor() { return in_reactor; }

}  // namespace evfs::spdk
