#pragma once

#include <cstddef>
#include <span>

namespace evfs {

using PageHash = __uint128_t;

// Of at most a page, taken as if zeroes filled the rest. The key is random and never leaves the
// process, so whatever two contents a program chooses, they collide with a chance of 2^-64. No
// checksum has that property: a record that ends in its own CRC leaves the page's CRC as it was.
PageHash HashPage(std::span<const std::byte> bytes);

}  // namespace evfs
