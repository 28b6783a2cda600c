// What the engine asks of the kernel's scheduler. It inherits the system-call filter of the program
// that starts it, and a hardened service's kills for such a request.
#pragma once

#include <sched.h>

namespace evfs {

// False under such a filter.
bool MaySetProcessors();

// For the calling thread. False if that fails or is forbidden.
bool SetProcessors(const cpu_set_t& processors);

// For the calling thread, from Linux 6.12 on. With a short slice it preempts a busy thread when it
// wakes, rather than wait for the next tick, but it must yield many times before another gets a
// turn. Its share of the processor stays the same.
void SetTimeSlice(bool shortest);

}  // namespace evfs
