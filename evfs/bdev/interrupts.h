#pragma once

#include <sched.h>

#include <filesystem>

namespace evfs {

// The processors that the drive behind `fd`, a block device or a file on one, has never
// interrupted. A virtual disk often has one queue for all. None if that cannot be told. `root`
// holds `sys`.
cpu_set_t UninterruptedProcessors(int fd, const std::filesystem::path& root = "/");

}  // namespace evfs
