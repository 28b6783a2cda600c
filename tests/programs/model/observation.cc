#include "tests/programs/model/observation.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <vector>

namespace evfs::model {
namespace {

bool compare_directory_links = false;

Observation Failed() { return {.error = errno}; }

std::string Show(const Observation& seen) {
  return seen.error != 0 ? strerrorname_np(seen.error) : seen.text;
}

}  // namespace

Observation Returned(int64_t result) {
  return result < 0 ? Failed() : Observation{.text = std::to_string(result)};
}

Observation Succeeded(int64_t result) { return result < 0 ? Failed() : Observation{.text = "ok"}; }

Observation ReadInto(int64_t result, std::string buffer) {
  if (result < 0) return Failed();
  buffer.resize(result);
  return {.text = std::to_string(result), .bytes = std::move(buffer)};
}

Observation Described(int result, const struct stat& info) {
  if (result < 0) return Failed();
  std::string text = fmt::format("mode {:o} owner {}:{}", info.st_mode, info.st_uid, info.st_gid);
  const bool directory = S_ISDIR(info.st_mode);
  if (!directory) text += fmt::format(" size {}", info.st_size);
  if (!directory || compare_directory_links) text += fmt::format(" links {}", info.st_nlink);
  return {.text = text};
}

Observation Listed(int directory_fd) {
  if (directory_fd < 0) return Failed();
  DIR* directory = fdopendir(directory_fd);
  if (directory == nullptr) return Failed();
  std::vector<std::string> entries;
  errno = 0;
  while (const dirent* entry = readdir(directory)) {
    const std::string name = entry->d_name;
    struct stat info = {};
    const bool agrees =
        name == ".." || (fstatat(directory_fd, name.c_str(), &info, AT_SYMLINK_NOFOLLOW) == 0 &&
                         info.st_ino == entry->d_ino);
    entries.push_back(fmt::format("{}:{}{} ", name, entry->d_type, agrees ? "" : ":wrong-inode"));
    errno = 0;
  }
  Observation seen{.error = errno};
  closedir(directory);
  std::sort(entries.begin(), entries.end());
  for (const std::string& entry : entries) seen.text += entry;
  return seen;
}

std::string Difference(const Observation& subject, const Observation& reference) {
  if (subject == reference) return "";
  if (Show(subject) != Show(reference)) {
    return fmt::format("got {}, but the reference gave {}", Show(subject), Show(reference));
  }
  const auto [ours, theirs] = std::ranges::mismatch(subject.bytes, reference.bytes);
  return fmt::format("byte {} of the data is {:#x}, but the reference has {:#x}",
                     ours - subject.bytes.begin(), static_cast<uint8_t>(*ours),
                     static_cast<uint8_t>(*theirs));
}

void AdaptToReference(const std::string& reference_root) {
  struct statfs info = {};
  compare_directory_links = statfs(reference_root.c_str(), &info) == 0 &&
                            (info.f_type == EXT4_SUPER_MAGIC || info.f_type == XFS_SUPER_MAGIC ||
                             info.f_type == TMPFS_MAGIC);
}

}  // namespace evfs::model
