// Whatever the settings say, they are either in range or refused in one line.
#include "evfs/base/settings.h"

#include <sstream>

#include "evfs/base/log.h"

namespace evfs {
namespace {

template <typename T>
bool Accepted(const Result<T>& result) {
  const std::string_view message = result.status().message();
  EVFS_CHECK(result.ok() || (result.code() == EINVAL && message.find('\n') == message.npos &&
                             message.find("; ") != message.npos));
  return result.ok();
}

// Three texts, separated as in a process's environment.
void Check(std::istringstream input) {
  SettingFlags flags;
  for (std::string* text : {&flags.cache, &flags.dirty_ratio, &flags.mount}) {
    std::getline(input, *text, '\0');
  }
  if (const auto bytes = ParseSize("size", flags.cache); Accepted(bytes)) {
    EVFS_CHECK(*bytes <= INT64_MAX && *ParseSize("size", std::to_string(*bytes)) == *bytes);
    EVFS_CHECK(FormatSize(*bytes).ends_with('B'));
  }
  if (const auto settings = ReadSettings(flags); Accepted(settings)) {
    EVFS_CHECK(settings->cache_bytes >= kMinCacheBytes && settings->cache_bytes <= kMaxCacheBytes);
    EVFS_CHECK(settings->dirty_percent >= 1 && settings->dirty_percent <= 100);
  }
  if (const auto mount = ReadMount(flags); Accepted(mount)) {
    EVFS_CHECK(mount->starts_with('/') && !mount->ends_with('/'));
    for (const char* piece : {"//", "/./", "/../"}) {
      EVFS_CHECK((*mount + "/").find(piece) == std::string::npos);
    }
    flags.mount = *mount;
    EVFS_CHECK(*ReadMount(flags) == *mount);
  }
}

}  // namespace
}  // namespace evfs

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  evfs::Check(std::istringstream(std::string(data, data + size)));
  return 0;
}
