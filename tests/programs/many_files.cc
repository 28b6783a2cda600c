// Makes FOLDER/K/file-N for each N below COUNT, where K is N / 1000. Each holds N and a newline.
//
//   many_files make FOLDER COUNT     returns once they are durable
//   many_files check FOLDER COUNT    looks at every size, and at the content of one in 97
#include <fcntl.h>
#include <sys/stat.h>

#include <cstdint>

#include "evfs/base/unique_fd.h"
#include "tests/programs/require.h"

namespace evfs::test {
namespace {

constexpr uint64_t kFilesPerFolder = 1000;

void Make(const std::string& path, const std::string& content) {
  const UniqueFd file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0644));
  Require(write(file.get(), content.data(), content.size()) == std::ssize(content), path);
}

void Check(const std::string& path, const std::string& content, bool read_it) {
  struct stat info = {};
  Require(stat(path.c_str(), &info) == 0 && info.st_size == std::ssize(content), path);
  if (!read_it) return;
  std::string found(content.size(), '\0');
  const UniqueFd file(open(path.c_str(), O_RDONLY));
  Require(read(file.get(), found.data(), found.size()) > 0 && found == content, path);
}

void Main(bool make, const std::string& top, uint64_t count) {
  for (uint64_t i = 0; i < count; ++i) {
    const std::string folder = top + "/" + std::to_string(i / kFilesPerFolder);
    if (make && i % kFilesPerFolder == 0) Require(mkdir(folder.c_str(), 0755) == 0, folder);
    const std::string path = folder + "/file-" + std::to_string(i);
    const std::string content = std::to_string(i) + "\n";
    make ? Make(path, content) : Check(path, content, i % 97 == 0);
  }
  if (make) Require(syncfs(UniqueFd(open(top.c_str(), O_RDONLY)).get()) == 0, "syncfs");
}

}  // namespace
}  // namespace evfs::test

int main(int argc, char** argv) {
  const std::string action = argc == 4 ? argv[1] : "";
  evfs::test::Require(action == "make" || action == "check", "usage: make|check FOLDER COUNT");
  evfs::test::Main(action == "make", argv[2], std::stoull(argv[3]));
}
