#include "evfs/bdev/spdk_config.h"

#include <strings.h>

#include <cstdio>
#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>

#include "evfs/base/log.h"
#include "evfs/bdev/pcie_access.h"
#include "evfs/bdev/spdk_pmem_bdev.h"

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

// What is malformed here is left for SPDK to refuse.
Status PrepareCall(Json& call, const std::string& path, Config& config) {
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
      TRY_ASSIGN(config.files.emplace_back(), OpenLocked({DeviceKind::kFile, full, full}));
    }
  }
  if (method == "bdev_nvme_attach_controller" &&
      strcasecmp(Text(*parameters, "trtype").c_str(), "pcie") == 0) {
    TRY_ASSIGN(const DeviceName drive, ParseDeviceName("nvme:" + Text(*parameters, "traddr")));
    TRY_ASSIGN(const PcieAccess access, InspectPcieDrive(drive));
    config.needs.pci_addresses.push_back(drive.target);
    config.needs.huge_pages |= !access.iommu;
  }
  return {};
}

}  // namespace

Result<Config> ReadConfig(const DeviceName& name, const std::string& path) {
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
    for (Json& call : *calls) TRY(PrepareCall(call, path, config));
  }
  config.needs.config = json.dump(-1, ' ', false, Json::error_handler_t::replace);
  config.needs.config_path = path;
  return config;
}

}  // namespace evfs::spdk
