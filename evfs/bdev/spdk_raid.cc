#include "evfs/bdev/spdk_raid.h"

#include <spdk/bdev.h>
#include <spdk/json.h>
#include <strings.h>

#include <nlohmann/json.hpp>
#include <string>

#include "evfs/base/log.h"

namespace evfs::spdk {
namespace {

std::string LevelOf(spdk_bdev* array) {
  std::string text;
  const auto append = [](void* context, const void* bytes, size_t size) {
    static_cast<std::string*>(context)->append(static_cast<const char*>(bytes), size);
    return 0;
  };
  spdk_json_write_ctx* writer = spdk_json_write_begin(append, &text, 0);
  EVFS_CHECK(writer != nullptr);
  spdk_json_write_object_begin(writer);
  spdk_bdev_dump_info_json(array, writer);
  spdk_json_write_object_end(writer);
  spdk_json_write_end(writer);
  const auto about = nlohmann::json::parse(text, nullptr, false);
  return about.is_object() ? about.value("/raid/raid_level"_json_pointer, "unknown") : "unknown";
}

}  // namespace

Status RefuseIfRedundant(const std::string& name, const std::string& level) {
  for (const char* plain : {"raid0", "0", "concat"}) {
    if (strcasecmp(level.c_str(), plain) == 0) return {};
  }
  return Fail(ENOTSUP,
              "SPDK's {} array {:?} could serve stale data after a crash; use a raid1 that has no "
              "superblock and is itself the volume's device, as in conf/spdk/raid1.json",
              level, name);
}

Status RefuseRedundantArrays() {
  for (spdk_bdev* bdev = spdk_bdev_first(); bdev != nullptr; bdev = spdk_bdev_next(bdev)) {
    if (spdk_bdev_get_module_name(bdev) != std::string_view("raid")) continue;
    TRY(RefuseIfRedundant(spdk_bdev_get_name(bdev), LevelOf(bdev)));
  }
  return {};
}

}  // namespace evfs::spdk
