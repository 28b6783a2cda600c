// One writer for a device that other machines can reach. See docs/devices.md.
#pragma once

#include <cstdint>
#include <memory>

#include "evfs/bdev/device.h"

namespace evfs {

// The holder renews its claim this often. It starts no request later than a lease after it began
// the last renewal that worked. A claim that stays unchanged for the third of these is free, so the
// difference is what a request has to reach a device that cannot refuse it.
inline constexpr int64_t kClaimRenewalNs = 2 * kSecondNs;
inline constexpr int64_t kClaimLeaseNs = 10 * kSecondNs;
inline constexpr int64_t kClaimTakeoverNs = 20 * kSecondNs;

// A clock that goes on while the machine is suspended.
int64_t BootTimeNs();

// Poll() must be called at least once a second, even when nothing is in flight. `lock_id` is as in
// a ClaimRecord; with it, not even a new container waits for a holder that has died on this
// machine.
std::unique_ptr<Device> MakeClaimedDevice(std::unique_ptr<Device> device, uint64_t lock_id,
                                          int64_t (*clock_ns)() = BootTimeNs);

}  // namespace evfs
