// What the engine asks of the kernel's scheduler. It inherits the system-call filter of the program
// that starts it, and a hardened service's kills for such a request.
#pragma once

#include <sched.h>

namespace evfs {

// False under such a filter.
bool MaySetProcessors();

// For the calling thread. False if that fails or is forbidden.
bool SetProcessors(const cpu_set_t& processors);

// From Linux 6.12 on, this has the calling thread preempt a busy one when it wakes, rather than
// wait for the next tick. Its share of the processor stays the same.
void ShortenTimeSlice();

}  // namespace evfs
