// The two variables that steer every random test.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>

namespace evfs::test {

inline uint64_t VariableOrOne(const char* name) {
  const char* text = getenv(name);
  return text != nullptr && text[0] != '\0' ? std::stoull(text) : 1;
}

// The first seed.
inline uint64_t Seed() { return VariableOrOne("TEST_SEED"); }
// How many times longer than in `make test` to run.
inline int Effort() { return static_cast<int>(VariableOrOne("TEST_EFFORT")); }

}  // namespace evfs::test
