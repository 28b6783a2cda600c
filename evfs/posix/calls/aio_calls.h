#pragma once

namespace evfs::posix {

// For the child of a fork, which inherits no io_setup() context.
// Gives whether there were any.
bool ForgetAioContexts();

}  // namespace evfs::posix
