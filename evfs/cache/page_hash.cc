#include "evfs/cache/page_hash.h"

#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "evfs/base/units.h"

namespace evfs {
namespace {

using Words = std::array<uint64_t, kPageBytes / sizeof(uint64_t)>;

Words RandomKey() {
  Words key;
  arc4random_buf(key.data(), sizeof(key));
  return key;
}

}  // namespace

// NH, the universal hash of UMAC (Black, Halevi, Krawczyk, Krovetz and Rogaway), on 64-bit words.
PageHash HashPage(std::span<const std::byte> bytes) {
  static const Words kKey = RandomKey();
  Words words;
  std::memcpy(words.data(), bytes.data(), bytes.size());
  std::memset(reinterpret_cast<std::byte*>(words.data()) + bytes.size(), 0,
              kPageBytes - bytes.size());
  PageHash sum = 0;
  for (size_t at = 0; at < words.size(); at += 2) {
    sum += PageHash{words[at] + kKey[at]} * (words[at + 1] + kKey[at + 1]);
  }
  return sum;
}

}  // namespace evfs
