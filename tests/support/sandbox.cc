#include "tests/support/sandbox.h"

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace evfs::test {
namespace {

namespace fs = std::filesystem;

std::string MakeTemporaryDirectory(std::string parent) {
  if (parent.empty()) parent = getenv("TMPDIR") != nullptr ? getenv("TMPDIR") : "/var/tmp";
  std::string path = parent + "/evfs-test-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) {
    std::fprintf(stderr, "cannot make a folder in %s: %m\n", parent.c_str());
    std::exit(1);
  }
  return fs::canonical(path);
}

std::string OwnBuildDirectory() {
  const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path();
  return folder.filename() == "tests" ? folder.parent_path() : folder;
}

}  // namespace

std::string BuildDirectory() {
  const char* other = getenv("TEST_PRODUCT");
  return other != nullptr ? other : OwnBuildDirectory();
}

std::string Program(const std::string& name) {
  return OwnBuildDirectory() + "/tests/programs/" + name;
}

std::string ReadFile(const std::string& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

void WriteFile(const std::string& path, const std::string& content) {
  std::ofstream(path, std::ios::binary) << content;
}

// The runtime folder is apart, since a socket's path must be short.
Sandbox::Sandbox(const std::string& driver, const std::string& parent)
    : directory_(MakeTemporaryDirectory(parent)),
      runtime_directory_(MakeTemporaryDirectory("/tmp")),
      environment_{{"EVFS_DEVICE", image()},
                   {"EVFS_MOUNT", mount()},
                   {"EVFS_DRIVER", driver},
                   {"EVFS_CACHE", "256M"},
                   {"EVFS_RUNTIME_DIR", runtime_directory_},
                   {"XDG_DATA_HOME", Path("data")},
                   {"LC_ALL", "C"}} {
  if (const char* pollers = getenv("TEST_POLLERS")) environment_["EVFS_POLLERS"] = pollers;
  fs::create_directory(kernel_dir());
}

Sandbox::~Sandbox() {
  if (const auto pid = EngineNumber("pid"); pid && *pid > 1 && !StopEngine().ok()) {
    kill(static_cast<pid_t>(*pid), SIGKILL);
  }
  std::error_code ignored;
  fs::remove_all(directory_, ignored);
  fs::remove_all(runtime_directory_, ignored);
}

Command Sandbox::EvfsCommand(Arguments arguments) const {
  arguments.insert(arguments.begin(), BuildDirectory() + "/evfs");
  return {.arguments = std::move(arguments), .environment = environment_, .directory = directory_};
}

Command Sandbox::PreloadedCommand(Arguments arguments) const {
  Command command{
      .arguments = std::move(arguments), .environment = environment_, .directory = directory_};
  command.environment["LD_PRELOAD"] = BuildDirectory() + "/libevfs.so";
  return command;
}

Outcome Sandbox::Evfs(Arguments arguments) const {
  return Execute(EvfsCommand(std::move(arguments)));
}

Outcome Sandbox::Preloaded(Arguments arguments) const {
  return Execute(PreloadedCommand(std::move(arguments)));
}

Outcome Sandbox::Shell(const std::string& script) const {
  return Preloaded({"bash", "-euo", "pipefail", "-c", script});
}

Outcome Sandbox::Format(const std::string& size) const {
  if (Outcome stopped = fs::exists(image()) ? StopEngine() : Outcome{.status = 0}; !stopped.ok()) {
    return stopped;
  }
  return Evfs({"mkfs", image(), "--size", size, "--force"});
}

Process& Sandbox::Serve() {
  const std::string log = runtime_directory_ + "/foreground.log";
  const size_t old_bytes = ReadFile(log).size();
  Command command = EvfsCommand({"serve", image()});
  command.arguments.insert(command.arguments.begin(), {"sh", "-c", R"(exec "$@" 2>>"$0")", log});
  command.timeout = std::chrono::hours(24);
  foreground_engine_ = std::make_unique<Process>(command);
  const auto ready = [&] { return ReadFile(log).find("ready;", old_bytes) != std::string::npos; };
  Eventually([&] { return ready() || !IsRunning(foreground_engine_->pid()); });
  if (!ready()) throw std::runtime_error("no engine started: " + ReadFile(log).substr(old_bytes));
  return *foreground_engine_;
}

bool Sandbox::KillEngine() const {
  const auto pid = static_cast<pid_t>(EngineNumber("pid").value_or(0));
  return pid > 1 && kill(pid, SIGKILL) == 0 && Eventually([pid] { return !IsRunning(pid); });
}

std::optional<uint64_t> Sandbox::EngineNumber(const std::string& name) const {
  const std::string json = Evfs({"status", image(), "--json"}).out;
  const size_t dot = name.find('.');
  const size_t section = dot == name.npos ? 0 : json.find('"' + name.substr(0, dot) + "\":");
  const std::string key = '"' + name.substr(dot + 1) + "\":";
  const size_t found = json.find(key, section);
  if (found == std::string::npos) return std::nullopt;
  return std::strtoull(json.c_str() + found + key.size(), nullptr, 10);
}

std::string Sandbox::EngineLog() const {
  std::string text;
  for (const auto& entry : fs::recursive_directory_iterator(runtime_directory_)) {
    if (entry.path().extension() == ".log") text += ReadFile(entry.path());
  }
  return text;
}

}  // namespace evfs::test
