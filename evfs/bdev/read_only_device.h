// Using a device without ever writing to it.
#pragma once

#include <memory>

#include "evfs/bdev/device.h"

namespace evfs {

// Keeps all that is written in memory, so that a volume can be recovered there. It claims nothing.
std::unique_ptr<Device> MakeOverlayDevice(std::unique_ptr<Device> device);

// For a device that has claims, which a reader cannot make. An engine changes the records before it
// writes anything else, so a read counts only if they are unchanged after it.
std::unique_ptr<Device> MakeWatchedDevice(std::unique_ptr<Device> device);

}  // namespace evfs
