// Numbers, sizes and times as people write them, and the size of this machine's memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "evfs/base/result.h"

namespace evfs {

// Decimal digits and nothing else.
std::optional<uint64_t> ParseNumber(std::string_view text);

// A whole number of bytes, with an optional unit in any case: "4G", "4GiB" and "4 GB" are all 2^32.
// `setting` names the flag or variable for the message.
Result<uint64_t> ParseSize(std::string_view setting, std::string_view text);

// A whole number and a unit, from "ns" to "s", in any case. Zero needs no unit.
std::optional<int64_t> ParseDurationNs(std::string_view text);

// For people: "512 B", "4 GiB", "1.5 MiB".
std::string FormatSize(uint64_t bytes);

// "850 ns", "1.25 ms", "90 s".
std::string FormatDuration(uint64_t ns);

// Memory that this process may use: the machine's, or less if one of its control groups says so.
// `root` stands in for "/" in tests.
uint64_t UsableMemoryBytes(const std::string& root = "");

}  // namespace evfs
