#pragma once

#include <memory>

#include "evfs/bdev/device.h"

namespace evfs {

// A device that is used by itself, but may be a mirror's member. If so, the first write says in its
// label that it has gone its own way, so that the mirror will not take the other members for equal.
// With `formatting`, it erases the label.
std::unique_ptr<Device> MakeLoneDevice(std::unique_ptr<Device> device, bool formatting);

}  // namespace evfs
