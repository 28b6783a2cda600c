#include "evfs/blob/drivers.h"

#include "evfs/base/log.h"
#include "evfs/base/scheduling.h"
#include "evfs/blob/builtin_driver.h"
#include "evfs/blob/spdk_driver.h"

namespace evfs {
namespace {

Result<std::unique_ptr<Driver>> Make(std::string_view name, bool stepped) {
  // Asked before the engine has threads and memory, which a fork would copy.
  [[maybe_unused]] const bool may_pin = MaySetProcessors();
  if (name.empty()) name = DefaultDriver();
  if (name == "builtin") return blobstore::MakeBuiltinDriver(stepped);
  if (name != "spdk") return Fail(EINVAL, "there is no driver '{}'; use 'spdk' or 'builtin'", name);
#ifdef EVFS_HAVE_SPDK
  if (!may_pin) {
    return Fail(
        EPERM,
        "a system-call filter forbids sched_setaffinity, which SPDK needs; run 'evfs serve' "
        "as a service of its own, or set EVFS_DRIVER=builtin");
  }
  return blobstore::MakeSpdkDriver(stepped);
#else
  return Fail(ENOTSUP,
              "this build has no 'spdk' driver; use 'builtin', or build with 'make SPDK_DIR=DIR'");
#endif
}

}  // namespace

std::vector<std::string_view> BuiltDrivers() {
#ifdef EVFS_HAVE_SPDK
  return {"spdk", "builtin"};
#else
  return {"builtin"};
#endif
}

std::string_view DefaultDriver() { return MaySetProcessors() ? BuiltDrivers().front() : "builtin"; }

Result<std::unique_ptr<Driver>> MakeDriver(std::string_view name) { return Make(name, false); }

Result<std::unique_ptr<Driver>> MakeSteppedDriver(std::string_view name) {
  return Make(name, true);
}

}  // namespace evfs
