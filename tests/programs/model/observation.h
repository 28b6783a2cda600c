// What a call showed, in a form that must be equal on every correct file system.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <string>

namespace evfs::model {

struct Observation {
  // The errno value, if the call failed.
  int error = 0;
  std::string text = {};
  // File content, which is compared but not printed.
  std::string bytes = {};

  bool operator==(const Observation&) const = default;
};

// Each of these takes errno for a negative `result`, so call it straight after the call.
Observation Returned(int64_t result);
// For results, such as descriptors, whose value may differ.
Observation Succeeded(int64_t result);
Observation ReadInto(int64_t result, std::string buffer);
Observation Described(int result, const struct stat& info);

// The sorted entries of an open directory, which this closes.
Observation Listed(int directory_fd);

// Empty if the two are equal.
std::string Difference(const Observation& subject, const Observation& reference);

// File systems differ on a directory's link count, so it is compared only with those that keep the
// classic one. Call once, before any thread starts.
void AdaptToReference(const std::string& reference_root);

}  // namespace evfs::model
