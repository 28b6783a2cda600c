// Finding, starting and greeting a volume's engine.
#pragma once

#include <sys/types.h>

#include <array>

#include "evfs/base/text.h"
#include "evfs/client/runtime/kernel.h"
#include "evfs/shm/address.h"
#include "evfs/shm/handshake.h"

namespace evfs::client {

using SettingText = Text<1024>;

// Plain bytes, so that it can be handed across an exec. All paths are absolute.
struct VolumeSettings {
  SettingText device;
  SettingText spdk_conf;
  // The `evfs` command.
  SettingText program;
  SettingText runtime_folder;
  // The variables that an engine is started with, each with a terminator.
  Text<4096> environment;
  // Who the process was at its start.
  uid_t user = 0;
  bool read_only = false;
  shm::HelloKind attach = shm::HelloKind::kAttach;
};

// Whether the variable "NAME=VALUE" is one that an engine is started with.
inline bool EngineGets(std::string_view entry) {
  return entry.starts_with("EVFS_") || entry.starts_with("PMEM_") || entry.starts_with("CEPH_") ||
         entry.starts_with("LD_LIBRARY_PATH=");
}

// An engine's answer to a Hello, with the connection and the descriptors that came with it.
struct Greeting {
  enum Region : uint8_t { kSession, kView, kCommons, kBell, kRegions };

  shm::Welcome welcome;
  KernelFd socket;
  std::array<KernelFd, kRegions> regions;
};

// ECONNREFUSED if no engine is serving, EACCES if one of the two does not trust the other, and
// EPROTO if it is of another version.
Result<Greeting> Greet(const VolumeSettings& settings, const shm::Hello& hello);

// The same by way of a session's socket, for a process that has since changed its user or its root.
Result<Greeting> GreetThrough(int session_socket, const shm::Hello& hello);

// The same by way of the meeting folder.
Result<Greeting> GreetAtBackDoor(const VolumeSettings& settings, int folder,
                                 const shm::Hello& hello);
// For GreetThrough(), and for a Hello that is not answered.
Status SendDescriptor(int session_socket, shm::Hello hello, int fd);

// Returns once an engine serves the volume. On a failure, one line has gone to standard error
// unless `quiet`.
Status StartEngine(const VolumeSettings& settings, bool quiet);

// The value in `environment` that follows "NAME=", or empty.
std::string_view EngineVariable(const VolumeSettings& settings, std::string_view prefix);
// Lets EVFS_READ_ONLY there decide, if it is set. False if it says neither yes nor no.
[[nodiscard]] bool TakeReadOnly(VolumeSettings& settings);
// Sets the user, and the runtime folder if there is none.
void SetUser(VolumeSettings& settings);
// Makes that folder if need be. Invalid if others could change it.
KernelFd OpenRuntimeFolder(const VolumeSettings& settings);
// The engine's socket, if it is in that folder.
Result<sockaddr_un> EngineAddress(const VolumeSettings& settings);

}  // namespace evfs::client
