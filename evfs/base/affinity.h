#pragma once

#include <sched.h>

namespace evfs {

// False under a system-call filter that kills for sched_setaffinity(), as a hardened service's
// does. An engine inherits the filter of the program that starts it.
bool MaySetProcessors();

// For the calling thread. False if that fails or is forbidden.
bool SetProcessors(const cpu_set_t& processors);

}  // namespace evfs
