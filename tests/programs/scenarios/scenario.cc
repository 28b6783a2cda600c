#include "tests/programs/scenarios/scenario.h"

#include <sys/wait.h>

#include <climits>
#include <cstdio>

namespace evfs::scenario {

void Fail(const char* file, int line, const char* what) {
  std::fprintf(stderr, "%s:%d: failed: %s (last error: %m)\n", file, line, what);
  _exit(1);
}

std::string WorkingDirectory() {
  char path[PATH_MAX];
  CHECK(getcwd(path, sizeof(path)) != nullptr);
  return path;
}

int Create(const std::string& path, const std::string& content, int flags) {
  const int fd = open(path.c_str(), flags | O_CREAT | O_TRUNC, 0644);
  CHECK(fd >= 0);
  CHECK(pwrite(fd, content.data(), content.size(), 0) == static_cast<ssize_t>(content.size()));
  return fd;
}

void Put(const std::string& path, const std::string& content) {
  CHECK(close(Create(path, content)) == 0);
}

std::string Get(const std::string& path) {
  const int fd = open(path.c_str(), O_RDONLY);
  CHECK(fd >= 0);
  std::string content = Read(fd, StatOf(fd).st_size + 1);
  // A file of /proc has no size.
  while (StatOf(fd).st_size == 0 && !content.empty()) {
    const std::string more = Read(fd, 4096);
    if (more.empty()) break;
    content += more;
  }
  CHECK(close(fd) == 0);
  return content;
}

void Write(int fd, const std::string& content) {
  CHECK(write(fd, content.data(), content.size()) == static_cast<ssize_t>(content.size()));
}

std::string Read(int fd, size_t bytes) {
  std::string content(bytes, '\0');
  const ssize_t got = read(fd, content.data(), bytes);
  CHECK(got >= 0);
  return content.substr(0, got);
}

std::string ReadAt(int fd, size_t bytes, off_t offset) {
  std::string content(bytes, '\0');
  const ssize_t got = pread(fd, content.data(), bytes, offset);
  CHECK(got >= 0);
  return content.substr(0, got);
}

struct stat StatOf(const std::string& path) {
  struct stat info = {};
  CHECK(lstat(path.c_str(), &info) == 0);
  return info;
}

struct stat StatOf(int fd) {
  struct stat info = {};
  CHECK(fstat(fd, &info) == 0);
  return info;
}

std::string LinkTarget(const std::string& path) {
  char target[PATH_MAX];
  const ssize_t length = readlink(path.c_str(), target, sizeof(target));
  CHECK(length >= 0);
  return {target, static_cast<size_t>(length)};
}

pid_t Fork(const std::function<void()>& function) {
  const pid_t child = fork();
  CHECK(child >= 0);
  if (child != 0) return child;
  function();
  _exit(0);
}

int Wait(pid_t child) {
  int status = 0;
  CHECK(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child);
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

Gate::Gate() { CHECK(pipe(ends_) == 0); }
void Gate::Open() { Write(ends_[1], "x"); }
void Gate::Pass() { CHECK(Read(ends_[0], 1) == "x"); }

}  // namespace evfs::scenario
