// The lines of an INI file, however an editor saved it. Nothing here allocates, so the preload
// library uses it too, before libc has started.
#pragma once

#include <cstdint>
#include <string_view>

namespace evfs {

// Without spaces, tabs, no-break spaces and invisible marks at either end.
std::string_view TrimBlanks(std::string_view text);

// Whether `text` is `name`, which is in lower case, but for letter case and '-' or ' ' for '_'.
bool IsSpelling(std::string_view text, std::string_view name);

struct IniLine {
  enum class Kind : uint8_t { kEnd, kSection, kPair, kMalformed };

  Kind kind = Kind::kEnd;
  // From 1.
  uint32_t number = 0;
  // A section's name, a key, or all of a malformed line.
  std::string_view name = {};
  // A value without its quotes, or what is wrong with a malformed line and how to mend it.
  std::string_view value = {};
};

class IniReader {
 public:
  // The lines refer to `text`.
  explicit IniReader(std::string_view text) : rest_(text) {}

  // Skips blank lines and comments.
  IniLine Next();

 private:
  std::string_view rest_;
  uint32_t number_ = 0;
};

}  // namespace evfs
