// The first poller's half of shm/predictor.h.
#pragma once

#include <optional>

#include "evfs/engine/incoming_call.h"
#include "evfs/fs/volume.h"

namespace evfs::engine {

// Starts to fetch what a prediction that is still in its ring will need, and gives its name's hash.
// Garbage does no harm.
uint32_t PrefetchPrediction(const fs::Shard& shard, const shm::Descriptor& descriptor,
                            const std::byte* payload);

// Makes the change at once, and gives its reply. Nothing if its sender has lost a claim, or it
// cannot be done so: serve it as an ordinary call then, for which the sender is waiting.
std::optional<shm::Reply> ApplyPrediction(fs::Volume& volume, const IncomingCall& incoming);

// The channel has made a file. It gets as many spares as it has made before, up to the limit.
void RenewSpares(fs::Volume& volume, Channel& channel);
// The thread must be gone, or the gate have been shut for a round.
void DropSpares(fs::Volume& volume, Channel& channel);

}  // namespace evfs::engine
