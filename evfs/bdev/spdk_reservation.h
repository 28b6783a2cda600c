// NVMe reservations, by which a target refuses the writes of all hosts but one. Each process is a
// host of its own. Inside RunReactors() only.
#pragma once

#include <cstdint>

#include "evfs/bdev/spdk_bdev.h"

namespace evfs::spdk {

// Whether the bdev is a namespace, on a fabric, that has them.
bool IsReservable(const Bdev& bdev);

// As Device::Reserve() and Device::Unreserve().
Task<Result<uint64_t>> ReserveNamespace(Bdev& bdev, uint64_t key, uint64_t stale_key);
Task<> UnreserveNamespace(Bdev& bdev, uint64_t key);

}  // namespace evfs::spdk
