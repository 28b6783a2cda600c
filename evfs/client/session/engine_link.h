// Finding, starting and greeting a volume's engine.
#pragma once

#include <sys/types.h>

#include <array>

#include "evfs/base/text.h"
#include "evfs/client/runtime/kernel.h"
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
  // Whose engine is believed, besides root's.
  uid_t user = 0;
  shm::HelloKind attach = shm::HelloKind::kAttach;
};

// Whether the variable "NAME=VALUE" is one that an engine is started with.
inline bool EngineGets(std::string_view entry) {
  return entry.starts_with("EVFS_") || entry.starts_with("PMEM_") ||
         entry.starts_with("LD_LIBRARY_PATH=");
}

// An engine's answer to a Hello, with the connection and the descriptors that came with it.
struct Greeting {
  enum Region : uint8_t { kView, kCommons, kSession };

  shm::Welcome welcome;
  KernelFd socket;
  std::array<KernelFd, 3> regions;
};

// ECONNREFUSED if no engine is serving, EACCES if it is another user's, and EPROTO if it is of
// another version.
Result<Greeting> Greet(const VolumeSettings& settings, const shm::Hello& hello);

// The same by way of a session's socket, for a process that has since changed its user or its root.
Result<Greeting> GreetThrough(int session_socket, const shm::Hello& hello);

// For that, and for a Hello that is not answered.
Status SendDescriptor(int session_socket, shm::Hello hello, int fd);

// Returns once an engine serves the volume. On a failure, one line has gone to standard error
// unless `quiet`.
Status StartEngine(const VolumeSettings& settings, bool quiet);

Result<sockaddr_un> EngineAddress(const VolumeSettings& settings);

}  // namespace evfs::client
