#include "evfs/bdev/spdk_reservation.h"

#include <spdk/bdev.h>
#include <spdk/nvme.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>

#include "evfs/base/log.h"
#include "evfs/base/page_buffer.h"

namespace evfs::spdk {
namespace {

// The key that holds the reservation, or 0.
Task<Result<uint64_t>> ReadHolder(Bdev& bdev) {
  const PageBuffer report(4 * kPageBytes);
  spdk_nvme_cmd command{};
  command.opc = SPDK_NVME_OPC_RESERVATION_REPORT;
  command.cdw10 = report.size() / sizeof(uint32_t) - 1;
  command.cdw11_bits.resv_report.eds = 1;
  CO_TRY(co_await bdev.PassOn(command, report.bytes()));

  spdk_nvme_reservation_status_extended_data header;
  spdk_nvme_registered_ctrlr_extended_data host;
  std::memcpy(&header, report.data(), sizeof(header));
  if (header.data.rtype == 0) co_return 0;
  const size_t end = std::min(sizeof(header) + header.data.regctl * sizeof(host), report.size());
  for (size_t at = sizeof(header); at < end; at += sizeof(host)) {
    std::memcpy(&host, report.data() + at, sizeof(host));
    if (host.rcsts.status != 0) co_return uint64_t{host.rkey};
  }
  co_return UINT64_MAX;
}

// Each of these commands takes the caller's key and one more.
Task<Status> Send(Bdev& bdev, spdk_nvme_cmd command, uint64_t key, uint64_t other_key) {
  std::array keys{key, other_key};
  co_return co_await bdev.PassOn(command, std::as_writable_bytes(std::span(keys)));
}

spdk_nvme_cmd Registration(spdk_nvme_reservation_register_action action) {
  spdk_nvme_cmd command{};
  command.opc = SPDK_NVME_OPC_RESERVATION_REGISTER;
  command.cdw10_bits.resv_register.rrega = action;
  return command;
}

spdk_nvme_cmd Acquisition(spdk_nvme_reservation_acquire_action action) {
  spdk_nvme_cmd command{};
  command.opc = SPDK_NVME_OPC_RESERVATION_ACQUIRE;
  command.cdw10_bits.resv_acquire.racqa = action;
  command.cdw10_bits.resv_acquire.rtype = SPDK_NVME_RESERVE_WRITE_EXCLUSIVE;
  return command;
}

}  // namespace

bool IsReservable(const Bdev& bdev) {
  if (spdk_bdev_get_module_name(bdev.get()) != std::string_view("nvme")) return false;
  auto* space = static_cast<spdk_nvme_ns*>(spdk_bdev_get_module_ctx(bdev.descriptor()));
  return space != nullptr && spdk_nvme_ctrlr_is_fabrics(spdk_nvme_ns_get_ctrlr(space)) &&
         spdk_nvme_ctrlr_get_data(spdk_nvme_ns_get_ctrlr(space))->oncs.reservs != 0 &&
         spdk_nvme_ns_get_data(space)->nsrescap.rescap.wes != 0;
}

Task<Result<uint64_t>> ReserveNamespace(Bdev& bdev, uint64_t key, uint64_t stale_key) {
  CO_TRY_ASSIGN(const uint64_t before, co_await ReadHolder(bdev));
  if (before != 0 && before != stale_key) co_return before;
  CO_TRY(co_await Send(bdev, Registration(SPDK_NVME_RESERVE_REGISTER_KEY), 0, key));
  // The abort sees to the writes that the old holder still has in flight.
  const spdk_nvme_cmd acquire =
      Acquisition(before != 0 ? SPDK_NVME_RESERVE_PREEMPT_ABORT : SPDK_NVME_RESERVE_ACQUIRE);
  const Status acquired = co_await Send(bdev, acquire, key, before);
  CO_TRY_ASSIGN(const uint64_t after, co_await ReadHolder(bdev));
  if (after != 0 && after != before) co_return after;
  co_return Fail(EIO, "the target does not grant a reservation: {}; check its log",
                 acquired.message());
}

Task<> UnreserveNamespace(Bdev& bdev, uint64_t key) {
  // That ends the reservation too. It fails if another host has ended both.
  std::ignore = co_await Send(bdev, Registration(SPDK_NVME_RESERVE_UNREGISTER_KEY), key, 0);
}

}  // namespace evfs::spdk
