// Pins on the pages of a file's memfd. Any thread, signal handlers included.
#pragma once

#include "evfs/client/session/attachment.h"

namespace evfs::client {

// The pages of this range that the memfd has when this returns, or gets later, stay there. The pin
// leads to `others`, and is what is given; but if the session has no pin left, `others` is.
shm::Pin* TakePin(File& file, uint64_t offset_bytes, uint64_t bytes, shm::Pin* others = nullptr);
// With all that it leads to. It may be null.
void ReleasePins(shm::Pin* pin);

}  // namespace evfs::client
