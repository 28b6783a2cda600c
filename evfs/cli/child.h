// Running the user's command so that `evfs run` in front of it makes no difference.
#pragma once

#include <string>
#include <vector>

#include "evfs/base/result.h"

namespace evfs::cli {

// Runs the command through `starter`, which is evfs-exec, passes signals on to it, and returns its
// status as from waitpid(). As in a shell, it exits with 127 if the program is not found and 126 if
// it cannot be run. Those signals stay blocked afterwards, so that a second Ctrl-C does not cut
// short what follows.
Result<int> RunChild(const std::string& starter, const std::vector<std::string>& command);

// Ends this process by the same signal, so that a calling shell sees what the command met.
[[noreturn]] void DieBySignal(int number);

}  // namespace evfs::cli
