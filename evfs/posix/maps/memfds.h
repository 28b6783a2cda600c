// The memfds of the files that the process has used last. Through them it maps a file again with no
// call, and reads and writes the pages that some program has mapped.
#pragma once

#include "evfs/posix/process/process.h"

namespace evfs::posix {

struct FetchedMemfd {
  KernelFd fd;
  // View::MappingEpoch(), from before.
  uint32_t epoch = 0;
};
// ENOENT if the file has none.
Result<FetchedMemfd> FetchMemfd(Attachment& attachment, shm::NodeId node);

// The descriptor, or -1. It stays good under Exclusive, if a mapping of the file has been counted.
int FindMemfd(const Attachment& attachment, shm::NodeId node);
// Under Exclusive.
void KeepMemfd(Attachment& attachment, shm::NodeId node, FetchedMemfd fetched);

// For client::MappingHooks.
bool CopyThroughMemfd(client::Connection& connection, shm::NodeId node, uint64_t offset_bytes,
                      std::span<std::byte> bytes, shm::Access access);

// In the child of a fork.
void ForgetWindows();

}  // namespace evfs::posix
