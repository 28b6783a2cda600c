#include "evfs/blob/drivers.h"

#include "evfs/base/log.h"
#include "evfs/blob/builtin_driver.h"
#include "evfs/blob/spdk_driver.h"

namespace evfs {
namespace {

Result<std::unique_ptr<Driver>> Make(std::string_view name, bool stepped) {
  if (name.empty()) name = BuiltDrivers().front();
  if (name == "builtin") return blobstore::MakeBuiltinDriver(stepped);
  if (name != "spdk") return Fail(EINVAL, "there is no driver '{}'; use 'spdk' or 'builtin'", name);
#ifdef EVFS_HAVE_SPDK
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

Result<std::unique_ptr<Driver>> MakeDriver(std::string_view name) { return Make(name, false); }

Result<std::unique_ptr<Driver>> MakeSteppedDriver(std::string_view name) {
  return Make(name, true);
}

}  // namespace evfs
