// A scenario is a short story of calls with what Linux answers. It runs in a process of its own,
// in an empty working directory, and must hold on a kernel file system as well as on the mount.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <functional>
#include <string>
#include <vector>

namespace evfs::scenario {

struct Scenario {
  const char* name;
  void (*run)();
};
using Scenarios = std::vector<Scenario>;

Scenarios NameScenarios();
Scenarios PermissionScenarios();
Scenarios DataScenarios();
Scenarios LockScenarios();
Scenarios MappingScenarios();
Scenarios PagingScenarios();
Scenarios FaultScenarios();
Scenarios ProcessScenarios();
Scenarios ThreadScenarios();
Scenarios AsyncScenarios();
Scenarios RaceScenarios();
Scenarios WatchScenarios();
Scenarios SocketScenarios();
Scenarios RingScenarios();
Scenarios ChainScenarios();
Scenarios ServiceScenarios();
// What holds on the mount alone.
Scenarios LimitScenarios();
Scenarios TableScenarios();

[[noreturn]] void Fail(const char* file, int line, const char* what);

// An empty folder, of another file system than the working directory's.
const std::string& Elsewhere();
std::string WorkingDirectory();

int Create(const std::string& path, const std::string& content = "", int flags = O_RDWR);
void Put(const std::string& path, const std::string& content);
std::string Get(const std::string& path);
void Write(int fd, const std::string& content);
std::string Read(int fd, size_t bytes);
std::string ReadAt(int fd, size_t bytes, off_t offset);
struct stat StatOf(const std::string& path);
struct stat StatOf(int fd);
std::string LinkTarget(const std::string& path);

// Runs the function in a forked child, which then exits with 0.
pid_t Fork(const std::function<void()>& function);
// As a shell reports it.
int Wait(pid_t child);
inline int InChild(const std::function<void()>& function) { return Wait(Fork(function)); }

// Lets one process or thread wait for another.
class Gate {
 public:
  Gate();
  void Open();
  void Pass();

 private:
  int ends_[2] = {};
};

}  // namespace evfs::scenario

#define CHECK(...) \
  ((__VA_ARGS__) ? void() : ::evfs::scenario::Fail(__FILE__, __LINE__, #__VA_ARGS__))
#define CHECK_FAILS(call, error) CHECK((errno = 0, (call) == -1 && errno == (error)))
#define SCENARIO(name) {#name, name}
