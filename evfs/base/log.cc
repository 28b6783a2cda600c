#include "evfs/base/log.h"

#include <cstdio>
#include <cstdlib>

namespace evfs {

void LogLine(std::string_view line) {
  std::fprintf(stderr, "evfs: %.*s\n", static_cast<int>(line.size()), line.data());
}

void CheckFailed(const char* condition, const char* file, int line) {
  Log("internal error at {}:{}: {}", file, line, condition);
  std::abort();
}

}  // namespace evfs
