// What SPDK and DPDK print. Their notices are dropped; their errors explain ours.
#pragma once

#include <cstdarg>
#include <string>

namespace evfs::spdk {

// An spdk_log_cb.
void OnLog(int level, const char* file, int line, const char* function, const char* format,
           va_list arguments);

// Sends both libraries' messages here from now on.
void CaptureLogs();

// The first error since the last call, as one line, or `fallback` if there was none.
std::string TakeLoggedError(std::string fallback = "");

// Whether errors also go to our log, at a bounded rate. They do not at first.
void ForwardLoggedErrors(bool forward);

}  // namespace evfs::spdk
