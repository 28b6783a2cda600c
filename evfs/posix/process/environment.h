// The variables of a program, before libc has started or on their way to an exec.
#pragma once

#include <string_view>

namespace evfs::posix {

// Of variables or arguments. The list may be null.
inline size_t CountOf(char** list) {
  size_t count = 0;
  while (list != nullptr && list[count] != nullptr) ++count;
  return count;
}

// What follows "NAME=" in the entry, or null.
inline const char* ValueIn(const char* entry, std::string_view name) {
  const std::string_view text = entry;
  const bool matches = text.starts_with(name) && entry[name.size()] == '=';
  return matches ? entry + name.size() + 1 : nullptr;
}

// The entry for the variable, or else the null that ends the list.
inline char** FindVariable(char** variables, std::string_view name) {
  while (*variables != nullptr && ValueIn(*variables, name) == nullptr) ++variables;
  return variables;
}

// Empty if it is not set.
inline std::string_view GetVariable(char** variables, std::string_view name) {
  const char* entry = *FindVariable(variables, name);
  return entry != nullptr ? ValueIn(entry, name) : "";
}

inline void RemoveVariable(char** variables, std::string_view name) {
  for (char** at = FindVariable(variables, name); *at != nullptr; ++at) at[0] = at[1];
}

}  // namespace evfs::posix
