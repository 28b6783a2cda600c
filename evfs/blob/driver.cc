#include "evfs/blob/driver.h"

#include "evfs/base/log.h"
#include "evfs/blob/builtin_driver.h"

namespace evfs {

std::vector<std::string_view> BuiltDrivers() { return {"builtin"}; }

Result<std::unique_ptr<Driver>> MakeDriver(std::string_view name) {
  if (name.empty() || name == "builtin") return blobstore::MakeBuiltinDriver();
  return Fail(EINVAL, "there is no driver '{}'; use 'builtin'", name);
}

Result<std::unique_ptr<Driver>> MakeSteppedDriver(std::string_view name) {
  return MakeDriver(name);
}

}  // namespace evfs
