// Where an engine's socket is, and the messages on it.
#pragma once

#include <sys/un.h>

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "evfs/base/result.h"
#include "evfs/base/unique_fd.h"
#include "evfs/shm/handshake.h"

namespace evfs::engine {

// Makes the user's private folder if need be, and refuses one that others could change.
Result<sockaddr_un> EngineAddress(const std::string& device);

// The user at the other end.
Result<uid_t> PeerUser(int socket);

// Never blocks. A peer that has gone is no error.
void SendWelcome(int socket, const shm::Welcome& welcome, std::span<const int> fds = {},
                 std::string_view text = {});

void SendHello(int socket, const shm::Hello& hello, std::span<const int> fds);

struct Received {
  // 0 at the end of the connection, and negative if there is nothing yet.
  ssize_t bytes = 0;
  UniqueFd fd;
};
// Never blocks.
Received Receive(int socket, std::span<std::byte> buffer);

}  // namespace evfs::engine
