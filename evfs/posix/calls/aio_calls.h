#pragma once

namespace evfs::posix {

// For the child of a fork, which inherits no io_setup() context.
void ForgetAioContexts();

}  // namespace evfs::posix
