// Only the kernel can connect the two ends of a FIFO or a socket. So one that has its name in a
// mount has a stand-in in the runtime folder, where programs meet.
#pragma once

#include "evfs/posix/process/process.h"

namespace evfs::posix {

// Short enough for a socket's address.
using StandInPath = Text<96>;

// Opens the folder while the process is still allowed to.
Status OpenStandIns(const Attachment& attachment);

// The stand-in may not exist.
Result<StandInPath> FindStandIn(const Attachment& attachment, shm::NodeId node);
Result<StandInPath> MakeFifoStandIn(const Attachment& attachment, shm::NodeId node);
// Call it for a node that has just lost a name.
void RemoveStandIn(Attachment& attachment, const shm::Attributes& before);

}  // namespace evfs::posix
