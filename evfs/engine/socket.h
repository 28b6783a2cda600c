// The messages on an engine's socket.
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
