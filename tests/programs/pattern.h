#pragma once

#include <cstdint>
#include <string>

namespace evfs::test {

// Bytes `offset` onwards of an endless text that depends on `key`. None of them is zero.
inline std::string Pattern(uint64_t key, uint64_t offset, size_t length) {
  std::string bytes(length, '\0');
  for (char& byte : bytes) {
    const uint64_t mixed = ((key << 40) + offset++) * 0x9e3779b97f4a7c15;
    byte = static_cast<char>(((mixed ^ (mixed >> 32)) * 0xbf58476d1ce4e5b9) >> 56 | 1);
  }
  return bytes;
}

}  // namespace evfs::test
