// A temporary folder with a place for one volume, and the commands that use it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "tests/support/process.h"

namespace evfs::test {

// The folder that holds `evfs` and `libevfs.so`: $TEST_PRODUCT, or the running program's own.
std::string BuildDirectory();
// The path of what was built from tests/programs/NAME.
std::string Program(const std::string& name);
// The path of what mk/foreign.mk makes.
inline std::string Foreign(const std::string& name) { return Program("../../foreign/" + name); }

// Of a kernel file.
std::string ReadFile(const std::string& path);
void WriteFile(const std::string& path, const std::string& content);

class Sandbox {
 public:
  // Makes the folder inside `parent`, which defaults to $TMPDIR and then /var/tmp.
  explicit Sandbox(const std::string& driver, const std::string& parent = "");
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;
  // Stops the volume's engine and removes the folder.
  ~Sandbox();

  // A kernel path inside the folder.
  std::string Path(const std::string& name) const { return directory_ + "/" + name; }
  std::string image() const { return Path("volume.img"); }
  // Does not exist for the kernel.
  std::string mount() const { return Path("mount"); }
  // An empty kernel folder, to compare the mount with.
  std::string kernel_dir() const { return Path("kernel"); }

  // What every command gets: EVFS_DEVICE, EVFS_MOUNT, EVFS_DRIVER, EVFS_CACHE (256M) and a private
  // EVFS_RUNTIME_DIR. A change reaches the engine when it next starts.
  Environment& environment() { return environment_; }

  Command EvfsCommand(Arguments arguments) const;
  Command PreloadedCommand(Arguments arguments) const;

  // Runs `evfs ARGUMENTS`.
  Outcome Evfs(Arguments arguments) const;
  // Runs a program with the library preloaded.
  Outcome Preloaded(Arguments arguments) const;
  // Runs a bash script, which ends at its first failure, with the library preloaded.
  Outcome Shell(const std::string& script) const;

  // Makes an empty volume, in place of any other.
  Outcome Format(const std::string& size) const;
  // Starts `evfs serve`, whose engine stays when unused, and returns its process once it is ready.
  // Throws if it fails. The reference lasts until the next call.
  Process& Serve();
  // Sends the engine SIGKILL and waits for its end. False if none runs.
  bool KillEngine() const;
  // The next program to touch the mount starts a new engine.
  Outcome StopEngine() const { return Evfs({"stop", image()}); }
  // A number from `evfs status --json`, such as "pid" or "cache.size_bytes". None if no engine
  // runs.
  std::optional<uint64_t> EngineNumber(const std::string& name) const;
  // What the engines have logged.
  std::string EngineLog() const;

 private:
  std::string directory_;
  std::string runtime_directory_;
  Environment environment_;
  std::unique_ptr<Process> foreground_engine_;
};

}  // namespace evfs::test
