#include "evfs/bdev/spdk_nvme.h"

#include <netdb.h>
#include <spdk/bdev.h>
#include <spdk/module/bdev/nvme.h>

#include <array>
#include <fstream>

#include "evfs/base/log.h"
#include "evfs/base/sync.h"
#include "evfs/bdev/spdk_log.h"

namespace evfs::spdk {
namespace {

constexpr uint32_t kConnectTimeoutMs = 3000;
// A command that takes longer resets the controller. A keep-alive, one every 5 s, must be the first
// to run out: after any other, SPDK holds up the reactor for 30 s to ask a silent target its state.
constexpr uint64_t kCommandTimeoutUs = 15'000'000;
constexpr uint64_t kAdminTimeoutUs = 8'000'000;

template <size_t N>
void SetText(char (&field)[N], const std::string& text) {
  field[text.copy(field, N - 1)] = '\0';
}

spdk_bdev_nvme_opts ModuleOptions() {
  spdk_bdev_nvme_opts options{};
  spdk_bdev_nvme_get_opts(&options, sizeof(options));
  return options;
}

Result<spdk_nvme_transport_id> AddressOf(const DeviceName& name) {
  spdk_nvme_transport_id address{};
  if (name.kind == DeviceKind::kNvmePcie) {
    spdk_nvme_trid_populate_transport(&address, SPDK_NVME_TRANSPORT_PCIE);
    SetText(address.traddr, name.target);
    return address;
  }
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  int error = getaddrinfo(name.target.c_str(), nullptr, &hints, &found);
  if (error == 0) {
    // A name with addresses of both kinds more often has its target on IPv4.
    const addrinfo* chosen = found;
    while (chosen->ai_family != AF_INET && chosen->ai_next != nullptr) chosen = chosen->ai_next;
    address.adrfam = chosen->ai_family == AF_INET ? SPDK_NVMF_ADRFAM_IPV4 : SPDK_NVMF_ADRFAM_IPV6;
    error = getnameinfo(chosen->ai_addr, chosen->ai_addrlen, address.traddr, sizeof(address.traddr),
                        nullptr, 0, NI_NUMERICHOST);
    freeaddrinfo(found);
  }
  if (error != 0) {
    return Fail(EHOSTUNREACH, "cannot find the host {}: {}; check its name", name.target,
                gai_strerror(error));
  }
  spdk_nvme_trid_populate_transport(&address, SPDK_NVME_TRANSPORT_TCP);
  SetText(address.trsvcid, std::to_string(name.port));
  SetText(address.subnqn, name.nqn);
  return address;
}

spdk_nvme_ctrlr_opts DriverOptions() {
  spdk_nvme_ctrlr_opts options{};
  spdk_nvme_ctrlr_get_default_ctrlr_opts(&options, sizeof(options));
  options.fabrics_connect_timeout_us = uint64_t{kConnectTimeoutMs} * 1000;
  // The name by which targets know this machine, as the kernel's initiator gives it.
  if (std::string host; std::ifstream("/etc/nvme/hostnqn") >> host) SetText(options.hostnqn, host);
  return options;
}

struct Attachment {
  std::array<const char*, 2> names{};
  size_t count = 0;
  Completion<int> done;
};

// Whether `test` holds for a path to any controller that the bdev may lie on.
bool AnyPathUnder(const spdk_bdev* bdev, bool (*test)(spdk_nvme_ctrlr*)) {
  const std::string_view module = spdk_bdev_get_module_name(bdev);
  if (module == "aio" || module == "uring") return false;
  for (spdk_bdev_nvme_ctrlr* target = spdk_bdev_nvme_first_bdev_ctrlr(); target != nullptr;
       target = spdk_bdev_nvme_next_bdev_ctrlr(target)) {
    // A namespace's bdev is named after its controller.
    const std::string_view name = spdk_bdev_get_name(bdev);
    if (module == "nvme" &&
        name.substr(0, name.rfind('n')) != spdk_bdev_nvme_ctrlr_get_name(target)) {
      continue;
    }
    for (spdk_nvme_ctrlr* path = spdk_bdev_nvme_ctrlr_first_ctrlr(target); path != nullptr;
         path = spdk_bdev_nvme_ctrlr_next_ctrlr(target, path)) {
      if (test(path)) return true;
    }
  }
  return false;
}

}  // namespace

void SetNvmeDefaults() {
  spdk_bdev_nvme_opts module = ModuleOptions();
  module.enable_flush = true;
  // Bdev sends requests again itself, since by then the claim may have passed to another engine.
  module.bdev_retry_count = 0;
  module.tcp_connect_timeout_ms = kConnectTimeoutMs;
  module.timeout_us = kCommandTimeoutUs;
  module.timeout_admin_us = kAdminTimeoutUs;
  module.action_on_timeout = SPDK_BDEV_NVME_TIMEOUT_ACTION_RESET;
  EVFS_CHECK(spdk_bdev_nvme_set_opts(&module) == 0);
}

Task<Result<std::string>> AttachNvme(const DeviceName& name) {
  CO_TRY_ASSIGN(spdk_nvme_transport_id address, AddressOf(name));
  spdk_nvme_ctrlr_opts driver = DriverOptions();
  spdk_bdev_nvme_ctrlr_opts recovery{};
  spdk_bdev_nvme_get_default_ctrlr_opts(&recovery);
  recovery.ctrlr_loss_timeout_sec = -1;
  recovery.reconnect_delay_sec = 1;
  recovery.fast_io_fail_timeout_sec = kNvmeOutageSeconds;

  Attachment attachment;
  const auto on_attached = [](void* context, size_t count, int result) {
    static_cast<Attachment*>(context)->count = count;
    static_cast<Attachment*>(context)->done.Set(result);
  };
  int result =
      spdk_bdev_nvme_create(&address, "nvme", attachment.names.data(), attachment.names.size(),
                            on_attached, &attachment, &driver, &recovery);
  if (result == 0) result = co_await attachment.done;
  // That one means more namespaces than there is room for.
  if (result != 0 && result != -ERANGE) {
    const std::string cause = TakeLoggedError(Status(-result).message());
    if (name.kind == DeviceKind::kNvmePcie) {
      co_return Fail(ENODEV, "cannot attach the drive: {}; end whatever else uses it", cause);
    }
    co_return Fail(EHOSTUNREACH,
                   "cannot connect to the target: {}; check that it runs, and its port and NQN",
                   cause);
  }
  if (result != 0 || attachment.count != 1) {
    co_return Fail(ENODEV, "the controller has {}",
                   result == 0 && attachment.count == 0
                       ? "no namespace; create one"
                       : "several namespaces; choose one with bdev:NAME and EVFS_SPDK_CONF");
  }
  co_return std::string(attachment.names[0]);
}

bool MayBeNvme(const spdk_bdev* bdev) {
  return AnyPathUnder(bdev, [](spdk_nvme_ctrlr*) { return true; });
}

bool MayBeRemote(const spdk_bdev* bdev) { return AnyPathUnder(bdev, spdk_nvme_ctrlr_is_fabrics); }

bool IsLinkDown(const spdk_bdev* bdev) {
  return AnyPathUnder(bdev, [](spdk_nvme_ctrlr* path) {
    return spdk_nvme_ctrlr_is_fabrics(path) &&
           spdk_nvme_ctrlr_get_admin_qp_failure_reason(path) != SPDK_NVME_QPAIR_FAILURE_NONE;
  });
}

bool NvmeDropsFlushes() {
  return spdk_bdev_nvme_first_bdev_ctrlr() != nullptr && !ModuleOptions().enable_flush;
}

}  // namespace evfs::spdk
