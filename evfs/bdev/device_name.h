// What the user writes in EVFS_DEVICE. See docs/devices.md.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "evfs/base/result.h"

namespace evfs {

enum class DeviceKind : uint8_t { kFile, kPmem, kNvmePcie, kNvmeTcp, kBdev, kRbd };

struct DeviceName {
  bool has_path() const { return kind == DeviceKind::kFile || kind == DeviceKind::kPmem; }

  DeviceKind kind = DeviceKind::kFile;
  // As written, for messages.
  std::string text;
  // A path, a PCI address as sysfs spells it, a host, or the name of a bdev or of an RBD image.
  std::string target = {};
  // Of an NVMe/TCP target.
  uint16_t port = 0;
  std::string nqn = {};
  // Of an RBD image. The last two may be empty.
  std::string pool = {};
  std::string pool_namespace = {};
  std::string snapshot = {};
};

// Looks at the text alone. Every failure is EINVAL.
Result<DeviceName> ParseDeviceName(const std::string& text);
inline Status CheckDeviceName(const std::string& text) { return ParseDeviceName(text).status(); }

// The file behind a name, if it is of a kind that has one.
std::optional<std::string> DevicePath(const std::string& text);

// A name for the same device that holds in any working directory.
std::string AbsoluteDeviceName(const std::string& text);

}  // namespace evfs
