#include "tests/programs/model/tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "evfs/base/unique_fd.h"
#include "evfs/base/units.h"
#include "tests/programs/model/observation.h"

namespace evfs::model {
namespace {

Observation Attributes(const std::string& path) {
  struct stat info = {};
  return Described(lstat(path.c_str(), &info), info);
}

Observation Entries(const std::string& path) { return Listed(open(path.c_str(), O_RDONLY)); }

Observation Target(const std::string& path) {
  std::string target(PATH_MAX, '\0');
  const ssize_t length = readlink(path.c_str(), target.data(), target.size());
  return ReadInto(length, std::move(target));
}

Observation Chunk(int fd, off_t offset) {
  std::string buffer(kMiB, '\1');
  const ssize_t count = pread(fd, buffer.data(), buffer.size(), offset);
  return ReadInto(count, std::move(buffer));
}

// Of a hole of many chunks, reads only the ends and a chunk in every 512 MiB.
std::string CompareContent(const std::string& subject, const std::string& reference, off_t size) {
  const UniqueFd ours(open(subject.c_str(), O_RDONLY));
  const UniqueFd theirs(open(reference.c_str(), O_RDONLY));
  constexpr off_t kChunk = kMiB;
  for (off_t offset = 0; offset <= size;) {
    const std::string difference =
        Difference(Chunk(ours.get(), offset), Chunk(theirs.get(), offset));
    if (!difference.empty()) return fmt::format("reading at {}: {}", offset, difference);
    const off_t data = lseek(theirs.get(), offset, SEEK_DATA);
    const off_t next = (data < 0 ? size : data) - kChunk;
    offset = std::clamp(next, offset + kChunk, offset + 512 * kChunk);
  }
  return "";
}

}  // namespace

Observation ExtendedAttributes(const std::string& path) {
  std::string list(XATTR_LIST_MAX, '\0');
  const ssize_t length = llistxattr(path.c_str(), list.data(), list.size());
  if (length < 0) return Returned(length);
  std::vector<std::string> names;
  for (const char* name = list.data(); name < list.data() + length;
       name += names.back().size() + 1) {
    names.emplace_back(name);
  }
  std::sort(names.begin(), names.end());
  Observation seen;
  for (const std::string& name : names) {
    if (!name.starts_with("user.")) continue;
    std::string value(XATTR_SIZE_MAX, '\0');
    const ssize_t size = lgetxattr(path.c_str(), name.c_str(), value.data(), value.size());
    seen.text += fmt::format("{}:{} ", name, size);
    seen.bytes += value.substr(0, std::max<ssize_t>(size, 0));
  }
  return seen;
}

std::vector<std::string> SortedNames(const std::string& directory) {
  std::vector<std::string> names;
  DIR* stream = opendir(directory.c_str());
  if (stream == nullptr) return names;
  while (const dirent* entry = readdir(stream)) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  closedir(stream);
  std::sort(names.begin(), names.end());
  return names;
}

std::string CompareTrees(const std::string& subject, const std::string& reference,
                         bool with_xattrs) {
  struct stat info = {};
  if (lstat(reference.c_str(), &info) != 0) return reference + " is missing";
  std::string difference;
  const auto compare = [&](Observation (*observe)(const std::string&)) {
    if (difference.empty()) difference = Difference(observe(subject), observe(reference));
  };
  if (S_ISDIR(info.st_mode)) compare(Entries);
  compare(Attributes);
  if (with_xattrs) compare(ExtendedAttributes);
  if (S_ISLNK(info.st_mode)) compare(Target);
  if (S_ISREG(info.st_mode) && difference.empty()) {
    difference = CompareContent(subject, reference, info.st_size);
  }
  if (!difference.empty()) return subject + ": " + difference;
  if (!S_ISDIR(info.st_mode)) return "";

  for (const std::string& name : SortedNames(reference)) {
    difference = CompareTrees(subject + "/" + name, reference + "/" + name, with_xattrs);
    if (!difference.empty()) break;
  }
  return difference;
}

}  // namespace evfs::model
