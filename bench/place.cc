#include "bench/place.h"

#include <sched.h>
#include <sys/mount.h>

#include <sstream>
#include <stdexcept>
#include <utility>

#include "bench/meter.h"

namespace evfs::bench {

std::string Checked(const test::Outcome& outcome) {
  if (outcome.ok()) return outcome.out;
  std::ostringstream text;
  text << outcome;
  throw std::runtime_error(text.str());
}

Place::Place(const std::string& kind, const std::string& parent)
    : kind_(kind), sandbox_(is_evfs() ? kind : "", has_drive() ? parent : "/dev/shm") {
  sandbox_.environment()["EVFS_CACHE"] = "2G";
  if (is_evfs()) {
    Remake();
  } else if (kind == "loop-ext4" || kind == "loop-xfs") {
    MountLoop();
  } else if (!kind.empty() && has_drive()) {
    throw std::runtime_error("there is no such place; see --help");
  }
}

Place::~Place() {
  if (kind_.starts_with("loop-")) umount(sandbox_.kernel_dir().c_str());
}

void Place::MountLoop() {
  Require(unshare(CLONE_NEWNS) == 0 && mount("", "/", "", MS_REC | MS_PRIVATE, "") == 0,
          "mounting needs root");
  const char* const mkfs =
      kind_ == "loop-xfs" ? "mkfs.xfs -qK"
                          : "mkfs.ext4 -qj -E nodiscard,lazy_itable_init=0,lazy_journal_init=0";
  // A device that is detached while it is mounted goes away with the mount.
  Run({"sh", "-ec", R"(PATH=$PATH:/usr/sbin; fallocate -l 4G loop.img; $0 loop.img
       device=$(losetup --find --show --direct-io=on loop.img); trap 'losetup -d $device' EXIT
       mount $device kernel)",
       mkfs});
}

std::string Place::name() const {
  if (is_evfs()) return "EvFS " + kind_;
  if (!kind_.empty()) return kind_;
  const std::string types = Run({"findmnt", "-no", "FSTYPE", "--target", sandbox_.kernel_dir()});
  return types.substr(0, types.find('\n'));
}

std::string Place::folder() const {
  return (is_evfs() ? sandbox_.mount() : sandbox_.kernel_dir()) + "/work";
}

void Place::Reset() {
  if (is_evfs() && !sandbox_.EngineNumber("pid")) sandbox_.Serve();
  Run({"sh", "-ec", "rm -rf $0; mkdir $0; sync --file-system $0", folder()});
  const uint64_t engine = is_evfs() ? sandbox_.EngineNumber("pid").value() : 0;
  setenv(kEngineVariable, std::to_string(engine).c_str(), 1);
  setenv(kKernelFolderVariable, sandbox_.Path("").c_str(), 1);
}

void Place::SetCache(const std::string& size) {
  if (std::exchange(sandbox_.environment()["EVFS_CACHE"], size) != size) {
    Checked(sandbox_.StopEngine());
  }
}

void Place::Remake() { Checked(sandbox_.Format("10G")); }

double Place::EngineResidentBytes() const {
  const std::string pid = std::to_string(sandbox_.EngineNumber("pid").value());
  const std::string status = test::ReadFile("/proc/" + pid + "/status");
  return 1024 * std::stod(status.substr(status.find("VmRSS:") + strlen("VmRSS:")));
}

std::string Place::Run(test::Arguments arguments) const {
  test::Command command = sandbox_.PreloadedCommand(std::move(arguments));
  if (!is_evfs()) command.environment.erase("LD_PRELOAD");
  command.timeout = std::chrono::minutes(20);
  return Checked(test::Execute(command));
}

}  // namespace evfs::bench
