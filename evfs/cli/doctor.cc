// Checks what each volume needs, and goes on past a lack wherever it can.
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <functional>

#include "evfs/base/log.h"
#include "evfs/base/userfault.h"
#include "evfs/bdev/pcie_access.h"
#include "evfs/bdev/pmem_device.h"
#include "evfs/blob/drivers.h"
#include "evfs/cache/mapping.h"
#include "evfs/cli/commands.h"
#include "evfs/cli/engine_lock.h"
#include "evfs/cli/paths.h"
#include "evfs/cli/status_json.h"
#include "evfs/engine/control.h"
#include "evfs/engine/host.h"

namespace evfs::cli {
namespace {

class Report {
 public:
  // Shows `good` if all is well, and otherwise the cause and the way out.
  bool Check(const Status& status, std::string_view good) {
    Print(status.ok() ? "ok" : "LACK", status.ok() ? good : status.message());
    return status.ok();
  }
  void Note(std::string_view text) { Print("note", text); }
  void CountLack() { ++lacks_; }
  int lacks() const { return lacks_; }

 private:
  void Print(std::string_view verdict, std::string_view text) {
    if (verdict == "LACK") CountLack();
    fmt::print("  {:5} {}\n", verdict, text);
    std::fflush(stdout);
  }

  int lacks_ = 0;
};

Status CheckDriver(const Settings& settings, const DeviceName& name) {
  if (QueryEngine(settings.device).ok()) return {};
  if (name.has_path() || name.kind == DeviceKind::kRbd) return MakeDriver(settings.driver).status();
  TRY(MakeDriver("spdk").status());
  if (settings.driver != "builtin") return {};
  return Fail(ENOTSUP, "only the spdk driver can use this device; set EVFS_DRIVER=spdk");
}

Task<Status> LoadAndClose(engine::Host& host, std::string& interface) {
  Result<std::unique_ptr<BlobStore>> store = co_await host.driver().Load(host.device());
  if (!store.ok()) co_return host.Explain(store.status());
  interface = host.device().interface();
  co_return co_await (*store)->Close();
}

Status Load(const Settings& settings, std::string& interface) {
  TRY_ASSIGN(engine::Host host,
             engine::Host::Create(settings,
                                  OpenDevice(settings.device, engine::DeviceOptionsFor(settings))));
  return host.Run(LoadAndClose(host, interface));
}

// As from waitpid().
int StatusOfChild(const std::function<int()>& main) {
  signal(SIGCHLD, SIG_DFL);
  const pid_t child = fork();
  if (child == 0) _exit(main());
  int status = -1;
  if (child > 0) TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  return status;
}

// A driver takes over its process, so this happens in a child.
bool CheckLoads(const Settings& settings, Report& report) {
  const int status = StatusOfChild([&] {
    std::string interface;
    const Status loaded = Load(settings, interface);
    return report.Check(loaded, "the device opens and holds a volume, through " + interface) ? 0
                                                                                             : 1;
  });
  if (!WIFEXITED(status)) {
    return report.Check(Fail(EIO, "the trial of the device did not end in order; try 'evfs serve'"),
                        "");
  }
  if (status != 0) report.CountLack();
  return status == 0;
}

// The loader goes on without a library that it may not map, so the trial looks for it.
Status TryLibrary(const std::string& library) {
  const std::string starter = StarterOf(library);
  if (access(starter.c_str(), X_OK) != 0) {
    return Fail(errno, "cannot run {}: {}; keep it in the same folder as evfs", starter,
                strerror(errno));
  }
  const std::string preload = "LD_PRELOAD=" + library;
  const char* const variables[] = {preload.c_str(), nullptr};
  const int status = StatusOfChild([&] {
    return execle(starter.c_str(), starter.c_str(), "--", "grep", "-qF", "libevfs.so",
                  "/proc/self/maps", nullptr, variables);
  });
  if (status == 0) return {};
  return Fail(ENOEXEC, "a program that is given {} {}; use 'evfs mount'", library,
              WIFSIGNALED(status) ? fmt::format("gets SIG{}", sigabbrev_np(WTERMSIG(status)))
                                  : "does not start with it");
}

void NotePersistence(const DeviceName& name, Report& report) {
  Result<LockedFile> file = OpenLocked(name);
  if (!file.ok()) return;
  const auto mapping = PmemMapping::Map(name, std::move(*file));
  if (mapping.ok() && !(*mapping)->is_pmem()) {
    report.Note("this is not persistent memory, so each flush is an msync; mount it with -o dax");
  }
}

Status CheckPaging(const Settings& settings) {
  if (!settings.paging) return Fail(ENOTSUP, "EVFS_PAGING is off");
  const UniqueFd userfault(static_cast<int>(syscall(SYS_userfaultfd, kUserfaultFlags)));
  if (!userfault.valid()) {
    return Fail(errno, "userfaultfd gives '{}'; allow it in the container's filter",
                strerror(errno));
  }
  uffdio_api api = {.api = UFFD_API, .features = kUserfaultFeatures, .ioctls = 0};
  if (ioctl(userfault.get(), UFFDIO_API, &api) != 0) {
    return Fail(ENOTSUP, "this kernel's userfaultfd cannot track stores; use Linux 6.7 or later");
  }
  return Mapping::CheckPaging();
}

void Examine(SettingFlags flags, const MountSetting& mount, Report& report) {
  flags.device = AbsoluteDeviceName(mount.device);
  fmt::print("{} at {}\n", flags.device, mount.path);
  const Result<Settings> settings = ReadSettings(flags);
  const Result<DeviceName> name = ParseDeviceName(flags.device);
  if (!report.Check(name.ok() ? settings.status() : name.status(), "the settings are valid"))
    return;
  if (access(mount.path.c_str(), F_OK) == 0) {
    report.Note(fmt::format("the mount hides what the kernel has at {}", mount.path));
  }

  if (const Status paging = CheckPaging(*settings); paging.ok()) {
    report.Check(paging, "mappings are filled on demand");
  } else {
    report.Note(fmt::format("mappings are filled whole, outside the cache: {}", paging.message()));
  }

  const int earlier_lacks = report.lacks();
  report.Check(CheckDriver(*settings, *name),
               fmt::format("the {} driver is built",
                           settings->driver.empty() ? DefaultDriver() : settings->driver));
  if (name->has_path()) {
    if (!report.Check(FindDevice(flags).status(), "the device exists")) return;
  }
  const auto lock = EngineLock::AskOrTake(
      flags.device, [&flags] { return Status(QueryEngine(flags.device).status()); });
  if (!report.Check(lock.status(), "the runtime folder is private")) return;
  if (!*lock) {
    const Result<Json> status = QueryStatus(flags.device);
    report.Check(status.status(), "an engine is serving the volume, through " +
                                      (status.ok() ? status->value("device_interface", "") : ""));
    return;
  }
  if (name->kind == DeviceKind::kNvmePcie) {
    for (const PcieNeed& need : ListPcieNeeds(*name).needs) report.Check(need.status, need.met);
  }
  if (report.lacks() == earlier_lacks && CheckLoads(*settings, report) &&
      name->kind == DeviceKind::kPmem) {
    NotePersistence(*name, report);
  }
}

}  // namespace

Result<int> DoctorCommand(const SettingFlags& flags) {
  TRY_ASSIGN(std::vector<MountSetting> mounts, ReadCheckedMounts(flags));
  if (!flags.device.empty()) mounts.resize(1);
  Report report;
  fmt::print("{}\n", DescribeVersion());
  const Result<std::string> library = FindLibrary();
  if (report.Check(library.status(), library.ok() ? "the library is " + *library : "")) {
    report.Check(TryLibrary(*library), "the library starts in a program here");
  }
  if (mounts.empty()) {
    TRY_ASSIGN(const std::string image, DefaultImagePath());
    TRY_ASSIGN(const std::string path, ReadMount(flags));
    if (access(image.c_str(), F_OK) == 0) {
      mounts.push_back({image, path, ""});
    } else {
      report.Check(ReadCheckedSettings(flags).status(), "the settings are valid");
      report.Note(fmt::format("no device is named, so 'evfs run' will make {}", image));
    }
  }
  for (const MountSetting& mount : mounts) Examine(flags, mount, report);
  fmt::print("{}\n", report.lacks() == 0 ? "Nothing is lacking"
                                         : fmt::format("Lacks to mend: {}", report.lacks()));
  return report.lacks() == 0 ? 0 : kExitFailure;
}

}  // namespace evfs::cli
