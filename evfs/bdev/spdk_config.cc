#include "evfs/bdev/spdk_config.h"

#include <strings.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>

#include "evfs/base/log.h"
#include "evfs/base/sizes.h"
#include "evfs/bdev/pcie_access.h"
#include "evfs/bdev/spdk_nvme.h"
#include "evfs/bdev/spdk_pmem_bdev.h"
#include "evfs/bdev/spdk_raid.h"

namespace evfs::spdk {
namespace {

using Json = nlohmann::json;

// Null if `object` is no object, or has no such member of that type.
Json* Member(Json& object, const char* key, Json::value_t type) {
  const auto found = object.find(key);
  return found != object.end() && found->type() == type ? &*found : nullptr;
}

std::string Text(Json& object, const char* key) {
  const Json* member = Member(object, key, Json::value_t::string);
  return member != nullptr ? member->get<std::string>() : "";
}

Result<Json> ReadJson(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(fopen(path.c_str(), "re"), fclose);
  if (file == nullptr) {
    const Status cause(errno);
    return Fail(cause.code(), "cannot read {}: {}; check EVFS_SPDK_CONF", path, cause.message());
  }
  try {
    return Json::parse(file.get(), nullptr, true, true);
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    return Fail(EINVAL, "{} is not JSON: {}", path, what.substr(what.find(' ') + 1));
  }
}

// What a call takes from SPDK's heap. Where it leaves a number out, EvFS's own default holds, for
// which the heap has room anyway.
uint64_t HeapBytesFor(Json& call) {
  Json* parameters = Member(call, "params", Json::value_t::object);
  if (parameters == nullptr) return 0;
  const auto number = [parameters](const char* key, uint64_t otherwise = 0) {
    const Json* member = Member(*parameters, key, Json::value_t::number_unsigned);
    return member != nullptr ? std::min<uint64_t>(member->get<uint64_t>(), INT32_MAX) : otherwise;
  };
  // A request, with the part that the bdev's module adds.
  constexpr uint64_t kRequestBytes = 2 * kKiB;
  const std::string method = Text(call, "method");
  if (method == "iobuf_set_options") {
    return number("small_pool_count", 1024) * number("small_bufsize", 8 * kKiB) +
           number("large_pool_count", 128) * number("large_bufsize", 132 * kKiB);
  }
  if (method == "bdev_set_options") return number("bdev_io_pool_size") * kRequestBytes;
  if (method == "bdev_malloc_create")
    return number("num_blocks") * (number("block_size") + number("md_size"));
  return 0;
}

// What is malformed here is left for SPDK to refuse.
Status PrepareCall(Json& call, const std::string& path, bool read_only, Config& config) {
  const std::string method = Text(call, "method");
  Json* parameters = Member(call, "params", Json::value_t::object);
  if (parameters == nullptr) return {};

  const bool is_kernel_file = method == "bdev_aio_create" || method == "bdev_uring_create";
  if (const std::string file = Text(*parameters, "filename");
      !file.empty() && (is_kernel_file || method == kCreatePmemMethod)) {
    const std::string full = std::filesystem::path(path).parent_path() / file;
    (*parameters)["filename"] = full;
    if (access(full.c_str(), F_OK) != 0 && errno == ENOENT) {
      return Fail(ENOENT, "{} names {}, which does not exist; create it with 'fallocate -l SIZE'",
                  path, full);
    }
    if (is_kernel_file) {
      TRY_ASSIGN(config.files.emplace_back(),
                 OpenLocked({DeviceKind::kFile, full, full}, read_only));
    }
    if (read_only && method == "bdev_aio_create") (*parameters)["readonly"] = true;
  }
  if (method == "bdev_nvme_attach_controller" &&
      strcasecmp(Text(*parameters, "trtype").c_str(), "pcie") == 0) {
    TRY_ASSIGN(const DeviceName drive, ParseDeviceName("nvme:" + Text(*parameters, "traddr")));
    TRY_ASSIGN(const PcieAccess access, InspectPcieDrive(drive));
    config.needs.pci_addresses.push_back(drive.target);
    config.needs.huge_pages |= !access.iommu;
  }
  // As for "nvme:", unless the user has chosen how a lost controller is treated.
  if (method == "bdev_nvme_attach_controller" && !parameters->contains("ctrlr_loss_timeout_sec") &&
      !parameters->contains("reconnect_delay_sec") &&
      !parameters->contains("fast_io_fail_timeout_sec")) {
    parameters->update({{"ctrlr_loss_timeout_sec", -1},
                        {"reconnect_delay_sec", 1},
                        {"fast_io_fail_timeout_sec", kNvmeOutageSeconds}});
  }
  return {};
}

// Empty unless the call makes `name` a RAID 1 whose members hold the volume from their first byte.
std::vector<std::string> MirrorMembersIn(Json& call, const std::string& name) {
  Json* parameters = Member(call, "params", Json::value_t::object);
  if (parameters == nullptr || Text(call, "method") != "bdev_raid_create") return {};
  const std::string level = Text(*parameters, "raid_level");
  const Json* bases = Member(*parameters, "base_bdevs", Json::value_t::array);
  if (Text(*parameters, "name") != name ||
      (strcasecmp(level.c_str(), "raid1") != 0 && level != "1") ||
      parameters->value("superblock", Json(false)) != false || bases == nullptr) {
    return {};
  }
  std::vector<std::string> members;
  for (const Json& base : *bases) {
    if (!base.is_string() || std::ranges::count(members, base.get<std::string>()) != 0) return {};
    members.push_back(base);
  }
  return members;
}

// Before SPDK starts, since it would write its superblock over the volume's.
Status CheckSuperblock(Json& call) {
  Json* parameters = Member(call, "params", Json::value_t::object);
  if (parameters == nullptr || Text(call, "method") != "bdev_raid_create") return {};
  if (parameters->value("superblock", Json(false)) != true) return {};
  return RefuseIfRedundant(Text(*parameters, "name"), Text(*parameters, "raid_level"));
}

}  // namespace

Result<Config> ReadConfig(const DeviceName& name, const std::string& path, bool read_only) {
  if (path.empty()) {
    return Fail(EINVAL, "{} needs SPDK's JSON configuration; name it in EVFS_SPDK_CONF", name.text);
  }
  TRY_ASSIGN(Json json, ReadJson(path));
  Json* subsystems = Member(json, "subsystems", Json::value_t::array);
  if (subsystems == nullptr) {
    return Fail(EINVAL, "{} has no \"subsystems\" list; write it as SPDK's save_config does", path);
  }
  Config config;
  for (Json& subsystem : *subsystems) {
    Json* calls = Member(subsystem, "config", Json::value_t::array);
    if (calls == nullptr) continue;
    for (auto call = calls->begin(); call != calls->end();) {
      TRY(PrepareCall(*call, path, read_only, config));
      config.needs.heap_bytes += HeapBytesFor(*call);
      std::vector<std::string> members = MirrorMembersIn(*call, name.target);
      TRY(CheckSuperblock(*call));
      call = members.empty() ? call + 1 : calls->erase(call);
      if (!members.empty()) config.mirror_members = std::move(members);
    }
  }
  if (config.needs.heap_bytes > UsableMemoryBytes()) {
    return Fail(ENOMEM,
                "{} asks for {} of buffers, which is more than there is memory; lower its pools",
                path, FormatSize(config.needs.heap_bytes));
  }
  config.needs.config = json.dump(-1, ' ', false, Json::error_handler_t::replace);
  config.needs.config_path = path;
  return config;
}

}  // namespace evfs::spdk
