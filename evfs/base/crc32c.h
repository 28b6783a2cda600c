#pragma once

#include <isa-l/crc.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "evfs/base/cpu.h"

namespace evfs {

// Standard CRC-32C of less than 2 GiB. Pass an earlier result as `previous` to continue it.
inline uint32_t Crc32c(std::span<const std::byte> bytes, uint32_t previous = 0) {
  auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
  const uint32_t sum = ~crc32_iscsi(data, static_cast<int>(bytes.size()), ~previous);
  ClearWideRegisters();  // ISA-L 2.30 does not.
  return sum;
}

}  // namespace evfs
